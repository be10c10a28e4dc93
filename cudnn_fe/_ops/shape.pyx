"""Operations without arithmetic: other views of a tensor, and tensors joined end to end."""

from cudnn_fe._backend.data_types import BITS
from cudnn_fe._backend.enums import DataType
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


@cython.final
cdef class ReshapeNode(Node):
    ports_read_by_stride = ("X", "Y")

    cpdef int infer(self) except -1:
        cdef Tensor_attributes x = self.port("X"), y = self.port("Y")
        if not y.dim:
            self.expect_dim("Y", self.attributes.values.get("dim", ()))
        if not y.dim:
            self.lack("Y has no dims; pass dim=")
        layout = row_major if x.stride == row_major(x.dim) else channels_last
        self.default_stride("Y", self.attributes.values.get("stride") or layout(y.dim))
        self.default_type("Y", x.data_type)

    cpdef int post_validate(self) except -1:
        cdef Tensor_attributes x = self.port("X"), y = self.port("Y")
        if x.get_volume() != y.get_volume():
            self.fail(f"X has {x.get_volume()} elements (dims {list(x.dim)}), but Y {y.get_volume()} ({list(y.dim)})")
        if self.context.is_expansion:  # cuDNN's attention patterns look for the operation itself
            return 0
        has_memory = not x.root().is_virtual
        if has_memory and y.is_virtual and x.data_type is y.data_type and is_plain(x) and is_plain(y):
            if span(y.dim, y.stride) > span(x.dim, x.stride):
                self.fail(f"Y's strides reach {span(y.dim, y.stride)} elements, but X's only {span(x.dim, x.stride)}")
            self.make_view("Y", x, 0)

    cdef str caution(self):
        cdef Tensor_attributes x = self.port("X"), y = self.port("Y")
        if y.declared_stride or "stride" in self.attributes.values or self.code is None:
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
    A tensor's own `reshape` method keeps NumPy's order whatever the layout.
    """

    X = Input(c.ATTR_OPERATION_RESHAPE_XDESC)
    Y = Output(c.ATTR_OPERATION_RESHAPE_YDESC)
    dim = Option(int, many=True)
    stride = Option(int, many=True)


def bounds(value, str what):
    """A (start, stop) pair, from that or from a slice. A stop of None is the end of the axis."""
    if isinstance(value, slice):
        if value.step not in (None, 1):
            raise InvalidGraphError(f"{what} has {value}, but the step must be 1")
        value = (0 if value.start is None else value.start, value.stop)
    if not isinstance(value, (tuple, list)) or len(value) != 2:
        raise wrong_type(value, f"each of {what}", "a slice or a (start, stop) pair")
    return integers(value[:1], what) + (None,) if value[1] is None else integers(value, what)


cdef object first_bit(Tensor_attributes x, tuple slices):
    starts = [start + size * (start < 0) for (start, _), size in zip(slices, x.dim)]
    return sum([start * step for start, step in zip(starts, x.stride)]) * BITS[x.data_type]


@cython.final
cdef class SliceNode(Node):
    cpdef int infer(self) except -1:
        cdef Tensor_attributes x = self.port("X"), y = self.port("Y")
        slices, dim = [], []
        given = self.attributes.values["slices"]
        if len(given) != len(x.dim):
            self.fail(f"slices has {len(given)} values, but X has rank {len(x.dim)}")
        for axis, ((start, stop), size) in enumerate(zip(given, x.dim)):
            first, end = start + size * (start < 0), size if stop is None else stop + size * (stop < 0)
            if not 0 <= first < end <= size:
                self.fail(f"the slice {start}:{stop} is empty or out of bounds: X has size {size} on axis {axis}")
            slices.append((first, end))
            dim.append(end - first)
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
        self.default_stride("Y", x.stride)
        if y.stride != x.stride or y.data_type is not x.data_type or not is_plain(y):
            self.fail(f"Y is a view, so it must have X's type and layout: it is {y!r}, but X is {x!r}")
        self.make_view("Y", x, bit // 8)

    cpdef int expand(self, graph, target) except -1:
        cdef Tensor_attributes x = self.port("X"), y = self.port("Y")
        if not y.is_virtual:
            graph.identity(view_of(x, y.dim, x.stride, first_bit(x, self.attributes.values["slices"]) // 8), out_0=y)


@operation("SLICE", SliceNode)
class Slice_attributes(Attributes):
    """A box within an input: one slice or (start, stop) pair for each axis. It is copied only if it is an output."""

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
