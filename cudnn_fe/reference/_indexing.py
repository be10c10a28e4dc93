from __future__ import annotations

from typing import Any

import numpy as np

from cudnn_fe.reference._evaluate import meaning
from cudnn_fe.reference._types import Array, round_to, widen


@meaning("GATHER")
def gather(a: Any, x: Array, index: Array) -> Array:
    is_inside = _is_inside(index, x.shape[a.axis])
    return np.where(is_inside, x[_places(index * is_inside, a.axis)], 0)


@meaning("EMBEDDING")
def embedding(a: Any, table: Array, index: Array) -> Array:
    is_inside = _is_inside(index, len(table))
    rows = np.array(table[index * is_inside])
    rows[~is_inside] = 0
    return rows


@meaning("SCATTER")
def scatter(a: Any, x: Array, index: Array, source: Array) -> Array:
    """Of several values for one place, the last stays."""
    is_inside = _is_inside(index, x.shape[a.axis])
    if source.size > 1:
        source = source[tuple(map(slice, index.shape))]
    else:
        source = np.broadcast_to(source.reshape(()), index.shape)
    data_type = a.Y.get_data_type()  # one may hold integers and the other reals, so they meet in Y's type
    y = round_to(x, data_type)
    y[tuple(place[is_inside] for place in _places(index, a.axis))] = round_to(source[is_inside], data_type)
    return widen(y, data_type)


@meaning("INDEX_COPY")
def index_copy(a: Any, x: Array, index: Array, source: Array) -> Array:
    along = index.reshape(-1, *[1] * (x.ndim - a.axis - 1))
    return scatter(a, x, np.broadcast_to(along, (*x.shape[: a.axis], len(index), *x.shape[a.axis + 1 :])), source)


@meaning("ARANGE")
def arange(a: Any) -> Array:
    return np.asarray(a.start + a.step * np.arange(a.Y.dim[0]))


@meaning("PAD")
def pad(a: Any, x: Array) -> Array:
    data_type = a.Y.get_data_type()
    x, value = (widen(round_to(values, data_type), data_type) for values in (x, np.asarray(a.value)))
    return np.asarray(np.pad(x, a.widths, constant_values=value))


@meaning("ARGMAX")
def argmax(a: Any, x: Array) -> Array:
    return np.asarray(x.argmax(a.axis)).reshape(a.Y.dim)


@meaning("CUMSUM")
def cumsum(a: Any, x: Array) -> Array:
    return np.asarray(x.cumsum(a.axis))


def _is_inside(index: Array, size: int) -> Array:
    return (-size <= index) & (index < size)


def _places(index: Array, axis: int) -> tuple[Array, ...]:
    """Each position's coordinates, with its index for that on the axis."""
    places = np.indices(index.shape)
    places[axis] = index
    return tuple(places)
