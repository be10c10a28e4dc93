"""Constants and states as images of their memory, since copies and pickles of arrays lose their strides."""

from __future__ import annotations

from typing import Any

import numpy as np

from cudnn_fe._backend.data_types import numpy_type
from cudnn_fe._backend.device import Device, get_device
from cudnn_fe._backend.errors import BindingError, InvalidGraphError
from cudnn_fe._compile.arguments import slot_of
from cudnn_fe._compile.container import Deferred
from cudnn_fe._graph.storage import Storage
from cudnn_fe._graph.tensor import Tensor_attributes
from cudnn_fe._runtime.arrays import describe
from cudnn_fe._runtime.owned import OwnedArray
from cudnn_fe._runtime.slots import Slot


def image_of(tensor: Tensor_attributes) -> bytes:
    array = Storage(tensor).array
    gpu = describe(array)[-1]
    return _slot(tensor).image(array, None if gpu is None else get_device(gpu))


def blob_of(tensor: Tensor_attributes) -> Deferred:
    """For a file, which is written with one image in memory at a time."""
    return Deferred(_slot(tensor).image_size(Storage(tensor).array), lambda: image_of(tensor))


def array_of(tensor: Tensor_attributes, image: bytes) -> Any:
    slot = _slot(tensor)
    if len(image) != slot.size and not slot.ragged:
        raise ValueError(f"{tensor!r} needs {slot.size} bytes, not {len(image)}")
    if slot.packed:
        return np.frombuffer(image, np.uint8)
    dtype = numpy_type(slot.data_type)
    return np.ndarray(slot.dim, dtype, image.ljust(slot.size, b"\0"), strides=[x * dtype.itemsize for x in slot.stride])


def settle(tensors: list[Tensor_attributes], device: Device | None) -> None:
    """Ready the arrays of constants and states for a plan."""
    holders: dict[int, Tensor_attributes] = {}
    for tensor in tensors:
        first = holders.setdefault(id(Storage(tensor).array), tensor)
        if first is not tensor and (Storage(first).is_state or Storage(tensor).is_state):
            raise InvalidGraphError(f"{first!r} and {tensor!r} have one array, but a state must have its own")
    for tensor in tensors:
        if not Storage(tensor).is_state:
            _snapshot(tensor)
        elif device is not None:
            _move_to(device, tensor)


def _snapshot(tensor: Tensor_attributes) -> None:
    """Keep a host constant's values as they are now, whatever becomes of the user's array."""
    storage = Storage(tensor)
    is_snapshot = _is_image(storage.array)
    if not is_snapshot and describe(storage.array)[-1] is not None:
        return
    if not is_snapshot:
        storage.array = array_of(tensor, image_of(tensor))
    storage.is_frozen = True


def _move_to(device: Device, tensor: Tensor_attributes) -> None:
    """A state that was saved gets memory on the GPU. Any other must be there, or its owner would miss the writes."""
    storage = Storage(tensor)
    if _is_image(storage.array):
        dim, stride, data_type, *_ = describe(storage.array)
        assert data_type is not None, "an image holds the tensor's type, or bytes"
        storage.array = OwnedArray(device, image_of(tensor).ljust(_slot(tensor).size, b"\0"), dim, stride, data_type)
    elif describe(storage.array)[-1] is None:
        raise BindingError(f"the array of {tensor!r} is in host memory, but calls write a state in place, on the GPU")


def _is_image(array: Any) -> bool:
    return type(getattr(array, "base", None)) is bytes


def _slot(tensor: Tensor_attributes) -> Slot:
    """A graph may be pickled before it is validated, and validation passes over constants that no node uses."""
    tensor.validate()
    if tensor.data_type is None:
        raise InvalidGraphError(f"the constant {tensor!r} has no data type")
    return slot_of(tensor, f"{'state' if Storage(tensor).is_state else 'constant'} {tensor.name!r}", False)
