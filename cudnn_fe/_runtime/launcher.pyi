from collections.abc import Callable
from typing import Any, final

from typing_extensions import disjoint_base

from cudnn_fe._runtime.replay import ReplayRecipe
from cudnn_fe._runtime.slots import Slot
from cudnn_fe._runtime.step_graph import StepGraph

@disjoint_base
class Launcher:
    def __call__(self, *inputs: Any, stream: Any = None, workspace: Any = None) -> Any: ...
    def execute(self, *arrays: Any, stream: Any = None, workspace: Any = None) -> None: ...
    def bind(self, *arrays: Any, stream: Any = None, workspace: Any = None) -> BoundCall: ...
    def _attach(
        self,
        recipe: ReplayRecipe,
        slots: tuple[Slot, ...],
        order: list[int],
        input_count: int,
        constants: dict[int, Any],
        replays: bool,
        may_share: Callable[[int, int, int], bool],
        setup: StepGraph | None = None,
    ) -> None: ...

@final
class BoundCall:
    def launch(self) -> None: ...
