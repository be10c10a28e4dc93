"""The scheduler: its passes, in order."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from cudnn_fe._schedule.attention import attention_part
from cudnn_fe._schedule.constants import fold_batch_norms, split_off_constants
from cudnn_fe._schedule.cores import assign
from cudnn_fe._schedule.fusions import fuse
from cudnn_fe._schedule.kernels import kernels_of
from cudnn_fe._schedule.layouts import choose_layouts
from cudnn_fe._schedule.levels import levels_of
from cudnn_fe._schedule.operations import Op, is_op, pruned, writers_of
from cudnn_fe._schedule.parts import Part
from cudnn_fe._schedule.products import fuse_products
from cudnn_fe._schedule.staging import stage_inputs
from cudnn_fe._schedule.support import Support
from cudnn_fe._schedule.translate import translate


class Schedule(NamedTuple):
    """`setup` runs once, and leaves the folded constants that `call` reads. Each is in an order in which it can run."""

    setup: list[Part]
    call: list[Part]


def schedule(support: Support, with_epilogues: bool = True) -> Schedule:
    ops = pruned(translate(support.placed.graph))
    ops = pruned(fold_batch_norms(ops))
    ops = stage_inputs(pruned(assign(choose_layouts(ops), support)))
    setup, call = split_off_constants(ops)
    # Apart, the kernels of the setup build in parallel, and equal ones once.
    return Schedule(_parts(setup, support, False, share_launches=False), _parts(call, support, with_epilogues))


def _parts(ops: Sequence[Op], support: Support, with_epilogues: bool, share_launches: bool = True) -> list[Part]:
    # A kernel reads its constants while earlier kernels run, so what the setup folds is no constant within the setup.
    constants = {x for op in ops for x in op.reads if x.is_constant} - writers_of(ops).keys()
    parts: list[Part] = []
    works = fuse(ops, support, with_epilogues)
    with_attention = [attention_part(x, constants) if is_op(x, "ATTENTION") else x for x in works]
    for level in levels_of(fuse_products(with_attention, constants)):
        parts += [*level.cores, *kernels_of(level.ops, level.stored, constants, share_launches)]
    return pruned(parts)
