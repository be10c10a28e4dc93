"""What an argument's memory holds during a check, in a form that costs the same at any size."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cudnn_fe._backend.data_types import BITS
from cudnn_fe._backend.enums import DataType
from cudnn_fe._backend.errors import NotSupportedError
from cudnn_fe._graph.storage import Storage
from cudnn_fe._graph.tensor import Tensor_attributes
from cudnn_fe.reference._sample import Box
from cudnn_fe.reference._types import Array, numpy_type, round_to

PERIOD = 8 * 4099  # elements: whole bytes in every type, and a multiple of no usual row


class Uncheckable(NotSupportedError):
    """No data or no expected result can be made for the graph."""


class Contents(NamedTuple):
    """`pattern` repeats from the start of the memory. With `only`, all elements but those at these offsets are zero."""

    pattern: Array
    only: Array | None = None

    def at(self, offsets: Array) -> Array:
        values = self.pattern[offsets % len(self.pattern)]
        return np.asarray(values if self.only is None else np.where(np.isin(offsets, self.only), values, 0))


def holding(x: Tensor_attributes, values: Array | float) -> Contents:
    """Exactly these values, for a small tensor."""
    offsets = offsets_of(x, tuple(map(range, x.dim)))
    pattern = np.zeros(offsets.max() + 1)
    pattern[offsets] = np.reshape(values, x.dim) if np.ndim(values) else values
    return Contents(round_to(pattern, x.get_data_type()))


def offsets_of(x: Tensor_attributes, box: Box, starts: Array | None = None) -> Array:
    """In elements from the start of its memory. `starts` has the offset of each sequence of a ragged tensor."""
    places = np.ix_(*(np.asarray(at, np.int64) for at in box))
    steps = [place * step for place, step in zip(places, x.stride, strict=True)]
    if starts is not None:
        steps[0] = starts[places[0]]
    return np.asarray(sum(steps, np.int64(Storage(x).byte_offset * 8 // BITS[x.get_data_type()])))


def to_bytes(values: Array, data_type: DataType) -> bytes:
    if BITS[data_type] >= 8:
        return values.tobytes()
    bits = np.unpackbits(values.view(np.uint8)[:, None], axis=1, count=BITS[data_type], bitorder="little")
    return np.packbits(bits.ravel(), bitorder="little").tobytes()


def from_bytes(data: bytes, data_type: DataType) -> Array:
    raw = np.frombuffer(data, np.uint8)
    if BITS[data_type] < 8:
        bits = np.unpackbits(raw, bitorder="little").reshape(-1, BITS[data_type])
        raw = np.packbits(bits, axis=1, bitorder="little").ravel()
    return raw.view(numpy_type(data_type))


def runs_of(offsets: Array, page: int = 4096) -> Iterator[tuple[int, int]]:
    """The (start, stop) of each run of pages that has some of the offsets. A copy costs more than a page does."""
    pages = np.unique(offsets // page)
    for run in np.split(pages, np.flatnonzero(np.diff(pages) > 1) + 1):
        yield int(run[0]) * page, int(run[-1] + 1) * page
