"""cuDNN's data types as NumPy's, and rounding to them."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from cudnn_fe._backend import data_types
from cudnn_fe._backend.enums import DataType

Array = NDArray[Any]

# The reference holds one value to an element even where the GPU packs several.
_NAMES = data_types.ARRAY_NAMES | {
    DataType.BOOLEAN: "bool",
    DataType.FP4_E2M1: "float4_e2m1fn",
    DataType.FP8_E5M3: "float8_e5m3fnu",
    DataType.INT4: "int4",
    DataType.INT8x4: "int8",
    DataType.UINT8x4: "uint8",
    DataType.INT8x32: "int8",
    DataType.FAST_FLOAT_FOR_FP8: "float32",
}


def numpy_type(data_type: DataType) -> np.dtype[Any]:
    return data_types.numpy_type(data_type, _NAMES)


def is_integer(data_type: DataType) -> bool:
    return "int" in _NAMES[data_type]


def is_boolean(data_type: DataType) -> bool:
    return _NAMES[data_type] == "bool"


def limits_of(data_type: DataType) -> Any:
    if (dtype := numpy_type(data_type)).kind in "iu" and dtype.type.__module__ == "numpy":
        return np.iinfo(dtype)
    import ml_dtypes

    return (ml_dtypes.iinfo if is_integer(data_type) else ml_dtypes.finfo)(dtype)


def widen(values: Array, data_type: DataType, copy: bool = True) -> Array:
    """The values in the type that the reference computes in."""
    return values.astype(np.int64 if is_integer(data_type) or is_boolean(data_type) else np.float64, copy=copy)


def round_to(values: Array, data_type: DataType) -> Array:
    """Round to nearest. As on the GPU, integers and floats of 8 bits or fewer saturate."""
    dtype = numpy_type(data_type)
    if is_boolean(data_type):
        return np.asarray(values != 0)
    if is_integer(data_type):
        limits = limits_of(data_type)
        if values.dtype.kind == "f":
            values = _nearest_integers(values.astype(np.float64))
        return np.clip(values, limits.min, limits.max).astype(np.int64).astype(dtype)
    if dtype.itemsize == 1:
        largest = float(limits_of(data_type).max)
        values = np.clip(values, -largest, largest)
    return values.astype(np.float64, copy=False).astype(dtype)


def rounded(values: Array, data_type: DataType) -> Array:
    """As `round_to`, but BFLOAT16 is held in FLOAT, so that checking a build in it need not import ml_dtypes."""
    if data_type is not DataType.BFLOAT16:
        return round_to(values, data_type)
    single = values.astype(np.float32)
    bits = single.view(np.uint32)
    nearest = (bits + np.uint32(0x7FFF) + (bits >> np.uint32(16) & np.uint32(1))) & np.uint32(0xFFFF0000)
    return np.where(np.isnan(single), single, np.asarray(nearest).view(np.float32))


def _nearest_integers(values: Array) -> Array:
    """NaN gives 0. No double equals the largest INT64, so clipping alone cannot saturate."""
    too_large = values >= 2.0**63
    inside = np.where(too_large | np.isnan(values), 0, np.maximum(values, -(2.0**63)))
    return np.asarray(np.where(too_large, np.iinfo(np.int64).max, np.rint(inside).astype(np.int64)))
