"""The one operation behind every view of a tensor in logical order."""

from cudnn_fe._backend.data_types import BITS
from cudnn_fe._graph.attributes import Attributes, Input, Option, Output
from cudnn_fe._graph.layout import order_of, reshaped_strides, row_major, strides_agree
from cudnn_fe._graph.registry import operation

cimport cython

from cudnn_fe._backend cimport cudnn as c
from cudnn_fe._graph.node cimport Node
from cudnn_fe._graph.tensor cimport Tensor_attributes


cdef bint is_strided(Tensor_attributes x) except -1:
    return x.vector_count == 1 and x.reordering._value_ == c.TENSOR_REORDERING_NONE and x.ragged_offset is None


cdef object volume(tuple dim):
    count = <object>1
    for size in dim:
        count *= size
    return count


@cython.final
cdef class ViewNode(Node):
    is_eager = True

    cpdef int infer(self) except -1:
        cdef Tensor_attributes x = self.port("X"), y = self.port("Y")
        cdef dict values = self.attributes.values
        if not is_strided(x) or not is_strided(y):
            self.fail("a ragged, vectorised or reordered tensor has no views, and is none")
        self.check_selection(x.dim)
        selected, stride, first = self.select(x.dim, x.stride)
        cdef tuple dim = values.setdefault("dim", selected), expanded = values.setdefault("expanded", dim)
        if dim is not selected and (min(dim) < 1 or volume(dim) != volume(selected)):
            self.fail(f"{volume(selected)} elements (dims {list(selected)}) cannot take the dims {list(dim)}")
        if expanded is not dim:
            if len(expanded) != len(dim) or any([old != 1 and old != new for old, new in zip(dim, expanded)]):
                self.fail(f"the dims {list(dim)} cannot be broadcast to {list(expanded)}")
        self.expect_dim("Y", expanded)
        self.inherit_type("Y", x)
        # Y's own strides leave no gaps, since results inherit them. They keep the order of X's where they can.
        steps = reshaped_strides(selected, stride, dim) if y.is_virtual else None
        self.default_stride("Y", row_major(expanded) if steps is None else order_of(expanded, dim, steps))
        if steps is None or x.root().is_result or x.is_pass_by_value or y.data_type is not x.data_type:
            return 0
        bit = first * BITS[x.data_type] if first else 0
        if not bit % 8 and expanded == dim and len(y.stride) == len(dim) and strides_agree(dim, steps, y.stride):
            self.make_view("Y", x, bit // 8)

    cdef int check_selection(self, tuple dim) except -1:
        cdef dict values = self.attributes.values
        if "start" in values or "step" in values or "count" in values:
            for name in ("start", "step", "count"):
                if len(values.get(name, ())) != len(dim):
                    self.fail(f"{name} has {len(values.get(name, ()))} values, but X has rank {len(dim)}")
            for size, start, step, count in zip(dim, values["start"], values["step"], values["count"]):
                if start < 0 or step < 1 or count < 1 or start + (count - 1) * step >= size:
                    self.fail(f"{count} elements from {start} in steps of {step} do not lie within a size of {size}")
        if "axes" in values and sorted(values["axes"]) != list(range(len(dim))):
            self.fail(f"the axes {list(values['axes'])} are no permutation of X's {len(dim)}")

    def select(self, tuple dim not None, tuple stride not None):
        """The dims, the strides and the first element of X, so laid out, once it is sliced and permuted."""
        cdef dict values = self.attributes.values
        first = 0
        if "start" in values:
            first = sum([start * old for start, old in zip(values["start"], stride)])
            dim, stride = values["count"], tuple([step * old for step, old in zip(values["step"], stride)])
        if "axes" in values:
            axes = values["axes"]
            dim, stride = tuple([dim[axis] for axis in axes]), tuple([stride[axis] for axis in axes])
        return dim, stride, first

    cdef bint gives_condition(self) except -1:
        return self.port("X").is_condition

    cpdef int expand(self, graph, target) except -1:
        if self.port("Y").base is None:
            self.refuse("within one fusion, a view must be of an input, have no gaps or repeats, and be no output")


@operation("VIEW", ViewNode, method="_view")
class ViewAttributes(Attributes):
    """X in logical order: sliced, permuted, reshaped to `dim` and broadcast to `expanded`. Each stage is optional.

    The slice of an axis is `count` elements from `start`, `step` apart.
    """

    X = Input()
    Y = Output()
    start = Option(int, many=True)
    step = Option(int, many=True)
    count = Option(int, many=True)
    axes = Option(int, many=True)
    dim = Option(int, many=True)
    expanded = Option(int, many=True)
