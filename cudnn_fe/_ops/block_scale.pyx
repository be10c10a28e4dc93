"""Narrow types in which each block of elements shares a scale."""

from cudnn_fe._backend.enums import TensorReordering
from cudnn_fe._backend.errors import InvalidGraphError
from cudnn_fe._graph.attributes import Attributes, ComputeType, Input, Option, Output
from cudnn_fe._graph.layout import axis_order, block_dim, packed
from cudnn_fe._graph.registry import operation

cimport cython

from cudnn_fe._backend cimport cudnn as c
from cudnn_fe._graph.node cimport Node
from cudnn_fe._graph.tensor cimport Tensor_attributes, integer


cdef class BlockScaleNode(Node):
    cdef int expect_scale(self, tuple x, tuple block) except -1:
        """One scale for each block; reordered scales may be padded to whole tiles."""
        cdef Tensor_attributes scale = self.port("scale")
        dim = tuple([(size + step - 1) // step for size, step in zip(x, block)])
        if scale.reordering is TensorReordering.F8_128x4 and len(scale.dim) == len(dim):
            dim = tuple([max(size, given) for size, given in zip(dim, scale.dim)])
        return self.expect_dim("scale", dim)


@cython.final
cdef class QuantizeNode(BlockScaleNode):
    cpdef int infer(self) except -1:
        cdef dict values = self.attributes.values
        cdef Tensor_attributes x = self.port("X")
        rank, axis, size = len(x.dim), values.get("axis", -1), values["block_size"]
        if not -rank <= axis < rank:
            self.fail(f"axis is {axis}, but X has rank {rank}")
        axis = values["axis"] = axis % rank
        if size < 1 or x.dim[axis] % size:
            self.fail(f"X has size {x.dim[axis]} on axis {axis}, which is no multiple of the block_size, {size}")
        self.expect_dim("Y", x.dim)
        self.expect_scale(x.dim, tuple([size if other == axis else 1 for other in range(rank)]))
        order = axis_order(x.dim, x.stride)
        if self.attributes.transpose:
            order = order[order.index(axis):] + order[:order.index(axis)]
        self.default_stride("Y", packed(x.dim, order) if self.attributes.transpose else x.stride)
        self.default_stride("scale", packed(self.port("scale").dim, order))


@operation("BLOCK_SCALE_QUANTIZE", QuantizeNode, c.BACKEND_OPERATION_BLOCK_SCALE_QUANTIZE_DESCRIPTOR, since=90700)
class Block_scale_quantize_attributes(Attributes):
    """Y = X / scale, where each block along an axis, by default the last, gets the least scale that fits Y's type.

    Set the types of both results. With transpose, the axis becomes their fastest.
    """

    X = Input(c.ATTR_OPERATION_BLOCK_SCALE_QUANTIZE_XDESC)
    Y = Output(c.ATTR_OPERATION_BLOCK_SCALE_QUANTIZE_YDESC)
    scale = Output(c.ATTR_OPERATION_BLOCK_SCALE_QUANTIZE_SCALE_DESC)
    _compute = ComputeType(c.ATTR_OPERATION_BLOCK_SCALE_QUANTIZE_MATH_PREC)
    block_size = Option(int, c.ATTR_OPERATION_BLOCK_SCALE_QUANTIZE_BLOCK_SIZE, backend_type=c.TYPE_INT32, required=True)
    axis = Option(int)
    transpose = Option(bool, default=False)


@cython.final
cdef class DequantizeNode(BlockScaleNode):
    cpdef int infer(self) except -1:
        cdef Tensor_attributes x = self.port("X")
        sizes = self.attributes.values["block_size"]
        if len(sizes) > len(x.dim) or not 0 < min(sizes) <= max(sizes) < 2 ** 31:
            self.fail(f"block_size is {list(sizes)}, but it takes positive 32-bit sizes for up to {len(x.dim)} axes")
        self.expect_rank("scale", len(x.dim), len(x.dim))
        if not self.context.is_expansion:  # attention has checked its own, whose block size is nominal
            self.expect_scale(x.dim, block_dim(sizes, x.dim, self.port("scale").dim))
        self.expect_dim("Y", x.dim)
        self.default_stride("Y", x.stride)

    cpdef int check_support(self, target) except -1:
        if not self.port("Y").is_virtual:
            self.refuse("cuDNN dequantizes only on the way into a matmul, so Y cannot be an output")


@operation("BLOCK_SCALE_DEQUANTIZE", DequantizeNode, c.BACKEND_OPERATION_BLOCK_SCALE_DEQUANTIZE_DESCRIPTOR, since=90700)
class Block_scale_dequantize_attributes(Attributes):
    """Y = X * scale, with one scale for each block. The sign of a scale counts only with is_negative_scale.

    block_size has a size for each of the last axes. A single size is for the axis on which scale is shorter than X.
    """

    X = Input(c.ATTR_OPERATION_BLOCK_SCALE_DEQUANTIZE_XDESC)
    scale = Input(c.ATTR_OPERATION_BLOCK_SCALE_DEQUANTIZE_SCALE_DESC)
    Y = Output(c.ATTR_OPERATION_BLOCK_SCALE_DEQUANTIZE_YDESC)
    _compute = ComputeType(c.ATTR_OPERATION_BLOCK_SCALE_DEQUANTIZE_MATH_PREC)
    block_size = Option(
        int, c.ATTR_OPERATION_BLOCK_SCALE_DEQUANTIZE_BLOCK_SIZE, backend_type=c.TYPE_INT32, many=True, required=True
    )
    is_negative_scale = Option(bool, c.ATTR_OPERATION_BLOCK_SCALE_DEQUANTIZE_NEG_SCALE, default=False, since=91400)

    def set_block_size(self, value, index=0):
        """Set the whole list, or the size at one index; sizes that this skips are 1."""
        if not hasattr(value, "__iter__") and value is not None:
            if not 0 <= integer(index, "index") < 8:
                raise InvalidGraphError(f"index is {index}, but a block has at most 8 axes")
            sizes = self.get_block_size()
            sizes += [1] * (index + 1 - len(sizes))
            value = [*sizes[:index], value, *sizes[index + 1:]]
        self.block_size = value
        return self
