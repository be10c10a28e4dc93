"""Fusions without a core, and what the other fusions' pointwise code shares with them.

Engine 1 is cuDNN's older generator of pointwise code. Engine 3 is its Tensor-IR compiler, which only the builds for
CUDA 13 have. That is new, so it gets only the kinds of graph that it was seen to get right.
"""

from __future__ import annotations

from cudnn_fe._backend.enums import DataType, PointwiseMode
from cudnn_fe._cudnn.faults.fusion import (
    CORELESS,
    around_each,
    inputs_of,
    is_in_memory,
    is_packed,
    nodes_of,
)
from cudnn_fe._cudnn.faults.row import NOT_REPRODUCED, ON_9_19, ON_9_29, ON_BOTH, Fault, all_but, compiled, numbered
from cudnn_fe._graph.layout import channels_last, order_of, row_major, span
from cudnn_fe._graph.storage import Storage

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    from cudnn_fe._cudnn.faults.fusion import Finder, Fusion, Kernel, Use
    from cudnn_fe._graph.layout import Shape
    from cudnn_fe._graph.node import Node

_TENSOR_IR = 3
_HAVE_OWN_ENGINES = ("MATMUL", "CONV", "RESAMPLE", "NORM", "SDPA", "BN_")  # parts of tags
_PROVEN_TYPES = (DataType.HALF, DataType.BFLOAT16, DataType.FLOAT)
_LARGEST_FLOAT = 3.4028234663852886e38
_MOST_BLOCKS = 65535  # on the axes of a kernel's grid that batches and columns take
_LONGEST_ROW = 32 * _MOST_BLOCKS
# The row's graph, wherever the older generator runs.
LATE_COLUMN = "a column in binary_select, in a backward mode, or in a result that is broadcast further"


def is_loaded_late(use: Use, inner: int, is_alone: bool = False) -> bool:
    """By the older generator, where `inner` is the contiguous axis. `is_alone` means without a core."""
    if not use.port.startswith("IN"):
        return False
    x, result = use.x, use.node.port("OUT_0").dim
    is_column = x.dim[inner] == 1 < use.full[inner]
    is_early = result != use.full and max(x.dim) > 1 and (is_column or (is_alone and x.dim != result))
    return is_early or (is_column and not _takes_column(use.node.attributes.mode, use.port, x.dim))


def _takes_column(mode: PointwiseMode, port: str, dim: Shape) -> bool:
    if mode.name.endswith("_BWD"):
        return port == "IN_1" and max(dim) == 1
    return mode is not PointwiseMode.BINARY_SELECT or max(dim) == 1


def is_clipped_or_leaky(node: Node) -> bool:
    a = node.attributes
    is_clipped = a.relu_lower_clip or (a.relu_upper_clip is not None and a.relu_upper_clip < _LARGEST_FLOAT)
    return bool(is_clipped or a.relu_lower_clip_slope)


def _coreless(is_wrong: Callable[[Node], object]) -> Finder:
    return around_each(CORELESS, lambda kernel: filter(is_wrong, kernel.fusion.pointwise))


def _of_rank(rank: int, is_wrong: Callable[[Node, Shape], object]) -> Finder:
    return _coreless(lambda node: len(dim := node.port("OUT_0").dim) == rank and is_wrong(node, dim))


def _has_strided_rows(node: Node, dim: Shape) -> bool:
    for x in filter(is_in_memory, (*inputs_of(node), node.port("OUT_0"))):
        repeats = any(size > 1 and step == 0 for size, step in zip(x.dim, x.stride, strict=True))
        if repeats or (x.dim[2] > 1 and x.stride[2] > 1):
            return True
    return False


def _spreads_a_vector(node: Node, dim: Shape) -> bool:
    return dim[0] > 1 and any(x.dim != dim and x.dim.count(1) == 2 for x in inputs_of(node))


def _other_shapes(kernel: Kernel) -> list[Node]:
    stored = [node for node in kernel.fusion.pointwise if not node.port("OUT_0").is_virtual]
    return [node for node in stored if node.port("OUT_0").dim != stored[0].port("OUT_0").dim]


def _unpacked(kernel: Kernel) -> Iterator[Use]:
    for use in kernel.uses:
        is_image, is_broadcast = len(use.full) > 3, use.x.dim[-2:] != use.full[-2:]
        if (is_image or is_broadcast) and not is_packed(use.x, channels_last if is_image else row_major):
            yield use


def _late(kernel: Kernel) -> Iterator[Use]:
    return (use for use in kernel.uses if is_loaded_late(use, 1 if len(use.full) > 3 else -1, is_alone=True))


def _unproven(fusion: Fusion) -> list[Node]:
    if any(part in tag for tag in fusion.by_tag for part in _HAVE_OWN_ENGINES):
        return []
    return [node for node in fusion.nodes if not _is_proven(node)]


