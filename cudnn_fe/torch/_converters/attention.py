"""Attention: cuDNN's where it has an engine, and else products and a softmax."""

from __future__ import annotations

import math
from typing import Any

import torch

from cudnn_fe.torch._constants import without_repeats
from cudnn_fe.torch._converters.registry import TYPES, Context, Tensor, Value, converts, require

_LARGEST_HEAD, _LARGEST_ON_HOPPER = 128, 256  # that every release has an engine for


@converts(torch.ops.aten.scaled_dot_product_attention.default, takes_constants=True)
def attention(
    c: Context, q: Value, k: Value, v: Value, mask: Value, dropout: float, is_causal: bool, scale: Any, _gqa: bool
) -> Tensor:
    require(not dropout, "it has dropout")
    q, k, v = map(c.tensor, (q, k, v))
    scale = q.shape[-1] ** -0.5 if scale is None else scale
    if isinstance(mask, torch.Tensor):
        mask, is_causal = _simplified(mask, is_causal, q.shape[-2], k.shape[-2])
    bias = None if mask is None else _as_bias(c, mask)
    if not _suits_cudnn(c, q, k, v) or scale <= 0:
        return _written_out(c, q, k, v, bias, is_causal, scale)
    q, k, v = map(_at_rank_4, (q, k, v))
    if bias is not None:
        bias = _with_every_key(c, _at_rank_4(bias), k.shape[2])
    o = c.g.sdpa(q, k, v, attn_scale=scale, bias=bias, causal_mask=is_causal)[0]
    _, heads, length, size = o.shape
    return o.set_data_type(c.dtype).set_stride((length * heads * size, size, heads * size, 1))  # as projections read it


def _suits_cudnn(c: Context, q: Tensor, k: Tensor, v: Tensor) -> bool:
    if c.dtype is torch.float32 or not q.ndim == k.ndim == v.ndim <= 4 or k.shape[-2] == 1:
        return False
    queries, keys, values = ((1,) * (4 - x.ndim) + x.shape for x in (q, k, v))
    depth, size = queries[3], values[3]
    is_small = max(depth, size) <= _LARGEST_HEAD or (depth == size <= _LARGEST_ON_HOPPER and c.sm == 90)
    has_sizes = is_small and depth % 8 == size % 8 == 0
    return has_sizes and keys[:2] == values[:2] and queries[0] == keys[0] and queries[1] % keys[1] == 0


def _at_rank_4(x: Tensor) -> Tensor:
    return x if x.ndim == 4 else x.reshape(*[1] * (4 - x.ndim), *x.shape)


def _with_every_key(c: Context, bias: Tensor, keys: int) -> Tensor:
    if bias.shape[3] == keys:
        return bias
    return c.broadcast(bias, (*bias.shape[:3], keys)).astype(c.dtype)


def _simplified(mask: torch.Tensor, is_causal: bool, queries: int, keys: int) -> tuple[torch.Tensor | None, bool]:
    """A constant mask may hide nothing, or be causal."""
    mask = without_repeats(mask)
    seen = mask if mask.dtype is torch.bool else mask == 0
    if seen.all():
        return None, is_causal
    hidden = ~seen if mask.dtype is torch.bool else mask <= torch.finfo(mask.dtype).min
    causal = torch.ones(queries, keys, dtype=torch.bool, device=mask.device).tril()
    return (None, True) if torch.where(causal, seen, hidden).all() else (mask, is_causal)


def _as_bias(c: Context, mask: Value) -> Tensor:
    if isinstance(mask, torch.Tensor):
        bias = torch.where(mask, 0.0, -math.inf).to(c.dtype) if mask.dtype is torch.bool else mask
        return c.tensor(bias.contiguous())
    if mask.dtype is not TYPES[torch.bool]:
        return mask  # type: ignore[no-any-return]
    return c.once((mask, c.dtype), lambda: c.g.where(mask, 0.0, -math.inf).astype(c.dtype))


def _written_out(
    c: Context, q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None, is_causal: bool, scale: float
) -> Tensor:
    c.note_core("matmul")
    k, v = (_for_each_head(x, q.shape[-3]) if min(q.ndim, x.ndim) > 2 else x for x in (k, v))
    scores = (q @ k.swapaxes(-1, -2)) * scale
    scores = scores if bias is None else scores + bias
    if is_causal:
        scores = c.g.where(c.g.arange(k.shape[-2]) <= c.g.arange(q.shape[-2])[:, None], scores, -math.inf)
    return c.cast(scores.softmax(-1), c.dtype) @ v


def _for_each_head(x: Tensor, heads: int) -> Tensor:
    *batch, own, length, size = x.shape
    if not 1 < own < heads:
        return x
    return x.unsqueeze(-3).expand(*batch, own, heads // own, length, size).flatten(-4, -3)
