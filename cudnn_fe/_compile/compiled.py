"""What a build gives, and what a plan is made of."""

from __future__ import annotations

from cudnn_fe._backend.enums import BehaviorNote
from cudnn_fe._backend.settings import switch
from cudnn_fe._compile.arguments import folded_slot, slots_of
from cudnn_fe._compile.options import CompileOptions
from cudnn_fe._runtime.replay import ReplayRecipe
from cudnn_fe._runtime.step_graph import StepGraph

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

    from cudnn_fe._cudnn.choice import EngineChoice
    from cudnn_fe._cudnn.engines import KernelCache
    from cudnn_fe._graph.placed import PlacedGraph
    from cudnn_fe._graph.tensor import Tensor_attributes
    from cudnn_fe._runtime.steps import Step


class KernelChoice:
    """Stands for a kernel of ours where a step of cuDNN's has its engine."""

    __slots__ = ("source",)
    name, notes = "kernel", frozenset({BehaviorNote.RUNTIME_COMPILATION})

    def __init__(self, source: str) -> None:
        self.source = source


class Filling:
    """A step of ours behind one fusion's attention, with the same arguments. See empty_sequences.py."""

    __slots__ = ("choice", "step")

    def __init__(self, step: Step, choice: KernelChoice) -> None:
        self.step, self.choice = step, choice


def filling_part() -> dict[str, Any]:
    """The entry in `details["parts"]` of such a step, which is no operation of the graph."""
    return {"operations": [], "stored": [], "scratch": 0, "checked": True}


class CompiledGraph:
    """What the caches hold. It has no names and no constants' arrays, so any graph with its key may use it.

    `choices` has an entry for each step. `details` is plain data about how it came to be, which is stored with it.
    `kernels`, which is not, lets it serve other shapes. Each plan runs `setup` once, to fill its `folded_size` bytes of
    folded constants. `recipe_for_calls` launches the steps and then the `filling`.
    """

    __slots__ = ("choices", "details", "filling", "folded_size", "kernels", "recipe", "recipe_for_calls", "setup",
                 "step_graph")  # fmt: skip

    def __init__(
        self,
        placed: PlacedGraph,
        steps: Sequence[Step],
        workspace_size: int,
        choices: Sequence[EngineChoice | KernelChoice],
        details: dict[str, Any] | None = None,
        kernels: KernelCache | None = None,
        folded_size: int = 0,
        setup: CompiledGraph | None = None,
    ) -> None:
        slots = slots_of(placed) + folded_slot(folded_size)
        self.step_graph = StepGraph(placed.device, slots, tuple(steps), workspace_size)
        self.recipe = self.recipe_for_calls = ReplayRecipe(self.step_graph)
        self.filling: Filling | None = None
        self.choices, self.details, self.kernels = tuple(choices), details or {}, kernels
        self.folded_size, self.setup = folded_size, setup

    def ending_with(self, filling: Filling | None) -> CompiledGraph:
        """For a build that nothing has used yet. Returns itself."""
        if filling is not None:
            own = self.step_graph
            whole = StepGraph(own.device, own.slots, (*own.steps, filling.step), own.workspace_size)
            self.filling, self.recipe_for_calls = filling, ReplayRecipe(whole)
        return self

    @property
    def workspace_size(self) -> int:
        return self.step_graph.workspace_size

    @property
    def engines(self) -> list[EngineChoice]:
        """Of the steps that are cuDNN's."""
        return [choice for choice in self.choices if not isinstance(choice, KernelChoice)]


class PlanContents:
    """A compiled graph, which other plans may share, with one graph's names, constants and order of arguments."""

    __slots__ = ("compiled", "inputs", "options", "outputs", "placed", "replays")

    def __init__(
        self,
        placed: PlacedGraph,
        compiled: CompiledGraph,
        inputs: Sequence[Tensor_attributes],
        outputs: Sequence[Tensor_attributes],
        replay: bool | None = None,
        options: CompileOptions | None = None,
    ) -> None:
        self.placed, self.compiled, self.inputs, self.outputs = placed, compiled, tuple(inputs), tuple(outputs)
        self.replays = switch("CUDNN_FE_REPLAY", True) if replay is None else bool(replay)
        self.options = options or CompileOptions()
