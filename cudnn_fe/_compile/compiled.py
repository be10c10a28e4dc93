"""What a build gives, and what a plan is made of."""

from __future__ import annotations

from cudnn_fe._backend.settings import switch
from cudnn_fe._compile.arguments import slots_of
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


class CompiledGraph:
    """What the caches hold. It has no names and no constants' arrays, so any graph with its key may use it.

    `choices` has the engine of each cuDNN step. `details` is plain data about how it came to be, which is stored with
    it. `kernels`, which is not, lets it serve other shapes.
    """

    __slots__ = ("choices", "details", "kernels", "recipe", "step_graph")

    def __init__(
        self,
        placed: PlacedGraph,
        steps: Sequence[Step],
        workspace_size: int,
        choices: Sequence[EngineChoice],
        details: dict[str, Any] | None = None,
        kernels: KernelCache | None = None,
    ) -> None:
        self.step_graph = StepGraph(placed.device, slots_of(placed), tuple(steps), workspace_size)
        self.recipe = ReplayRecipe(self.step_graph)
        self.choices, self.details, self.kernels = tuple(choices), details or {}, kernels

    @property
    def workspace_size(self) -> int:
        return self.step_graph.workspace_size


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
