"""What the scheduler is told: which work our kernels can do, and which cuDNN may take."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Protocol

from cudnn_fe._backend.enums import DataType, PointwiseMode
from cudnn_fe._backend.errors import Error, InvalidGraphError
from cudnn_fe._graph.placed import PlacedGraph
from cudnn_fe._schedule.decompose import has_meaning
from cudnn_fe._schedule.operations import Op
from cudnn_fe._schedule.parts import CudnnPart

OWN_CORES = ("DOT", "ATTENTION")  # which are parts of their own
_GENERATED = ("POINTWISE", "REDUCTION", "RESAMPLE", "CONCATENATE", "GATHER", "SCATTER", "CUMSUM")


class AllowList(Protocol):
    """What cuDNN may fuse with a core."""

    TAKE_AN_EPILOGUE: frozenset[str]
    EPILOGUES: frozenset[PointwiseMode]
    PROLOGUES: frozenset[PointwiseMode]
    RESULT_TYPES: frozenset[DataType]
    LONGEST_EPILOGUE: int


class Support:
    """`ask` gives the reason why cuDNN's heuristics refuse a graph. It is called once for each distinct part."""

    def __init__(
        self,
        placed: PlacedGraph,
        kernel_types: Collection[DataType],
        allowed: AllowList,
        ask: Callable[[PlacedGraph], Error | None],
        allows_tf32: bool,
    ) -> None:
        self.placed, self.allowed, self._kernel_types, self._ask = placed, allowed, kernel_types, ask
        self.allows_tf32, self.allows_own_cores = allows_tf32, placed.where.sm >= 80  # for their tensor cores
        self.refusals: dict[bytes, Error | None] = {}

    def is_readable(self, op: Op) -> bool:
        """Whether our kernels know all its types and layouts."""
        return all(x.memory.is_strided and x.data_type in self._kernel_types for x in op.views)

    def is_generated(self, op: Op) -> bool:
        if op.tag in (*OWN_CORES, "DEPTHWISE"):  # which the scheduler makes only of what our kernels can do
            return True
        return op.tag in _GENERATED and self.is_readable(op) and has_meaning(op)

    def accepts(self, *ops: Op) -> bool:
        return self.refusal(ops) is None

    def refusal(self, ops: Sequence[Op]) -> Error | None:
        try:
            placed = CudnnPart(self.placed, ops).placed
        except InvalidGraphError as error:  # a form that the operation itself does not take
            return error
        if placed.key not in self.refusals:
            self.refusals[placed.key] = self._ask(placed)
        return self.refusals[placed.key]
