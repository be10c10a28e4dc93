"""Operations without arithmetic: other views of a tensor, and tensors joined end to end."""

from cudnn_fe._backend.data_types import BITS
from cudnn_fe._backend.enums import DataType, ReshapeMode
from cudnn_fe._backend.errors import InvalidGraphError
from cudnn_fe._graph.attributes import Attributes, Input, Option, Output
from cudnn_fe._graph.layout import channels_last, order_of, reshaped_strides, row_major, span, strides_agree
from cudnn_fe._graph.registry import operation

cimport cython

from cudnn_fe._backend cimport cudnn as c
from cudnn_fe._graph.node cimport Node
from cudnn_fe._graph.tensor cimport Tensor_attributes, integers, view_of, wrong_type

cdef object INT32 = DataType.INT32


cdef bint is_plain(Tensor_attributes tensor) except -1:
    """Whether dims and strides alone say where each element is."""
    is_packed = tensor.vector_count > 1 or tensor.reordering._value_ != c.TENSOR_REORDERING_NONE
    return not (is_packed or tensor.is_pass_by_value or tensor.ragged_offset is not None)


cdef class RearrangingNode(Node):
    """Y has X's elements. If it is virtual and strides can lead to them, it is a view."""

    cdef tuple steps(self):
        """The strides that find Y's elements in X's memory, or None."""

    cdef int view_if_possible(self) except -1:
        cdef Tensor_attributes x = self.port("X"), y = self.port("Y")
        if not is_plain(x) or not is_plain(y):
            self.fail("X and Y cannot be ragged, vectorised, reordered or passed by value")
        if y.is_virtual and not x.root().is_result and y.data_type is x.data_type:
            if (steps := self.steps()) is not None and strides_agree(y.dim, steps, y.stride):
                self.make_view("Y", x, 0)

    cpdef int expand(self, graph, target) except -1:
        cdef Tensor_attributes x = self.port("X"), y = self.port("Y")
        if y.base is not None:
            return 0
        if x.root().is_result or (steps := self.steps()) is None:
            self.refuse("within one fusion X must be an input, with strides that can give Y's order; or use compile")
        graph.identity(view_of(x, y.dim, steps), out_0=y)


@cython.final
cdef class TransposeNode(RearrangingNode):
    cpdef int infer(self) except -1:
        cdef Tensor_attributes x = self.port("X")
        cdef tuple axes = self.attributes.values["permutation"]
        if sorted(axes) != list(range(len(x.dim))):
            self.fail(f"permutation is {list(axes)}, but must have each of X's axes 0 to {len(x.dim) - 1} once")
        cdef tuple dim = tuple([x.dim[axis] for axis in axes])
        self.expect_dim("Y", dim)
        self.default_stride("Y", self.steps() if self.port("Y").is_virtual else order_of(dim, dim, self.steps()))
        self.inherit_type("Y", x)

    cpdef int post_validate(self) except -1:
        return self.view_if_possible()

    cdef tuple steps(self):
        return tuple([self.port("X").stride[axis] for axis in self.attributes.values["permutation"]])


@operation("TRANSPOSE", TransposeNode, positional=("X", "permutation"))
class Transpose_attributes(Attributes):
    """X with its axes in another order: axis i of Y is axis permutation[i] of X. By default no element moves."""

    X = Input()
    Y = Output()
    permutation = Option(int, many=True, required=True)


