from __future__ import annotations

from itertools import pairwise
from typing import Any

import numpy as np

from cudnn_fe.reference._evaluate import meaning
from cudnn_fe.reference._products import product
from cudnn_fe.reference._types import Array


@meaning("MATMUL")
def matmul(
    attributes: Any,
    a: Array,
    b: Array,
    m_override: Array | None = None,
    n_override: Array | None = None,
    k_override: Array | None = None,
) -> Array:
    """Beyond an overridden M or N, the result is the padding value."""
    if a.ndim == b.ndim == 4 and a.shape[1] > b.shape[1] > 1:
        b = np.repeat(b, a.shape[1] // b.shape[1], axis=1)
    if k_override is not None:
        depth = np.arange(a.shape[-1])
        a, b = np.where(depth < k_override, a, 0), np.where(depth[:, None] < k_override, b, 0)
    c = product(a.astype(np.float64, copy=False), b.astype(np.float64, copy=False))
    if m_override is not None:
        c = np.where(np.arange(c.shape[-2])[:, None] < m_override, c, attributes.padding_value)
    if n_override is not None:
        c = np.where(np.arange(c.shape[-1]) < n_override, c, attributes.padding_value)
    return c


@meaning("MOE_GROUPED_MATMUL")
def moe_grouped_matmul(
    a: Any,
    token: Array,
    weight: Array,
    firsttokenoffset: Array,
    tokenindex: Array | None = None,
    tokenks: Array | None = None,
) -> Array:
    rows = token[0] if tokenindex is None or tokenks is not None else token[0, tokenindex.ravel()]
    results = np.zeros((len(rows), weight.shape[2]))
    for group, (start, stop) in enumerate(pairwise([*firsttokenoffset.ravel(), len(rows)])):
        results[start:stop] = product(rows[start:stop], weight[group % len(weight)])
    if tokenindex is None or tokenks is None:
        return results
    scattered = np.zeros_like(results)
    scattered[(tokenindex * a.top_k + tokenks).ravel()] = results
    return scattered


@meaning("MOE_GROUPED_MATMUL_BACKWARD")
def moe_grouped_matmul_backward(a: Any, doutput: Array, token: Array, firsttokenoffset: Array) -> Array:
    groups = list(pairwise([*firsttokenoffset.ravel(), token.shape[1]]))[: a.DWeight.dim[0]]
    return np.stack([product(token[0, start:stop].T, doutput[0, start:stop]) for start, stop in groups])
