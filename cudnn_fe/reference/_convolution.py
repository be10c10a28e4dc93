from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from cudnn_fe._backend.enums import ConvolutionMode
from cudnn_fe.reference._evaluate import meaning
from cudnn_fe.reference._types import Array


def _taps(a: Any, window: tuple[int, ...], result: tuple[int, ...]) -> Iterator[tuple[Any, Any]]:
    """For each element of the filter: its index, and the index of the padded image's elements that it meets."""
    for tap in np.ndindex(*window):
        steps = zip(tap, a.dilation, a.stride, result, strict=True)
        where = [slice(at * gap, at * gap + stride * (size - 1) + 1, stride) for at, gap, stride, size in steps]
        is_flipped = a.convolution_mode is ConvolutionMode.CONVOLUTION
        yield (..., *(-1 - at if is_flipped else at for at in tap)), (..., *where)


@meaning("CONV_FPROP")
def conv_fprop(a: Any, x: Array, w: Array) -> Array:
    dim, groups = a.Y.dim, x.shape[1] // w.shape[1]
    padded = np.pad(x.astype(np.float64), [(0, 0), (0, 0), *zip(a.pre_padding, a.post_padding, strict=True)])
    y = np.zeros((dim[0], groups, dim[1] // groups, int(np.prod(dim[2:]))))
    for tap, where in _taps(a, w.shape[2:], dim[2:]):
        y += w[tap].reshape(groups, -1, w.shape[1]) @ padded[where].reshape(dim[0], groups, w.shape[1], -1)
    return y.reshape(dim)
