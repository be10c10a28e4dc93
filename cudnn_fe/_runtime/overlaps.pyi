from collections.abc import Callable
from typing import final

from cudnn_fe._runtime.slots import Slot

@final
class OverlapCheck:
    def __new__(
        cls, slots: tuple[Slot, ...], may_share: Callable[[int, int, int], bool], sizes: dict[int, int]
    ) -> OverlapCheck: ...
