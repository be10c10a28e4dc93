"""Runs a step graph once, in memory of its own, with poisoned outputs and a guard band around each buffer."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from cudnn_fe._backend.data_types import BITS
from cudnn_fe._compile.check.contents import Contents, from_bytes, runs_of, to_bytes
from cudnn_fe._compile.check.data import Data
from cudnn_fe._compile.check.verdict import Expectation, Verdict
from cudnn_fe._compile.trial_memory import TrialMemory
from cudnn_fe._graph.tensor import Tensor_attributes
from cudnn_fe._runtime.step_graph import StepGraph
from cudnn_fe.reference._types import Array

GUARD, POISON = 4096, 0xFF  # the poison is a NaN in every floating type
_PAGE = 1 << 15  # bytes: a copy of fewer to or from the host is no quicker


def judge_on_gpu(expectation: Expectation, memory: TrialMemory, step_graph: StepGraph) -> Verdict:
    arguments = expectation.placed.arguments
    with memory.turn:
        return expectation.judge(lambda outputs, data: Trial(memory, step_graph, arguments, outputs, data))


class Trial:
    """`arguments` are in the order of the slots, and `outputs` are those that it writes."""

    def __init__(
        self,
        memory: TrialMemory,
        step_graph: StepGraph,
        arguments: Sequence[Tensor_attributes],
        outputs: Sequence[Tensor_attributes],
        data: Data,
    ) -> None:
        sizes: dict[Tensor_attributes | None, int] = {None: step_graph.workspace_size}
        sizes |= {x: -(-data.elements(x) * BITS[x.get_data_type()] // 8) for x in arguments if not x.is_pass_by_value}
        self._sizes, self._starts, end = sizes, {}, GUARD
        for x, size in sizes.items():
            self._starts[x], end = end, end + size + -size % GUARD + 2 * GUARD
        self._memory = memory.reserve(end)
        self._memory.fill(POISON, end)
        words = []
        for x in arguments:
            if x.is_pass_by_value:
                words.append(int.from_bytes(to_bytes(data.contents(x).pattern[:1], x.get_data_type()), "little"))
                continue
            words.append(self._memory.address + self._starts[x])
            if x not in outputs:
                self._upload(x, data.contents(x))
        step_graph.run_and_wait([*words, self._memory.address + self._starts[None]])

    def overruns(self, outputs: Sequence[Tensor_attributes]) -> Mapping[Tensor_attributes | None, str]:
        """Where it wrote outside an output, or outside the workspace, whose key is None."""
        found = {}
        for x in (*outputs, None):
            start, size = self._starts[x], self._sizes[x]
            # Users' workspaces are aligned, and so are the words in which single bits are written.
            size += -size % (256 if x is None else 4 if BITS[x.get_data_type()] < 8 else 1)
            for place, first in (("before", start - GUARD), ("after", start + size)):
                if self._memory.read(first, GUARD) != bytes([POISON]) * GUARD:
                    found[x] = place
        return found

    def values(self, x: Tensor_attributes, offsets: Array) -> Array:
        data_type, bits = x.get_data_type(), BITS[x.get_data_type()]
        runs, pieces = runs_of(offsets, _PAGE * 8 // bits), []
        for start, stop in runs:
            first, last = start * bits // 8, min(stop * bits // 8, self._sizes[x])
            pieces.append(self._memory.read(self._starts[x] + first, last - first))
        starts, stops = np.array(runs).T
        skipped = stops - np.cumsum(stops - starts)  # the elements before each run that were not read
        places = offsets - skipped[np.searchsorted(stops, offsets, "right")]
        return np.asarray(from_bytes(b"".join(pieces), data_type)[places].astype(np.float64))

    def _upload(self, x: Tensor_attributes, contents: Contents) -> None:
        """The band after an input goes on as the input does, since some kernels read too far and drop the values."""
        data_type, start, size = x.get_data_type(), self._starts[x], self._sizes[x] + GUARD
        pattern = to_bytes(contents.pattern, data_type) if contents.only is None else bytes(GUARD)
        self._memory.repeat(start, size, pattern * -(-min(size, _PAGE) // len(pattern)))
        if contents.only is not None:
            for first, stop in runs_of(contents.only, 64):
                values = contents.at(np.arange(first, stop)).astype(contents.pattern.dtype)
                piece = to_bytes(values, data_type)
                self._memory.repeat(start + first * BITS[data_type] // 8, len(piece), piece)
