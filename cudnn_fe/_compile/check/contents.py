"""What an argument's memory holds during a check, in a form that costs the same at any size."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from cudnn_fe._backend.data_types import BITS
from cudnn_fe._backend.enums import DataType
from cudnn_fe._backend.errors import NotSupportedError
from cudnn_fe._graph.storage import Storage
from cudnn_fe._graph.tensor import Tensor_attributes
from cudnn_fe.reference._sample import Box
from cudnn_fe.reference._types import Array, numpy_type, rounded

PERIOD = 8 * 1031  # elements: whole bytes in every type, and a multiple of no usual row


class Uncheckable(NotSupportedError):
    """No data or no expected result can be made for the graph."""


class Contents:
    """`pattern` repeats from the start of the memory. With `only`, all elements but those at these offsets are zero."""

    def __init__(self, pattern: Array, only: Array | None = None) -> None:
        self.pattern, self.only = pattern, only

    @cached_property
    def _twice(self) -> Array:
        wide = self.pattern.astype(np.float64)
        return np.concatenate([wide, wide])

    def rows(self, starts: Array, count: int, step: int) -> Array:
        """As doubles, `count` elements from each offset on. Copying whole rows is many times quicker than `at`."""
        period, reach = len(self.pattern), (count - 1) * step
        if self.only is not None or reach > period:
            return self.at(starts[..., None] + np.arange(count) * step).astype(np.float64)
        windows = np.ndarray((period, count), np.float64, self._twice, strides=(8, 8 * step))
        return np.asarray(windows[starts % period])

    def at(self, offsets: Array) -> Array:
        values = self.pattern[offsets % len(self.pattern)]
        return np.asarray(values if self.only is None else np.where(np.isin(offsets, self.only), values, 0))


def holding(x: Tensor_attributes, values: Array | float) -> Contents:
    """Exactly these values, for a small tensor."""
    offsets = offsets_of(x, tuple(map(range, x.dim)))
    pattern = np.zeros(offsets.max() + 1)
    pattern[offsets] = np.reshape(values, x.dim) if np.ndim(values) else values
    return Contents(rounded(pattern, x.get_data_type()))


def offsets_of(x: Tensor_attributes, box: Box, starts: Array | None = None) -> Array:
    """In elements from the start of its memory. `starts` has the offset of each sequence of a ragged tensor."""
    offsets = np.asarray(Storage(x).byte_offset * 8 // BITS[x.get_data_type()], np.int64)
    for axis, (at, step) in enumerate(zip(box, x.stride, strict=True)):
        places = np.arange(at.start, at.stop, at.step) if isinstance(at, range) else np.array(at, np.int64)
        offsets = offsets[..., None] + (places * step if axis or starts is None else starts[places])
    return offsets


def to_bytes(values: Array, data_type: DataType) -> bytes:
    """Of values as `rounded` gives them."""
    if data_type is DataType.BFLOAT16:
        return (values.view(np.uint32) >> 16).astype(np.uint16).tobytes()
    if BITS[data_type] >= 8:
        return values.tobytes()
    bits = np.unpackbits(values.view(np.uint8)[:, None], axis=1, count=BITS[data_type], bitorder="little")
    return np.packbits(bits.ravel(), bitorder="little").tobytes()


def from_bytes(data: bytes, data_type: DataType) -> Array:
    if data_type is DataType.BFLOAT16:
        return (np.frombuffer(data, np.uint16).astype(np.uint32) << 16).view(np.float32)
    raw = np.frombuffer(data, np.uint8)
    if BITS[data_type] < 8:
        bits = np.unpackbits(raw, bitorder="little").reshape(-1, BITS[data_type])
        raw = np.packbits(bits, axis=1, bitorder="little").ravel()
    return raw.view(numpy_type(data_type))


def runs_of(offsets: Array, page: int) -> list[tuple[int, int]]:
    """The (start, stop) of each run of pages that has some of the offsets. A copy costs more than a page does."""
    pages = offsets // page
    is_wanted = np.zeros(pages.max(initial=0) + 3, bool)
    is_wanted[pages + 1] = True
    edges = (np.flatnonzero(is_wanted[1:] != is_wanted[:-1]) * page).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))
