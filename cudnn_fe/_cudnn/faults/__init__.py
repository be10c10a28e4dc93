"""Fusions that cuDNN offers engines for, and then fails at or computes wrongly, as on an H100 with cuDNN 9.19.

A module for each kind of core has `refuse`, for what no engine gets right, and `misreads`, for what some do not.
What concerns one operation alone is with that operation. tests/partition/random_fusions.py finds such faults.
"""

from __future__ import annotations

from functools import cached_property

from cudnn_fe._cudnn.faults import convolution, matmul, norm, pointwise, pooling
from cudnn_fe._cudnn.faults.fusion import CONVOLUTIONS, Fusion

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from types import ModuleType

    from cudnn_fe._cudnn.engines import EngineConfig
    from cudnn_fe._graph.node import Node

_FAMILIES = {"MATMUL": matmul, "RESAMPLE": pooling} | dict.fromkeys(CONVOLUTIONS, convolution)
_CRASHES_WITH = {"MATMUL": CONVOLUTIONS, "GENSTATS": ("RESAMPLE",)}


class Faults:
    """Making it raises NotSupportedError for a fusion that no engine gets right."""

    def __init__(self, nodes: list[Node]) -> None:
        tags = {node.operation.tag for node in nodes}
        for node in nodes:
            _refuse_crashes(node, tags)
        norm.refuse_around_norms(nodes)
        self._nodes, self._cores = nodes, [node for node in nodes if node.operation.tag in _FAMILIES]
        matmuls = [node for node in self._cores if node.operation.tag == "MATMUL"]
        if len(matmuls) > 1 and all(len(node.port("C").dim) == 4 for node in matmuls):
            self._cores = []  # attention has kernels of its own
        elif tags <= {"POINTWISE", "REDUCTION"}:
            self._cores = nodes[:1]
        if len(self._cores) == 1:
            ((family, fusion),) = self._fusions
            family.refuse(fusion)
        elif self._cores and tags & {"MATMUL", *CONVOLUTIONS}:  # the other refusals were seen only with one core
            fusion = Fusion(nodes, self._cores[0])
            fusion.refuse_unwritten_copies()
            matmul.refuse_indices(fusion)

    def misreads(self, config: EngineConfig) -> Iterator[str]:
        """Each reason why the engine would get the fusion wrong."""
        for family, fusion in self._fusions:
            yield from family.misreads(fusion, config)

    @cached_property
    def _fusions(self) -> list[tuple[ModuleType, Fusion]]:
        """The graph as seen from each core. A whole model has many, but no engine to ask about."""
        return [(_FAMILIES.get(core.operation.tag, pointwise), Fusion(self._nodes, core)) for core in self._cores]


def _refuse_crashes(node: Node, tags: set[str]) -> None:
    tag = node.operation.tag
    for other in sorted(tags.intersection(_CRASHES_WITH.get(tag, ()))):
        node.refuse(f"it is in one fusion with a {other.lower()}, on which cuDNN's heuristics crash")
    if tag == "BN_FINALIZE" and max(node.port("SUM").dim) >= 1 << 31:
        node.refuse("cuDNN counts its channels in 32 bits, and crashes on more")
