from collections.abc import Callable
from typing import Any, final

from typing_extensions import Self

from cudnn_fe._backend.device import Device
from cudnn_fe._backend.enums import DataType

@final
class Slot:
    label: str
    dim: tuple[int, ...]
    stride: tuple[int, ...]
    data_type: DataType
    size: int
    alignment: int
    by_value: bool
    written: bool
    ragged: bool
    packed: bool
    def __new__(
        cls,
        label: str,
        dim: tuple[int, ...],
        stride: tuple[int, ...],
        data_type: DataType,
        alignment: int,
        by_value: bool = False,
        written: bool = False,
        ragged: bool = False,
        reordered: bool = False,
        vector_count: int = 1,
    ) -> Self: ...
    def labelled(self, label: str) -> Slot: ...
    def image(self, array: object, device: Device | None) -> bytes: ...
    def image_size(self, array: object) -> int: ...
    def allocator(self, library: str, device: int) -> Callable[[], Any]: ...
