from collections.abc import Sequence
from typing import final

from typing_extensions import Self

from cudnn_fe._backend.device import Device

@final
class Module:
    image: bytes
    launches: tuple[tuple[str, Sequence[int], Sequence[int], int, int], ...]
    def __new__(
        cls,
        device: Device | None,
        image: bytes,
        launches: tuple[tuple[str, Sequence[int], Sequence[int], int, int], ...],
    ) -> Self: ...
