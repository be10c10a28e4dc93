"""Fusions of only pointwise operations and reductions.

cuDNN has two generators of pointwise code. The older takes whatever is broadcast for packed. A column, which is
broadcast along the contiguous axis, it loads rightly only for a binary forward operation at the full size.
"""

from __future__ import annotations

from cudnn_fe._backend.enums import PointwiseMode
from cudnn_fe._cudnn.faults.fusion import inputs_of, is_in_memory, unless_packed
from cudnn_fe._graph.layout import channels_last, row_major

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from cudnn_fe._cudnn.engines import EngineConfig
    from cudnn_fe._cudnn.faults.fusion import Fusion, Use
    from cudnn_fe._graph.layout import Shape
    from cudnn_fe._graph.node import Node

_OLDER_ENGINE = 1
_MOST_BLOCKS = 65535  # on the axes of a kernel's grid that batches and columns take
LONGEST_ROW = 32 * _MOST_BLOCKS


def refuse(fusion: Fusion) -> None:
    for node in fusion.pointwise:
        _refuse_matrices(node)
    stored = [node for node in fusion.pointwise if not node.port("OUT_0").is_virtual]
    for node in (node for node in stored if node.port("OUT_0").dim != stored[0].port("OUT_0").dim):
        node.refuse(f"one kernel walks one shape, but its output has other dims than that of {stored[0]!r}")


def misreads(fusion: Fusion, config: EngineConfig) -> Iterator[str]:
    if config.engine != _OLDER_ENGINE:
        return
    for use in fusion.uses:
        if len(use.full) > 3:
            yield from unless_packed(use.x, channels_last)
        elif use.x.dim[-2:] != use.full[-2:]:
            yield from unless_packed(use.x, row_major)
        yield from late_loads(use, 1 if len(use.full) > 3 else -1, is_alone=True)
    for node in fusion.pointwise:
        dim = node.port("OUT_0").dim
        if node.attributes.axis == 0 and len(dim) == 3 and dim[0] > 1:
            yield f"it would miscount the batch for {node!r}; use a constant"


def late_loads(use: Use, inner: int, is_alone: bool = False) -> Iterator[str]:
    """Of the older generator, where `inner` is the contiguous axis."""
    node, x = use.node, use.x
    if use.port.startswith("IN"):
        result, is_column = node.port("OUT_0").dim, x.dim[inner] == 1 < use.full[inner]
        is_early = result != use.full and max(x.dim) > 1 and (is_column or (is_alone and x.dim != result))
        if is_early or (is_column and not takes_column(node.attributes.mode, use.port, x.dim)):
            yield f"it would not load {x!r} rightly for {node!r}; give it the dims {list(use.full)}"


def takes_column(mode: PointwiseMode, port: str, dim: Shape) -> bool:
    if mode.name.endswith("_BWD"):
        return port == "IN_1" and max(dim) == 1
    return mode is not PointwiseMode.BINARY_SELECT or max(dim) == 1


def _refuse_matrices(node: Node) -> None:
    out = node.port("OUT_0")
    if len(out.dim) == 2 and out.dim[0] > 1:
        node.refuse("at rank 2, cuDNN would compute only the first row; add a leading axis of size 1")
    if len(out.dim) != 3:
        return
    if out.dim[0] > _MOST_BLOCKS or out.dim[2] > LONGEST_ROW:
        node.refuse(f"cuDNN's kernel cannot be launched for the dims {list(out.dim)}")
    for x in (*inputs_of(node), out):
        repeats = any(size > 1 and step == 0 for size, step in zip(x.dim, x.stride, strict=True))
        if is_in_memory(x) and (repeats or (x.dim[2] > 1 and x.stride[2] > 1)):
            node.refuse(f"cuDNN would not follow the strides of {x!r}")
        if out.dim[0] > 1 and x.dim != out.dim and x.dim.count(1) == 2:
            node.refuse(f"cuDNN would broadcast the vector {x!r} wrongly over a batch of matrices")
