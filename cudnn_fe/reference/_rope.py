from __future__ import annotations

from typing import Any

import numpy as np

from cudnn_fe.reference._evaluate import meaning
from cudnn_fe.reference._types import Array


@meaning("ROPE")
def rope(a: Any, x: Array, freqs: Array) -> Array:
    kept, low, high = np.split(x, [x.shape[3] - a.rope_dim, x.shape[3] - a.rope_dim // 2], axis=3)
    turned = (low + 1j * high) * np.exp(1j * freqs[: x.shape[2], 0, 0, : a.rope_dim // 2])
    return np.asarray(np.concatenate([kept, turned.real, turned.imag], axis=3) * a.output_scale)


@meaning("ROPE_BACKWARD")
def rope_backward(a: Any, dy: Array, freqs: Array) -> Array:
    return rope(a, dy, -freqs)
