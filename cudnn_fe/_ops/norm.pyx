"""Normalisations, their gradients, and the pieces of a batch norm that fuse into convolutions."""

from cudnn_fe._backend.data_types import BITS
from cudnn_fe._backend.enums import DataType, NormFwdPhase
from cudnn_fe._graph.attributes import Attributes, ComputeType, Fixed, Input, Option, Output
from cudnn_fe._graph.layout import channels_last, order_of, overlapping_axes, span
from cudnn_fe._graph.registry import operation

cimport cython

from cudnn_fe._backend cimport cudnn as c
from cudnn_fe._graph.attributes cimport Port
from cudnn_fe._graph.node cimport Node
from cudnn_fe._graph.tensor cimport Tensor_attributes

cdef enum:
    MOST_PEERS = 32

# Every port has one of these shapes: that of X, one value, the statistics', or else the parameters'.
cdef tuple LIKE_X = ("X", "DY", "Y", "DX")
cdef tuple SCALARS = ("EPSILON", "MOMENTUM", "ACCUM_COUNT")
cdef tuple STATISTICS = ("MEAN", "INV_VARIANCE")
cdef tuple RUNNING = ("PREV_RUNNING_MEAN", "PREV_RUNNING_VAR", "MOMENTUM")


cdef class NormNode(Node):
    """A kind of norm is the dims of its parameters and of its statistics, given those of X."""

    cdef tuple parameter_dim(self, tuple x):
        return (1, x[1]) + (1,) * (len(x) - 2)

    cdef tuple statistics_dim(self, tuple x, tuple parameter):
        return parameter

    cdef tuple stride_of(self, tuple dim, Tensor_attributes x):
        return channels_last(dim)

    cdef Tensor_attributes data(self):
        x = self.port("SUM" if self.port("X") is None else "X")
        return x if x.dim or self.port("DY") is None else self.port("DY")

    cdef int resolve(self, list used) except -1:
        cdef dict values = self.declared.values
        cdef Tensor_attributes bias = values.get("BIAS")
        lacks_epsilon = "EPSILON" not in values and "epsilon" in self.operation.keywords
        if lacks_epsilon and bias is not None and bias.is_pass_by_value:
            self.fail("EPSILON is not set, and a number is in the place of BIAS; pass it as epsilon=")
        return Node.resolve(self, used)

    cpdef int pre_validate(self) except -1:
        cdef Tensor_attributes x = self.data()
        cdef dict values = self.attributes.values
        missing = [port for port in RUNNING if port not in values]
        if 0 < len(missing) < len(RUNNING):
            self.fail(f"{', '.join(RUNNING)} go together, but {missing[0]} is not set")
        if len(x.dim) > 1 and x.defect() is None:
            self.describe(self.operation.inputs, x, False)

    cpdef int infer(self) except -1:
        cdef Tensor_attributes tensor, x = self.data()
        self.expect_rank("SUM" if self.port("X") is None else "X", 2, 8)
        for port in SCALARS:
            tensor = self.port(port)
            if tensor is not None and not tensor.is_pass_by_value:
                self.fail(f"{port}, {tensor.label()}, must be a number or a tensor passed by value")
        for port in ("SCALE", "BIAS") + SCALARS:
            self.raise_rank(port, len(x.dim))
            self.expect_rank(port, len(x.dim), len(x.dim))
        self.describe(self.operation.inputs + self.operation.outputs, x, True)
        for port in ("DSCALE", "DBIAS"):
            if self.port(port) is not None:
                self.default_type(port, self.port("SCALE").data_type)
        peers = self.attributes.values.get("peer_stats", ())
        if len(peers) > MOST_PEERS:
            self.fail(f"peer_stats has {len(peers)} tensors; the most is {MOST_PEERS}")
        for index, tensor in enumerate(peers):
            needed = len(peers) * 4 * x.dim[1]
            if tensor.data_type is not DataType.FLOAT or tensor.get_volume() < needed:
                self.fail(f"peer_stats[{index}] must hold {needed} FLOAT values, but it is {tensor!r}")

    cpdef int post_validate(self) except -1:
        # cuDNN accepts virtual statistics and gradients, and then writes them through a null pointer.
        cdef Port port
        cdef Tensor_attributes tensor
        for port in self.operation.outputs:
            tensor = self.port(port.name)
            if tensor is not None and port.name not in LIKE_X:
                size = (span(tensor.dim, tensor.stride) * BITS[tensor.data_type] + 7) // 8 if tensor.is_virtual else 0
                tensor.workspace_size = size

    cdef int describe(self, tuple ports, Tensor_attributes x, bint check) except -1:
        """Give ports the dims and strides that they lack and, with `check`, hold the others to theirs."""
        cdef Port port
        cdef Tensor_attributes tensor
        cdef tuple dim, parameter = self.parameter_dim(x.dim)
        for port in ports:
            if port.many or port.name in SCALARS:
                continue
            tensor = self.port(port.name)
            if tensor is None or (tensor.stride and not check):
                continue
            dim = self.statistics_dim(x.dim, parameter) if port.name in STATISTICS else parameter
            self.expect_dim(port.name, x.dim if port.name in LIKE_X else dim)
            if not tensor.stride and port.name in LIKE_X:
                tensor.stride = order_of(x.dim, x.dim, x.stride) if overlapping_axes(x.dim, x.stride) else x.stride
            elif not tensor.stride:
                tensor.stride = self.stride_of(dim, x)


