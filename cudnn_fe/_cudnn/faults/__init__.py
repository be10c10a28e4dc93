"""The table of graphs that cuDNN accepts and then computes wrongly or fails at, and the check of a fusion against it.

Each section of the table is a module. `tools/faults.py` writes the manual's list from it, and
`tests/cudnn/reproducers.py` has the graphs that show each fault on a GPU.
"""

from __future__ import annotations

from contextlib import contextmanager
from functools import cache

from cudnn_fe._backend.errors import NotSupportedError
from cudnn_fe._cudnn.faults import attention, convolution, general, matmul, norm, pointwise, pooling
from cudnn_fe._cudnn.faults.fusion import Fusion
from cudnn_fe._graph.builder import definition_of
from cudnn_fe._graph.expansion import Target, primitives

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from cudnn_fe._cudnn.engines import EngineConfig
    from cudnn_fe._cudnn.faults.row import Fault
    from cudnn_fe._graph.builder import Builder

SECTIONS = {
    "Any fusion": general.FAULTS,
    "Pointwise operations and reductions": pointwise.FAULTS,
    "Matrix products": matmul.FAULTS,
    "Convolutions": convolution.FAULTS,
    "Pooling": pooling.FAULTS,
    "Norms": norm.FAULTS,
    "Attention": attention.FAULTS,
}
TABLE = {fault.name: fault for section in SECTIONS.values() for fault in section}

_off: frozenset[str] = frozenset()


class CheckedFusion:
    """`nodes` are a graph's primitives, with the workarounds that its target needs.

    Making one raises NotSupportedError for a fault that no engine escapes, since asking cuDNN may crash it.
    """

    def __init__(self, graph: Builder, target: Target) -> None:
        target = with_workarounds(target)
        self.nodes = primitives(graph, target)
        self._fusion = Fusion(self.nodes, definition_of(graph).nodes, target)
        self._faults = _faults_of(target.sm, target.cudnn_version, _off)
        self._reasons: dict[Fault, str | None] = {}
        _refuse(self._fusion, self._faults)

    def objection(self, config: EngineConfig) -> str | None:
        """Why an engine that cuDNN offers must not run the fusion, if it must not."""
        for fault in self._faults:
            if fault.engines is not None and fault.engines.include(config):
                if fault not in self._reasons:
                    self._reasons[fault] = fault.reason(self._fusion)
                if reason := self._reasons[fault]:
                    return reason
        return None


def refuse_attention(graph: Builder, target: Target) -> None:
    """Raise for a fault in a validated graph's attention, which needs no expansion to be found."""
    target = with_workarounds(target)
    _refuse(Fusion([], definition_of(graph).nodes, target), _faults_of(target.sm, target.cudnn_version, _off))


def _refuse(fusion: Fusion, faults: list[Fault]) -> None:
    for fault in faults:
        if fault.engines is None and (reason := fault.reason(fusion)):
            raise NotSupportedError(reason)


def with_workarounds(target: Target) -> Target:
    """The target, with the names of the faults that expansions must work around on it."""
    faults = _faults_of(target.sm, target.cudnn_version, _off)
    names = frozenset(fault.name for fault in faults if fault.is_worked_around)
    return Target(target.sm, target.cudnn_version, target.dynamic_shapes, names)


@cache
def _faults_of(sm: int, version: int, off: frozenset[str]) -> list[Fault]:
    return [fault for fault in TABLE.values() if fault.applies_to(sm, version) and fault.name not in off]


@contextmanager
def _switched_off(*names: str) -> Iterator[None]:
    """For the tests that show a fault. The caches keep what is built meanwhile, so clear them afterwards."""
    global _off
    before, _off = _off, _off.union(TABLE[name].name for name in names)
    try:
        yield
    finally:
        _off = before
