"""Convolutions. The ratio of the channels of the image and the filter gives the number of groups."""

from cudnn_fe._backend.enums import ConvolutionMode, DataType
from cudnn_fe._graph.attributes import Attributes, ComputeType, Fixed, Input, Nested, Option, Output
from cudnn_fe._graph.layout import channels_last
from cudnn_fe._graph.registry import operation

cimport cython
from libc.stdint cimport INT32_MAX

from cudnn_fe._backend cimport cudnn as c
from cudnn_fe._graph.node cimport Node

# Each per-axis option, with its least value, which is also its default.
cdef dict GEOMETRY = {"pre_padding": 0, "post_padding": 0, "stride": 1, "dilation": 1}


cdef class ConvolutionNode(Node):
    cdef tuple result_dim(self, str image_port, str filter_port):
        """The dims of the convolution of two ports, once they and the options are known to agree."""
        cdef dict values = self.attributes.values
        cdef tuple x = self.port(image_port).dim, w = self.port(filter_port).dim
        cdef Py_ssize_t axis, spatial = len(x) - 2
        self.expect_rank(image_port, 3, 5)
        self.expect_rank(filter_port, len(x), len(x))
        for name, least in GEOMETRY.items():
            given = values.setdefault(name, (least,) * spatial)
            if len(given) != spatial:
                self.fail(f"{name} has {len(given)} values, but {image_port} has {spatial} spatial axes")
            if min(given) < least:
                self.fail(f"{name} is {list(given)}, but each value must be at least {least}")
        if x[1] % w[1]:
            self.fail(f"{image_port} has {x[1]} channels on axis 1, which is no multiple of {filter_port}'s {w[1]}")
        if w[0] % (x[1] // w[1]):
            self.fail(f"{filter_port} has {w[0]} filters on axis 0, which is no multiple of the {x[1] // w[1]} groups")
        dim = [x[0], w[0]]
        for axis in range(spatial):
            padded = x[axis + 2] + values["pre_padding"][axis] + values["post_padding"][axis]
            window = values["dilation"][axis] * (w[axis + 2] - 1) + 1
            if window > padded:
                self.fail(f"{filter_port} spans {window} on axis {axis + 2}, but {image_port}, padded, only {padded}")
            dim.append(1 + (padded - window) // values["stride"][axis])
        return tuple(dim)


@cython.final
cdef class FpropNode(ConvolutionNode):
    cpdef int infer(self) except -1:
        dim = self.result_dim("X", "W")
        self.expect_dim("Y", dim)
        self.default_stride("Y", channels_last(dim))

    cpdef int check_support(self, target) except -1:
        volume = self.port("W").get_volume()
        if volume > INT32_MAX:
            self.refuse(f"W has {volume} elements, and cuDNN's offsets overflow above {INT32_MAX}; split the filters")


def _factor(int attribute, double value):
    """Alpha or beta. cuDNN accepts either width, but gives all zeros unless it is that of the arithmetic."""
    return (
        Fixed(attribute, c.TYPE_FLOAT, lambda a: None if a.compute_data_type is DataType.DOUBLE else value),
        Fixed(attribute, c.TYPE_DOUBLE, lambda a: value if a.compute_data_type is DataType.DOUBLE else None),
    )


class ConvolutionAttributes(Attributes):
    _compute = ComputeType(c.ATTR_CONVOLUTION_COMP_TYPE, nested=True)
    _spatial_dims = Fixed(c.ATTR_CONVOLUTION_SPATIAL_DIMS, c.TYPE_INT64, lambda a: len(a.stride), nested=True)
    pre_padding = Option(int, c.ATTR_CONVOLUTION_PRE_PADDINGS, nested=True, many=True)
    post_padding = Option(int, c.ATTR_CONVOLUTION_POST_PADDINGS, nested=True, many=True)
    stride = Option(int, c.ATTR_CONVOLUTION_FILTER_STRIDES, nested=True, many=True)
    dilation = Option(int, c.ATTR_CONVOLUTION_DILATIONS, nested=True, many=True)
    convolution_mode = Option(
        ConvolutionMode, c.ATTR_CONVOLUTION_CONV_MODE, nested=True, default=ConvolutionMode.CROSS_CORRELATION
    )

    def set_padding(self, value):
        """Pad both ends of each spatial axis alike."""
        return self.set_pre_padding(value).set_post_padding(self.pre_padding)


@operation("CONV_FPROP", FpropNode, c.BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR)
class Conv_fprop_attributes(ConvolutionAttributes):
    """X (N, C, ...) convolved with W (K, C / groups, ...). Padding defaults to 0, stride and dilation to 1."""

    X = Input(c.ATTR_OPERATION_CONVOLUTION_FORWARD_X)
    W = Input(c.ATTR_OPERATION_CONVOLUTION_FORWARD_W)
    Y = Output(c.ATTR_OPERATION_CONVOLUTION_FORWARD_Y)
    _desc = Nested(c.BACKEND_CONVOLUTION_DESCRIPTOR, c.ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC)
    _alpha, _double_alpha = _factor(c.ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, 1.0)
    _beta, _double_beta = _factor(c.ATTR_OPERATION_CONVOLUTION_FORWARD_BETA, 0.0)