@cython.final
cdef class InstanceNormNode(NormNode):
    cdef tuple statistics_dim(self, tuple x, tuple parameter):
        return x[:2] + parameter[2:]


cdef class LayerNormNode(NormNode):
    """A norm over the axes on which SCALE is not 1."""

    cdef tuple parameter_dim(self, tuple x):
        if self.port("SCALE") is None:
            return (1, 1, x[2]) if len(x) == 3 else (1, *x[1:])
        cdef tuple scale = self.port("SCALE").dim
        if not scale or len(scale) > len(x):
            return (1, *x[1:])
        scale = (1,) * (len(x) - len(scale)) + scale
        for axis in range(len(x)):
            if scale[axis] != 1 and scale[axis] != x[axis]:
                self.fail(f"SCALE has size {scale[axis]} on axis {axis}, but X has size {x[axis]} on axis {axis}")
        return scale

    cdef tuple statistics_dim(self, tuple x, tuple parameter):
        return tuple([x[axis] if parameter[axis] == 1 else 1 for axis in range(len(x))])

    cdef tuple stride_of(self, tuple dim, Tensor_attributes x):
        return order_of(dim, x.dim, x.stride)

    def statistics_shape(self):
        """The dims of the statistics, whether or not the node has a port for them."""
        cdef tuple x = self.port("X").dim
        return self.statistics_dim(x, self.parameter_dim(x))


@cython.final
cdef class AdaLayerNormNode(LayerNormNode):
    cdef tuple statistics_dim(self, tuple x, tuple parameter):
        return (*x[:-1], 1) if len(x) == 3 else (x[0], *LayerNormNode.statistics_dim(self, x, parameter)[1:])


def _float(int attribute, when=None):
    return Output(attribute, data_type=DataType.FLOAT, when=when)


def _scalar(int attribute, data_type=DataType.FLOAT, **rest):
    return Input(attribute, data_type=data_type, **rest)


def _training(attributes):
    return attributes.forward_phase is NormFwdPhase.TRAINING


def _running(attributes):
    return attributes.PREV_RUNNING_MEAN is not None


def _forward(int mode):
    return Fixed(c.ATTR_OPERATION_NORM_FWD_MODE, c.TYPE_NORM_MODE, mode)


def _backward(int mode):
    return Fixed(c.ATTR_OPERATION_NORM_BWD_MODE, c.TYPE_NORM_MODE, mode)


class ForwardAttributes(Attributes):
    X = Input(c.ATTR_OPERATION_NORM_FWD_XDESC)
    SCALE = Input(c.ATTR_OPERATION_NORM_FWD_SCALE_DESC)
    BIAS = Input(c.ATTR_OPERATION_NORM_FWD_BIAS_DESC, optional=True)
    EPSILON = _scalar(c.ATTR_OPERATION_NORM_FWD_EPSILON_DESC)
    Y = Output(c.ATTR_OPERATION_NORM_FWD_YDESC)


class PhasedAttributes(ForwardAttributes):
    forward_phase = Option(NormFwdPhase, c.ATTR_OPERATION_NORM_FWD_PHASE, default=NormFwdPhase.INFERENCE)


class CenteredAttributes(PhasedAttributes):
    MEAN = _float(c.ATTR_OPERATION_NORM_FWD_MEAN_DESC, _training)
    INV_VARIANCE = _float(c.ATTR_OPERATION_NORM_FWD_INV_VARIANCE_DESC, _training)


class RunningAttributes(Attributes):
    def set_previous_running_stats(self, mean, variance, momentum):
        """Also compute (1 - momentum) * previous + momentum * this batch's, whose variance is the unbiased one."""
        return self.set_prev_running_mean(mean).set_prev_running_var(variance).set_momentum(momentum)


