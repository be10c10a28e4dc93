"""Operations that combine elements: along whole axes, or within sliding windows."""

from cudnn_fe._backend.data_types import is_whole
from cudnn_fe._backend.enums import DataType, PaddingMode, ReductionMode, ResampleMode
from cudnn_fe._backend.errors import InvalidGraphError
from cudnn_fe._graph.attributes import Attributes, ComputeType, Fixed, Input, Nested, Option, Output
from cudnn_fe._graph.layout import channels_last
from cudnn_fe._graph.registry import operation

cimport cython

from cudnn_fe._backend cimport cudnn as c
from cudnn_fe._graph.node cimport Node
from cudnn_fe._graph.tensor cimport flag, integer


@cython.final
cdef class ReductionNode(Node):
    cpdef int infer(self) except -1:
        x, y = self.port("X").dim, self.port("Y").dim
        if not y:
            self.lack("Y has no dims; set them on the result, with 1 on each axis to reduce")
        self.expect_rank("Y", len(x), len(x))
        cdef bint is_grouped = self.port("Group_offset") is not None
        if is_grouped:
            self.check_groups()
        for axis in range(is_grouped, len(x)):
            if y[axis] != 1 and not (len(x) == 4 and axis == 1 and x[axis] % max(y[axis], 1) == 0):  # groups of heads
                self.expect_same("Y", axis, "X", axis)
        self.default_stride("Y", channels_last(y))

    cdef int check_groups(self) except -1:
        x, offsets = self.port("X"), self.port("Group_offset")
        self.expect_rank("X", 3, 3)
        self.expect_dim("X", (1, *x.dim[1:]))
        self.expect_dim("Group_offset", (self.port("Y").dim[0], 1, 1))
        if offsets.data_type is not DataType.INT32:
            self.fail(f"Group_offset is {offsets.data_type.name}, where INT32 is needed")
        if is_whole(x.data_type):
            self.fail(f"X is {x.data_type.name}, but groups are only for floating types")


@operation("REDUCTION", ReductionNode, c.BACKEND_OPERATION_REDUCTION_DESCRIPTOR)
class Reduction_attributes(Attributes):
    """Combines X along the axes on which Y, whose dims you set, has size 1.

    Group_offset (groups, 1, 1) has the first row of each group of the rows of X (1, rows, N), in ascending order.
    Y is then (groups, 1 or rows, 1 or N), and each group leaves out the rows of the others.
    """

    X = Input(c.ATTR_OPERATION_REDUCTION_XDESC)
    Group_offset = Input(c.ATTR_OPERATION_REDUCTION_GROUP_OFFSET_DESC, optional=True, since=92400)
    Y = Output(c.ATTR_OPERATION_REDUCTION_YDESC)
    _desc = Nested(c.BACKEND_REDUCTION_DESCRIPTOR, c.ATTR_OPERATION_REDUCTION_DESC)
    _compute = ComputeType(c.ATTR_REDUCTION_COMP_TYPE, nested=True)
    mode = Option(ReductionMode, c.ATTR_REDUCTION_OPERATOR, nested=True, required=True)
    is_deterministic = Option(bool, c.ATTR_REDUCTION_IS_DETERMINISTIC, nested=True, default=False, since=91100)


def fraction(value, str what):
    """An int, or else a Fraction, from either or from a (numerator, denominator) pair."""
    if not isinstance(value, (tuple, list)) and getattr(value, "denominator", 1) == 1:
        return integer(getattr(value, "numerator", value), what)
    from fractions import Fraction

    parts = [integer(x, what) for x in (value if isinstance(value, (tuple, list)) else value.as_integer_ratio())]
    if len(parts) != 2 or parts[1] <= 0:
        raise InvalidGraphError(f"{what} has {parts}, but a fraction is a numerator and a positive denominator")
    exact = Fraction(*parts)
    return exact.numerator if exact.denominator == 1 else exact


