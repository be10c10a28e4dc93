"""Operations along axes."""

from __future__ import annotations

from math import prod
from typing import Any

import torch

from cudnn_fe.torch._converters.registry import Context, Tensor, converts

aten = torch.ops.aten


def _axes(axes: Any) -> Any:
    """To PyTorch, no axes are all of them."""
    return None if axes in ([], ()) else axes


@converts(aten.sum.dim_IntList)
def total(c: Context, x: Tensor, axes: Any, *_: object) -> Tensor:
    return c.cast(x, c.dtype).sum(_axes(axes), True)


@converts(aten.mean.dim)
def mean(c: Context, x: Tensor, axes: Any, *_: object) -> Tensor:
    return x.mean(_axes(axes), True)


@converts(aten.mean.default)
def mean_of_all(c: Context, x: Tensor, dtype: object) -> Tensor:
    return x.mean()


@converts(aten.amax.default, aten.max.default)
def greatest(c: Context, x: Tensor, axes: Any = None, keepdim: bool = False) -> Tensor:
    return x.max(_axes(axes), True)


@converts(aten.amin.default, aten.min.default)
def least(c: Context, x: Tensor, axes: Any = None, keepdim: bool = False) -> Tensor:
    return x.min(_axes(axes), True)


@converts(aten.any.default, aten.any.dim, aten.any.dims)
def any_true(c: Context, x: Tensor, axes: Any = None, keepdim: bool = False) -> Tensor:
    return c.cast(x, torch.bool).max(axes, True)


@converts(aten.argmax.default)
def argmax(c: Context, x: Tensor, axis: int | None, keepdim: bool) -> Tensor:
    return x.argmax(axis, True)


@converts(aten.argmin.default)
def argmin(c: Context, x: Tensor, axis: int | None, keepdim: bool) -> Tensor:
    falling = -x if c.argument(0).is_floating_point() else -1 - c.cast(x, torch.int64)
    return falling.argmax(axis, True)


@converts(aten.max.dim)
def greatest_and_index(c: Context, x: Tensor, axis: int, keepdim: bool) -> tuple[Tensor, Tensor]:
    return x.max(axis, True), x.argmax(axis, True)


@converts(aten.min.dim)
def least_and_index(c: Context, x: Tensor, axis: int, keepdim: bool) -> tuple[Tensor, Tensor]:
    return x.min(axis, True), argmin(c, x, axis, keepdim)


@converts(aten.var.correction)
def variance(c: Context, x: Tensor, axes: Any, correction: float | None, keepdim: bool) -> Tensor:
    centred = x - x.mean(_axes(axes), True)
    count = prod(x.shape) // prod(c.shape) - (1 if correction is None else correction)
    return (centred * centred).sum(_axes(axes), True) / max(count, 0)


@converts(aten.linalg_vector_norm.default)
def vector_norm(c: Context, x: Tensor, order: float, axes: Any, *_: object) -> Tensor:
    """PyTorch's decomposition would square a HALF in HALF."""
    size, axes = c.g.abs(x), _axes(axes)
    if order == 2:
        return c.g.sqrt((x * x).sum(axes, True))
    if abs(order) == torch.inf:
        return size.max(axes, True) if order > 0 else size.min(axes, True)
    return (size**order).sum(axes, True) ** (1 / order) if order else (size > 0).sum(axes, True)


@converts(aten.cumsum.default)
def cumsum(c: Context, x: Tensor, axis: int, dtype: object) -> Tensor:
    return c.cast(x, c.dtype).cumsum(axis)


@converts(aten._softmax.default)
def softmax(c: Context, x: Tensor, axis: int, half_to_float: bool) -> Tensor:
    return x.softmax(axis)


@converts(aten._log_softmax.default)
def log_softmax(c: Context, x: Tensor, axis: int, half_to_float: bool) -> Tensor:
    shifted = x - x.max(axis, True)
    return shifted - c.g.log(c.g.exp(shifted).sum(axis, True))
