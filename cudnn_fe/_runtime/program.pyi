from collections.abc import Sequence
from typing import Any, NamedTuple, final

from typing_extensions import Self

from cudnn_fe._backend.descriptor import Descriptor
from cudnn_fe._backend.device import Device
from cudnn_fe._runtime.slots import Slot

ARGUMENT: str
HOST_DATA: str
DEVICE_DATA: str
WORKSPACE: str
WORKSPACE_ALIGNMENT: int

class Step(NamedTuple):
    plan: Descriptor
    sources: Sequence[tuple[int, str, Any, int]]
    workspace_offset: int = 0
    after: Sequence[int] = ()
    overrides: Sequence[tuple[int, Sequence[int], Sequence[int]]] = ()

@final
class Program:
    device: Device | None
    slots: tuple[Slot, ...]
    steps: tuple[Step, ...]
    workspace_size: int
    def __new__(
        cls, device: Device | None, slots: tuple[Slot, ...], steps: tuple[Step, ...], workspace_size: int
    ) -> Self: ...
    def require_device(self) -> None: ...
