"""Gives a convolution the channels that the tensor cores read well: whole vectors, and not too few for its taps."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from cudnn_fe._backend.enums import ConvolutionMode
from cudnn_fe._graph.layout import channels_last
from cudnn_fe._graph.placed import PlacedGraph
from cudnn_fe._schedule.indexing import padded
from cudnn_fe._schedule.operations import Emitter, Op
from cudnn_fe._schedule.precision import NARROW
from cudnn_fe._schedule.views import View, fresh

_VECTOR, _WIDE_WINDOW = 8, 5


def with_full_channels(e: Emitter, placed: PlacedGraph) -> Op:
    """The origin, which is a CONV_FPROP, on copies if it needs them."""
    op, a = e.origin, placed.definition.nodes[e.origin.node].attributes
    x, w, y = op.views
    if x.dim[1] != w.dim[1] or not all(z.data_type in NARROW for z in (x, w)):
        return op
    if _is_stem(x, w, a):
        borders = [(before % 2, (before + size) % 2) for before, size in zip(a.pre_padding, w.dim[2:], strict=True)]
        x, w = _by_squares(e, x), _by_squares(e, padded(e, w, [(0, 0), (0, 0), *borders], 0, w))
        before = tuple(-(size // -2) for size in a.pre_padding)
        after = tuple(y.dim[axis] - 1 + w.dim[axis] - x.dim[axis] - before[axis - 2] for axis in (2, 3))
        op = replace(op, options=op.options | {"pre_padding": before, "post_padding": after, "stride": (1, 1)})
    widths = [(0, -size % _VECTOR * (axis == 1)) for axis, size in enumerate(x.dim)]
    return op.on([*(padded(e, z, widths, 0, z.shaped(z.dim, channels_last(z.dim))) for z in (x, w)), y])


def _is_stem(x: View, w: View, a: Any) -> bool:
    """The first convolution of an image has many taps, and each takes as long however few its channels are."""
    is_plain = (*a.stride, *a.dilation) == (2, 2, 1, 1) and a.convolution_mode is ConvolutionMode.CROSS_CORRELATION
    return is_plain and x.dim[1] <= _VECTOR and min(w.dim[2:]) >= _WIDE_WINDOW and not (x.dim[2] % 2 or x.dim[3] % 2)


def _by_squares(e: Emitter, z: View) -> View:
    """Each square of four pixels becomes one pixel."""
    count, channels, height, width = z.dim
    squares, dim = z.split(3, width // 2).split(2, height // 2), (count, 4 * channels, height // 2, width // 2)
    return e.copy(squares, fresh(z.data_type, squares.dim, (1, 5, 3, 4, 2, 0))).shaped(dim, channels_last(dim))
