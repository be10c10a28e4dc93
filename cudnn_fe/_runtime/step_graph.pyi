from typing import final

from typing_extensions import Self

from cudnn_fe._backend.device import Device
from cudnn_fe._runtime.slots import Slot
from cudnn_fe._runtime.steps import Step

@final
class StepGraph:
    device: Device | None
    slots: tuple[Slot, ...]
    steps: tuple[Step, ...]
    workspace_size: int
    def __new__(
        cls, device: Device | None, slots: tuple[Slot, ...], steps: tuple[Step, ...], workspace_size: int
    ) -> Self: ...
    def require_device(self) -> None: ...
    def scratch_size(self) -> int: ...
    def run_and_wait(self, call: list[int]) -> None: ...
