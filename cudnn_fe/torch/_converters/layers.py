"""Norms and pooling."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

import cudnn_fe as fe
from cudnn_fe.torch._converters.registry import Context, Tensor, Value, converts, per_axis, require

aten = torch.ops.aten
Sizes = Sequence[int]


@converts(aten._native_batch_norm_legit_no_training.default, takes_constants=True, is_epilogue=True)
def batch_norm(
    c: Context, x: Value, scale: Value, bias: Value, mean: Value, variance: Value, momentum: float, epsilon: float
) -> tuple[Tensor]:
    x, like = c.tensor(x), c.argument(3)
    shape = (1, -1, *[1] * (x.ndim - 2))

    def by_channel(values: Value, default: float = 0.0) -> Tensor:
        if values is None:
            values = torch.full(like.shape, default, device=like.device)
        return c.tensor((values.float() if isinstance(values, torch.Tensor) else values).reshape(shape))

    if isinstance(variance, torch.Tensor):
        inverse = torch.rsqrt(variance.float() + epsilon)
        return (
            c.g.batchnorm_inference(x, by_channel(mean), by_channel(inverse), by_channel(scale, 1.0), by_channel(bias)),
        )
    factor = c.g.rsqrt(by_channel(variance) + epsilon) * by_channel(scale, 1.0)
    return (x * factor + (by_channel(bias) - by_channel(mean) * factor),)


def _normalised(c: Context, norm: Callable[..., Any], x: Tensor, shape: Sizes, *rest: Any) -> Tensor:
    """The graph's norms take their axes from the scale, and a scale of one element would name none."""
    scale, bias, epsilon = rest
    if scale is not None and min(shape) > 1 and x.ndim > len(shape):
        return norm(x, scale, bias, epsilon)[0]  # type: ignore[no-any-return]
    rows = x.reshape(1, -1, torch.Size(shape).numel())
    y: Tensor = norm(rows, None, None, epsilon)[0].reshape(x.shape)
    y = y if scale is None else y * scale
    return y if bias is None else y + bias


@converts(aten.layer_norm.default)
def layer_norm(c: Context, x: Tensor, shape: Sizes, scale: Value, bias: Value, epsilon: float, _: bool) -> Tensor:
    return _normalised(c, c.g.layernorm, x, shape, scale, bias, epsilon)


@converts(aten.rms_norm.default)
def rms_norm(c: Context, x: Tensor, shape: Sizes, scale: Value, epsilon: float | None) -> Tensor:
    default = torch.finfo(torch.float32).eps
    return _normalised(c, c.g.rmsnorm, x, shape, scale, None, default if epsilon is None else epsilon)


@converts(aten.group_norm.default)
def group_norm(c: Context, x: Tensor, groups: int, scale: Value, bias: Value, epsilon: float, _: bool) -> Tensor:
    return c.g.groupnorm(x, groups, scale, bias, epsilon)


def _pooled(c: Context, x: Tensor, mode: fe.ResampleMode, rank: int, *geometry: Sizes) -> Tensor:
    """`ceil_mode` shows in the result's shape, and becomes more padding at the end, which is never counted."""
    window, stride, before = (per_axis(values or geometry[0], rank) for values in geometry)
    x = x if x.ndim == rank + 2 else x.unsqueeze(0)
    reach = [(count - 1) * step + size for count, step, size in zip(c.shape[-rank:], stride, window, strict=True)]
    after = [max(end - size - first, 0) for end, size, first in zip(reach, x.shape[2:], before, strict=True)]
    if mode is fe.ResampleMode.AVGPOOL_INCLUDE_PADDING and any(map(int.__gt__, after, before)):
        x = c.g.pad(x, [(0, 0), (0, 0), *zip(before, before, strict=True)])
        return _pooled(c, x, fe.ResampleMode.AVGPOOL_EXCLUDE_PADDING, rank, window, stride, [0])
    y = c.g.resample(x, resampling_mode=mode, window=window, stride=stride, pre_padding=before, post_padding=after)[0]
    return y.set_data_type(c.dtype)


def _max_pool(rank: int) -> Callable[..., Tensor]:
    def pool(c: Context, x: Tensor, window: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes, _: bool) -> Tensor:
        require(set(dilation) == {1}, "its window is dilated")
        return _pooled(c, x, fe.ResampleMode.MAXPOOL, rank, window, stride, padding)

    return pool


def _average_pool(rank: int) -> Callable[..., Tensor]:
    def pool(c: Context, x: Tensor, window: Sizes, stride: Sizes, padding: Sizes, *rest: Any) -> Tensor:
        _, counts_padding, divisor = rest
        require(divisor is None, "it has a divisor_override")
        mode = fe.ResampleMode["AVGPOOL_INCLUDE_PADDING" if counts_padding else "AVGPOOL_EXCLUDE_PADDING"]
        return _pooled(c, x, mode, rank, window, stride, padding)

    return pool


converts(aten.max_pool1d.default)(_max_pool(1))
converts(aten.max_pool2d.default)(_max_pool(2))
converts(aten.max_pool3d.default)(_max_pool(3))
converts(aten.avg_pool2d.default)(_average_pool(2))
converts(aten.avg_pool3d.default)(_average_pool(3))
