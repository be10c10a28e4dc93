"""Runs a step graph once, in memory of its own, with poisoned outputs and a guard band around each buffer."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from cudnn_fe._backend.data_types import BITS
from cudnn_fe._backend.device import Buffer, Device
from cudnn_fe._compile.check.contents import Contents, from_bytes, runs_of, to_bytes
from cudnn_fe._compile.check.data import Data
from cudnn_fe._graph.tensor import Tensor_attributes
from cudnn_fe._runtime.step_graph import StepGraph
from cudnn_fe.reference._types import Array

GUARD, POISON = 4096, 0xFF  # the poison is a NaN in every floating type
_UPLOAD = 1 << 22  # bytes at a time


class Trial:
    """`arguments` are in the order of the slots, and `outputs` are those that it writes."""

    def __init__(
        self,
        device: Device,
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
        self._memory = Buffer(device, end)
        self._memory.fill(POISON)
        words = []
        for x in arguments:
            if x.is_pass_by_value:
                words.append(int.from_bytes(data.contents(x).pattern[:1].tobytes(), "little"))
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
        data_type, values = x.get_data_type(), np.empty(offsets.shape)
        order = np.argsort(offsets, axis=None)
        ordered = offsets.ravel()[order]
        for start, stop in runs_of(ordered, 4096 * 8 // BITS[data_type]):
            first, size = (count * BITS[data_type] // 8 for count in (start, stop - start))
            run = from_bytes(self._memory.read(self._starts[x] + first, size), data_type)
            low, high = np.searchsorted(ordered, (start, stop))
            values.ravel()[order[low:high]] = run[ordered[low:high] - start].astype(np.float64)
        return values

    def _upload(self, x: Tensor_attributes, contents: Contents) -> None:
        """The band after an input goes on as the input does, since some kernels read too far and drop the values."""
        data_type, start, size = x.get_data_type(), self._starts[x], self._sizes[x] + GUARD
        pattern = to_bytes(contents.pattern, data_type) if contents.only is None else bytes(1)
        block = pattern * -(-min(size, _UPLOAD) // len(pattern))
        for done in range(0, size, len(block)):
            self._memory.put(start + done, block[: size - done])
        if contents.only is not None:
            for first, stop in runs_of(contents.only, 64):
                values = contents.at(np.arange(first, stop)).astype(contents.pattern.dtype)
                self._memory.put(start + first * BITS[data_type] // 8, to_bytes(values, data_type))
