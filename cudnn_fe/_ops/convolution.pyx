"""Convolutions. The ratio of the channels of the image and the filter gives the number of groups."""

from cudnn_fe._backend.enums import ConvolutionMode, DataType
from cudnn_fe._graph.attributes import Attributes, ComputeType, Fixed, Input, Nested, Option, Output
from cudnn_fe._graph.layout import channels_last
from cudnn_fe._graph.registry import operation

cimport cython

from cudnn_fe._backend cimport cudnn as c
from cudnn_fe._graph.node cimport Node
from cudnn_fe._graph.tensor cimport Tensor_attributes

# Each per-axis option, with its least value, which is also its default.
cdef dict GEOMETRY = {"pre_padding": 0, "post_padding": 0, "stride": 1, "dilation": 1}


cdef class ConvolutionNode(Node):
    cdef int convolve(self, str image_port, str filter_port, str result_port) except -1:
        """Check two ports and the options against each other, and hold a third to the dims of their convolution."""
        cdef dict values = self.attributes.values
        cdef tuple x = self.port(image_port).dim, w = self.port(filter_port).dim
        cdef tuple given
        cdef Py_ssize_t axis, spatial = len(x) - 2
        self.expect_rank(image_port, 3, 5)
        self.expect_rank(filter_port, len(x), len(x))
        for name, least in GEOMETRY.items():
            given = values.get(name, (least,))
            given = values[name] = given * spatial if len(given) == 1 else given
            if len(given) != spatial:
                self.fail(f"{name} has {len(given)} values, but {image_port} has {spatial} spatial axes")
            for value in given:
                if value < least:
                    self.fail(f"{name} is {list(given)}, but each value must be at least {least}")
        channels, depth = x[1] * self.lanes(image_port), w[1] * self.lanes(filter_port)
        if channels % depth:
            self.fail(
                f"{image_port} has {channels} channels on axis 1, which is no multiple of {filter_port}'s {depth}"
            )
        for count, what in ((channels // depth, "groups"), (self.lanes(result_port), f"lanes of {result_port}")):
            if w[0] % count:
                self.fail(f"{filter_port} has {w[0]} filters on axis 0, which is no multiple of the {count} {what}")
        dim = [x[0], w[0] // self.lanes(result_port)]
        for axis in range(spatial):
            padded = x[axis + 2] + values["pre_padding"][axis] + values["post_padding"][axis]
            window = values["dilation"][axis] * (w[axis + 2] - 1) + 1
            if window > padded:
                self.fail(f"{filter_port} spans {window} on axis {axis + 2}, but {image_port}, padded, only {padded}")
            dim.append(1 + (padded - window) // values["stride"][axis])
        return self.expect_dim(result_port, tuple(dim))

    cdef object lanes(self, str port):
        """The channels that one element holds: the dims of a vectorised tensor count vectors."""
        cdef Tensor_attributes tensor = self.port(port)
        if tensor.vector_count > 1 and tensor.vector_dimension != 1:
            self.fail(f"{port} is vectorised on axis {tensor.vector_dimension}, where axis 1 is needed")
        return max(tensor.vector_count, 1)

    cdef int complete(self, str port) except -1:
        """Strides leave a gradient's dims ambiguous, so the user gives them."""
        cdef Tensor_attributes tensor = self.port(port)
        if not tensor.dim:
            self.lack(f"{port} has no dims, and they cannot be inferred; call set_dim on the result")
        self.default_stride(port, channels_last(tensor.dim))
        if tensor.defect() is not None:
            self.fail(f"{port}, {tensor.label()}, {tensor.defect()}")


@cython.final
cdef class FpropNode(ConvolutionNode):
    cpdef int infer(self) except -1:
        self.convolve("X", "W", "Y")
        self.default_stride("Y", channels_last(self.port("Y").dim))


@cython.final
cdef class DgradNode(ConvolutionNode):
    cpdef int infer(self) except -1:
        self.complete("DX")
        self.convolve("DX", "W", "DY")


@cython.final
cdef class WgradNode(ConvolutionNode):
    cpdef int infer(self) except -1:
        self.complete("DW")
        self.convolve("X", "DW", "DY")


def _factor(int attribute, double value):
    """Alpha or beta. cuDNN accepts either width, but gives all zeros unless it is that of the arithmetic."""
    return (
        Fixed(attribute, c.TYPE_FLOAT, lambda a: None if a.compute_data_type is DataType.DOUBLE else value),
        Fixed(attribute, c.TYPE_DOUBLE, lambda a: value if a.compute_data_type is DataType.DOUBLE else None),
    )


class ConvolutionAttributes(Attributes):
    _compute = ComputeType(c.ATTR_CONVOLUTION_COMP_TYPE, nested=True)
    _spatial_dims = Fixed(c.ATTR_CONVOLUTION_SPATIAL_DIMS, c.TYPE_INT64, lambda a: len(a.stride), nested=True)
    pre_padding = Option(int, c.ATTR_CONVOLUTION_PRE_PADDINGS, nested=True, per_axis=True)
    post_padding = Option(int, c.ATTR_CONVOLUTION_POST_PADDINGS, nested=True, per_axis=True)
    stride = Option(int, c.ATTR_CONVOLUTION_FILTER_STRIDES, nested=True, per_axis=True)
    dilation = Option(int, c.ATTR_CONVOLUTION_DILATIONS, nested=True, per_axis=True)
    convolution_mode = Option(
        ConvolutionMode, c.ATTR_CONVOLUTION_CONV_MODE, nested=True, default=ConvolutionMode.CROSS_CORRELATION
    )

    def set_padding(self, value):
        """Pad both ends of each spatial axis alike."""
        return self.set_pre_padding(value).set_post_padding(self.pre_padding)


@operation("CONV_FPROP", FpropNode, c.BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR)
class Conv_fprop_attributes(ConvolutionAttributes):
    """X (N, C, ...) convolved with W (K, C / groups, ...). Padding defaults to 0, stride and dilation to 1.

    One number serves for all the axes.
    """

    X = Input(c.ATTR_OPERATION_CONVOLUTION_FORWARD_X)
    W = Input(c.ATTR_OPERATION_CONVOLUTION_FORWARD_W)
    Y = Output(c.ATTR_OPERATION_CONVOLUTION_FORWARD_Y)
    _desc = Nested(c.BACKEND_CONVOLUTION_DESCRIPTOR, c.ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC)
    _alpha, _double_alpha = _factor(c.ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, 1.0)
    _beta, _double_beta = _factor(c.ATTR_OPERATION_CONVOLUTION_FORWARD_BETA, 0.0)


@operation("CONV_DGRAD", DgradNode, c.BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR)
class Conv_dgrad_attributes(ConvolutionAttributes):
    """The gradient of a convolution's image. Set the dims of DX."""

    DY = Input(c.ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY)
    W = Input(c.ATTR_OPERATION_CONVOLUTION_BWD_DATA_W)
    DX = Output(c.ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX)
    _desc = Nested(c.BACKEND_CONVOLUTION_DESCRIPTOR, c.ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC)
    _alpha, _double_alpha = _factor(c.ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA, 1.0)
    _beta, _double_beta = _factor(c.ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA, 0.0)


@operation("CONV_WGRAD", WgradNode, c.BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR)
class Conv_wgrad_attributes(ConvolutionAttributes):
    """The gradient of a convolution's filter. Set the dims of DW."""

    DY = Input(c.ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY)
    X = Input(c.ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X)
    DW = Output(c.ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW)
    _desc = Nested(c.BACKEND_CONVOLUTION_DESCRIPTOR, c.ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC)
    _alpha, _double_alpha = _factor(c.ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA, 1.0)
    _beta, _double_beta = _factor(c.ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA, 0.0)
