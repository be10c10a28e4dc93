"""Convolutions, and fusions around them. The compiled engines see the result as a matrix of pixels by channels."""

from __future__ import annotations

from math import gcd, prod

from cudnn_fe._backend.data_types import BITS
from cudnn_fe._backend.enums import DataType
from cudnn_fe._cudnn.faults.fusion import (
    CONVOLUTIONS,
    around_each,
    around_sole,
    inputs_of,
    is_in_memory,
    is_packed,
    is_plain,
    nodes_of,
)
from cudnn_fe._cudnn.faults.pointwise import LATE_COLUMN, is_loaded_late
from cudnn_fe._cudnn.faults.row import (
    ALL_OFFERED,
    COMPILED,
    FROM_THE_PEER,
    NEWER,
    NOT_REPRODUCED,
    OLDER,
    ON_9_19,
    ON_9_29,
    ON_BOTH,
    PRECOMPILED,
    Fault,
    compiled,
    numbered,
)
from cudnn_fe._graph.layout import channels_last, is_ordered, row_major, strides_agree

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    from cudnn_fe._cudnn.faults.fusion import Finder, Kernel, Use
    from cudnn_fe._graph.node import Node
    from cudnn_fe._graph.tensor import Tensor_attributes as Tensor

_FPROP, _GRADIENTS, _WGRAD = ("CONV_FPROP",), ("CONV_DGRAD", "CONV_WGRAD"), ("CONV_WGRAD",)


def _is_fp8_gradient(kernel: Kernel) -> bool:
    """Their engines insist on layouts of their own."""
    return kernel.tag in _GRADIENTS and kernel.core.port("DY").get_data_type().name.startswith("FP8")


def _inputs(kernel: Kernel) -> list[Tensor]:
    """The factors, and the prologue's operands of full size."""
    operands = [use.x for use in kernel.uses if use.is_before and use.x.dim == use.full]
    return [] if _is_fp8_gradient(kernel) else list(filter(is_plain, inputs_of(kernel.core) + operands))


def _outputs(kernel: Kernel) -> list[Tensor]:
    """The result, and the epilogue's tensors of full size."""
    operands = [use.x for use in kernel.uses if not use.is_before and use.x.dim == use.full]
    return list(filter(is_plain, [kernel.result, *operands]))


def _fused_outputs(is_wrong: Callable[[Kernel, Tensor], bool]) -> Finder:
    return around_each(CONVOLUTIONS, lambda k: (x for x in _outputs(k) if k.is_fused and is_wrong(k, x)))


def _uses(is_wrong: Callable[[Use], object]) -> Finder:
    return around_each(CONVOLUTIONS, lambda kernel: filter(is_wrong, kernel.uses))


def _pointwise(tags: tuple[str, ...], is_wrong: Callable[[Kernel, Node], object]) -> Finder:
    return around_each(tags, lambda kernel: (node for node in kernel.fusion.pointwise if is_wrong(kernel, node)))


def _is_dense(x: Tensor) -> bool:
    return is_packed(x, channels_last) or is_packed(x, row_major)


