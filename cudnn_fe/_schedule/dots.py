"""Turns a matrix product of few rows into dot products of ours. cuDNN's tiles are made for many more rows."""

from __future__ import annotations

from collections.abc import Mapping

from cudnn_fe._backend.data_types import REALS
from cudnn_fe._backend.enums import DataType, PointwiseMode
from cudnn_fe._graph.loops import MOST_ROWS
from cudnn_fe._schedule.operations import Emitter, Op
from cudnn_fe._schedule.precision import NARROW
from cudnn_fe._schedule.reindex import carried
from cudnn_fe._schedule.views import Memory, View, fresh

_WIDENED = (DataType.INT8, DataType.UINT8, DataType.FP8_E4M3, DataType.FP8_E5M2)
_DEEPEST = 1 << 16  # a few blocks would be left with all the work


def add_dots(e: Emitter, a: View, b: View, c: View, writers: Mapping[Memory, Op]) -> bool:
    """Adds c = a @ b for views of one rank, if our kernel suits them."""
    b, scale = _before_widening(b, writers) or (b, None)
    has_types = a.data_type in NARROW and b.data_type in (a.data_type, *_WIDENED)
    if not has_types or a.memory.by_value or b.memory.by_value:
        return False
    depth, rank = a.dim[-1], len(c.dim)
    left, right = a.sliced(rank - 1, 0, 1).spread(c.dim), b.sliced(rank - 2, 0, 1).spread(c.dim)
    if left.elements > MOST_ROWS or depth > _DEEPEST or any(map(all, zip(left.stride, right.stride, strict=True))):
        return False
    if depth > 1 and b.stride[-2] != 1:
        if not b.memory.is_frozen:  # the copy would be made at each call
            return False
        right = _first_terms(e, b, rank - 2).spread(c.dim)
    if depth > 1 and a.stride[-1] != 1:
        left = _first_terms(e, a, rank - 1).spread(c.dim)
    sums = c if scale is None else fresh(e.real, c.dim, c.order)
    e.add("DOT", [("a", left), ("b", right)], [("c", sums)], depth=depth)
    if scale is not None:
        e.pointwise("MUL", sums, scale.sliced(rank - 2, 0, 1), out=c)
    return True


def _first_terms(e: Emitter, x: View, axis: int) -> View:
    """Of a copy in which the terms along the axis are neighbours."""
    dim = tuple(1 if other != axis and other in x.repeated_axes else size for other, size in enumerate(x.dim))
    order = [axis, *(other for other in reversed(range(len(dim))) if other != axis)]
    return e.copy(x.shaped(dim, x.stride), fresh(x.data_type, dim, order)).sliced(axis, 0, 1)


def _before_widening(b: View, writers: Mapping[Memory, Op]) -> tuple[View, View | None] | None:
    """The weights of 8 bits that were cast to give `b`, and the scale for each channel that they were multiplied by."""
    scale = None
    while b.data_type in REALS and (op := writers.get(b.memory)) and op.tag == "POINTWISE":
        operands, mode = carried(op.operands, op.result, b), op.options["mode"]
        if operands is None or any(x.memory.is_overwritten or not x.memory.is_plain for x in operands):
            return None
        if mode is PointwiseMode.MUL and scale is None and op.options["compute_data_type"] is DataType.FLOAT:
            scale, b = sorted(operands, key=lambda x: x.stride[-2])
            if scale.stride[-2] or scale.data_type not in REALS:
                return None
        elif mode is PointwiseMode.IDENTITY:
            (b,) = operands
        else:
            return None
    return (b, scale) if b.data_type in _WIDENED else None
