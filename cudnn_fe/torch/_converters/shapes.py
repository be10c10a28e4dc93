"""Views, and operations that only arrange elements."""

from __future__ import annotations

from operator import getitem
from typing import Any

import torch

from cudnn_fe.torch._converters.registry import Context, Tensor, Value, converts, require
from cudnn_fe.torch._nodes import is_dense

aten = torch.ops.aten


def along(axis: int, x: Tensor, index: Any) -> Tensor:
    return x[(*[slice(None)] * (axis % x.ndim), index)]


@converts(aten.alias.default, aten.clone.default, aten.detach.default)
@converts(aten.view.default, aten._unsafe_view.default, aten.unsqueeze.default, aten.squeeze.dim, aten.squeeze.dims)
def same_elements(c: Context, x: Tensor, *_: object) -> Tensor:
    return x


@converts(getitem, takes_constants=True)
def one_result(c: Context, results: list[Tensor], index: int) -> Tensor:
    return results[index]


@converts(aten.permute.default)
def permute(c: Context, x: Tensor, axes: list[int]) -> Tensor:
    return x.permute(*axes) if axes else x


@converts(aten.expand.default)
def expand(c: Context, x: Tensor, *_: object) -> Tensor:
    return c.broadcast(x, c.shape)


@converts(aten.copy.default, takes_constants=True)
def copy(c: Context, destination: Value, source: Value, non_blocking: bool) -> Tensor:
    return c.broadcast(c.tensor(source), c.shape)


@converts(aten.slice.Tensor, aten.slice_copy.Tensor)
def sliced(c: Context, x: Tensor, axis: int, start: int | None, end: int | None, step: int) -> Tensor:
    return x if x.shape == c.shape else along(axis, x, slice(start, end, step))


@converts(aten.select.int)
def select(c: Context, x: Tensor, axis: int, index: int) -> Tensor:
    return along(axis, x, index)


@converts(aten.split_with_sizes.default)
def split(c: Context, x: Tensor, sizes: list[int], axis: int) -> list[Tensor | None]:
    pieces = iter(x.split([size for size in sizes if size], axis))
    return [next(pieces) if size else None for size in sizes]


@converts(aten.flip.default)
def flip(c: Context, x: Tensor, axes: list[int]) -> Tensor:
    for axis in axes:
        x = along(axis, x, slice(None, None, -1))
    return x


@converts(aten.unfold.default)
def unfold(c: Context, x: Tensor, axis: int, size: int, step: int) -> Tensor:
    axis %= x.ndim
    starts = c.g.arange(0, x.shape[axis] - size + 1, step)
    windows = along(axis, x, starts[:, None] + c.g.arange(size))
    return windows.permute(*(other for other in range(windows.ndim) if other != axis + 1), axis + 1)


@converts(aten.diagonal.default)
def diagonal(c: Context, x: Tensor, offset: int, rows: int, columns: int) -> Tensor:
    rows, columns, width = rows % x.ndim, columns % x.ndim, x.shape[columns]
    matrices = x.permute(*(axis for axis in range(x.ndim) if axis not in (rows, columns)), rows, columns)
    first = offset if offset >= 0 else -offset * width
    return matrices.flatten(-2)[..., first :: width + 1][..., : c.shape[-1]]


@converts(aten.repeat.default)
def repeat(c: Context, x: Tensor, counts: list[int]) -> Tensor:
    sizes = (1,) * (len(counts) - x.ndim) + x.shape
    x = x.reshape(sizes)
    for axis, count in enumerate(counts):
        if count > 1:
            x = x.unsqueeze(axis).expand(*x.shape[:axis], count, *x.shape[axis:]).flatten(axis, axis + 1)
    return x


@converts(aten.cat.default, takes_constants=True)
def cat(c: Context, pieces: list[Value], axis: int) -> Tensor:
    tensors = [c.cast(c.tensor(x), c.dtype) for x in pieces if 0 not in x.shape]
    if len(tensors) == 1:
        return tensors[0]
    return c.g.concatenate(tensors, axis=axis % len(c.shape)).set_data_type(c.dtype)


@converts(aten.constant_pad_nd.default)
def pad(c: Context, x: Tensor, widths: list[int], value: float) -> Tensor:
    pairs = [(0, 0)] * (x.ndim - len(widths) // 2) + list(zip(widths[::2], widths[1::2], strict=True))[::-1]
    if min(widths, default=0) < 0:
        x = x[tuple(slice(max(-a, 0), size + min(b, 0)) for size, (a, b) in zip(x.shape, pairs, strict=True))]
    return c.g.pad(x, [(max(a, 0), max(b, 0)) for a, b in pairs], value) if max(widths, default=0) > 0 else x


@converts(aten.as_strided.default)
def as_strided(c: Context, x: Tensor, shape: list[int], strides: list[int], offset: int | None) -> Tensor:
    """A look-up among the elements of x, in the order that PyTorch would store them in."""
    source = c.argument(0)
    first = 0 if offset is None else offset - source.storage_offset()
    last = first + sum((size - 1) * step for size, step in zip(shape, strides, strict=True))
    require(is_dense(source) and first >= 0 and last < source.numel(), "it reads memory outside its operand")
    places = torch.arange(source.numel())
    stored = torch.empty_strided(source.shape, source.stride(), dtype=torch.int64).copy_(places.view(source.shape))
    picked = stored.as_strided(shape, strides, first).flatten()
    return x if torch.equal(picked, places) else x.flatten()[c.tensor(picked.to(source.device))]