@cython.final
cdef class ReshapeNode(RearrangingNode):
    @property
    def ports_read_by_stride(self):
        return () if self.is_composite() else ("X", "Y")

    def is_composite(self):
        return "reshape_mode" in self.attributes.values

    cdef tuple steps(self):
        return reshaped_strides(self.port("X").dim, self.port("X").stride, self.port("Y").dim)

    cpdef int infer(self) except -1:
        cdef Tensor_attributes x = self.port("X"), y = self.port("Y")
        if not y.dim:
            self.expect_dim("Y", self.attributes.values.get("dim", ()))
        if not y.dim:
            self.lack("Y has no dims; pass dim=")
        layout = row_major if x.stride == row_major(x.dim) or self.is_composite() else channels_last
        self.default_stride("Y", self.attributes.values.get("stride") or layout(y.dim))
        if self.is_composite():
            return self.inherit_type("Y", x)
        self.default_type("Y", x.data_type)

    cpdef int post_validate(self) except -1:
        cdef Tensor_attributes x = self.port("X"), y = self.port("Y")
        if x.get_volume() != y.get_volume():
            self.fail(f"X has {x.get_volume()} elements (dims {list(x.dim)}), but Y {y.get_volume()} ({list(y.dim)})")
        if self.is_composite():
            return self.view_if_possible()
        if self.context.is_expansion:  # cuDNN's attention patterns look for the operation itself
            return 0
        has_memory = not x.root().is_virtual
        if has_memory and y.is_virtual and x.data_type is y.data_type and is_plain(x) and is_plain(y):
            if span(y.dim, y.stride) > span(x.dim, x.stride):
                self.fail(f"Y's strides reach {span(y.dim, y.stride)} elements, but X's only {span(x.dim, x.stride)}")
            self.make_view("Y", x, 0)

    cdef str caution(self):
        cdef Tensor_attributes x = self.port("X"), y = self.port("Y")
        if y.declared_stride or "stride" in self.attributes.values or self.code is None or self.is_composite():
            return None
        logical = reshaped_strides(x.dim, x.stride, y.dim)
        if logical is not None and strides_agree(y.dim, y.stride, logical):
            return None
        return (
            f"it reinterprets the memory of X, whose strides are {list(x.stride)}, so the elements are not in the "
            "order of NumPy's reshape. Call x.reshape(...) for that order, or give strides to keep this one"
        )


@operation("RESHAPE", ReshapeNode, c.BACKEND_OPERATION_RESHAPE_DESCRIPTOR)
class Reshape_attributes(Attributes):
    """X's memory under other dims and strides, so swapped strides transpose. On an input it costs nothing.

    Strides default to row-major if X is, and else to channels-last, with a warning if that is not NumPy's order.
    The mode LOGICAL keeps NumPy's order whatever the strides, as a tensor's own `reshape` method does.
    """

    X = Input(c.ATTR_OPERATION_RESHAPE_XDESC)
    Y = Output(c.ATTR_OPERATION_RESHAPE_YDESC)
    dim = Option(int, many=True)
    stride = Option(int, many=True)
    reshape_mode = Option(ReshapeMode, default=ReshapeMode.VIEW_ONLY)


def bounds(value, str what):
    """(start, stop), and then the step unless that is 1. A stop of None is the end of the axis."""
    if isinstance(value, slice):
        value = (0 if value.start is None else value.start, value.stop, 1 if value.step is None else value.step)
    if not isinstance(value, (tuple, list)) or len(value) not in (2, 3):
        raise wrong_type(value, f"each of {what}", "a slice or a (start, stop) pair, or those and a step")
    step = integers(value[2:], what)
    if step and step[0] < 1:
        raise InvalidGraphError(f"{what} has the step {step[0]}, but the least is 1")
    ends = integers(value[:1], what) + (None,) if value[1] is None else integers(value[:2], what)
    return ends if step == (1,) else ends + step


cdef tuple stepped_strides(Tensor_attributes x, tuple slices):
    return tuple([stride * own[2] if own[2:] else stride for stride, own in zip(x.stride, slices)])


cdef object first_bit(Tensor_attributes x, tuple slices):
    starts = [start + size * (start < 0) for (start, *_), size in zip(slices, x.dim)]
    return sum([start * step for start, step in zip(starts, x.stride)]) * BITS[x.data_type]


