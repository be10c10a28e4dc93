"""An array in GPU memory of our own, for a state that was loaded from a file."""

from __future__ import annotations

from cudnn_fe._backend.data_types import ARRAY_NAMES, numpy_type
from cudnn_fe._backend.device import Buffer

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from cudnn_fe._backend.device import Device
    from cudnn_fe._backend.enums import DataType


class OwnedArray:
    """Other graphs and plans take it as they take any array, and other libraries by `__cuda_array_interface__`."""

    def __init__(
        self, device: Device, image: bytes, shape: tuple[int, ...], steps: tuple[int, ...], data_type: DataType
    ) -> None:
        self._buffer, self._type = Buffer(device, len(image), image), data_type
        self.address, self.device = self._buffer.address, device.index
        self.shape, self.steps, self.type_name = shape, steps, ARRAY_NAMES[data_type]

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        layout = {"shape": self.shape, "strides": self._strides(), "typestr": numpy_type(self._type).str}
        return layout | {"data": (self.address, False), "version": 3}

    def get(self) -> Any:
        """A copy as a NumPy array, once all work on the GPU has finished."""
        import numpy

        data = self._buffer.read(waits=True)
        return numpy.ndarray(self.shape, numpy_type(self._type), data, strides=self._strides()).copy()

    def __repr__(self) -> str:
        return f"OwnedArray(shape={self.shape}, {self.type_name}, on GPU {self.device})"

    def _strides(self) -> tuple[int, ...]:
        return tuple(step * numpy_type(self._type).itemsize for step in self.steps)
