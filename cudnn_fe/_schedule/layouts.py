"""Keeps images channels-last from the first convolution on, so that each is converted at most once."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from math import prod

from cudnn_fe._backend.data_types import REALS
from cudnn_fe._graph.layout import channels_last, is_ordered
from cudnn_fe._schedule.operations import Emitter, Op
from cudnn_fe._schedule.reindex import carried
from cudnn_fe._schedule.views import Memory, View

_CONVOLUTIONS = ("CONV_FPROP", "CONV_DGRAD", "CONV_WGRAD")
_KEEP_THE_LAYOUT = ("POINTWISE", "CONCATENATE", "PAD", "RESAMPLE", "BATCHNORM", "BATCHNORM_INFERENCE", "INSTANCENORM")


def choose_layouts(ops: Sequence[Op]) -> list[Op]:
    layouts = _Layouts(ops)
    return [new for op in ops for new in layouts.lay_out(op)]


class _Layouts:
    def __init__(self, ops: Sequence[Op]) -> None:
        self.reads: defaultdict[Memory, set[View]] = defaultdict(set)
        for op in ops:
            for x in op.operands:
                self.reads[x.memory].add(x)
        self.moved: dict[View, View] = {}  # reads of results that have been given another layout
        self.copies: dict[View, View] = {}
        self.images: set[Memory] = set()  # what comes from a convolution

    def lay_out(self, op: Op) -> list[Op]:
        e = Emitter(op)
        operands, (result, *others) = [self.moved.get(x, x) for x in op.operands], op.views[len(op.inputs) :]
        is_plain = all(x.memory.is_plain for x in op.views)
        if is_plain and op.tag in _CONVOLUTIONS and all(x.data_type in REALS for x in operands):
            operands, result = [self.converted(e, x) for x in operands], self.relaid(result)
            written = _as_image(result)
            e.ops.append(op.on([*operands, written]))
            if written.memory is not result.memory:
                self.copies[result] = written
                e.copy(written, result)
            self.images.add(result.memory)
            return e.ops
        if is_plain and op.tag in _KEEP_THE_LAYOUT and any(self.is_image(x, op) for x in operands):
            operands, result = [self.copies.get(x, x) for x in operands], self.relaid(result)
            self.images.add(result.memory)
        return [op.on([*operands, result, *others])]

    def is_image(self, x: View, op: Op) -> bool:
        is_full = x.dim == op.result.dim if op.tag == "POINTWISE" else len(x.dim) == len(op.result.dim)
        return is_full and x.memory in self.images and _is_channels_last(self.copies.get(x, x))

    def converted(self, e: Emitter, x: View) -> View:
        if x not in self.copies:
            self.copies[x] = image = _as_image(x)
            if image.memory is not x.memory:
                e.copy(x, image)
        return self.copies[x]

    def relaid(self, result: View) -> View:
        """An intermediate becomes channels-last, if strides can still say what each reader reads."""
        image = _as_image(result)
        if image.memory is result.memory or not result.memory.is_intermediate:
            return result
        reads = {x: carried([image], result, x) for x in self.reads[result.memory]}
        moved = {x: new[0] if new[0].repeated_axes else new[0].tidied(new[0].order) for x, new in reads.items() if new}
        if len(moved) < len(reads):
            return result
        self.moved |= moved
        return image


def _is_channels_last(x: View) -> bool:
    return is_ordered(x.dim, x.stride, channels_last) and not x.repeated_axes and not x.memory.by_value


def _as_image(x: View) -> View:
    """Itself if it is channels-last, and else an intermediate that is."""
    stride = channels_last(x.dim)
    if not _is_channels_last(x):
        return View(Memory(x.data_type, prod(x.dim)), x.dim, stride)
    return x.shaped(x.dim, stride) if x.has_strides(stride) else x
