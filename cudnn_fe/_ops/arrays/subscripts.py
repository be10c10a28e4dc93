"""`x[key]`, by NumPy's rules. Integers, slices, None and `...` give a view; a tensor or a negative step, a look-up."""

from __future__ import annotations

from cudnn_fe._backend.enums import DataType
from cudnn_fe._backend.errors import ArgumentTypeError, InvalidGraphError, OutOfRangeError
from cudnn_fe._graph.eager import tensor_method
from cudnn_fe._graph.tensor import Tensor_attributes as Tensor
from cudnn_fe._ops.arrays.arguments import integer, shape_of
from cudnn_fe._ops.arrays.shapes import sliced, view

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from cudnn_fe._graph.registry import Subgraph


@tensor_method
def subscript(g: Subgraph, x: Tensor, key: object) -> Tensor:
    shape, given = shape_of(x), list(key) if isinstance(key, tuple) else [key]
    ranges: list[range] = []  # of each axis of x
    dim: list[int] = []
    reversed_axes, look_ups = [], []  # by the axes of `dim`
    for item in _spelled_out(given, len(shape)):
        if item is None:
            dim.append(1)
            continue
        axis, size = len(ranges), shape[len(ranges)]
        if isinstance(item, Tensor):
            look_ups.append((len(dim), item))
            item = slice(None)
        if not isinstance(item, slice):
            ranges.append(_element(item, axis, size))
            continue
        own = _range(item, axis, size)
        if own.step < 0 and len(own) > 1:
            reversed_axes.append(len(dim))
        ranges.append(own[::-1] if own.step < 0 else own)
        dim.append(len(own))
    if len(look_ups) > 1:
        raise InvalidGraphError("an index can have only one tensor; for more, see Graph.gather")

    if not (reversed_axes or look_ups) or tuple(dim) != shape:
        x = sliced(g, x, ranges, dim=dim)
    for axis in reversed_axes:
        x = _take(g, x, axis, g.arange(dim[axis] - 1, -1, -1))
    for axis, index in look_ups:
        x = _take(g, x, axis, index)
        if axis and _are_apart(given):
            order = list(range(x.ndim))
            x = view(g, x, axes=order[axis : axis + index.ndim] + order[:axis] + order[axis + index.ndim :])
    return x


def _spelled_out(items: list[Any], rank: int) -> list[Any]:
    """With a slice for each axis that an ellipsis or the end of the key stands for."""
    places = [place for place, item in enumerate(items) if item is Ellipsis]
    count = sum(item is not None for item in items) - len(places)
    if len(places) > 1:
        raise OutOfRangeError("an index can have only one ellipsis")
    if count > rank:
        raise OutOfRangeError(f"the index names {count} axes, but the tensor has rank {rank}")
    place = places[0] if places else len(items)
    return [*items[:place], *[slice(None)] * (rank - count), *items[place + 1 :]]


def _element(item: Any, axis: int, size: int) -> range:
    if isinstance(item, (list, tuple)) or getattr(item, "shape", ()) != ():
        raise ArgumentTypeError(f"an index cannot have the {type(item).__name__} {item!r:.60}; see Graph.constant")
    index = integer(item, "an index that is no slice, tensor, None or ellipsis")
    if not -size <= index < size:
        raise OutOfRangeError(f"index {index} is out of range for axis {axis}, which has size {size}")
    return range(index % size, index % size + 1)


def _range(item: slice, axis: int, size: int) -> range:
    start, stop, step = (x if x is None else integer(x, "a slice's bound") for x in (item.start, item.stop, item.step))
    if step == 0:
        raise InvalidGraphError("the step of a slice cannot be 0")
    if not (own := range(size)[start:stop:step]):
        raise InvalidGraphError(f"{item} is empty on axis {axis}, which has size {size}; no tensor can be empty")
    return own


def _are_apart(items: list[Any]) -> bool:
    """NumPy puts the axes of an index array first, unless the integers of the key stand right beside it."""
    places = [at for at, x in enumerate(items) if not (x is None or x is Ellipsis or isinstance(x, slice))]
    return places[-1] - places[0] >= len(places)


def _take(g: Subgraph, x: Tensor, axis: int, index: Tensor) -> Tensor:
    if index.dtype in (DataType.BYTE_BOOLEAN, DataType.BOOLEAN):
        raise ArgumentTypeError("a mask cannot be an index, since the result's dims would vary; see Graph.where")
    if axis == 0:
        return g.embedding(x, index)
    before, own, after = x.shape[:axis], shape_of(index), x.shape[axis + 1 :]
    count = index.get_volume()
    spread = view(g, index, dim=(*[1] * len(before), count, *[1] * len(after)), expanded=(*before, count, *after))
    taken = g.gather(x, axis, spread)
    return taken if len(own) == 1 else view(g, taken, dim=before + own + after)
