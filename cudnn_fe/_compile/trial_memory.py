"""The GPU memory in which checks run. They take turns in one buffer, so parts that build at once need no more."""

from __future__ import annotations

from _thread import allocate_lock

from cudnn_fe._backend.device import Buffer

TYPE_CHECKING = False
if TYPE_CHECKING:
    from cudnn_fe._backend.device import Device

KEPT = 40 << 20  # bytes, which stay between builds: freeing waits for the whole GPU. cuBLASLt's workspace has 32 MiB


class TrialMemory:
    def __init__(self, device: Device) -> None:
        self.device, self.turn = device, allocate_lock()
        self._buffer: Buffer | None = None

    def reserve(self, size: int) -> Buffer:
        """For whoever has the turn. It leaves half of the free memory to the program, or raises MemoryError."""
        if (buffer := self._buffer) is None or buffer.size < size:
            size = max(size, KEPT)
            if 2 * size > self.device.free_bytes():
                raise MemoryError(f"it needs {size} bytes")
            self._buffer = buffer = Buffer(self.device, size)
        return buffer

    def shrink(self) -> bool:
        """Drop a large buffer that no check is using. Returns whether it did."""
        if (buffer := self._buffer) is None or buffer.size <= KEPT or self.turn.locked():
            return False
        self._buffer = None
        return True


_memories: dict[Device, TrialMemory] = {}


def trial_memory(device: Device) -> TrialMemory:
    return _memories.get(device) or _memories.setdefault(device, TrialMemory(device))
