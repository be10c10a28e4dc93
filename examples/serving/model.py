"""A model as a graph for each shape, and the two ways to compute one: by a plan, and by the NumPy reference."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tokenizers import Tokenizer

import cudnn_fe as fe
from serving.runner import Array, Card, Forward, Runner

Device = int | fe.DeviceProfile  # a GPU's index, or the GPU that a machine without one builds for
Shape = tuple[int, int]  # so many texts, of so many tokens
BATCHES, LENGTHS = (1, 8, 32), (32, 128, 512, 2048)


class Function(NamedTuple):
    """A graph with the arguments and the result of a `Forward`."""

    graph: fe.Graph
    inputs: Sequence[fe.Tensor_attributes]
    outputs: Sequence[fe.Tensor_attributes]


@dataclass
class Model:
    card: Card
    tokenizer: Tokenizer
    device: Device
    function: Callable[[int, int], Function]
    options: dict[str, Any] = field(default_factory=dict)  # of `compile`
    is_quick_to_describe: bool = False

    def build(self, batches: Sequence[int] = BATCHES, lengths: Sequence[int] = ()) -> dict[Shape, fe.Plan]:
        builds = {}
        for shape in itertools.product(batches, self._lengths(lengths)):
            graph, inputs, outputs = self.function(*shape)
            builds[shape] = graph.compile_async(inputs, outputs, **self.options)
        return {shape: build.result() for shape, build in builds.items()}

    def runner(self, batches: Sequence[int] = BATCHES, lengths: Sequence[int] = ()) -> Runner:
        """For a GPU every plan is built here, so no request waits for a build. For a profile none is."""
        lengths = self._lengths(lengths)
        if isinstance(self.device, int):
            forward = by_plans(self.build(batches, lengths))
            return Runner(self.card, self.tokenizer, forward, batches, lengths, on_gpu=True)
        self.function(min(batches), min(lengths))  # a model that has no graph is refused now
        if self.is_quick_to_describe:  # so the reference need not compute padding
            batches, lengths = range(1, max(batches) + 1), range(1, max(lengths) + 1)
        return Runner(self.card, self.tokenizer, by_reference(self.function), batches, lengths, on_gpu=False)

    def _lengths(self, asked: Sequence[int]) -> Sequence[int]:
        most = self.card.most_tokens
        if not asked:
            return [*(length for length in LENGTHS if length < most), most]
        least = self.tokenizer.num_special_tokens_to_add(is_pair=True) + 2
        if not least <= max(asked) <= most:
            raise ValueError(f"the longest length for {self.card.name} must be {least} to {most}, not {max(asked)}")
        return asked


def by_plans(plans: Mapping[Shape, fe.Plan]) -> Forward:
    import cupy

    def forward(*arrays: Array) -> Array:
        results: Array = plans[arrays[0].shape](*map(cupy.asarray, arrays)).get()
        return results

    return forward


def by_reference(function: Callable[[int, int], Function | fe.Plan]) -> Forward:
    def forward(*arrays: Array) -> Array:
        chosen = function(*arrays[0].shape)
        return fe.reference.evaluate(chosen.graph, dict(zip(chosen.inputs, arrays, strict=True)))[chosen.outputs[0]]

    return forward
