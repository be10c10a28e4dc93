"""Functions applied element by element, with NumPy's broadcasting."""

from cudnn_fe._backend.enums import DataType, PointwiseMode
from cudnn_fe._graph.attributes import Attributes, ComputeType, Fixed, Input, Nested, Option, Output
from cudnn_fe._graph.layout import order_of, overlapping_axes
from cudnn_fe._graph.registry import add_method, operation

cimport cython
from libc.float cimport DBL_MAX, FLT_MAX

from cudnn_fe._backend cimport cudnn as c
from cudnn_fe._graph.attributes cimport Field
from cudnn_fe._graph.node cimport Node
from cudnn_fe._graph.tensor cimport Tensor_attributes

cdef tuple INPUTS = ("IN_0", "IN_1", "IN_2")
cdef set BINARY = set(
    "ADD ADD_SQUARE ATAN2 DIV MAX MIN MOD MUL POW SUB LOGICAL_AND LOGICAL_OR "
    "CMP_EQ CMP_NEQ CMP_GT CMP_GE CMP_LT CMP_LE".split()
)
# The options of each function, forward and backward, with their values when unset.
cdef dict OPTIONS = {
    "RELU": {"relu_lower_clip": 0.0, "relu_upper_clip": DBL_MAX, "relu_lower_clip_slope": 0.0},
    "ELU": {"elu_alpha": 1.0},
    "SOFTPLUS": {"softplus_beta": 1.0},
    "SWISH": {"swish_beta": 1.0},
    "GEN_INDEX": {"axis": None},
}
cdef frozenset ALL_OPTIONS = frozenset([name for options in OPTIONS.values() for name in options])
cdef dict BACKWARD_PORTS = {
    "IN_0": c.ATTR_OPERATION_POINTWISE_DYDESC,
    "IN_1": c.ATTR_OPERATION_POINTWISE_XDESC,
    "OUT_0": c.ATTR_OPERATION_POINTWISE_DXDESC,
}


@cython.final
cdef class Function:
    """What a mode takes."""

    cdef str method
    cdef int arity
    cdef dict options
    cdef bint is_backward, gives_condition

    def __init__(self, str mode):
        stem = mode.removesuffix("_FWD").removesuffix("_BWD")
        self.is_backward, self.options = mode.endswith("_BWD"), OPTIONS.get(stem, {})
        self.arity = 3 if mode == "BINARY_SELECT" else 2 if self.is_backward or mode in BINARY else 1
        self.gives_condition = mode.startswith(("CMP_", "LOGICAL_"))
        self.method = stem.lower() + "_backward" * self.is_backward


cdef dict FUNCTIONS = {mode.name: Function(mode.name) for mode in PointwiseMode if mode is not PointwiseMode.NOT_SET}


cdef bint repeats(Tensor_attributes tensor) except -1:
    for step in tensor.stride:
        if step == 0:
            return True
    return False


