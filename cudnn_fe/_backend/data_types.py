"""What each DataType is in memory, and what array libraries call it."""

from __future__ import annotations

import struct

from cudnn_fe._backend.enums import DataType
from cudnn_fe._backend.errors import ArgumentTypeError, BindingError, NotSupportedError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, TypeAlias

    import numpy

    DataTypeLike: TypeAlias = DataType | str | Any  # the last is for NumPy's and PyTorch's types

REALS = frozenset({DataType.HALF, DataType.BFLOAT16, DataType.FLOAT})  # in which models usually compute

# Bits of one element. An element of the x4 and x32 types is a whole vector.
BITS = {
    DataType.FLOAT: 32,
    DataType.DOUBLE: 64,
    DataType.HALF: 16,
    DataType.BFLOAT16: 16,
    DataType.INT8: 8,
    DataType.UINT8: 8,
    DataType.INT32: 32,
    DataType.UINT32: 32,
    DataType.INT64: 64,
    DataType.FP8_E4M3: 8,
    DataType.FP8_E5M2: 8,
    DataType.FP8_E8M0: 8,
    DataType.FP8_E5M3: 8,
    DataType.FP4_E2M1: 4,
    DataType.INT4: 4,
    DataType.BOOLEAN: 1,
    DataType.BYTE_BOOLEAN: 8,
    DataType.INT8x4: 32,
    DataType.UINT8x4: 32,
    DataType.INT8x32: 256,
    DataType.FAST_FLOAT_FOR_FP8: 32,
}

# The first cuDNN that knows a type. An earlier one divides by its size of 0.
SINCE = {
    DataType.FP8_E8M0: 90700,
    DataType.FP4_E2M1: 90700,
    DataType.INT4: 91100,
    DataType.UINT32: 91100,
    DataType.BYTE_BOOLEAN: 92500,
    DataType.FP8_E5M3: 92600,
}

# The types that arrays hold one to an element, by the name that NumPy, CuPy and PyTorch share.
ARRAY_NAMES = {
    DataType.FLOAT: "float32",
    DataType.DOUBLE: "float64",
    DataType.HALF: "float16",
    DataType.BFLOAT16: "bfloat16",
    DataType.INT8: "int8",
    DataType.UINT8: "uint8",
    DataType.INT32: "int32",
    DataType.UINT32: "uint32",
    DataType.INT64: "int64",
    DataType.FP8_E4M3: "float8_e4m3fn",
    DataType.FP8_E5M2: "float8_e5m2",
    DataType.FP8_E8M0: "float8_e8m0fnu",
    DataType.BYTE_BOOLEAN: "bool",
}

_STRUCT_FORMATS = {
    DataType.FLOAT: "<f",
    DataType.DOUBLE: "<d",
    DataType.HALF: "<e",
    DataType.INT8: "<b",
    DataType.UINT8: "<B",
    DataType.INT32: "<i",
    DataType.UINT32: "<I",
    DataType.INT64: "<q",
    DataType.BYTE_BOOLEAN: "<?",
}
_BY_NAME = {name: data_type for data_type, name in ARRAY_NAMES.items()} | {"bool_": DataType.BYTE_BOOLEAN}


def is_whole(data_type: DataType | None) -> bool:
    """Whether it is an integer or a boolean."""
    return data_type is not None and ("INT" in data_type.name or "BOOLEAN" in data_type.name)


def named_type(value: object, what: str) -> DataType:
    """From a name, or from a type of NumPy's or PyTorch's. Python's float is left out, since they disagree on it."""
    if isinstance(value, type):
        name = "int64" if value is int else value.__name__
    elif isinstance(value, str) or type(value).__module__.partition(".")[0] in ("numpy", "torch"):
        name = str(value).removeprefix("torch.")
    else:
        name = ""
    if name not in _BY_NAME:
        raise ArgumentTypeError(
            f"{what} must be a DataType, not {type(value).__name__} {value!r:.60}; "
            f"it may also be one of these, by name or as NumPy's or PyTorch's type: {', '.join(ARRAY_NAMES.values())}"
        )
    return _BY_NAME[name]


def numpy_type(data_type: DataType, names: dict[DataType, str] = ARRAY_NAMES) -> numpy.dtype[Any]:
    import numpy

    name = names[data_type]
    if name == "bool" or hasattr(numpy, name):
        return numpy.dtype(name)
    import ml_dtypes  # which can take most of a second, with the GIL held

    if data_type is DataType.FP8_E5M3 and not hasattr(ml_dtypes, name):
        raise NotSupportedError(f"ml_dtypes {ml_dtypes.__version__} has no {name} for {data_type.name}; upgrade it")
    return numpy.dtype(getattr(ml_dtypes, name, name))


def require_storage(array: Any, label: str) -> None:
    """A PyTorch tensor keeps its shape when its storage is shrunk or freed, as sharding and offloading do."""
    if hasattr(array, "untyped_storage") and array.numel():
        last = sum((size - 1) * step for size, step in zip(array.shape, array.stride(), strict=True))
        needed, held = (array.storage_offset() + last + 1) * array.element_size(), array.untyped_storage().nbytes()
        if held < needed:
            raise BindingError(f"{label}: the array reaches {needed} bytes into its storage, which has only {held}")


def scalar_bytes(value: object, data_type: DataType) -> bytes:
    """A number as one element of the type. Raises ValueError if the type cannot hold it."""
    try:
        if data_type is DataType.BFLOAT16:
            return _round_to_bfloat16(struct.pack("<f", value))
        if data_type is DataType.BYTE_BOOLEAN and value not in (0, 1):
            raise OverflowError
        return struct.pack(_STRUCT_FORMATS[data_type], value)
    except KeyError:
        raise ValueError(f"{data_type.name} cannot be passed by value") from None
    except (struct.error, OverflowError, TypeError):
        raise ValueError(f"{data_type.name} cannot hold {value!r}") from None


def _round_to_bfloat16(single: bytes) -> bytes:
    bits = int.from_bytes(single, "little")
    if bits & 0x7FFFFFFF > 0x7F800000:
        return b"\xc0\x7f"  # rounding would turn some NaNs into infinity
    return ((bits + 0x7FFF + (bits >> 16 & 1)) >> 16).to_bytes(2, "little")
