from __future__ import annotations

from typing import Any

import numpy as np

from cudnn_fe._backend.enums import DataType
from cudnn_fe._backend.errors import NotSupportedError
from cudnn_fe._graph.layout import block_dim
from cudnn_fe.reference._evaluate import meaning
from cudnn_fe.reference._types import Array, is_boolean, is_integer, limits_of


@meaning("BLOCK_SCALE_DEQUANTIZE")
def dequantize(a: Any, x: Array, scale: Array) -> Array:
    block, scale = block_dim(a.block_size, x.shape, scale.shape), scale if a.is_negative_scale else np.abs(scale)
    return np.asarray(x * scale[np.ix_(*(np.arange(size) // step for size, step in zip(x.shape, block, strict=True)))])


@meaning("BLOCK_SCALE_QUANTIZE")
def quantize(a: Any, x: Array) -> dict[str, Array]:
    if is_boolean(a.Y.data_type) or is_boolean(a.scale.data_type) or is_integer(a.scale.data_type):
        raise NotSupportedError(f"nothing is quantized to {a.Y.data_type.name} with {a.scale.data_type.name} scales")
    limits = limits_of(a.Y.data_type)
    amax = np.maximum.reduceat(np.abs(x), np.arange(0, x.shape[a.axis], a.block_size), a.axis)
    scale = _round_up(amax / float(limits.max), a.scale.data_type)
    divisor = np.repeat(np.where(scale == 0, 1, scale), a.block_size, a.axis)
    padding = [(0, padded - size) for padded, size in zip(a.scale.dim, scale.shape, strict=True)]
    return {"Y": x / divisor, "scale": np.pad(scale, padding, "edge")}


def _round_up(values: Array, data_type: DataType) -> Array:
    limits = limits_of(data_type)
    exponent = np.floor(np.log2(np.maximum(values, float(limits.smallest_normal))))
    step = 2.0 ** (exponent - limits.nmant)
    least = float(limits.smallest_normal) if data_type is DataType.FP8_E8M0 else 0  # it has no zero
    return np.asarray(np.clip(np.ceil(values / step) * step, least, float(limits.max)))
