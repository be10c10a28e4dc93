"""Dims and strides: the stride rules that outputs follow."""

from libc.stdint cimport int64_t

Shape = tuple[int, ...]

cdef enum:
    MAX_RANK = 8


def packed(tuple dim not None, fastest_first):
    stride, step = [0] * len(dim), <object>1
    for axis in fastest_first:
        stride[axis] = step
        step *= dim[axis]
    return tuple(stride)


cdef tuple last_axis_fastest(tuple dim, bint channels_first):
    cdef Py_ssize_t axis
    stride, step = [1] * len(dim), dim[1] if channels_first else <object>1
    for axis in range(len(dim) - 1, -1, -1):
        if axis != 1 or not channels_first:
            stride[axis] = step
            step *= dim[axis]
    return tuple(stride)


def row_major(tuple dim not None):
    return last_axis_fastest(dim, False)


def channels_last(tuple dim not None):
    """Axis 1 fastest, then the last axis down to axis 2, and axis 0 slowest."""
    return last_axis_fastest(dim, len(dim) > 1)


def axis_order(tuple dim not None, tuple stride not None):
    """The axes from fastest to slowest. Of equal strides, an axis of size 1 is the inner one, else the later."""
    cdef Py_ssize_t axis
    ranks = [(stride[axis], dim[axis] != 1, -axis) for axis in range(len(dim))]
    ranks.sort()
    return [-rank[2] for rank in ranks]


def order_of(tuple dim not None, tuple model_dim not None, tuple model_stride not None):
    """Packed strides, with the axes in the order of a model tensor's."""
    return packed(dim, axis_order(model_dim, model_stride))


def strides_agree(dim, stride, other):
    """Whether both put each element at the same place. The stride of an axis of size 1 means nothing."""
    return all([size == 1 or a == b for size, a, b in zip(dim, stride, other, strict=True)])


def is_ordered(tuple dim not None, tuple stride not None, layout):
    """Whether the axes lie in the order that a layout gives them, with gaps or without."""
    own, wanted = [[axis for axis in axis_order(dim, steps) if dim[axis] > 1] for steps in (stride, layout(dim))]
    return own == wanted


def reshaped_strides(tuple dim not None, tuple stride not None, tuple new_dim not None):
    """The strides under which other dims visit the same elements in row-major order, or None if there are none."""
    cdef Py_ssize_t axis = len(dim), new_axis
    steps, step, left = [1] * len(new_dim), <object>1, <object>1  # `left` of a run of elements, `step` apart
    reach = <object>1  # of the later axes; it is the stride that cuDNN expects of an axis of size 1
    for new_axis in range(len(new_dim) - 1, -1, -1):
        size = new_dim[new_axis]
        while left % size and axis:
            axis -= 1
            if left == 1 and dim[axis] > 1:
                step = stride[axis]
            elif dim[axis] > 1 and stride[axis] != step * left:
                return None
            left *= dim[axis]
        steps[new_axis] = step if size > 1 else reach
        step, left = step * size, left // size
        reach = max(reach, step)
    return tuple(steps)


def span(dim, stride):
    """The number of elements from the first to the last, gaps included."""
    return 1 + sum([(size - 1) * step for size, step in zip(dim, stride, strict=True)])


def overlapping_axes(tuple dim not None, tuple stride not None):
    """Two axes of a valid tensor that can reach one address; the same axis twice if its stride is 0."""
    cdef int64_t steps[MAX_RANK]
    cdef int64_t reach = 0
    cdef int axis, other, inner = -1, rank = min(len(dim), MAX_RANK)
    for axis in range(rank):
        steps[axis] = stride[axis] if dim[axis] != 1 else -1
    while True:
        axis = -1  # the fastest of those that are left
        for other in range(rank):
            if steps[other] >= 0 and (axis < 0 or steps[other] < steps[axis]):
                axis = other
        if axis < 0:
            return None
        if steps[axis] <= reach:
            return axis if inner < 0 else inner, axis
        reach, inner = reach + (<int64_t>dim[axis] - 1) * steps[axis], axis
        steps[axis] = -1


def block_dim(tuple sizes not None, tuple dim not None, tuple scale_dim not None):
    """A block's size on every axis. One size alone is for the last axis on which there are fewer scales than values."""
    shorter = [axis for axis, size in enumerate(dim) if scale_dim[axis] < size]
    after = len(dim) - 1 - shorter[-1] if len(sizes) == 1 and shorter else 0
    return (1,) * (len(dim) - len(sizes) - after) + sizes + (1,) * after
