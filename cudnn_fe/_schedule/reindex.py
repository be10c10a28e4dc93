"""Follows a view of an operation's result back to its operands, through any slice, transpose, reshape or broadcast."""

from __future__ import annotations

from collections.abc import Sequence
from operator import mul

from cudnn_fe._schedule.views import Axis, View, merged_axes


class SplitNeeded(Exception):
    """Strides can say it once an axis is split in two, of which the first has the size `outer`."""

    def __init__(self, axis: int, outer: int) -> None:
        self.axis, self.outer = axis, outer


def carried(views: Sequence[View], old: View, new: View, may_split: bool = False) -> list[View] | None:
    """Views whose elements pair off with those of `old`, paired off with `new` instead, if strides can say that.

    `new` must read only elements of `old`, in any order and any number of times.
    """
    moving = [axis for axis in old.order if old.stride[axis]]
    axes = merged_axes([old, *(view.spread(old.dim) for view in views)], moving)
    start = _coordinates(new.first - old.first, axes)
    moves = [_coordinates(step * (size > 1), axes) for size, step in zip(new.dim, new.stride, strict=True)]
    steps = [move for move in moves if move is not None]
    if start is None or len(steps) < len(moves):
        return None
    for index, (size, _) in enumerate(axes):
        if start[index] + sum(step[index] * (count - 1) for step, count in zip(steps, new.dim, strict=True)) < size:
            continue
        longest, axis = max((step[index], axis) for axis, step in enumerate(steps))
        inner = size // longest if longest and size % longest == 0 else 1
        if may_split and 1 < inner < new.dim[axis] and new.dim[axis] % inner == 0:
            raise SplitNeeded(axis, new.dim[axis] // inner)
        return None
    results = []
    for place, view in enumerate(views, 1):
        own = [strides[place] for _, strides in axes]
        results.append(view.shaped(new.dim, [sum(map(mul, step, own)) for step in steps], sum(map(mul, start, own))))
    return results


def _coordinates(offset: int, axes: Sequence[Axis]) -> list[int] | None:
    """An offset as a number of steps along each axis of the first view."""
    if offset < 0:
        return None
    steps = []
    for _, strides in reversed(axes):
        count, offset = divmod(offset, strides[0])
        steps.append(count)
    return None if offset else steps[::-1]
