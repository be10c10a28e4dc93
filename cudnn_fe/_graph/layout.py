"""Dims and strides: the stride rules that outputs follow."""

from __future__ import annotations

from functools import lru_cache

Shape = tuple[int, ...]


def packed(dim: Shape, fastest_first: list[int] | range) -> Shape:
    stride, step = [0] * len(dim), 1
    for axis in fastest_first:
        stride[axis] = step
        step *= dim[axis]
    return tuple(stride)


def row_major(dim: Shape) -> Shape:
    return _row_major(tuple(dim))


@lru_cache(maxsize=1024)  # nearly every tensor asks, and a model has few shapes
def _row_major(dim: Shape) -> Shape:
    return packed(dim, range(len(dim) - 1, -1, -1))


def channels_last(dim: Shape) -> Shape:
    """Axis 1 fastest, then the last axis down to axis 2, and axis 0 slowest."""
    return packed(dim, [1, *range(len(dim) - 1, 1, -1), 0]) if len(dim) > 1 else (1,)


def axis_order(dim: Shape, stride: Shape) -> list[int]:
    """The axes from fastest to slowest. Of equal strides, an axis of size 1 is the inner one, else the later."""
    return sorted(range(len(dim)), key=lambda axis: (stride[axis], dim[axis] != 1, -axis))


def order_of(dim: Shape, model_dim: Shape, model_stride: Shape) -> Shape:
    """Packed strides, with the axes in the order of a model tensor's."""
    return packed(dim, axis_order(model_dim, model_stride))


def span(dim: Shape, stride: Shape) -> int:
    """The number of elements from the first to the last, gaps included."""
    return 1 + sum((size - 1) * step for size, step in zip(dim, stride, strict=True))


def overlapping_axes(dim: Shape, stride: Shape) -> tuple[int, int] | None:
    """Two axes that can reach one address; the same axis twice if its stride is 0."""
    reach, inner = 0, None
    for step, size, axis in sorted(zip(stride, dim, range(len(dim)), strict=True)):
        if size > 1:
            if step <= reach:
                return axis if inner is None else inner, axis
            reach, inner = reach + (size - 1) * step, axis
    return None


def block_dim(sizes: Shape, dim: Shape, scale_dim: Shape) -> Shape:
    """A block's size on every axis. One size alone is for the last axis on which there are fewer scales than values."""
    shorter = [axis for axis, size in enumerate(dim) if scale_dim[axis] < size]
    after = len(dim) - 1 - shorter[-1] if len(sizes) == 1 and shorter else 0
    return (1,) * (len(dim) - len(sizes) - after) + sizes + (1,) * after
