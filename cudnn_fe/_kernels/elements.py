"""What each DataType is called in CUDA source, and numbers as source."""

from __future__ import annotations

import math
from typing import NamedTuple

from cudnn_fe._backend.enums import DataType

INTEGER = "i64"


class Element(NamedTuple):
    """`codec` is a struct in the .cuh files, which turns the `bits` in memory into a `number` and back."""

    codec: str
    bits: str
    number: str
    size: int  # in bytes
    is_packed: bool = False

    def chunk(self, width: int) -> str:
        return f"BitChunk<{width}>" if self.is_packed else f"Chunk<{self.bits}, {width}>"

    def decode(self, bits: str) -> str:
        return f"{self.codec}::decode({bits})"

    def encode(self, number: str) -> str:
        return f"{self.codec}::encode({number})"


ELEMENTS = {
    DataType.HALF: Element("Half", "u16", "float", 2),
    DataType.BFLOAT16: Element("Bfloat16", "u16", "float", 2),
    DataType.FLOAT: Element("Real<float>", "float", "float", 4),
    DataType.FAST_FLOAT_FOR_FP8: Element("Real<float>", "float", "float", 4),
    DataType.DOUBLE: Element("Real<double>", "double", "double", 8),
    DataType.FP8_E4M3: Element("E4M3", "u8", "float", 1),
    DataType.FP8_E5M2: Element("E5M2", "u8", "float", 1),
    DataType.INT8: Element("Integer<signed char, -128, 127>", "signed char", INTEGER, 1),
    DataType.UINT8: Element("Integer<u8, 0, 255>", "u8", INTEGER, 1),
    DataType.INT32: Element("Integer<int, -2147483648LL, 2147483647>", "int", INTEGER, 4),
    DataType.UINT32: Element("Integer<u32, 0, 4294967295LL>", "u32", INTEGER, 4),
    DataType.INT64: Element("Integer<i64, LOWEST_INTEGER, LARGEST_INTEGER>", "i64", INTEGER, 8),
    DataType.BOOLEAN: Element("Boolean", "u8", INTEGER, 1, is_packed=True),
    DataType.BYTE_BOOLEAN: Element("Boolean", "u8", INTEGER, 1),
}
DATA_TYPES = frozenset(ELEMENTS)


def is_integer(data_type: DataType) -> bool:
    """Booleans compute as the integers 0 and 1, but are not among these."""
    return ELEMENTS[data_type].codec.startswith("Integer")


def real_type(compute_type: DataType, inputs: list[str]) -> str:
    """The type for arithmetic that is not on integers. It loses nothing of a DOUBLE or of an integer compute type."""
    is_wide = compute_type is DataType.DOUBLE or is_integer(compute_type) or "double" in inputs
    return "double" if is_wide else "float"


def literal(value: float, number: str) -> str:
    """The value in one of the types that kernels compute in."""
    if number == INTEGER:
        return "LOWEST_INTEGER" if value <= -(2**63) else f"i64({int(min(value, 2**63 - 1))}LL)"
    if math.isnan(value):
        return f"{number}(not_a_number())"
    if math.isinf(value) or (number == "float" and abs(value) >= 2.0**128 - 2.0**103):
        return f"{number}({'-' * (value < 0)}infinity())"
    return f"{number}({float(value)!r})"