@cython.final
cdef class ResampleNode(Node):
    cpdef int infer(self) except -1:
        cdef dict values = self.attributes.values
        self.expect_rank("X", 3, 5)
        x, mode = self.port("X").dim, values["resample_mode"]
        for name in ("window", "stride", "pre_padding", "post_padding"):
            given = values.get(name, (0,))
            given = values[name] = given * (len(x) - 2) if len(given) == 1 else given
            if len(given) != len(x) - 2:
                self.fail(f"{name} has {len(given)} values, but X has {len(x) - 2} spatial axes")
            if min(given) < 0 or (min(given) == 0 and "padding" not in name):
                self.fail(f"{name} cannot have the value {min(given)}")
        values.setdefault("padding_mode", NATURAL_PADDING.get(mode, PaddingMode.ZERO_PAD))
        if "Index" in values and mode is not ResampleMode.MAXPOOL:
            self.fail(f"only MAXPOOL has an Index, not {mode.name}")
        dim = list(x[:2])
        for axis in range(len(x) - 2):
            padded = x[axis + 2] + values["pre_padding"][axis] + values["post_padding"][axis]
            window = values["window"][axis]
            if window > padded:
                self.fail(f"the window spans {window} on axis {axis + 2}, but X, padded, only {padded}")
            dim.append(1 + (padded - window) // values["stride"][axis])
        for port in ("Y", "Index"):
            self.expect_dim(port, tuple(dim))
            self.default_stride(port, channels_last(tuple(dim)))


cdef dict NATURAL_PADDING = {
    ResampleMode.MAXPOOL: PaddingMode.NEG_INF_PAD,
    ResampleMode.BILINEAR: PaddingMode.EDGE_VAL_PAD,
    ResampleMode.NEAREST: PaddingMode.EDGE_VAL_PAD,
}


def _per_axis(int attribute, bint required=False):
    return Option(fraction, attribute, backend_type=c.TYPE_FRACTION, nested=True, per_axis=True, required=required)


@operation("RESAMPLE", ResampleNode, c.BACKEND_OPERATION_RESAMPLE_FWD_DESCRIPTOR)
class Resample_attributes(Attributes):
    """Pools or interpolates the spatial axes of X (N, C, ...).

    Index, for MAXPOOL with generate_index, is the row-major position of the first maximum in each window. Padding
    defaults to 0, and its mode to the one that the resampling mode calls for. One number serves for all the axes.
    """

    X = Input(c.ATTR_OPERATION_RESAMPLE_FWD_XDESC)
    Y = Output(c.ATTR_OPERATION_RESAMPLE_FWD_YDESC)
    Index = Output(
        c.ATTR_OPERATION_RESAMPLE_FWD_IDXDESC,
        data_type=DataType.INT8,
        when=lambda a: a.generate_index and a.resample_mode is ResampleMode.MAXPOOL,
    )
    _desc = Nested(c.BACKEND_RESAMPLE_DESCRIPTOR, c.ATTR_OPERATION_RESAMPLE_FWD_DESC)
    _compute = ComputeType(c.ATTR_RESAMPLE_COMP_TYPE, nested=True)
    _nan = Fixed(c.ATTR_RESAMPLE_NAN_PROPAGATION, c.TYPE_NAN_PROPOGATION, c.PROPAGATE_NAN, nested=True)
    _spatial_dims = Fixed(c.ATTR_RESAMPLE_SPATIAL_DIMS, c.TYPE_INT64, lambda a: len(a.window), nested=True)
    resample_mode = Option(ResampleMode, c.ATTR_RESAMPLE_MODE, nested=True, required=True, keyword="resampling_mode")
    padding_mode = Option(PaddingMode, c.ATTR_RESAMPLE_PADDING_MODE, nested=True)
    window = _per_axis(c.ATTR_RESAMPLE_WINDOW_DIMS, required=True)
    stride = _per_axis(c.ATTR_RESAMPLE_STRIDES, required=True)
    pre_padding = _per_axis(c.ATTR_RESAMPLE_PRE_PADDINGS)
    post_padding = _per_axis(c.ATTR_RESAMPLE_POST_PADDINGS)
    generate_index = Option(bool, default=False)

    def set_padding(self, value):
        """Pad both ends of each spatial axis alike."""
        return self.set_pre_padding(value).set_post_padding(self.pre_padding)

    def set_is_inference(self, value):
        """The opposite of `set_generate_index`."""
        return self.set_generate_index(not flag(value, "is_inference"))