def _is_proven(node: Node) -> bool:
    if node.operation.tag != "POINTWISE" or node.attributes.compute_data_type is not DataType.FLOAT:
        return False
    mode, out = node.attributes.mode.name, node.port("OUT_0")
    if mode.endswith("_BWD") or mode.startswith(("LOGICAL", "BINARY_SELECT")):
        return False
    if any(x.data_type not in _PROVEN_TYPES or span(x.dim, x.stride) >= 1 << 31 for x in (*inputs_of(node), out)):
        return False
    is_aligned = out.get_alignment() >= 16 and Storage(out).byte_offset % 16 == 0
    return not is_in_memory(out) or (is_aligned and is_packed(out, lambda dim: order_of(dim, dim, out.stride)))


def _splits_a_plane(node: Node) -> bool:
    x, y = node.port("X").dim, node.port("Y").dim
    return len(x) == 5 and 1 < y[3] * y[4] < x[3] * x[4]


FAULTS = [
    Fault(
        "tensor_ir_relu",
        graph="a ReLU with clips or a slope",
        finds=_coreless(is_clipped_or_leaky),
        engines=numbered(_TENSOR_IR),
        harm="computes a plain ReLU",
        remedy="use another engine",
        seen=ON_9_29,
    ),
    Fault(
        "tensor_ir_relu_with_product",
        graph="a ReLU with clips or a slope, fused with a product",
        finds=nodes_of(("POINTWISE",), is_clipped_or_leaky),
        engines=compiled(numbered(11)),
        harm="may compute a plain ReLU",
        remedy="use another engine",
        source="presumed: this is the compiler of tensor_ir_relu, and an H100 does not get the engine",
    ),
    Fault(
        "tensor_ir_unproven",
        graph="anything but forward arithmetic in FLOAT, on HALF, BFLOAT16 or FLOAT, into a packed and aligned result",
        finds=_unproven,
        engines=numbered(_TENSOR_IR),
        harm="overwrites the gaps in the result of a reduction, and is not known to get the rest right",
        remedy="use another engine",
        seen=ON_9_29,
    ),
    Fault(
        "pointwise_rank_2",
        graph="pointwise operations at rank 2",
        finds=_of_rank(2, lambda node, dim: dim[0] > 1),
        engines=all_but(_TENSOR_IR),
        harm="computes only the first row",
        remedy="add a leading axis of size 1",
        seen=ON_9_19,
    ),
    Fault(
        "pointwise_grid",
        graph=f"more than {_MOST_BLOCKS:,} matrices or {_LONGEST_ROW:,} columns at rank 3",
        finds=_of_rank(3, lambda node, dim: dim[0] > _MOST_BLOCKS or dim[2] > _LONGEST_ROW),
        engines=all_but(_TENSOR_IR),
        harm="builds a kernel that cannot be launched",
        remedy="fold the elements into rows",
        seen=ON_BOTH,
    ),
    Fault(
        "pointwise_strided_rows",
        graph="a stride of 0 or a strided last axis at rank 3",
        finds=_of_rank(3, _has_strided_rows),
        engines=all_but(_TENSOR_IR),
        harm="does not follow the strides, or faults",
        remedy="make the rows contiguous, and give a repeated axis size 1",
        seen=ON_BOTH,
    ),
    Fault(
        "pointwise_vector_over_batch",
        graph="a vector that is broadcast over a batch of matrices",
        finds=_of_rank(3, _spreads_a_vector),
        engines=all_but(_TENSOR_IR),
        harm="gives wrong values, or none",
        remedy="join the batch with the rows",
        seen=ON_BOTH,
    ),
    Fault(
        "pointwise_two_shapes",
        graph="pointwise outputs of different dims",
        finds=around_each(CORELESS, _other_shapes),
        harm="walks only one shape",
        remedy="give each shape a graph of its own",
        source=NOT_REPRODUCED,
    ),
    Fault(
        "pointwise_unpacked",
        graph="a broadcast operand or a sum that is not packed, or from rank 4 any tensor not packed channels-last",
        finds=around_each(CORELESS, _unpacked),
        engines=numbered(1),
        harm="ignores the strides",
        remedy="pack it",
        seen=ON_BOTH,
    ),
    Fault(
        "pointwise_column",
        graph=LATE_COLUMN,
        finds=around_each(CORELESS, _late),
        engines=numbered(1),
        harm="loads it too late, or out of bounds",
        remedy="give it the result's dims",
        seen=ON_BOTH,
    ),
    Fault(
        "pointwise_batch_index",
        graph="gen_index of the batch at rank 3",
        finds=_of_rank(3, lambda node, dim: node.attributes.axis == 0 and dim[0] > 1),
        engines=numbered(1),
        harm="miscounts",
        remedy="use a constant",
        seen=ON_BOTH,
    ),
    Fault(
        "reduction_of_half_a_plane",
        graph="a reduction at rank 5 over just one of the last two axes",
        finds=nodes_of(("REDUCTION",), _splits_a_plane),
        harm="takes the two for one",
        remedy="reduce both or neither",
        seen=ON_BOTH,
    ),
]