@operation("LAYERNORM", LayerNormNode, c.BACKEND_OPERATION_NORM_FORWARD_DESCRIPTOR)
class Layernorm_attributes(CenteredAttributes):
    """Y = (X - mean) / sqrt(variance + EPSILON) * SCALE + BIAS, over the axes on which SCALE is not 1.

    Without SCALE it is over the last axis at rank 3, and otherwise over all but the first.
    """

    SCALE = Input(c.ATTR_OPERATION_NORM_FWD_SCALE_DESC, optional=True)
    _mode = _forward(c.LAYER_NORM)


@operation("ADALAYERNORM", AdaLayerNormNode, c.BACKEND_OPERATION_NORM_FORWARD_DESCRIPTOR, since=90900)
class AdaLayernorm_attributes(CenteredAttributes):
    """A layer norm over the last axis of X (B, S, D), with a SCALE and a BIAS (B, 1, D) for each batch."""

    _mode = _forward(c.ADA_LAYER_NORM)


@operation("INSTANCENORM", InstanceNormNode, c.BACKEND_OPERATION_NORM_FORWARD_DESCRIPTOR)
class Instancenorm_attributes(CenteredAttributes):
    """Normalises each channel of each image of X (N, C, ...). SCALE and BIAS are (1, C, 1, ...)."""

    _mode = _forward(c.INSTANCE_NORM)


@operation("RMSNORM", LayerNormNode, c.BACKEND_OPERATION_NORM_FORWARD_DESCRIPTOR)
class Rmsnorm_attributes(PhasedAttributes):
    """Y = X / sqrt(mean(X * X) + EPSILON) * SCALE + BIAS, over the axes on which SCALE is not 1.

    Without SCALE it is over the last axis at rank 3, and otherwise over all but the first.
    """

    SCALE = Input(c.ATTR_OPERATION_NORM_FWD_SCALE_DESC, optional=True)
    INV_VARIANCE = _float(c.ATTR_OPERATION_NORM_FWD_INV_VARIANCE_DESC, _training)
    _mode = _forward(c.RMS_NORM)


@operation("BATCHNORM", NormNode, c.BACKEND_OPERATION_NORM_FORWARD_DESCRIPTOR)
class Batchnorm_attributes(ForwardAttributes, RunningAttributes):
    """Normalises each channel of X (N, C, ...) by this batch's statistics. The other tensors are (1, C, 1, ...).

    For a batch spread over GPUs, peer_stats has a zeroed tensor on each, of GPUs x 4 x C values.
    """

    PREV_RUNNING_MEAN = Input(c.ATTR_OPERATION_NORM_FWD_INPUT_RUNNING_MEAN_DESC, optional=True)
    PREV_RUNNING_VAR = Input(c.ATTR_OPERATION_NORM_FWD_INPUT_RUNNING_VAR_DESC, optional=True)
    MOMENTUM = _scalar(c.ATTR_OPERATION_NORM_FWD_EXP_AVG_FACTOR_DESC, optional=True)
    peer_stats = Input(c.ATTR_OPERATION_NORM_FWD_PEER_STAT_DESCS, optional=True, many=True)
    MEAN = _float(c.ATTR_OPERATION_NORM_FWD_MEAN_DESC)
    INV_VARIANCE = _float(c.ATTR_OPERATION_NORM_FWD_INV_VARIANCE_DESC)
    NEXT_RUNNING_MEAN = _float(c.ATTR_OPERATION_NORM_FWD_OUTPUT_RUNNING_MEAN_DESC, _running)
    NEXT_RUNNING_VAR = _float(c.ATTR_OPERATION_NORM_FWD_OUTPUT_RUNNING_VAR_DESC, _running)
    _mode = _forward(c.BATCH_NORM)
    _phase = Fixed(c.ATTR_OPERATION_NORM_FWD_PHASE, c.TYPE_NORM_FWD_PHASE, c.NORM_FWD_TRAINING)


@operation("BATCHNORM_INFERENCE", NormNode, c.BACKEND_OPERATION_NORM_FORWARD_DESCRIPTOR)
class Batchnorm_inference_attributes(Attributes):
    """Y = (X - MEAN) * INV_VARIANCE * SCALE + BIAS, for each channel."""

    X = Input(c.ATTR_OPERATION_NORM_FWD_XDESC)
    MEAN = Input(c.ATTR_OPERATION_NORM_FWD_MEAN_DESC)
    INV_VARIANCE = Input(c.ATTR_OPERATION_NORM_FWD_INV_VARIANCE_DESC)
    SCALE = Input(c.ATTR_OPERATION_NORM_FWD_SCALE_DESC)
    BIAS = Input(c.ATTR_OPERATION_NORM_FWD_BIAS_DESC)
    Y = Output(c.ATTR_OPERATION_NORM_FWD_YDESC)
    _mode = _forward(c.BATCH_NORM)
    _phase = Fixed(c.ATTR_OPERATION_NORM_FWD_PHASE, c.TYPE_NORM_FWD_PHASE, c.NORM_FWD_INFERENCE)


