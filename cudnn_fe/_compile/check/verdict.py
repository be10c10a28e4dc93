"""The check of one fusion."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from cudnn_fe._backend.enums import ReductionMode
from cudnn_fe._compile.check.boxes import Boxes
from cudnn_fe._compile.check.comparison import Expected, precision_of
from cudnn_fe._compile.check.contents import Uncheckable
from cudnn_fe._compile.check.data import Data, clips_of
from cudnn_fe._graph.placed import PlacedGraph
from cudnn_fe._graph.tensor import Tensor_attributes
from cudnn_fe.reference._sample import Box, Sampler, TooLarge, meaningful_nodes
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


Runner = Callable[[Sequence[Tensor_attributes], Data], Run]


class _Sample(NamedTuple):
    """The elements of an output that are compared. Of an amax of more than the sample, only a bound is known."""

    box: Box
    is_valid: Array
    offsets: Array
    expected: Expected | float


class Expectation:
    """Data for a fusion, and what it should give for that. It needs no build, and serves any number of them."""

    def __init__(self, placed: PlacedGraph, seed: int = 0) -> None:
        self.placed, self._seed, written = placed, seed, placed.definition.written()
        self._outputs = [x for x in placed.arguments if x in written]
        self._nodes = list(meaningful_nodes(placed.graph))
        self._boxes, self._precision = Boxes(self._nodes), precision_of(self._nodes)
        self._samples: dict[Tensor_attributes, _Sample] = {}
        self._gap: str | None = None
        self._can_run = True
        try:
            with np.errstate(all="ignore"):
                self._work_out()
        except Uncheckable as error:
            self._gap, self._can_run = str(error), False

    def judge(self, run: Runner) -> Verdict:
        """`run` runs the fusion. A fault must show on two sets of data, so that bad luck condemns no engine."""
        with np.errstate(all="ignore"):
            first = self._once(run)
            return Expectation(self.placed, self._seed + 1)._once(run) if first.fault else first  # noqa: SLF001

    def _work_out(self) -> None:
        self._data, exact = self._data_that_clips()
        for x in self.placed.arguments:
            if x not in self._outputs:
                self._data.contents(x)
        for x in self._outputs:
            try:
                if sample := self._sample_of(x, exact):
                    self._samples[x] = sample
            except TooLarge as error:
                self._gap = f"{x!r} is too large to compute again: {error}"

    def _data_that_clips(self) -> tuple[Data, Sampler]:
        """The smallest at which every clip is reached."""
        nodes, boxes = self._nodes, self._boxes
        for amplitude in _AMPLITUDES:
            data = Data(nodes, boxes.queries, self._seed, amplitude)
            exact = Sampler(nodes, data.read, boxes.queries, data.most_keys)
            try:
                shares = [(exact.value(x, boxes.of(x)) / clip).max() for x, clip in clips_of(nodes)]
            except TooLarge:
                break
            if min(shares, default=2) > 1.25:
                return data, exact
        data = Data(nodes, boxes.queries, self._seed)
        return data, Sampler(nodes, data.read, boxes.queries, data.most_keys)

    def _sample_of(self, x: Tensor_attributes, exact: Sampler) -> _Sample | None:
        box, (node, port) = self._boxes.of(x, self._data.most_keys), exact.writers[x]
        is_valid = self._data.valid(x, box)
        if port in _ENGINES_OWN or not is_valid.any():
            return None
        expected: Expected | float
        is_amax = getattr(node.attributes, "mode", None) is ReductionMode.AMAX and set(x.dim) == {1}
        if self._boxes.is_sample and (is_amax or port.startswith("Amax")):
            source = node.declared.X if is_amax else x
            expected = float(np.abs(exact.value(source, self._boxes.of(source))).max())
        else:
            expected = Expected(exact.value(x, box)[is_valid].astype(np.float64), x.get_data_type(), self._precision)
        return _Sample(box, is_valid, self._data.offsets(x, box)[is_valid], expected)

    def _once(self, run: Runner) -> Verdict:
        if not self._can_run:
            return Verdict(gap=self._gap)
        trial = run(self._outputs, self._data)
        for x, place in trial.overruns(self._outputs).items():
            return Verdict(f"it writes {place} {'its workspace' if x is None else repr(x)}")
        for x, sample in self._samples.items():
            actual, expected = trial.values(x, sample.offsets), sample.expected
            if isinstance(expected, Expected):
                if not expected.is_near(actual) and (fault := expected.difference(actual, self._disturbed(x, sample))):
                    return Verdict(f"of {x!r}, {fault}")
            elif not actual[0] >= 0.7 * expected:
                return Verdict(f"of {x!r}, {actual[0]:.6g} is less than {expected:.6g}, which it covers")
        return Verdict(gap=self._gap)

    def _disturbed(self, x: Tensor_attributes, sample: _Sample) -> Array:
        rng = np.random.default_rng(self._seed)

        def disturb(values: Array) -> Array:
            is_real = values.dtype.kind == "f"
            return values * (1 + self._precision * rng.standard_normal(values.shape)) if is_real else values

        sampler = Sampler(self._nodes, self._data.read, self._boxes.queries, self._data.most_keys, disturb)
        return np.asarray(sampler.value(x, sample.box)[sample.is_valid])