def _is_matrix(x: Tensor, is_filter: bool) -> bool:
    """Channels-last, with a gap at most after each row: a whole filter, or a pixel.

    The step from pixel to pixel is taken from the last axis, even if that has size 1.
    """
    packed, rows = channels_last(x.dim), [0] if is_filter else [0, *range(2, len(x.dim))]
    pitch, length = x.stride[rows[-1]], packed[rows[-1]]
    stride = tuple(step // length * pitch if axis in rows else step for axis, step in enumerate(packed))
    return strides_agree(x.dim, x.stride, stride)


def _has_an_unusual_filter(node: Node) -> bool:
    w = node.port("DW" if node.operation.tag == "CONV_WGRAD" else "W")
    is_transposed = node.operation.tag == "CONV_DGRAD" and w.get_data_type().name.startswith("FP8")  # as it must be
    is_usual = is_ordered(w.dim, w.stride, channels_last) or is_ordered(w.dim, w.stride, row_major)
    return not (is_usual or is_transposed or w.get_vector_count() > 1)


def _partial_operands(kernel: Kernel) -> Iterator[Use]:
    is_filter = kernel.tag == "CONV_WGRAD"
    joined = [axis for axis in range(len(kernel.result.dim)) if axis != (0 if is_filter else 1)]
    for use in kernel.uses:
        is_placed = not use.is_before and (is_filter or not use.is_sum)
        if is_placed and 1 < prod(use.x.dim[axis] for axis in joined) < prod(use.full[axis] for axis in joined):
            yield use


def _channels_first_inputs(kernel: Kernel) -> Iterator[Tensor]:
    transposed = inputs_of(kernel.core) if kernel.tag in _GRADIENTS or not kernel.is_fused else []
    return (x for x in _inputs(kernel) if x.dim[1] > 1 and x.stride[1] > 1 and x not in transposed)


def _misaligned_inputs(kernel: Kernel) -> Iterator[Tensor]:
    for x in _inputs(kernel):
        steps = [step for size, step in zip(x.dim, x.stride, strict=True) if size > 1 and step != 1]
        is_aligned = not any(step * BITS[x.get_data_type()] % 128 for step in steps)
        if not _is_dense(x) and not (is_aligned and (x.dim[1] == 1 or x.stride[1] == 1)):
            yield x


def _misaligned_batches(kernel: Kernel) -> Iterator[Tensor]:
    second = inputs_of(kernel.core)[1]
    for x in _inputs(kernel) if kernel.is_fused else ():
        if x is not second and x.stride[0] * BITS[x.get_data_type()] % 128 and x.stride[0] != prod(x.dim[1:]):
            yield x


def _misaligned_copies(kernel: Kernel) -> Iterator[Tensor]:
    tensors = [] if _is_fp8_gradient(kernel) else [*inputs_of(kernel.core), kernel.result]
    copied = [x for x in tensors if is_plain(x) and not is_ordered(x.dim, x.stride, channels_last)]
    return (x for x in copied[:-1] if x.get_volume() * BITS[x.get_data_type()] // 8 % 256)


def _uneven_tensors(kernel: Kernel) -> Iterator[Tensor]:
    is_wgrad = kernel.tag == "CONV_WGRAD"
    if is_wgrad and not _is_fp8_gradient(kernel):
        dy = kernel.core.port("DY")
        if is_plain(dy) and not is_packed(dy, row_major) and not _is_matrix(dy, is_filter=False):
            yield dy
    if not kernel.is_fused:
        yield from (x for x in _outputs(kernel) if not _is_dense(x) and not _is_matrix(x, is_wgrad))


def _reads_a_result_as_forward_input(kernel: Kernel, node: Node) -> bool:
    x = node.port("IN_1")
    return node.attributes.mode.name.endswith("_BWD") and (x is kernel.result or kernel.fusion.writer(x) is not None)


def _is_grouped(node: Node) -> bool:
    return node.port("X").dim[1] > node.port("W").dim[1]


FAULTS = [
    Fault(
        "convolution_filter_order",
        graph="a filter that is neither channels-last nor row-major",
        finds=nodes_of(CONVOLUTIONS, _has_an_unusual_filter),
        harm="misreads the strides of the filter",
        remedy="lay it out in one of those ways",
        seen=ON_BOTH,
    ),
    Fault(
        "convolution_huge_filter",
        graph="a filter of 2^31 elements or more",
        finds=nodes_of(_FPROP, lambda node: node.port("W").get_volume() >= 1 << 31),
        harm="overflows its offsets",
        remedy="split the filters",
        source=FROM_THE_PEER,
    ),
    Fault(
        "convolution_into_int32",
        graph="a convolution into INT32",
        finds=nodes_of(
            _FPROP, lambda node: node.port("Y").data_type is DataType.INT32 and not node.port("Y").is_virtual
        ),
        engines=PRECOMPILED,
        harm="scales the result by the bits of a FLOAT",
        remedy="use a compiled engine",
        seen=ON_BOTH,
    ),
    Fault(
        "convolution_partial_operand",
        graph="an operand with only some of the batch and spatial axes, or after conv_wgrad of the last axes",
        finds=around_sole(CONVOLUTIONS, _partial_operands),
        harm="misplaces it, or faults",
        remedy="give it all of those axes, or none",
        seen=ON_BOTH,
    ),
    Fault(
        "convolution_unpacked_operand",
        graph="a broadcast operand or a sum that is not packed",
        finds=_uses(lambda use: (use.x.dim != use.full or use.is_sum) and not is_packed(use.x, channels_last)),
        engines=ALL_OFFERED,
        harm="ignores the strides",
        remedy="pack it channels-last",
        seen=ON_BOTH,
    ),
    Fault(
        "convolution_input_order",
        graph="a fused convolution's input whose channels are not contiguous",
        finds=around_each(CONVOLUTIONS, _channels_first_inputs),
        engines=COMPILED,
        harm="takes it for channels-last",
        remedy="lay it out so",
        seen=ON_BOTH,
    ),
    Fault(
        "convolution_output_order",
        graph="an epilogue's tensor in another order of axes",
        finds=_fused_outputs(lambda kernel, x: not is_ordered(x.dim, x.stride, channels_last)),
        engines=COMPILED,
        harm="takes it for channels-last",
        remedy="lay it out so",
        seen=ON_BOTH,
    ),
    Fault(
        "convolution_input_gaps",
        graph="an input with gaps, unless it is channels-last with strides of whole 16 bytes",
        finds=around_each(CONVOLUTIONS, _misaligned_inputs),
        engines=COMPILED,
        harm="misreads it, or faults",
        remedy="pack it",
        seen=ON_BOTH,
    ),
    Fault(
        "convolution_batch_stride",
        graph="a fused convolution's image whose batch has a stride of no whole 16 bytes, even if its size is 1",
        finds=around_each(CONVOLUTIONS, _misaligned_batches),
        engines=compiled(numbered(4)),
        harm="faults",
        remedy="give it a packed stride",
        source=NOT_REPRODUCED,
    ),
    Fault(
        "convolution_gradient_copies",
        graph="conv_dgrad or conv_wgrad with two tensors not channels-last, the first no multiple of 256 bytes",
        finds=around_each(_GRADIENTS, _misaligned_copies),
        engines=COMPILED,
        harm="misplaces its copies of them",
        remedy="lay them out channels-last",
        seen=ON_9_19,
    ),
    Fault(
        "convolution_uneven_pixels",
        graph="unevenly spaced pixels in the DY of conv_wgrad, or in the result of a convolution alone",
        finds=around_each(CONVOLUTIONS, _uneven_tensors),
        engines=COMPILED,
        harm="takes them for evenly spaced",
        remedy="pack the tensor",
        seen=ON_BOTH,
    ),
    Fault(
        "convolution_uneven_epilogue",
        graph="unevenly spaced pixels in an epilogue's tensor, as with strides (C, 1, 1, 1) for dims (N, C, 1, 1)",
        finds=_fused_outputs(lambda kernel, x: not _is_matrix(x, is_filter=kernel.tag == "CONV_WGRAD")),
        engines=compiled(NEWER),
        harm="spaces them by the stride of the last axis",
        remedy="pack it channels-last",
        seen=ON_BOTH,
    ),
    Fault(
        "convolution_epilogue_gaps",
        graph="an epilogue's tensor with gaps",
        finds=_fused_outputs(lambda kernel, x: not is_packed(x, channels_last)),
        engines=compiled(OLDER),
        harm="ignores the strides",
        remedy="pack it",
        seen=ON_BOTH,
    ),
    Fault(
        "convolution_column",
        graph=LATE_COLUMN,
        finds=_uses(lambda use: is_loaded_late(use, 1)),
        engines=compiled(OLDER),
        harm="loads it too late, or out of bounds",
        remedy="give it the result's dims",
        seen=ON_BOTH,
    ),
    Fault(
        "convolution_summed_channels",
        graph="a reduction over channels that are no multiple of 8",
        finds=_uses(lambda use: use.is_sum and use.x.dim[1] == 1 and use.full[1] % 8),
        engines=compiled(OLDER),
        harm="takes in their padding",
        remedy="use another engine",
        source=NOT_REPRODUCED,
    ),
    Fault(
        "convolution_channel_index",
        graph="gen_index of the channel",
        finds=_pointwise(CONVOLUTIONS, lambda kernel, node: node.attributes.axis == 1),
        engines=compiled(numbered(2)),
        harm="miscounts",
        remedy="use a constant",
        source=NOT_REPRODUCED,
    ),
    Fault(
        "convolution_filter_index",
        graph="gen_index within a filter, after conv_wgrad",
        finds=_pointwise(_WGRAD, lambda kernel, node: node.attributes.axis not in (None, 0, 1)),
        engines=compiled(NEWER),
        harm="miscounts",
        remedy="use a constant",
        seen=ON_BOTH,
    ),
    Fault(
        "convolution_group_index",
        graph="gen_index with a convolution in groups",
        finds=_pointwise(_FPROP, lambda kernel, node: node.attributes.axis is not None and _is_grouped(kernel.core)),
        engines=COMPILED,
        harm="miscounts",
        remedy="use a constant",
        seen=ON_BOTH,
    ),
    Fault(
        "convolution_few_filters",
        graph="a fused conv_wgrad whose filters or channels are no multiple of 8",
        finds=_pointwise(_WGRAD, lambda kernel, node: gcd(8, *kernel.result.dim[:2]) < 8),
        engines=compiled(numbered(2)),
        harm="gives wrong values",
        remedy="use another engine",
        seen=ON_BOTH,
    ),
    Fault(
        "convolution_stored_mask",
        graph="binary_select by a mask in memory",
        finds=_pointwise(CONVOLUTIONS, lambda kernel, node: (x := node.port("IN_2")) is not None and is_in_memory(x)),
        engines=compiled(numbered(8)),
        harm="misreads the mask",
        remedy="use another engine",
        source=NOT_REPRODUCED,
    ),
    Fault(
        "convolution_forward_input",
        graph="a backward mode whose forward input is computed in the fusion",
        finds=_pointwise(CONVOLUTIONS, _reads_a_result_as_forward_input),
        engines=compiled(numbered(8)),
        harm="takes that for the gradient",
        remedy="use another engine",
        seen=ON_9_19,
        mended=ON_9_29,
    ),
]
