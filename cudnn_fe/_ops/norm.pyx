"""Normalisations."""

from cudnn_fe._backend.enums import DataType, NormFwdPhase
from cudnn_fe._graph.attributes import Attributes, Fixed, Input, Option, Output
from cudnn_fe._graph.layout import order_of
from cudnn_fe._graph.registry import operation

cimport cython

from cudnn_fe._backend cimport cudnn as c
from cudnn_fe._graph.node cimport Node
from cudnn_fe._graph.tensor cimport Tensor_attributes


@cython.final
cdef class LayerNormNode(Node):
    """A norm over the axes on which SCALE is not 1."""

    cpdef int pre_validate(self) except -1:
        cdef Tensor_attributes x = self.port("X"), parameter
        for port in ("SCALE", "BIAS"):
            parameter = self.port(port)
            if parameter is not None and not parameter.stride and len(x.dim) == len(x.stride) > 0:
                if not parameter.dim:
                    self.expect_dim(port, (1, *x.dim[1:]))
                if len(parameter.dim) == len(x.dim):
                    self.default_stride(port, order_of(parameter.dim, x.dim, x.stride))

    cpdef int infer(self) except -1:
        cdef Tensor_attributes x = self.port("X"), epsilon = self.port("EPSILON")
        cdef Py_ssize_t axis, rank = len(x.dim)
        self.expect_rank("X", 2, 8)
        if not epsilon.is_pass_by_value:
            self.fail(f"EPSILON, {epsilon.label()}, must be a number or a tensor passed by value")
        for port in ("SCALE", "BIAS", "EPSILON"):
            self.raise_rank(port, rank)
            self.expect_rank(port, rank, rank)
        scale = self.port("SCALE").dim
        for axis in range(rank):
            if scale[axis] != 1:
                self.expect_same("SCALE", axis, "X", axis)
        self.expect_dim("BIAS", scale)
        self.expect_dim("Y", x.dim)
        self.default_stride("Y", x.stride)
        if self.port("INV_VARIANCE") is not None:
            dim = tuple([size if scaled == 1 else 1 for size, scaled in zip(x.dim, scale)])
            for port in ("MEAN", "INV_VARIANCE"):
                self.expect_dim(port, dim)
                self.default_stride(port, order_of(dim, x.dim, x.stride))


def _statistic(int attribute):
    return Output(attribute, data_type=DataType.FLOAT, when=lambda a: a.forward_phase is NormFwdPhase.TRAINING)


class NormAttributes(Attributes):
    X = Input(c.ATTR_OPERATION_NORM_FWD_XDESC)
    SCALE = Input(c.ATTR_OPERATION_NORM_FWD_SCALE_DESC)
    BIAS = Input(c.ATTR_OPERATION_NORM_FWD_BIAS_DESC, optional=True)
    EPSILON = Input(c.ATTR_OPERATION_NORM_FWD_EPSILON_DESC, data_type=DataType.FLOAT)
    Y = Output(c.ATTR_OPERATION_NORM_FWD_YDESC)
    forward_phase = Option(NormFwdPhase, c.ATTR_OPERATION_NORM_FWD_PHASE, default=NormFwdPhase.INFERENCE)


@operation("LAYERNORM", LayerNormNode, c.BACKEND_OPERATION_NORM_FORWARD_DESCRIPTOR)
class Layernorm_attributes(NormAttributes):
    """Y = (X - mean) / sqrt(variance + EPSILON) * SCALE + BIAS, over the axes on which SCALE is not 1."""

    MEAN = _statistic(c.ATTR_OPERATION_NORM_FWD_MEAN_DESC)
    INV_VARIANCE = _statistic(c.ATTR_OPERATION_NORM_FWD_INV_VARIANCE_DESC)
    _mode = Fixed(c.ATTR_OPERATION_NORM_FWD_MODE, c.TYPE_NORM_MODE, c.LAYER_NORM)


@operation("RMSNORM", LayerNormNode, c.BACKEND_OPERATION_NORM_FORWARD_DESCRIPTOR)
class Rmsnorm_attributes(NormAttributes):
    """Y = X / sqrt(mean(X * X) + EPSILON) * SCALE + BIAS, over the axes on which SCALE is not 1."""

    INV_VARIANCE = _statistic(c.ATTR_OPERATION_NORM_FWD_INV_VARIANCE_DESC)
    _mode = Fixed(c.ATTR_OPERATION_NORM_FWD_MODE, c.TYPE_NORM_MODE, c.RMS_NORM)
