from __future__ import annotations

from typing import Any

import numpy as np

from cudnn_fe.reference._evaluate import meaning
from cudnn_fe.reference._types import Array


def _scaled_axes(scale: Array) -> tuple[int, ...]:
    return tuple(axis for axis, size in enumerate(scale.shape) if size != 1)


@meaning("RMSNORM")
def rmsnorm(a: Any, x: Array, scale: Array, epsilon: Array, bias: Array | float = 0.0) -> dict[str, Array]:
    inv_variance = 1 / np.sqrt(np.mean(x * x, _scaled_axes(scale), keepdims=True) + epsilon)
    return {"Y": x * inv_variance * scale + bias, "INV_VARIANCE": inv_variance}


@meaning("LAYERNORM")
def layernorm(a: Any, x: Array, scale: Array, epsilon: Array, bias: Array | float = 0.0) -> dict[str, Array]:
    mean = np.mean(x, _scaled_axes(scale), keepdims=True)
    return rmsnorm(a, x - mean, scale, epsilon, bias) | {"MEAN": mean}
