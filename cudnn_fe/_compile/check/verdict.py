"""The check of one fusion."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from cudnn_fe._backend.enums import ReductionMode
from cudnn_fe._compile.check.boxes import Boxes
from cudnn_fe._compile.check.comparison import difference, precision_of
from cudnn_fe._compile.check.contents import Uncheckable
from cudnn_fe._compile.check.data import Data, clips_of
from cudnn_fe._graph.placed import PlacedGraph
from cudnn_fe._graph.tensor import Tensor_attributes
from cudnn_fe.reference._sample import Sampler, TooLarge, meaningful_nodes
from cudnn_fe.reference._types import Array

_AMPLITUDES = (1, 8, 64, 512)
# Engines take these at other points of their arithmetic than the reference does.
_ENGINES_OWN = ("Amax_S", "Amax_dP")


class Verdict(NamedTuple):
    """`fault` says what is wrong, and `gap` what could not be compared. With neither, the fusion is right."""

    fault: str | None = None
    gap: str | None = None


class Run(Protocol):
    def overruns(self, outputs: Sequence[Tensor_attributes]) -> Mapping[Tensor_attributes | None, str]: ...
    def values(self, x: Tensor_attributes, offsets: Array) -> Array: ...


def judge(placed: PlacedGraph, run: Callable[[Sequence[Tensor_attributes], Data], Run], seed: int = 0) -> Verdict:
    """`run` runs the fusion on some data. A fault must show on two sets of it, so that bad luck condemns no engine."""
    try:
        with np.errstate(all="ignore"):
            check = _Check(placed)
            first = check.once(run, seed)
            return check.once(run, seed + 1) if first.fault else first
    except Uncheckable as error:
        return Verdict(gap=str(error))


class _Check:
    def __init__(self, placed: PlacedGraph) -> None:
        self.nodes, written = list(meaningful_nodes(placed.graph)), placed.definition.written()
        self.outputs = [x for x in placed.arguments if x in written]
        self.boxes, self.precision = Boxes(self.nodes), precision_of(self.nodes)

    def once(self, run: Callable[[Sequence[Tensor_attributes], Data], Run], seed: int) -> Verdict:
        data, exact = self.data_that_clips(seed)
        trial, rng, gap = run(self.outputs, data), np.random.default_rng(seed), None
        for x, place in trial.overruns(self.outputs).items():
            return Verdict(f"it writes {place} {'its workspace' if x is None else repr(x)}")

        def disturb(values: Array) -> Array:
            is_real = values.dtype.kind == "f"
            return values * (1 + self.precision * rng.standard_normal(values.shape)) if is_real else values

        disturbed = Sampler(self.nodes, data.read, self.boxes.queries, data.most_keys, disturb)
        for x in self.outputs:
            try:
                if fault := self.compare(x, trial, data, exact, disturbed):
                    return Verdict(f"of {x!r}, {fault}")
            except TooLarge as error:
                gap = f"{x!r} is too large to compute again: {error}"
        return Verdict(gap=gap)

    def data_that_clips(self, seed: int) -> tuple[Data, Sampler]:
        """The smallest at which every clip is reached."""
        for amplitude in _AMPLITUDES:
            data = Data(self.nodes, self.boxes.queries, seed, amplitude)
            exact = Sampler(self.nodes, data.read, self.boxes.queries, data.most_keys)
            try:
                shares = [(exact.value(x, self.boxes.of(x)) / clip).max() for x, clip in clips_of(self.nodes)]
            except TooLarge:
                break
            if min(shares, default=2) > 1.25:
                return data, exact
        data = Data(self.nodes, self.boxes.queries, seed)
        return data, Sampler(self.nodes, data.read, self.boxes.queries, data.most_keys)

    def compare(self, x: Tensor_attributes, trial: Run, data: Data, exact: Sampler, disturbed: Sampler) -> str | None:
        box, (node, port) = self.boxes.of(x, data.most_keys), exact.writers[x]
        is_valid = data.valid(x, box)
        if port in _ENGINES_OWN or not is_valid.any():
            return None
        actual = trial.values(x, data.offsets(x, box)[is_valid])
        is_amax = getattr(node.attributes, "mode", None) is ReductionMode.AMAX and set(x.dim) == {1}
        if self.boxes.is_sample and (is_amax or port.startswith("Amax")):  # it is at least that of the sample
            source = node.declared.X if is_amax else x
            least = np.abs(exact.value(source, self.boxes.of(source))).max()
            return None if actual[0] >= 0.7 * least else f"{actual[0]:.6g} is less than {least:.6g}, which it covers"
        expected = exact.value(x, box)[is_valid].astype(np.float64)
        return difference(
            actual, expected, lambda: disturbed.value(x, box)[is_valid], x.get_data_type(), self.precision
        )
