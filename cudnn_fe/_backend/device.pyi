from typing import final

from typing_extensions import Self

NO_GPU_ADVICE: str

def device_count() -> int: ...
def bytes_allocated() -> int: ...
def get_device(index: int | None = None) -> Device: ...

@final
class Device:
    index: int
    sm: int
    name: str
    def activated(self) -> Activation: ...
    def properties(self) -> bytes: ...

@final
class Activation:
    def __enter__(self) -> None: ...
    def __exit__(self, kind: object, error: object, traceback: object, /) -> None: ...

@final
class Buffer:
    address: int
    size: int
    def __new__(cls, device: Device, size: int, contents: bytes | None = None) -> Self: ...
