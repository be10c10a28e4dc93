"""Matrix products that leave the other cores alone, unless they are large.

Once woken, OpenBLAS's threads spin on every core for a tenth of a second. After a check's small products, that would
take the cores from the builds beside it.
"""

from __future__ import annotations

import numpy as np

from cudnn_fe.reference._types import Array

# Multiplications for one pair of matrices. OpenBLAS keeps up to the first on the calling thread.
_ONE_THREAD, _WORTH_THREADS = 1 << 18, 1 << 25


def product(a: Array, b: Array) -> Array:
    """`a @ b`."""
    if min(a.ndim, b.ndim) < 2 or not _ONE_THREAD < a.shape[-2] * a.shape[-1] * b.shape[-1] < _WORTH_THREADS:
        return np.asarray(a @ b)
    (rows, depth), columns = a.shape[-2:], b.shape[-1]
    longest = max(rows, depth, columns)
    halves = slice(longest // 2), slice(longest // 2, None)
    if longest == rows:
        return np.concatenate([product(a[..., half, :], b) for half in halves], -2)
    if longest == columns:
        return np.concatenate([product(a, b[..., half]) for half in halves], -1)
    first, second = (product(a[..., half], b[..., half, :]) for half in halves)
    return np.asarray(first + second)
