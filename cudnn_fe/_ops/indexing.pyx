"""Operations that find elements by their indices, or indices by their elements. Only our kernels run them."""

from math import ceil, isfinite

from cudnn_fe._backend.enums import DataType
from cudnn_fe._backend.errors import InvalidGraphError
from cudnn_fe._graph.attributes import Attributes, Input, Option, Output
from cudnn_fe._graph.layout import order_of, row_major
from cudnn_fe._graph.registry import operation

cimport cython

from cudnn_fe._graph.node cimport Node
from cudnn_fe._graph.tensor cimport Tensor_attributes, integer, integers, wrong_type

cdef object INT64 = DataType.INT64
cdef tuple INTEGERS = (DataType.INT64, DataType.INT32, DataType.UINT32, DataType.INT8, DataType.UINT8)
cdef tuple COUNTABLE = (*INTEGERS, DataType.BOOLEAN, DataType.BYTE_BOOLEAN)


def number(value, str what):
    """An int, which stays exact, or else a float."""
    if isinstance(value, bool):
        return int(value)
    if hasattr(type(value), "__index__"):
        return integer(value, what)
    try:
        return float(value.__float__())
    except (AttributeError, TypeError, ValueError):
        raise wrong_type(value, what, "a number") from None


def pairs(value, str what):
    """(before, after) pairs, from any of the forms that `numpy.pad` takes."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if not isinstance(value, (tuple, list)):
        value = [integer(value, what)]
    if not any([isinstance(item, (tuple, list)) for item in value]):
        value = [value]
    given = [integers(item, f"each of {what}") for item in value]
    for pair in given:
        if not 1 <= len(pair) <= 2 or min(pair) < 0:
            raise InvalidGraphError(f"{what} has {list(pair)}, but an axis takes one or two numbers, none negative")
    return tuple([(pair[0], pair[-1]) for pair in given])


cdef class GeneratedNode(Node):
    is_eager = True

    cpdef int check_support(self, target) except -1:
        self.refuse(
            "cuDNN has no such operation. Our kernels run it on tensors of plain types and layouts, "
            "through compile, and not with single_fusion, engine or dynamic_shapes"
        )

    cdef int settle_axis(self) except -1:
        """Count the axis from the front, and return it."""
        cdef Py_ssize_t rank = len(self.port("X").dim)
        axis = self.attributes.values["axis"]
        if not -rank <= axis < rank:
            self.fail(f"axis is {axis}, but X has rank {rank}")
        axis = self.attributes.values["axis"] = axis % rank
        return axis

    cdef int expect_indices(self) except -1:
        data_type = self.port("Index").data_type
        if data_type not in INTEGERS:
            self.fail(f"Index is {data_type.name}, but must be of an integer type, such as INT64")

    cdef int expect_index_within(self, str port, int free_axis) except -1:
        cdef tuple index = self.port("Index").dim, dim = self.port(port).dim
        self.expect_rank("Index", len(dim), len(dim))
        for axis, size in enumerate(index):
            if axis != free_axis and size > dim[axis]:
                self.fail(f"Index has size {size} on axis {axis}, but {port} only {dim[axis]}")

    cdef int describe_result(self, tuple dim, tuple stride, Tensor_attributes source) except -1:
        self.expect_dim("Y", dim)
        self.default_stride("Y", stride)
        self.inherit_type("Y", source)


@cython.final
cdef class GatherNode(GeneratedNode):
    cpdef int infer(self) except -1:
        cdef tuple dim = self.port("Index").dim
        self.expect_indices()
        self.expect_index_within("X", self.settle_axis())
        self.describe_result(dim, row_major(dim), self.port("X"))


@operation("GATHER", GatherNode, positional=("X", "axis", "Index"))
class Gather_attributes(Attributes):
    """The elements of X that Index picks along an axis, as in `torch.gather`. Y has the dims of Index.

    A negative index counts from the end, and one that is out of range gives 0.
    """

    X = Input()
    Index = Input(data_type=INT64)
    Y = Output()
    axis = Option(int, required=True)


@cython.final
cdef class EmbeddingNode(GeneratedNode):
    cpdef int infer(self) except -1:
        cdef tuple dim = self.port("Index").dim + self.port("Table").dim[1:]
        self.expect_indices()
        self.describe_result(dim, row_major(dim), self.port("Table"))


@operation("EMBEDDING", EmbeddingNode)
class Embedding_attributes(Attributes):
    """The rows of a table that Index picks: NumPy's `table[index]`.

    A negative index counts from the end, and one that is out of range gives a row of zeros.
    """

    Table = Input()
    Index = Input(data_type=INT64)
    Y = Output()


@cython.final
cdef class IndexCopyNode(GeneratedNode):
    cpdef int infer(self) except -1:
        cdef Tensor_attributes x = self.port("X")
        cdef int axis = self.settle_axis()
        self.expect_indices()
        self.expect_rank("Index", 1, 1)
        if not self.port("Source").is_pass_by_value:
            self.expect_dim("Source", x.dim[:axis] + self.port("Index").dim + x.dim[axis + 1:])
        self.describe_result(x.dim, order_of(x.dim, x.dim, x.stride), x)


@operation("INDEX_COPY", IndexCopyNode, positional=("X", "axis", "Index", "Source"))
class Index_copy_attributes(Attributes):
    """X, with the slices that Index lists along an axis replaced by those of Source, as in `torch.index_copy`.

    Source may be a number. A negative index counts from the end, and one that is out of range writes nothing.
    If X is a state, it is written in place.
    """

    X = Input()
    Index = Input(data_type=INT64)
    Source = Input()
    Y = Output()
    axis = Option(int, required=True)


@cython.final
cdef class ScatterNode(GeneratedNode):
    cpdef int infer(self) except -1:
        cdef Tensor_attributes x = self.port("X")
        self.expect_indices()
        self.expect_index_within("X", self.settle_axis())
        if not self.port("Source").is_pass_by_value:
            self.expect_index_within("Source", -1)
        self.describe_result(x.dim, order_of(x.dim, x.dim, x.stride), x)


@operation("SCATTER", ScatterNode, positional=("X", "axis", "Index", "Source"))
class Scatter_attributes(Attributes):
    """X, with the elements that Index picks along an axis replaced by those of Source, as in `torch.scatter`.

    Source may be a number. A negative index counts from the end, and one that is out of range writes nothing.
    If X is a state, it is written in place.
    """

    X = Input()
    Index = Input(data_type=INT64)
    Source = Input()
    Y = Output()
    axis = Option(int, required=True)


@cython.final
cdef class ArangeNode(GeneratedNode):
    cpdef int infer(self) except -1:
        cdef dict values = self.attributes.values
        if "stop" not in values:
            if "start" not in values:
                self.fail("it needs a stop")
            values["stop"] = values.pop("start")
        start, stop, step = values.setdefault("start", 0), values["stop"], values.setdefault("step", 1)
        is_whole = type(start) is type(stop) is type(step) is int
        if step == 0 or not isfinite((stop - start) / step):
            self.fail(f"steps of {step} never lead from {start} to {stop}")
        count = -((start - stop) // step) if is_whole else ceil((stop - start) / step)
        if count < 1:
            self.fail(f"the range from {start} to {stop} in steps of {step} is empty")
        self.expect_dim("Y", (count,))
        self.default_stride("Y", (1,))
        self.default_type("Y", values.get("data_type") or (INT64 if is_whole else DataType.FLOAT))


@operation("ARANGE", ArangeNode, positional=("start", "stop", "step"))
class Arange_attributes(Attributes):
    """Evenly spaced numbers, as from `numpy.arange`: one argument alone is the stop.

    They are INT64 if all the arguments are integers, and else FLOAT.
    """

    Y = Output()
    start = Option(number)
    stop = Option(number)
    step = Option(number)
    data_type = Option(DataType)


@cython.final
cdef class PadNode(GeneratedNode):
    cpdef int infer(self) except -1:
        cdef Tensor_attributes x = self.port("X")
        cdef tuple widths = self.attributes.values["widths"]
        if len(widths) not in (1, len(x.dim)):
            self.fail(f"widths has {len(widths)} pairs, but X has rank {len(x.dim)}")
        widths = self.attributes.values["widths"] = widths * (len(x.dim) // len(widths))
        dim = tuple([before + size + after for (before, after), size in zip(widths, x.dim)])
        self.describe_result(dim, order_of(dim, x.dim, x.stride), x)


@operation("PAD", PadNode, positional=("X", "widths", "value"))
class Pad_attributes(Attributes):
    """X within a border of one value, as from `numpy.pad`.

    `widths` is a (before, after) pair for each axis, or one pair or one number for all.
    """

    X = Input()
    Y = Output()
    widths = Option(pairs, required=True)
    value = Option(number, default=0)


@cython.final
cdef class ArgmaxNode(GeneratedNode):
    cpdef int infer(self) except -1:
        cdef tuple x = self.port("X").dim
        cdef int axis = self.settle_axis()
        dim = x[:axis] + (1,) * self.attributes.keepdims + x[axis + 1:] or (1,)
        self.expect_dim("Y", dim)
        self.default_stride("Y", row_major(dim))


@operation("ARGMAX", ArgmaxNode, positional=("X", "axis", "keepdims"))
class Argmax_attributes(Attributes):
    """The index of the first greatest element along an axis, as INT64. NaN counts as the greatest."""

    X = Input()
    Y = Output(data_type=INT64)
    axis = Option(int, required=True)
    keepdims = Option(bool, default=False)


@cython.final
cdef class CumsumNode(GeneratedNode):
    cpdef int infer(self) except -1:
        cdef Tensor_attributes x = self.port("X")
        self.settle_axis()
        self.describe_result(x.dim, order_of(x.dim, x.dim, x.stride), x)
        if x.data_type in COUNTABLE:
            self.default_type("Y", INT64)


@operation("CUMSUM", CumsumNode, positional=("X", "axis"))
class Cumsum_attributes(Attributes):
    """The running sum along an axis. That of integers or booleans is INT64."""

    X = Input()
    Y = Output()
    axis = Option(int, required=True)
