from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from cudnn_fe._backend.enums import ConvolutionMode
from cudnn_fe.reference._evaluate import meaning, shape_of
from cudnn_fe.reference._products import product
from cudnn_fe.reference._types import Array


def _taps(a: Any, window: tuple[int, ...], result: tuple[int, ...]) -> Iterator[tuple[Any, Any]]:
    """For each element of the filter: its index, and the index of the padded image's elements that it meets."""
    for tap in np.ndindex(*window):
        steps = zip(tap, a.dilation, a.stride, result, strict=True)
        where = [slice(at * gap, at * gap + stride * (size - 1) + 1, stride) for at, gap, stride, size in steps]
        is_flipped = a.convolution_mode is ConvolutionMode.CONVOLUTION
        yield (..., *(-1 - at if is_flipped else at for at in tap)), (..., *where)


def _pad(a: Any, x: Array) -> Array:
    if not any((*a.pre_padding, *a.post_padding)):
        return x.astype(np.float64, copy=False)
    return np.pad(x.astype(np.float64), [(0, 0), (0, 0), *zip(a.pre_padding, a.post_padding, strict=True)])


def _grouped(image: Array, groups: int) -> Array:
    """(N, groups, channels of a group, positions)"""
    return image.reshape(image.shape[0], groups, image.shape[1] // groups, -1)


@meaning("CONV_FPROP")
def conv_fprop(a: Any, x: Array, w: Array) -> Array:
    y, padded, groups = np.zeros(shape_of(a.Y)), _pad(a, x), x.shape[1] // w.shape[1]
    for tap, where in _taps(a, w.shape[2:], y.shape[2:]):
        y += product(w[tap].reshape(groups, -1, w.shape[1]), _grouped(padded[where], groups)).reshape(y.shape)
    return y


@meaning("CONV_DGRAD")
def conv_dgrad(a: Any, dy: Array, w: Array) -> Array:
    shape = shape_of(a.DX)
    padded, groups = _pad(a, np.zeros(shape)), shape[1] // w.shape[1]
    for tap, where in _taps(a, w.shape[2:], dy.shape[2:]):
        share = product(w[tap].reshape(groups, -1, w.shape[1]).swapaxes(1, 2), _grouped(dy, groups))
        padded[where] += share.reshape(*shape[:2], *dy.shape[2:])
    return padded[tuple(slice(pre, pre + size) for pre, size in zip((0, 0, *a.pre_padding), shape, strict=True))]


@meaning("CONV_WGRAD")
def conv_wgrad(a: Any, dy: Array, x: Array) -> Array:
    dw, padded = np.zeros(shape_of(a.DW)), _pad(a, x)
    groups = x.shape[1] // dw.shape[1]
    for tap, where in _taps(a, dw.shape[2:], dy.shape[2:]):
        for_each_image = product(_grouped(dy, groups), _grouped(padded[where], groups).swapaxes(2, 3))
        dw[tap] = for_each_image.sum(0).reshape(dw.shape[:2])
    return dw
