"""The axes under which a pointwise operation runs: alone, or within a fusion that has axes of its own."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import permutations, product
from math import prod

from cudnn_fe._graph.layout import channels_last
from cudnn_fe._schedule.parts import Op
from cudnn_fe._schedule.views import Axis, View, carried, merged_axes, row_length

MOST_PIECES = 512
_LONG = 1 << 16
_ROWS = (2, 1, 0)


def forms(op: Op) -> Iterator[list[Op]]:
    """Ways to run it alone, best first.

    cuDNN walks a batch of matrices whose rows are contiguous. Where three axes do not suffice, the operation runs in
    pieces, one for each index of the others.
    """
    out = op.result
    if not all(x.memory.is_plain for x in op.views):
        yield [op]
        return
    views = [x.spread(out.dim) for x in op.views]
    if len(out.dim) > 3 and out.stride == channels_last(out.dim) and (same := moved(op, out, out, strict=True)):
        yield [same]
    merged = merged_axes(views, out.order)
    own = [axis for index in out.order for axis in merged_axes(views, [index])]
    unit: Axis = 1, (0,) * len(views)
    axes = own if len(own) <= 3 else merged
    if len(merged) == 1 and len(own) > 3:  # one long row would leave most of each tile empty
        axes = [own[0], (merged[0][0] // own[0][0], own[1][1])]
    if len(axes) == 1 and axes[0][0] > _LONG:
        (size, steps), length = axes[0], row_length(axes[0][0])
        axes = [(length, steps), (size // length, tuple(step * length for step in steps))]
    choices = []
    for inner in (0, None) if axes and max(axes[0][1]) == 1 else (None,):
        others = [index for index in range(len(axes)) if index != inner]
        for outer in dict.fromkeys(permutations([*others, None, None], 2)):
            frame = [unit if index is None else axes[index] for index in (inner, *outer)][::-1]
            choices.append((frame, [axes[index] for index in others if index not in outer]))
    for frame, looped in sorted(choices, key=lambda choice: prod(size for size, _ in choice[1])):
        if prod(size for size, _ in looped) <= MOST_PIECES:
            yield [op.on(_piece(views, frame, looped, place)) for place in product(*(range(x) for x, _ in looped))]


def _piece(views: Sequence[View], frame: Sequence[Axis], looped: Sequence[Axis], place: Sequence[int]) -> list[View]:
    shaped = []
    for i, view in enumerate(views):
        skip = sum(index * steps[i] for index, (_, steps) in zip(place, looped, strict=True))
        shaped.append(view.shaped([size for size, _ in frame], [steps[i] for _, steps in frame], skip).tidied(_ROWS))
    return shaped


def moved(op: Op, old: View, new: View, strict: bool) -> Op | None:
    """The operation under the axes of `new`, which has the elements of its operand `old`, if a fusion can walk it so.

    The fastest axis must be everyone's. With `strict`, an operand is laid out as `new` is, or is one such row.
    """
    if prod(old.dim) != prod(op.result.dim) or not all(x.memory.is_plain for x in op.views):
        return None
    old, inner, views = old.spread(op.result.dim), new.order[0], []
    for view in op.views:
        x = carried(view, old, new)
        if x is None or (x.dim[inner] > 1 and x.stride[inner] != 1):
            return None
        if len(x.dim) == 3 and x.dim != new.dim and x.dim[2] == 1 < new.dim[0] and x.dim.count(1) == 2:
            return None  # cuDNN gets these wrong without a product, so they are not trusted with one
        is_full = x.dim == new.dim and x.has_strides(new.stride)
        if strict and not is_full and prod(x.dim) != x.dim[inner]:
            return None
        views.append(x.shaped(new.dim, new.stride) if is_full and not x.memory.by_value else x)
    return op.on(views)
