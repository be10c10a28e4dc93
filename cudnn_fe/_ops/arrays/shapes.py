"""The methods that give a tensor's elements under other axes. Each adds a view."""

from __future__ import annotations

from itertools import accumulate
from math import prod

from cudnn_fe._backend import limits
from cudnn_fe._backend.errors import InvalidGraphError
from cudnn_fe._graph.eager import tensor_method
from cudnn_fe._ops.arrays.arguments import axes_of, axis_of, integer, integers, is_sequence, shape_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from cudnn_fe._graph.registry import Subgraph
    from cudnn_fe._graph.tensor import Tensor_attributes as Tensor


def view(g: Subgraph, x: Tensor, **stages: Sequence[int]) -> Tensor:
    """No tensor has rank 0, so one element without axes gets the dims [1]."""
    if "dim" in stages:
        stages["dim"] = stages["dim"] or (1,)
    return g._view(x, **stages)  # type: ignore[arg-type]  # noqa: SLF001


def sliced(g: Subgraph, x: Tensor, ranges: Sequence[range], **stages: Sequence[int]) -> Tensor:
    steps = [own.step if len(own) > 1 else 1 for own in ranges]
    return view(g, x, start=[own.start for own in ranges], step=steps, count=list(map(len, ranges)), **stages)


@tensor_method
def reshape(g: Subgraph, x: Tensor, shape: object) -> Tensor:
    dim, old = integers(shape, "a size"), shape_of(x)
    if dim.count(-1) == 1 and (known := -prod(dim)) > 0 and prod(old) % known == 0:
        dim[dim.index(-1)] = prod(old) // known
    return view(g, x, dim=dim)


@tensor_method
def permute(g: Subgraph, x: Tensor, axes: object) -> Tensor:
    rank = len(shape_of(x))
    if len(order := axes_of(axes, rank)) != rank:
        raise InvalidGraphError(f"permute got the axes {order}, but the tensor has rank {rank}")
    return view(g, x, axes=order)


@tensor_method
def swapaxes(g: Subgraph, x: Tensor, axis1: object, axis2: object) -> Tensor:
    order = list(range(len(shape_of(x))))
    one, other = axis_of(axis1, len(order)), axis_of(axis2, len(order))
    order[one], order[other] = other, one
    return view(g, x, axes=order)


@tensor_method
def transposed(g: Subgraph, x: Tensor) -> Tensor:
    return view(g, x, axes=list(range(len(shape_of(x))))[::-1])


@tensor_method
def expand(g: Subgraph, x: Tensor, shape: object) -> Tensor:
    wanted, old = integers(shape, "a size"), shape_of(x)
    if (added := len(wanted) - len(old)) < 0:
        raise InvalidGraphError(f"the dims {list(old)} cannot be broadcast to {wanted}")
    dim = (1,) * added + old
    wanted[added:] = [own if size == -1 else size for own, size in zip(old, wanted[added:], strict=True)]
    return view(g, x, dim=dim, expanded=wanted)


@tensor_method
def squeeze(g: Subgraph, x: Tensor, axis: object) -> Tensor:
    old = shape_of(x)
    gone = [index for index, size in enumerate(old) if size == 1] if axis is None else axes_of(axis, len(old))
    for index in gone:
        if old[index] != 1:
            raise InvalidGraphError(f"axis {index} has size {old[index]}, so it cannot be squeezed out")
    return view(g, x, dim=[size for index, size in enumerate(old) if index not in gone])


@tensor_method
def unsqueeze(g: Subgraph, x: Tensor, axis: object) -> Tensor:
    old = shape_of(x)
    place = axis_of(axis, len(old) + 1)
    return view(g, x, dim=(*old[:place], 1, *old[place:]))


@tensor_method
def flatten(g: Subgraph, x: Tensor, start_axis: object = 0, end_axis: object = -1) -> Tensor:
    old = shape_of(x)
    first, last = axis_of(start_axis, len(old)), axis_of(end_axis, len(old))
    if first > last:
        raise InvalidGraphError(f"flatten's start axis, {first}, comes after its end axis, {last}")
    return view(g, x, dim=(*old[:first], prod(old[first : last + 1]), *old[last + 1 :]))


@tensor_method
def split(g: Subgraph, x: Tensor, sizes: object, axis: object) -> tuple[Tensor, ...]:
    ranges = list(map(range, shape_of(x)))
    place = axis_of(axis, len(ranges))
    whole = ranges[place]
    if is_sequence(sizes):
        lengths = integers(sizes, "a size")
        if sum(lengths) != len(whole) or min(lengths) < 1:
            raise InvalidGraphError(f"axis {place} has size {len(whole)}, so it cannot be split into {lengths}")
        pieces = [range(end - length, end) for end, length in zip(accumulate(lengths), lengths, strict=True)]
    else:
        if (size := integer(sizes, "a size")) < 1 or len(whole) > size * limits.NODES:
            raise InvalidGraphError(f"axis {place} has size {len(whole)}, so it cannot be split into pieces of {size}")
        pieces = [whole[start : start + size] for start in whole[::size]]
    return tuple(sliced(g, x, [*ranges[:place], piece, *ranges[place + 1 :]]) for piece in pieces)