@cython.final
cdef class SliceNode(Node):
    cpdef int infer(self) except -1:
        cdef Tensor_attributes x = self.port("X"), y = self.port("Y")
        slices, dim = [], []
        given = self.attributes.values["slices"]
        if len(given) != len(x.dim):
            self.fail(f"slices has {len(given)} values, but X has rank {len(x.dim)}")
        for axis, ((start, stop, *step), size) in enumerate(zip(given, x.dim)):
            first, end = start + size * (start < 0), size if stop is None else stop + size * (stop < 0)
            if not 0 <= first < end <= size:
                self.fail(f"the slice {start}:{stop} is empty or out of bounds: X has size {size} on axis {axis}")
            dim.append(len(range(first, end, *step)))
            slices.append((first, end, *step) if dim[axis] > 1 else (first, first + 1))
        self.attributes.values["slices"] = tuple(slices)
        if not is_plain(x):
            self.fail(f"X, {x.label()}, is ragged, vectorised, reordered or passed by value, so it has no slices")
        bit = first_bit(x, given)
        if bit % 8:
            self.fail(f"the slice starts {bit} bits into X, a {x.data_type.name} tensor, which is within a byte")
        self.expect_dim("Y", tuple(dim))
        self.default_type("Y", x.data_type)
        if not y.is_virtual:
            return self.default_stride("Y", order_of(y.dim, x.dim, x.stride))
        self.default_stride("Y", stride := stepped_strides(x, tuple(slices)))
        if y.stride != stride or y.data_type is not x.data_type or not is_plain(y):
            self.fail(f"Y is a view, so it must have X's type and layout: it is {y!r}, but X is {x!r}")
        self.make_view("Y", x, bit // 8)

    cpdef int expand(self, graph, target) except -1:
        cdef Tensor_attributes x = self.port("X"), y = self.port("Y")
        cdef tuple slices = self.attributes.values["slices"]
        if not y.is_virtual:
            graph.identity(view_of(x, y.dim, stepped_strides(x, slices), first_bit(x, slices) // 8), out_0=y)


@operation("SLICE", SliceNode)
class Slice_attributes(Attributes):
    """A part of X: a slice, (start, stop) or (start, stop, step) for each axis. Only an output is a copy."""

    X = Input()
    Y = Output()
    slices = Option(bounds, many=True, required=True)

    def get_offset(self):
        """The bytes from the start of X to that of the slice."""
        if self.X is None or self.X.data_type is None or self.slices is None:
            raise InvalidGraphError("the offset of a slice needs its slices, and X with a data type")
        return first_bit(self.X, self.slices) // 8


@cython.final
cdef class ConcatenateNode(Node):
    cpdef int infer(self) except -1:
        cdef dict values = self.attributes.values
        cdef tuple inputs = values["X"]
        cdef Tensor_attributes tensor, first = inputs[0]
        cdef Py_ssize_t rank = len(first.dim)
        if not -rank <= values["axis"] < rank:
            self.fail(f"axis is {values['axis']}, but X[0] has rank {rank}")
        if not 0 <= values.get("in_place_index", 0) < len(inputs):
            self.fail(f"in_place_index is {values['in_place_index']}, but there are {len(inputs)} inputs")
        joined = values["axis"] = values["axis"] % rank
        dim = list(first.dim)
        for index, tensor in enumerate(inputs[1:], 1):
            if len(tensor.dim) != rank:
                self.fail(f"X[{index}] has rank {len(tensor.dim)}, but X[0] has rank {rank}")
            for axis, size in enumerate(tensor.dim):
                if axis != joined and size != dim[axis]:
                    self.fail(f"X[{index}] has size {size} on axis {axis}, but X[0] has size {dim[axis]}")
            dim[joined] += tensor.dim[joined]
        self.expect_dim("Y", tuple(dim))
        self.default_stride("Y", order_of(tuple(dim), first.dim, first.stride))

    cpdef int expand(self, graph, target) except -1:
        # cuDNN's own operation copies nothing: it writes one input to the start of Y, wherever that input belongs.
        cdef dict values = self.attributes.values
        cdef Tensor_attributes x, y = self.port("Y")
        if y.is_virtual or not is_plain(y):
            self.refuse("cuDNN cannot join tensors within a fusion, so Y must be an output with a plain layout")
        parts, bit = {}, 0
        for index, x in enumerate(values["X"]):
            if bit % 8:
                self.refuse(f"X[{index}] starts {bit} bits into Y, which is within a byte")
            if index != values.get("in_place_index") or x.is_virtual:
                parts[view_of(y, x.dim, y.stride, bit // 8)] = x
            bit += x.dim[values["axis"]] * y.stride[values["axis"]] * BITS[y.data_type]
        dims = sorted({x.dim for x in parts.values()})
        if len(dims) > 1:
            self.refuse(f"one fusion copies tensors of one shape, not of dims {list(dims[0])} and {list(dims[1])}")
        computed = [x for x in parts.values() if x.is_virtual]
        for part, x in parts.items():
            if computed and not x.is_virtual:  # a fusion has only what is connected to its results
                index = graph.gen_index(computed[0], axis=0, compute_data_type=INT32).set_data_type(INT32)
                always = graph.cmp_ge(index, 0, compute_data_type=INT32).set_data_type(DataType.BOOLEAN)
                graph.binary_select(x, computed[0], always, out_0=part)
            else:
                graph.identity(x, out_0=part)


@operation("CONCATENATE", ConcatenateNode)
class Concatenate_attributes(Attributes):
    """A list of tensors, joined along an axis.

    in_place_index promises that this input's array is already its part of Y's, so that it is not copied.
    """

    X = Input(many=True)
    Y = Output()
    axis = Option(int, required=True)
    in_place_index = Option(int)