class BackwardAttributes(Attributes):
    DY = Input(c.ATTR_OPERATION_NORM_BWD_DYDESC)
    X = Input(c.ATTR_OPERATION_NORM_BWD_XDESC)
    SCALE = Input(c.ATTR_OPERATION_NORM_BWD_SCALE_DESC)
    DX = Output(c.ATTR_OPERATION_NORM_BWD_DXDESC)
    DSCALE = Output(c.ATTR_OPERATION_NORM_BWD_DSCALE_DESC)


class CenteredBackwardAttributes(BackwardAttributes):
    MEAN = Input(c.ATTR_OPERATION_NORM_BWD_MEAN_DESC)
    INV_VARIANCE = Input(c.ATTR_OPERATION_NORM_BWD_INV_VARIANCE_DESC)
    DBIAS = Output(c.ATTR_OPERATION_NORM_BWD_DBIAS_DESC)

    def set_saved_mean_and_inv_variance(self, mean, inv_variance):
        """The statistics that the forward pass gave."""
        return self.set_mean(mean).set_inv_variance(inv_variance)


@operation("LAYERNORM_BACKWARD", LayerNormNode, c.BACKEND_OPERATION_NORM_BACKWARD_DESCRIPTOR)
class Layernorm_backward_attributes(CenteredBackwardAttributes):
    """The gradients of a layer norm. EPSILON has no effect, since INV_VARIANCE includes it."""

    EPSILON = Input(optional=True, data_type=DataType.FLOAT)
    _mode = _backward(c.LAYER_NORM)


@operation("ADALAYERNORM_BACKWARD", AdaLayerNormNode, c.BACKEND_OPERATION_NORM_BACKWARD_DESCRIPTOR, since=90900)
class AdaLayernorm_backward_attributes(CenteredBackwardAttributes):
    """The gradients of an adaptive layer norm."""

    EPSILON = Input(optional=True, data_type=DataType.FLOAT)
    _mode = _backward(c.ADA_LAYER_NORM)


@operation("INSTANCENORM_BACKWARD", InstanceNormNode, c.BACKEND_OPERATION_NORM_BACKWARD_DESCRIPTOR)
class Instancenorm_backward_attributes(CenteredBackwardAttributes):
    """The gradients of an instance norm."""

    _mode = _backward(c.INSTANCE_NORM)


@operation("BATCHNORM_BACKWARD", NormNode, c.BACKEND_OPERATION_NORM_BACKWARD_DESCRIPTOR)
class Batchnorm_backward_attributes(CenteredBackwardAttributes):
    """The gradients of a batch norm."""

    peer_stats = Input(c.ATTR_OPERATION_NORM_BWD_PEER_STAT_DESCS, optional=True, many=True)
    _mode = _backward(c.BATCH_NORM)


@operation("RMSNORM_BACKWARD", LayerNormNode, c.BACKEND_OPERATION_NORM_BACKWARD_DESCRIPTOR)
class Rmsnorm_backward_attributes(BackwardAttributes):
    """The gradients of an RMS norm."""

    INV_VARIANCE = Input(c.ATTR_OPERATION_NORM_BWD_INV_VARIANCE_DESC)
    DBIAS = Output(c.ATTR_OPERATION_NORM_BWD_DBIAS_DESC, when=lambda a: a.use_dbias)
    use_dbias = Option(bool, default=False, keyword="has_dbias")
    _mode = _backward(c.RMS_NORM)

    def has_dbias(self, value):
        """Whether to compute DBIAS."""
        return self.set_has_dbias(value)


@operation("GENSTATS", NormNode, c.BACKEND_OPERATION_GEN_STATS_DESCRIPTOR)
class Genstats_attributes(Attributes):
    """The sum of each channel of X, and the sum of its squares."""

    X = Input(c.ATTR_OPERATION_GENSTATS_XDESC)
    SUM = _float(c.ATTR_OPERATION_GENSTATS_SUMDESC)
    SQ_SUM = _float(c.ATTR_OPERATION_GENSTATS_SQSUMDESC)
    _mode = Fixed(c.ATTR_OPERATION_GENSTATS_MODE, c.TYPE_GENSTATS_MODE, c.GENSTATS_SUM_SQSUM)
    _compute = ComputeType(c.ATTR_OPERATION_GENSTATS_MATH_PREC)


