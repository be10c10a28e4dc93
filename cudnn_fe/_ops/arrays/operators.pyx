"""Arithmetic, comparisons and products, and the types of their results.

Integers and booleans follow NumPy. A real result is left to the graph's types, as that of any other node is.
"""

from cudnn_fe._backend.enums import DataType, PointwiseMode
from cudnn_fe._backend.errors import ArgumentTypeError, InvalidGraphError
from cudnn_fe._graph.attributes import operation_of
from cudnn_fe._graph.eager import graph_method, tensor_method
from cudnn_fe._ops.matmul import Matmul_attributes
from cudnn_fe._ops.pointwise import Pointwise_attributes

from cudnn_fe._graph.attributes cimport AttributesBase, Operation
from cudnn_fe._graph.builder cimport Builder
from cudnn_fe._graph.tensor cimport Context, Tensor_attributes, member, wrong_type

cdef object BOOL = DataType.BYTE_BOOLEAN, BIT = DataType.BOOLEAN, FLOAT = DataType.FLOAT, DOUBLE = DataType.DOUBLE
cdef object INT8 = DataType.INT8, UINT8 = DataType.UINT8, INT32 = DataType.INT32, INT64 = DataType.INT64
cdef object INT4 = DataType.INT4, UINT32 = DataType.UINT32
cdef tuple SIGNED = (INT4, INT8, INT32)
cdef tuple WHOLE = (BIT, BOOL, INT4, INT8, UINT8, INT32, UINT32, INT64)  # from the narrowest
cdef Operation POINTWISE = operation_of(Pointwise_attributes), MATMUL = operation_of(Matmul_attributes)
cdef tuple INPUTS = ("IN_0", "IN_1", "IN_2")
cdef dict STEMS = {mode.name: mode.name.lower() for mode in PointwiseMode}
cdef dict MODES = {
    symbol: PointwiseMode[mode]
    for symbol, mode in {
        "+": "ADD", "-": "SUB", "*": "MUL", "/": "DIV", "**": "POW",
        "<": "CMP_LT", "<=": "CMP_LE", ">": "CMP_GT", ">=": "CMP_GE",
        "&": "LOGICAL_AND", "|": "LOGICAL_OR", "~": "LOGICAL_NOT",
    }.items()
}


cdef int width(object data_type) noexcept:
    """Its place in WHOLE from 1, or 0 if it is real."""
    cdef int place
    for place in range(len(WHOLE)):
        if WHOLE[place] is data_type:
            return place + 1
    return 0


cdef object operand(object value, str what):
    """A tensor, or a Python number."""
    if isinstance(value, Tensor_attributes) or type(value) is float or type(value) is int or type(value) is bool:
        return value
    is_numpy = type(value).__module__ in ("numpy", "ml_dtypes") and getattr(value, "shape", None) == ()
    number = value.item() if is_numpy else value
    for kind in (bool, int, float):
        if isinstance(number, kind):
            return kind(number)
    raise wrong_type(value, what, "a number or a tensor (see Graph.tensor_like and Graph.constant)")


cdef object whole_type(tuple operands):
    """NumPy's type for the result, or None if that is real. A number takes the type of the tensors beside it."""
    result, has_int = BOOL, False
    for x in operands:
        if isinstance(x, Tensor_attributes):
            own = (<Tensor_attributes>x).element_type()
            if not width(own):
                return None
            if (own is INT8 and result is UINT8) or (own is UINT8 and result is INT8):
                own = INT32  # there is no INT16
            elif (own is UINT32 and result in SIGNED) or (result is UINT32 and own in SIGNED):
                own = INT64
            if width(own) > width(result):
                result = INT8 if own is INT4 else own
        elif type(x) is float:
            return None
        else:
            has_int = has_int or type(x) is int
    return INT64 if has_int and result is BOOL else result


cdef tuple types_for(Builder graph, object whole, tuple operands):
    """The type to give a result and the type to compute it in. None leaves one to the graph."""
    cdef Context context = graph.definition.context
    if whole is not None:
        if context.parent is not None:  # within a score modifier, which cuDNN runs
            return BIT if whole is BOOL else whole, INT32
        return whole, INT64
    for x in operands:
        if isinstance(x, Tensor_attributes) and (<Tensor_attributes>x).element_type() is DOUBLE:
            return None if (<Tensor_attributes>x).has_open_type else DOUBLE, DOUBLE
    is_lossy = width(context.io_data_type) or width(context.intermediate_data_type)
    return FLOAT if is_lossy else None, FLOAT if width(context.compute_data_type) else None


def result_types(Builder graph not None, Tensor_attributes x not None, str rule not None):
    """`types_for` a function of one tensor, whose result is "real", the "same" as an integer, or its "total"."""
    whole = None if rule == "real" else whole_type((x,))
    return types_for(graph, INT64 if rule == "total" and whole is not None else whole, (x,))


cdef Tensor_attributes add_node(Builder graph, Operation operation, dict values, tuple types, str stem):
    """As the graph's own method would, but without its checks of the arguments."""
    cdef AttributesBase attributes = AttributesBase.__new__(operation.attributes_type)
    attributes.operation, attributes.values = operation, values
    if types[1] is not None:
        values["compute_data_type"] = types[1]
    cdef Tensor_attributes result = graph.definition.add(attributes, stem)
    result.data_type = result.declared_type = types[0]
    return result


