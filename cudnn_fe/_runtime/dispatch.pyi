from typing import Any

from typing_extensions import disjoint_base

@disjoint_base
class Dispatcher:
    _capacity: int
    def __call__(self, /, *arguments: Any, stream: Any = None, workspace: Any = None, **keywords: Any) -> Any: ...
    def plan(self, /, *arguments: Any, **keywords: Any) -> Any: ...
