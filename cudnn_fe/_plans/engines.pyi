from typing import final

from typing_extensions import Self

from cudnn_fe._backend.descriptor import Descriptor
from cudnn_fe._backend.device import Device
from cudnn_fe._backend.enums import BehaviorNote, HeurMode, KnobType, NumericalNote
from cudnn_fe._backend.profile import DeviceProfile

@final
class Knob:
    type: KnobType | int
    min_value: int
    max_value: int
    stride: int

@final
class OperationGraph:
    def __new__(cls, operations: list[Descriptor], where: Device | DeviceProfile, sm_count: int) -> Self: ...
    def engine_count(self) -> int: ...
    def ask(self, mode: HeurMode, most: int) -> tuple[list[EngineConfig], str]: ...
    def knobs(self, engine: int) -> list[Knob]: ...
    def configure(self, engine: int, knobs: dict[KnobType | int, int]) -> EngineConfig: ...

@final
class EngineConfig:
    engine: int
    knobs: dict[KnobType | int, int]
    notes: frozenset[NumericalNote | BehaviorNote]
    name: str
    def workspace_size(self) -> int | None: ...
    def shared_memory(self) -> int | None: ...
    def build(self) -> Descriptor: ...

def serialize(plan: Descriptor) -> bytes: ...