@cython.final
cdef class PointwiseNode(Node):
    cdef Function function

    cpdef int pre_validate(self) except -1:
        cdef dict values = self.attributes.values
        mode = values["mode"]._name_
        self.function = FUNCTIONS[mode]
        cdef Py_ssize_t index
        for index in range(3):
            if (INPUTS[index] in values) != (index < self.function.arity):
                state = "is set too" if INPUTS[index] in values else "is not set"
                self.fail(f"{mode} takes {self.function.arity} inputs, but {INPUTS[index]} {state}")
        for name in values:
            if name in ALL_OPTIONS and name not in self.function.options:
                self.fail(f"{name} means nothing to {mode}")
        for name, default in self.function.options.items():
            if values.setdefault(name, default) is None:
                self.fail(f"{mode} needs {name}")
        if "relu_upper_clip" in values and values["compute_data_type"] is DataType.FLOAT:
            values["relu_upper_clip"] = min(values["relu_upper_clip"], FLT_MAX)

    cpdef int infer(self) except -1:
        cdef Tensor_attributes tensor, model = None, out = self.port("OUT_0")
        cdef Py_ssize_t index, rank = 0, arity = self.function.arity
        cdef list operands = [self.port(INPUTS[index]) for index in range(arity)]
        for tensor in operands:
            rank = max(rank, len(tensor.dim) if tensor.value is None else 0)
        rank = rank or len(out.dim) or 1
        self.expect_rank("OUT_0", 0, 8)
        for index in range(arity):
            if len((<Tensor_attributes>operands[index]).dim) != rank:
                self.raise_rank(INPUTS[index], rank)
                operands[index] = self.port(INPUTS[index])
        dim = self.broadcast(operands)
        self.expect_dim("OUT_0", dim)
        for tensor in operands:
            if tensor.value is None and (tensor.dim is dim or tensor.dim == dim) and not repeats(tensor):
                if not overlapping_axes(dim, tensor.stride):
                    model = tensor
                    break
        if model is None:
            model = operands[0]
            self.default_stride("OUT_0", order_of(dim, model.dim, model.stride))
        else:
            self.default_stride("OUT_0", model.stride)
        axis = self.attributes.values.get("axis")
        if axis is not None:
            if not -rank <= axis < rank:
                self.fail(f"axis is {axis}, but IN_0 has rank {rank}")
            self.attributes.values["axis"] = axis % rank

    cdef tuple broadcast(self, list operands):
        cdef tuple dim = (<Tensor_attributes>operands[0]).dim, other
        cdef Py_ssize_t axis, index
        for index in range(1, len(operands)):
            other = (<Tensor_attributes>operands[index]).dim
            if other is not dim and other != dim:
                for axis in range(len(dim)):
                    if dim[axis] != other[axis] and dim[axis] != 1 and other[axis] != 1:
                        earlier = 0 if operands[0].dim[axis] != 1 else 1
                        self.expect_same(INPUTS[earlier], axis, INPUTS[index], axis)
                dim = tuple([other[axis] if dim[axis] == 1 else dim[axis] for axis in range(len(dim))])
        return dim

    cdef bint gives_condition(self) except -1:
        return self.function is not None and self.function.gives_condition

    cdef int attribute_of(self, Field field) except -2:
        if field.attribute == c.ATTR_POINTWISE_NAN_PROPAGATION and "relu_lower_clip" not in self.function.options:
            return -1
        return BACKWARD_PORTS.get(field.name, field.attribute) if self.function.is_backward else field.attribute


@operation("POINTWISE", PointwiseNode, c.BACKEND_OPERATION_POINTWISE_DESCRIPTOR)
class Pointwise_attributes(Attributes):
    """A function of one to three tensors, element by element.

    A backward mode takes the gradient and then the forward input. BINARY_SELECT gives IN_0 where IN_2 is true,
    else IN_1.
    """

    IN_0 = Input(c.ATTR_OPERATION_POINTWISE_XDESC)
    IN_1 = Input(c.ATTR_OPERATION_POINTWISE_BDESC, optional=True)
    IN_2 = Input(c.ATTR_OPERATION_POINTWISE_TDESC, optional=True)
    OUT_0 = Output(c.ATTR_OPERATION_POINTWISE_YDESC)
    _desc = Nested(c.BACKEND_POINTWISE_DESCRIPTOR, c.ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR)
    _compute = ComputeType(c.ATTR_POINTWISE_MATH_PREC, nested=True)
    _nan = Fixed(c.ATTR_POINTWISE_NAN_PROPAGATION, c.TYPE_NAN_PROPOGATION, c.PROPAGATE_NAN, nested=True)
    mode = Option(PointwiseMode, c.ATTR_POINTWISE_MODE, nested=True, required=True)
    axis = Option(int, c.ATTR_POINTWISE_AXIS, nested=True)
    relu_lower_clip = Option(float, c.ATTR_POINTWISE_RELU_LOWER_CLIP, nested=True)
    relu_upper_clip = Option(float, c.ATTR_POINTWISE_RELU_UPPER_CLIP, nested=True)
    relu_lower_clip_slope = Option(float, c.ATTR_POINTWISE_RELU_LOWER_CLIP_SLOPE, nested=True)
    elu_alpha = Option(float, c.ATTR_POINTWISE_ELU_ALPHA, nested=True)
    softplus_beta = Option(float, c.ATTR_POINTWISE_SOFTPLUS_BETA, nested=True)
    swish_beta = Option(float, c.ATTR_POINTWISE_SWISH_BETA, nested=True)


cdef int add_short_methods() except -1:
    cdef Function function
    for mode, function in FUNCTIONS.items():
        add_method(function.method, Pointwise_attributes, function.arity, mode=PointwiseMode[mode])


add_short_methods()
add_method("silu", Pointwise_attributes, 1, mode=PointwiseMode.SWISH_FWD)
