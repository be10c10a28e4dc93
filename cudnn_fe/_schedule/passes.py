"""The scheduler: its passes, in order."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from cudnn_fe._schedule.constants import fold_batch_norms, split_off_constants
from cudnn_fe._schedule.cores import assign
from cudnn_fe._schedule.fusions import fuse
from cudnn_fe._schedule.kernels import kernels_of
from cudnn_fe._schedule.layouts import choose_layouts
from cudnn_fe._schedule.levels import levels_of
from cudnn_fe._schedule.operations import Op, pruned
from cudnn_fe._schedule.parts import KernelPart, Part
from cudnn_fe._schedule.products import fuse_products
from cudnn_fe._schedule.support import Support
from cudnn_fe._schedule.translate import translate


class Schedule(NamedTuple):
    """`setup` runs once, and leaves the folded constants that `call` reads. Each is in an order in which it can run."""

    setup: list[Part]
    call: list[Part]


def schedule(support: Support, with_epilogues: bool = True) -> Schedule:
    ops = pruned(translate(support.placed.graph))
    ops = pruned(fold_batch_norms(ops))
    ops = pruned(assign(choose_layouts(ops), support))
    setup, call = split_off_constants(ops)
    # Apart, the kernels of the setup build in parallel, and equal ones once.
    once = [_waiting_for_folded(part) for part in _parts(setup, support, False, share_launches=False)]
    return Schedule(once, _parts(call, support, with_epilogues))


def _waiting_for_folded(part: Part) -> Part:
    """A kernel reads constants while earlier kernels run, which in the setup may be writing the folded ones."""
    if not isinstance(part, KernelPart):
        return part
    pairs = zip(part.kernel.operands, part.reads + part.writes, strict=True)
    operands = tuple(operand._replace(is_constant=memory.is_frozen) for operand, memory in pairs)
    return replace(part, kernel=part.kernel._replace(operands=operands))


def _parts(ops: Sequence[Op], support: Support, with_epilogues: bool, share_launches: bool = True) -> list[Part]:
    parts: list[Part] = []
    for level in levels_of(fuse_products(fuse(ops, support, with_epilogues))):
        parts += [*level.cores, *kernels_of(level.ops, level.stored, share_launches)]
    return pruned(parts)
