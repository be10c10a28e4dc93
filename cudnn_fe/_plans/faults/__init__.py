"""Fusions that cuDNN offers engines for, and then fails at or computes wrongly, as on an H100 with cuDNN 9.19.

A module for each kind of core has `refuse`, for what no engine gets right, and `misreads`, for what some do not.
What concerns one operation alone is with that operation. tests/partition/random_fusions.py finds such faults.
"""

from __future__ import annotations

from cudnn_fe._plans.faults import convolution, matmul, norm, pointwise, pooling
from cudnn_fe._plans.faults.fusion import CONVOLUTIONS, Fusion

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from types import ModuleType

    from cudnn_fe._graph.node import Node
    from cudnn_fe._plans.engines import EngineConfig

_FAMILIES = {"MATMUL": matmul, "RESAMPLE": pooling} | dict.fromkeys(CONVOLUTIONS, convolution)
_CRASHES_WITH = {"MATMUL": CONVOLUTIONS, "GENSTATS": ("RESAMPLE",)}


class Faults:
    """Making it raises NotSupportedError for a fusion that no engine gets right."""

    def __init__(self, nodes: list[Node]) -> None:
        tags = {node.operation.tag for node in nodes}
        for node in nodes:
            _refuse_crashes(node, tags)
        norm.refuse_around_norms(nodes)
        cores = [node for node in nodes if node.operation.tag in _FAMILIES]
        self._family: ModuleType | None = None
        if len(cores) == 1:  # two products are attention, which has kernels of its own
            self._family, self._fusion = _FAMILIES[cores[0].operation.tag], Fusion(nodes, cores[0])
        elif tags <= {"POINTWISE", "REDUCTION"}:
            self._family, self._fusion = pointwise, Fusion(nodes, nodes[0])
        if self._family:
            self._family.refuse(self._fusion)

    def misreads(self, config: EngineConfig) -> Iterator[str]:
        """Each reason why the engine would get the fusion wrong."""
        if self._family:
            yield from self._family.misreads(self._fusion, config)


def _refuse_crashes(node: Node, tags: set[str]) -> None:
    tag = node.operation.tag
    for other in sorted(tags.intersection(_CRASHES_WITH.get(tag, ()))):
        node.refuse(f"it is in one fusion with a {other.lower()}, on which cuDNN's heuristics crash")
    if tag == "BN_FINALIZE" and max(node.port("SUM").dim) >= 1 << 31:
        node.refuse("cuDNN counts its channels in 32 bits, and crashes on more")
