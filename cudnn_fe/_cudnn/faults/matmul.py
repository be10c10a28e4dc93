"""Fusions around one matmul."""

from __future__ import annotations

from cudnn_fe._backend.enums import BehaviorNote, DataType
from cudnn_fe._cudnn.faults.fusion import HOPPER_ENGINE, NEWER_ENGINES, is_in_memory, unless_packed
from cudnn_fe._cudnn.faults.pointwise import late_loads
from cudnn_fe._graph.layout import row_major

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from cudnn_fe._cudnn.engines import EngineConfig
    from cudnn_fe._cudnn.faults.fusion import Fusion
    from cudnn_fe._graph.node import Node


def refuse(fusion: Fusion) -> None:
    fusion.refuse_widening("C")
    fusion.refuse_unwritten_copies()
    fusion.refuse_singular_prologue("A", -1)
    fusion.refuse_singular_prologue("B", -2)
    for node in (node for node in _computing_vectors(fusion) if not node.context.is_expansion):
        node.refuse("before a matmul, cuDNN would misplace the vector that it computes")
    _refuse_strided(fusion)
    for node in fusion.reductions if _is_batched(fusion.core) else ():
        if node.port("X").dim == node.port("Y").dim:
            node.refuse("it reduces no axis, and after a batched matmul cuDNN would reduce the batch")
    refuse_indices(fusion)


def refuse_indices(fusion: Fusion) -> None:
    for node in fusion.pointwise if any(map(_is_batched, fusion.nodes)) else ():
        if not node.context.is_expansion and node.attributes.axis not in (None, len(node.port("IN_0").dim) - 1):
            node.refuse("fused with a batched matmul, GEN_INDEX is wrong but for the last axis; use a constant")


def misreads(fusion: Fusion, config: EngineConfig) -> Iterator[str]:
    a, c = fusion.core.port("A"), fusion.core.port("C")
    if BehaviorNote.CUBLASLT_DEPENDENCY in config.notes and a.data_type is DataType.FLOAT:
        for x in (c, *(use.x for use in fusion.uses)):
            if not x.is_virtual and x.data_type is not DataType.FLOAT:
                yield f"it would take {x!r} for FLOAT"
    if config.engine != HOPPER_ENGINE and any(_computing_vectors(fusion)):
        yield "it would misplace a vector that the prologue computes, such as the mask of a K override"
    for use in fusion.uses:
        is_broadcast = use.x.dim[-2:] != use.full[-2:]
        if use.port == "Y" or (is_broadcast and config.engine not in NEWER_ENGINES):
            yield from unless_packed(use.x, row_major)
        if config.engine not in NEWER_ENGINES:
            yield from late_loads(use, -1)


def _is_batched(node: Node) -> bool:
    return node.operation.tag == "MATMUL" and max(node.port("C").dim[:-2], default=1) > 1


def _computing_vectors(fusion: Fusion) -> Iterator[Node]:
    """Operations of the prologue whose result is a row or a column."""
    for factor in fusion.core.port("A"), fusion.core.port("B"):
        for node in fusion.leading_to(factor):
            if node.port("OUT_0").dim[-2:] not in ((1, 1), factor.dim[-2:]):
                yield node


def _refuse_strided(fusion: Fusion) -> None:
    """Kernels step along a vector, and along a matrix's rows or its columns, by one element."""
    core = fusion.core
    factors = [port for port in "AB" if fusion.prologue or (fusion.is_fused and min(core.port(port).dim[-2:]) > 1)]
    places = [(core, core.port(port), False) for port in (*factors, "C")]
    places += [(use.node, use.x, use.x.dim[-2:] != use.full[-2:]) for use in fusion.uses]
    for node, x, is_vector in places:
        steps = [step for size, step in zip(x.dim[-2:], x.stride[-2:], strict=True) if size > 1 or not is_vector]
        if is_in_memory(x) and max(x.dim[-2:]) > 1 and 1 not in steps:
            node.refuse(f"cuDNN would take {x!r} for contiguous")
    by_columns = [use for use in fusion.uses if not use.is_before and min(*use.x.dim[-2:], use.x.stride[-1]) > 1]
    if by_columns and core.port("C").stride[-1] == 1 and not any(use.port == "OUT_0" for use in by_columns):
        by_columns[0].node.refuse(f"cuDNN would take {by_columns[0].x!r} for row-major, as the result is")
