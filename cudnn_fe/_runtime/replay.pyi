from typing import final

from typing_extensions import Self

from cudnn_fe._runtime.step_graph import StepGraph

@final
class ReplayRecipe:
    step_graph: StepGraph
    reason: str
    def __new__(cls, step_graph: StepGraph) -> Self: ...
    def verdict(self) -> str: ...
    def memset_count(self) -> int: ...
    def limit_path(self, path: str) -> None: ...
