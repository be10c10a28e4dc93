from __future__ import annotations

import math
from collections.abc import Callable
from fractions import Fraction
from itertools import pairwise
from typing import Any

import numpy as np

from cudnn_fe._backend.enums import PaddingMode, ResampleMode
from cudnn_fe._backend.errors import NotSupportedError
from cudnn_fe.reference._evaluate import meaning
from cudnn_fe.reference._types import Array

_REDUCTIONS: dict[str, Callable[..., Any]] = {
    "ADD": np.sum,
    "AMAX": lambda x, axes: np.max(np.abs(x), axes),
    "AVG": np.mean,
    "MAX": np.max,
    "MIN": np.min,
    "MUL": np.prod,
    "MUL_NO_ZEROS": lambda x, axes: np.prod(np.where(x == 0, 1, x), axes),
    "NORM1": lambda x, axes: np.sum(np.abs(x), axes),
    "NORM2": lambda x, axes: np.sqrt(np.sum(np.square(x, dtype=np.float64), axes)),
}
_OF_NOTHING = {"AVG": np.nan, "MAX": -np.inf, "MIN": np.inf, "MUL": 1.0, "MUL_NO_ZEROS": 1.0}


@meaning("REDUCTION")
def reduction(a: Any, x: Array, group_offset: Array | None = None) -> Array:
    """Each axis is split into (kept, reduced), which also covers groups of heads."""
    if group_offset is not None:
        return _by_groups(a, x[0], group_offset.ravel())
    split = [part for kept, size in zip(a.Y.dim, x.shape, strict=True) for part in (kept, size // kept)]
    return np.asarray(_REDUCTIONS[a.mode.name](x.reshape(split), tuple(range(1, len(split), 2))))


def _by_groups(a: Any, x: Array, starts: Array) -> Array:
    y = np.full(a.Y.dim, _OF_NOTHING.get(a.mode.name, 0.0))
    axes = tuple(axis for axis in (0, 1) if y.shape[1 + axis] == 1)
    for group, (start, stop) in enumerate(pairwise(np.clip([*starts, len(x)], 0, len(x)))):
        if start < stop:
            rows = slice(None) if 0 in axes else slice(start, stop)
            y[group, rows] = np.expand_dims(_REDUCTIONS[a.mode.name](x[start:stop], axes), axes)
    return y


@meaning("RESAMPLE")
def resample(a: Any, x: Array) -> dict[str, Array]:
    if a.resample_mode not in (ResampleMode.MAXPOOL, ResampleMode.NEAREST):  # which only choose, so are exact
        x = x.astype(np.float64)
    if a.resample_mode in (ResampleMode.BILINEAR, ResampleMode.NEAREST):
        for axis in range(2, x.ndim):
            x = _interpolate(a, x, axis)
        return {"Y": x}
    if any(isinstance(value, Fraction) for value in a.window + a.stride + a.pre_padding + a.post_padding):
        raise NotSupportedError("pooling has no meaning for a fractional window, stride or padding")
    windows = _windows(a, x, a.padding_mode)
    if a.resample_mode is ResampleMode.MAXPOOL:
        return {"Y": windows.max(-1), "Index": windows.argmax(-1)}
    if a.resample_mode is ResampleMode.AVGPOOL_INCLUDE_PADDING:
        return {"Y": windows.mean(-1)}
    inside = _windows(a, np.ones_like(x), PaddingMode.ZERO_PAD)
    return {"Y": np.where(inside, windows, 0).sum(-1) / inside.sum(-1)}


def _windows(a: Any, x: Array, padding_mode: PaddingMode) -> Array:
    """Y's dims, and a last axis with each window's elements in row-major order."""
    widths = [(0, 0), (0, 0), *zip(a.pre_padding, a.post_padding, strict=True)]
    if padding_mode is PaddingMode.EDGE_VAL_PAD:
        padded = np.pad(x, widths, "edge")
    else:
        lowest = np.iinfo(np.int64).min if x.dtype.kind == "i" else -np.inf
        padded = np.pad(x, widths, constant_values=lowest if padding_mode is PaddingMode.NEG_INF_PAD else 0)
    windows = np.lib.stride_tricks.sliding_window_view(padded, a.window, tuple(range(2, x.ndim)))
    strided = windows[(slice(None), slice(None), *(slice(None, None, step) for step in a.stride))]
    return np.asarray(strided.reshape(*a.Y.dim, math.prod(a.window)))


def _interpolate(a: Any, x: Array, axis: int) -> Array:
    """Sample at the centre of each window, repeating the edges."""
    window, stride, before = (float(values[axis - 2]) for values in (a.window, a.stride, a.pre_padding))
    position = np.clip(np.arange(a.Y.dim[axis]) * stride - before + (window - 1) / 2, 0, x.shape[axis] - 1)
    if a.resample_mode is ResampleMode.NEAREST:
        return np.asarray(np.take(x, np.floor(position + 0.5).astype(int), axis))
    below = np.floor(position).astype(int)
    weight = (position - below).reshape(-1, *[1] * (x.ndim - 1 - axis))
    above = np.minimum(below + 1, x.shape[axis] - 1)
    return np.asarray(np.take(x, below, axis) * (1 - weight) + np.take(x, above, axis) * weight)