cdef Tensor_attributes pointwise(Builder graph, object mode, tuple operands, tuple types):
    cdef dict values = {"mode": mode}
    cdef Py_ssize_t index
    for index in range(len(operands)):
        values[INPUTS[index]] = int(operands[index]) if type(operands[index]) is bool else operands[index]
    return add_node(graph, POINTWISE, values, types, STEMS[mode._name_])


cdef tuple condition_types(Builder graph, tuple operands):
    return types_for(graph, BOOL, ())[0], types_for(graph, whole_type(operands), operands)[1]


@tensor_method
def arithmetic(Builder graph, tensor, str symbol, left, right):
    operands = operand(left, "an operand"), operand(right, "an operand")
    whole = None if symbol == "/" else whole_type(operands)
    if whole is BOOL and symbol == "-":
        raise ArgumentTypeError("booleans cannot be subtracted; use & and ~, or astype")
    whole = INT8 if whole is BOOL and symbol == "**" else whole
    return pointwise(graph, MODES[symbol], operands, types_for(graph, whole, operands))


@tensor_method
def negative(Builder graph, x):
    whole = whole_type((x,))
    if whole is BOOL:
        raise ArgumentTypeError("booleans cannot be negated by -; use ~, or astype")
    return pointwise(graph, PointwiseMode.NEG, (x,), types_for(graph, whole, (x,)))


@tensor_method
def comparison(Builder graph, x, str symbol, other):
    operands = x, operand(other, "an operand")
    return pointwise(graph, MODES[symbol], operands, condition_types(graph, operands))


@tensor_method
def logic(Builder graph, x, str symbol, *others):
    """Reals count as conditions, since that is what `Graph.cmp_eq` gives."""
    operands = (x, *[operand(other, "an operand") for other in others])
    for x in operands:
        if whole_type((x,)) not in (None, BOOL):
            raise ArgumentTypeError(f"{symbol} combines conditions, and not the bits of integers such as {x!r}")
    return pointwise(graph, MODES[symbol], operands, condition_types(graph, operands))


@tensor_method
def product(Builder graph, tensor, a, b):
    for x in (a, b):
        if not isinstance(x, Tensor_attributes):
            raise wrong_type(x, "an operand of @", "a tensor (see Graph.tensor_like and Graph.constant)")
    cdef tuple left = a.shape, right = b.shape
    if max(len(left), len(right)) == 4 and min(len(left), len(right)) >= 3:  # where `matmul` also groups heads
        if left[-3] != right[-3] and 1 not in (left[-3], right[-3]):
            raise InvalidGraphError(f"@ cannot broadcast the batches of dims {list(left)} and {list(right)}")
    whole = whole_type((a, b))
    types = types_for(graph, whole, (a, b))
    if whole is INT8 or whole is UINT8:  # as cuDNN multiplies them
        types = whole, INT32
    return add_node(graph, MATMUL, {"A": a, "B": b}, types, "matmul")


@tensor_method
def astype(Builder graph, x, dtype):
    wanted = member(dtype, DataType, "dtype")
    if wanted is None:
        raise wrong_type(dtype, "dtype", "a type")
    if width(wanted) > width(BOOL) and whole_type((x,)) is None:
        return pointwise(graph, PointwiseMode.DIV, (x, 1), (wanted, INT64))  # a copy would round to the nearest
    compute = DOUBLE if wanted is DOUBLE else types_for(graph, None, (x,))[1]
    return pointwise(graph, PointwiseMode.IDENTITY, (x,), (wanted, compute))


@graph_method
def where(
    self, condition: Tensor_attributes, x: Tensor_attributes | float, y: Tensor_attributes | float
) -> Tensor_attributes:
    """x where the condition holds, and y elsewhere. Either may be a number."""
    if not isinstance(condition, Tensor_attributes):
        raise wrong_type(condition, "condition", "a tensor")
    operands = operand(x, "x"), operand(y, "y")
    types = types_for(self, whole_type(operands), operands)
    return pointwise(self, PointwiseMode.BINARY_SELECT, (*operands, condition), types)


@graph_method
def clamp(
    self, x: Tensor_attributes, min: Tensor_attributes | float | None = None,
    max: Tensor_attributes | float | None = None,
) -> Tensor_attributes:
    """x, raised to `min` and then lowered to `max`. Each is a number, a tensor or None."""
    if not isinstance(x, Tensor_attributes):
        raise wrong_type(x, "x", "a tensor")
    if min is None and max is None:
        raise InvalidGraphError("clamp needs min, max or both")
    low, high = None if min is None else operand(min, "min"), None if max is None else operand(max, "max")
    operands = tuple([value for value in (x, low, high) if value is not None])
    whole = whole_type(operands)
    types = types_for(self, whole, operands)
    if whole is None and is_modest(low) and is_modest(high) and low <= high:  # one node, which cuDNN can fuse
        clips = {"relu_lower_clip": float(low), "relu_upper_clip": float(high)}
        return add_node(self, POINTWISE, {"mode": PointwiseMode.RELU_FWD, "IN_0": x, **clips}, types, "clamp")
    for mode, bound in ((PointwiseMode.MAX, low), (PointwiseMode.MIN, high)):
        if bound is not None:
            x = pointwise(self, mode, (x, bound), types)
    return x


cdef bint is_modest(object bound) except -1:
    """Whether it is a number that a FLOAT can hold."""
    return isinstance(bound, (int, float)) and -1e38 < bound < 1e38
