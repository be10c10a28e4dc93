from collections.abc import Mapping
from typing import Any, SupportsInt, final

from typing_extensions import Self

from cudnn_fe._runtime.launcher import Launcher

@final
class Number:
    def __init__(self, value: float) -> None: ...
    @property
    def value(self) -> float: ...

@final
class LooseSlot: ...

@final
class KeyedCall:
    def __new__(
        cls, plan: Launcher, demands: list[tuple[list[Any], int | None, int, Any]], takes_workspace: bool
    ) -> Self: ...
    @property
    def plan(self) -> Launcher: ...

def embed(
    call: KeyedCall, buffers: Mapping[Any, Any], workspace: Any, cuda_graph: SupportsInt, replaces: bool
) -> None: ...