@operation("BN_FINALIZE", NormNode, c.BACKEND_OPERATION_BN_FINALIZE_STATISTICS_DESCRIPTOR)
class BN_finalize_attributes(RunningAttributes):
    """Turns sums over ACCUM_COUNT values into statistics, and the batch norm into X * EQ_SCALE + EQ_BIAS."""

    SUM = Input(c.ATTR_OPERATION_BN_FINALIZE_Y_SUM_DESC)
    SQ_SUM = Input(c.ATTR_OPERATION_BN_FINALIZE_Y_SQ_SUM_DESC)
    SCALE = Input(c.ATTR_OPERATION_BN_FINALIZE_SCALE_DESC)
    BIAS = Input(c.ATTR_OPERATION_BN_FINALIZE_BIAS_DESC)
    EPSILON = _scalar(c.ATTR_OPERATION_BN_FINALIZE_EPSILON_DESC)
    ACCUM_COUNT = _scalar(c.ATTR_OPERATION_BN_FINALIZE_ACCUM_COUNT_DESC, DataType.INT64)
    PREV_RUNNING_MEAN = Input(c.ATTR_OPERATION_BN_FINALIZE_PREV_RUNNING_MEAN_DESC)
    PREV_RUNNING_VAR = Input(c.ATTR_OPERATION_BN_FINALIZE_PREV_RUNNING_VAR_DESC)
    MOMENTUM = _scalar(c.ATTR_OPERATION_BN_FINALIZE_EXP_AVERATE_FACTOR_DESC)
    EQ_SCALE = Output(c.ATTR_OPERATION_BN_FINALIZE_EQ_SCALE_DESC)
    EQ_BIAS = Output(c.ATTR_OPERATION_BN_FINALIZE_EQ_BIAS_DESC)
    MEAN = _float(c.ATTR_OPERATION_BN_FINALIZE_SAVED_MEAN_DESC)
    INV_VARIANCE = _float(c.ATTR_OPERATION_BN_FINALIZE_SAVED_INV_STD_DESC)
    NEXT_RUNNING_MEAN = _float(c.ATTR_OPERATION_BN_FINALIZE_UPDATED_RUNNING_MEAN_DESC)
    NEXT_RUNNING_VAR = _float(c.ATTR_OPERATION_BN_FINALIZE_UPDATED_RUNNING_VAR_DESC)
    _mode = Fixed(
        c.ATTR_OPERATION_BN_FINALIZE_STATS_MODE, c.TYPE_BN_FINALIZE_STATS_MODE, c.BN_FINALIZE_STATISTICS_TRAINING
    )
    _compute = Fixed(c.ATTR_OPERATION_BN_FINALIZE_MATH_PREC, c.TYPE_DATA_TYPE, c.DATA_FLOAT)


@operation("DBN_WEIGHT", NormNode, c.BACKEND_OPERATION_BN_BWD_WEIGHTS_DESCRIPTOR)
class DBN_weight_attributes(Attributes):
    """The gradients of a batch norm's parameters, and that of X as DY * EQ_SCALE_DY + X * EQ_SCALE_X + EQ_BIAS."""

    DY = Input(c.ATTR_OPERATION_BN_BWD_WEIGHTS_DY_DESC)
    X = Input(c.ATTR_OPERATION_BN_BWD_WEIGHTS_X_DESC)
    MEAN = Input(c.ATTR_OPERATION_BN_BWD_WEIGHTS_MEAN_DESC)
    INV_VARIANCE = Input(c.ATTR_OPERATION_BN_BWD_WEIGHTS_INVSTD_DESC)
    SCALE = Input(c.ATTR_OPERATION_BN_BWD_WEIGHTS_BN_SCALE_DESC)
    DSCALE = Output(c.ATTR_OPERATION_BN_BWD_WEIGHTS_DBN_SCALE_DESC)
    DBIAS = Output(c.ATTR_OPERATION_BN_BWD_WEIGHTS_DBN_BIAS_DESC)
    EQ_SCALE_DY = _float(c.ATTR_OPERATION_BN_BWD_WEIGHTS_EQ_DY_SCALE_DESC)
    EQ_SCALE_X = _float(c.ATTR_OPERATION_BN_BWD_WEIGHTS_EQ_X_SCALE_DESC)
    EQ_BIAS = _float(c.ATTR_OPERATION_BN_BWD_WEIGHTS_EQ_BIAS)
    _compute = Fixed(c.ATTR_OPERATION_BN_BWD_WEIGHTS_MATH_PREC, c.TYPE_DATA_TYPE, c.DATA_FLOAT)
