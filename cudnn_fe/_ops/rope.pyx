"""Rotary position embeddings."""

from cudnn_fe._backend.enums import DataType
from cudnn_fe._graph.attributes import Attributes, Input, Option, Output
from cudnn_fe._graph.layout import order_of
from cudnn_fe._graph.registry import operation

cimport cython

from cudnn_fe._backend cimport cudnn as c
from cudnn_fe._graph.node cimport Node
from cudnn_fe._graph.tensor cimport Tensor_attributes

cdef tuple ANGLE_TYPES = (DataType.FLOAT, DataType.DOUBLE)


@cython.final
cdef class RopeNode(Node):
    cpdef int infer(self) except -1:
        source, result = self.operation.inputs[0].name, self.operation.outputs[0].name
        cdef Tensor_attributes x = self.port(source), angles = self.port("Freqs")
        self.expect_rank(source, 4, 4)
        self.expect_rank("Freqs", 4, 4)
        length, size = x.dim[2:]
        rotated = self.attributes.values.setdefault("rope_dim", size)
        if rotated % 2 or not 0 < rotated <= size:
            self.fail(f"{rotated} channels are to be rotated, but that must be an even number up to {source}'s {size}")
        if angles.dim[0] < length or angles.dim[1:3] != (1, 1) or angles.dim[3] < rotated:
            self.fail(f"Freqs has dims {list(angles.dim)}, where at least [{length}, 1, 1, {rotated}] is needed")
        if angles.data_type not in ANGLE_TYPES:
            self.fail(f"Freqs is {angles.data_type.name}, but angles must be FLOAT or DOUBLE")
        if x.ragged_offset is not None or angles.ragged_offset is not None:
            self.fail("it takes no ragged tensors")
        self.expect_dim(result, x.dim)
        self.default_stride(result, order_of(x.dim, x.dim, x.stride))

    cpdef int check_support(self, target) except -1:
        if self.port(self.operation.outputs[0].name).is_virtual or self.port("Freqs").data_type is not DataType.FLOAT:
            self.refuse("within one fusion its result must be an output, and its angles FLOAT; or use compile")


def _scale(int attribute):
    return Option(float, attribute, backend_type=c.TYPE_FLOAT, default=1.0)


@operation("ROPE", RopeNode, c.BACKEND_OPERATION_ROPE_FWD_DESCRIPTOR, since=92400)
class Rope_attributes(Attributes):
    """Rotates the last rope_dim channels of X (batch, heads, length, size), or by default all, and scales every one.

    Those channels are two halves, which become (low * cos - high * sin, high * cos + low * sin). Freqs is
    (length, 1, 1, rope_dim), and has each position's angles twice over. The reference and our kernels read the first.
    """

    X = Input(c.ATTR_OPERATION_ROPE_FWD_XDESC)
    Freqs = Input(c.ATTR_OPERATION_ROPE_FWD_FREQSDESC)
    Y = Output(c.ATTR_OPERATION_ROPE_FWD_YDESC)
    output_scale = _scale(c.ATTR_OPERATION_ROPE_FWD_OUTPUT_SCALE)
    rope_dim = Option(int, c.ATTR_OPERATION_ROPE_FWD_ROPE_DIM, default=0)


@operation("ROPE_BACKWARD", RopeNode, c.BACKEND_OPERATION_ROPE_BWD_DESCRIPTOR, since=92500)
class Rope_backward_attributes(Attributes):
    """The gradient of `rope`, which is the rotation by the opposite angles."""

    DY = Input(c.ATTR_OPERATION_ROPE_BWD_DYDESC)
    Freqs = Input(c.ATTR_OPERATION_ROPE_BWD_FREQSDESC)
    DX = Output(c.ATTR_OPERATION_ROPE_BWD_DXDESC)
    output_scale = _scale(c.ATTR_OPERATION_ROPE_BWD_OUTPUT_SCALE)
    rope_dim = Option(int, c.ATTR_OPERATION_ROPE_BWD_ROPE_DIM, default=0)
