"""Constants as images of their memory, since copies and pickles of arrays lose their strides."""

from __future__ import annotations

from typing import Any

import numpy as np

from cudnn_fe._backend.data_types import numpy_type
from cudnn_fe._backend.device import get_device
from cudnn_fe._backend.errors import InvalidGraphError
from cudnn_fe._compile.arguments import slot_of
from cudnn_fe._compile.container import Deferred
from cudnn_fe._graph.storage import Storage
from cudnn_fe._graph.tensor import Tensor_attributes
from cudnn_fe._runtime.arrays import describe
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


def snapshot(tensor: Tensor_attributes) -> None:
    """Keep a host constant's values as they are now, whatever becomes of the user's array."""
    storage = Storage(tensor)
    is_snapshot = type(getattr(storage.array, "base", None)) is bytes
    if not is_snapshot and describe(storage.array)[-1] is not None:
        return
    if not is_snapshot:
        storage.array = array_of(tensor, image_of(tensor))
    storage.is_frozen = True


def _slot(tensor: Tensor_attributes) -> Slot:
    """A graph may be pickled before it is validated, and validation passes over constants that no node uses."""
    tensor.validate()
    if tensor.data_type is None:
        raise InvalidGraphError(f"the constant {tensor!r} has no data type")
    return slot_of(tensor, f"constant {tensor.name!r}", False)
