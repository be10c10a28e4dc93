"""Makes a small depthwise convolution a window of ours, as pooling is. The work after it then joins its kernel."""

from __future__ import annotations

from math import prod

from cudnn_fe._backend.data_types import REALS
from cudnn_fe._backend.enums import ConvolutionMode, PaddingMode
from cudnn_fe._graph.placed import PlacedGraph
from cudnn_fe._schedule.operations import Emitter
from cudnn_fe._schedule.views import fresh

_MOST_TAPS = 64
_MOST_TERMS = 400_000  # for each multiprocessor; neighbouring windows share no loads, which tells once the GPU is full


def add_depthwise(e: Emitter, placed: PlacedGraph) -> bool:
    """Adds the origin, which is a CONV_FPROP, if our kernel suits it."""
    (x, w, y), a = e.origin.views, placed.definition.nodes[e.origin.node].attributes
    is_depthwise = x.dim[1] == y.dim[1] > w.dim[1] == 1 and a.convolution_mode is ConvolutionMode.CROSS_CORRELATION
    if not is_depthwise or not all(z.data_type in REALS and not z.memory.by_value for z in (x, w, y)):
        return False
    taps = prod(w.dim[2:])
    if taps > _MOST_TAPS or taps * prod(y.dim) > _MOST_TERMS * placed.where.multiprocessors:
        return False
    by_tap = e.copy(w, fresh(w.data_type, w.dim, [0, *range(len(w.dim) - 1, 0, -1)]))
    geometry = {"window": w.dim[2:], "stride": a.stride, "pre_padding": a.pre_padding, "dilation": a.dilation}
    geometry |= {"resampling_mode": None, "padding_mode": PaddingMode.ZERO_PAD}
    e.add("DEPTHWISE", [("x", x), ("w", by_tap)], [("y", y)], **geometry)
    return True
