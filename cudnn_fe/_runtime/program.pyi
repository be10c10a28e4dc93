from typing import final

from typing_extensions import Self

from cudnn_fe._backend.descriptor import Descriptor
from cudnn_fe._backend.device import Device
from cudnn_fe._runtime.slots import Slot

ARGUMENT: str
HOST_DATA: str
DEVICE_DATA: str
WORKSPACE: str
WORKSPACE_ALIGNMENT: int

@final
class Program:
    device: Device | None
    slots: tuple[Slot, ...]
    sources: list[tuple[int, str, int | bytes, int]]
    plan: Descriptor
    workspace_size: int
    def __new__(
        cls,
        device: Device | None,
        slots: tuple[Slot, ...],
        plan: Descriptor,
        sources: list[tuple[int, str, int | bytes, int]],
    ) -> Self: ...
    def require_device(self) -> None: ...
