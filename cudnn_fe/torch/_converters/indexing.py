"""Reading and replacing the elements that indices pick."""

from __future__ import annotations

from math import prod
from typing import Any

import torch

from cudnn_fe.torch._converters.registry import TYPES, Context, Tensor, converts, require
from cudnn_fe.torch._converters.shapes import along
from cudnn_fe.torch._nodes import arguments, example

aten = torch.ops.aten


@converts(aten.embedding.default)
def embedding(c: Context, table: Tensor, index: Tensor, *_: object) -> Tensor:
    return c.g.embedding(table, index)


@converts(aten.index_select.default)
def index_select(c: Context, x: Tensor, axis: int, index: Tensor) -> Tensor:
    return along(axis, x, index)


@converts(aten.gather.default)
def gather(c: Context, x: Tensor, axis: int, index: Tensor, sparse_grad: bool) -> Tensor:
    return c.g.gather(x, axis, index)


@converts(aten.index.Tensor, aten._unsafe_index.Tensor)
def index(c: Context, x: Tensor, indices: list[Tensor | None]) -> Tensor:
    axes, places = _places(c, x, indices)
    joined, axis = _joined(x, axes)
    return along(axis, joined, places)


@converts(aten.index_put.default)
def index_put(c: Context, x: Tensor, indices: list[Tensor | None], values: Tensor, accumulate: bool) -> Tensor:
    require(not accumulate, "it accumulates")
    mask = indices[0]
    if len(indices) == 1 and mask is not None and mask.dtype is TYPES[torch.bool] and values.shape == (1,):
        return c.g.where(mask.reshape(*mask.shape, *[1] * (x.ndim - mask.ndim)), values, x)
    axes, places = _places(c, x, indices)
    joined, axis = _joined(x, axes)
    before, after = joined.shape[:axis], joined.shape[axis + 1 :]
    picked = places.shape if any(example(y).ndim for y in arguments(c.node)[1] if y is not None) else ()
    shape = (*before, *picked, *after) or (1,)
    source = c.broadcast(values.reshape(values.shape[-len(shape) :]), shape).reshape(*before, -1, *after)
    written = c.g.index_copy(joined, axis, places.flatten(), c.cast(source, c.dtype))
    if _are_neighbours(axes):
        return written
    order = [*axes, *(axis for axis in range(x.ndim) if axis not in axes)]
    return written.reshape([x.shape[axis] for axis in order]).permute([order.index(axis) for axis in range(x.ndim)])


@converts(aten.index_copy.default)
def index_copy(c: Context, x: Tensor, axis: int, index: Tensor, source: Tensor) -> Tensor:
    return c.g.index_copy(x, axis, index, source)


@converts(aten.scatter.src, aten.scatter.value)
def scatter(c: Context, x: Tensor, axis: int, index: Tensor, source: Any) -> Tensor:
    if isinstance(source, Tensor) and source.shape != index.shape:
        source = source[tuple(map(slice, index.shape))]
    return c.g.scatter(x, axis, index, source)


@converts(aten.slice_scatter.default)
def slice_scatter(c: Context, x: Tensor, source: Tensor, axis: int, start: Any, end: Any, step: int) -> Tensor:
    if source.shape == x.shape:
        return source
    places = c.g.arange(*slice(start, end, step).indices(x.shape[axis]))
    return c.g.index_copy(x, axis, places, c.cast(source, c.dtype))


@converts(aten.select_scatter.default)
def select_scatter(c: Context, x: Tensor, source: Tensor, axis: int, index: int) -> Tensor:
    shape = list(x.shape)
    shape[axis] = 1
    return c.g.index_copy(x, axis, c.g.arange(index, index + 1), c.cast(source, c.dtype).reshape(shape))


def _places(c: Context, x: Tensor, indices: list[Tensor | None]) -> tuple[list[int], Tensor]:
    """The axes that have an index, and one index into those axes when they are joined."""
    given = {axis: index for axis, index in enumerate(indices) if index is not None}
    masks = (TYPES[torch.bool], TYPES[torch.uint8])
    require(all(index.dtype not in masks for index in given.values()), "a mask picks a number of elements that varies")
    if len(given) == 1:
        return list(given), next(iter(given.values()))
    places: Any = 0
    for axis, index in given.items():
        places = places * x.shape[axis] + c.cast(c.g.where(index < 0, index + x.shape[axis], index), torch.int64)
    return list(given), places


def _are_neighbours(axes: list[int]) -> bool:
    return axes[-1] - axes[0] == len(axes) - 1


def _joined(x: Tensor, axes: list[int]) -> tuple[Tensor, int]:
    """x with these axes as one, and the place of that. As in NumPy, it comes first unless they are neighbours."""
    if _are_neighbours(axes):
        return x if len(axes) == 1 else x.flatten(axes[0], axes[-1]), axes[0]
    others = [axis for axis in range(x.ndim) if axis not in axes]
    size = prod(x.shape[axis] for axis in axes)
    return x.permute(*axes, *others).reshape(size, *(x.shape[axis] for axis in others)), 0
