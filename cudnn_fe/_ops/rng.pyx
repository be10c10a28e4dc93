"""Random numbers."""

from cudnn_fe._backend.enums import DataType, RngDistribution
from cudnn_fe._graph.attributes import Attributes, Fixed, Input, Nested, Option, Output
from cudnn_fe._graph.layout import channels_last
from cudnn_fe._graph.registry import operation

cimport cython

from cudnn_fe._backend cimport cudnn as c
from cudnn_fe._graph.node cimport Node
from cudnn_fe._graph.tensor cimport Tensor_attributes


@cython.final
cdef class RngNode(Node):
    cpdef int pre_validate(self) except -1:
        cdef dict values = self.attributes.values
        if ("Seed" in values) != ("Offset" in values) or ("Seed" in values) == ("seed" in values):
            self.fail("it takes either the tensors Seed and Offset, or an integer seed")
        probability = values.get("bernoulli_probability")
        if values["distribution"] is not RngDistribution.BERNOULLI:
            if probability is not None:
                self.fail(f"bernoulli_probability means nothing to {values['distribution'].name}")
        elif probability is None or not 0 <= probability <= 1:
            self.fail(f"bernoulli_probability is {probability}, but it must lie between 0 and 1")

    cpdef int infer(self) except -1:
        cdef Tensor_attributes tensor, y = self.port("Y")
        for port in ("Seed", "Offset"):
            tensor = self.port(port)
            if tensor is not None and (tensor.get_volume() != 1 or tensor.data_type.name not in ("INT32", "INT64")):
                self.fail(f"{port} must be one INT32 or INT64, not {tensor!r}")
        if not y.dim:
            self.expect_dim("Y", self.attributes.values.get("dim", ()))
        if not y.dim:
            self.lack("Y has no dims; pass dim=")
        self.default_stride("Y", self.attributes.values.get("stride") or channels_last(y.dim))


def _parameter(int attribute, distribution, double value):
    return Fixed(attribute, c.TYPE_DOUBLE, lambda a: value if a.distribution is distribution else None, nested=True)


@operation("RNG", RngNode, c.BACKEND_OPERATION_RNG_DESCRIPTOR)
class Rng_attributes(Attributes):
    """Random values: 1 with bernoulli_probability and else 0, uniform between 0 and 1, or standard normal."""

    Seed = Input(c.ATTR_OPERATION_RNG_SEED, optional=True, data_type=DataType.INT64, keyword="seed_tensor")
    Offset = Input(c.ATTR_OPERATION_RNG_OFFSET_DESC, optional=True, data_type=DataType.INT64)
    Y = Output(c.ATTR_OPERATION_RNG_YDESC)
    _desc = Nested(c.BACKEND_RNG_DESCRIPTOR, c.ATTR_OPERATION_RNG_DESC)
    distribution = Option(RngDistribution, c.ATTR_RNG_DISTRIBUTION, nested=True, required=True)
    bernoulli_probability = Option(float, c.ATTR_RNG_BERNOULLI_DIST_PROBABILITY, nested=True)
    _least = _parameter(c.ATTR_RNG_UNIFORM_DIST_MINIMUM, RngDistribution.UNIFORM, 0)
    _most = _parameter(c.ATTR_RNG_UNIFORM_DIST_MAXIMUM, RngDistribution.UNIFORM, 1)
    _mean = _parameter(c.ATTR_RNG_NORMAL_DIST_MEAN, RngDistribution.NORMAL, 0)
    _deviation = _parameter(c.ATTR_RNG_NORMAL_DIST_STANDARD_DEVIATION, RngDistribution.NORMAL, 1)
    seed = Option(int, c.ATTR_OPERATION_RNG_SEED)
    dim = Option(int, many=True)
    stride = Option(int, many=True)
