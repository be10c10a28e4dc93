"""Copies a small input that every layer reads, such as a position. A call's new address then changes one launch."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from cudnn_fe._graph.storage import Storage
from cudnn_fe._schedule.operations import Emitter, Op, writers_of
from cudnn_fe._schedule.views import Memory, View

_ONE_LAUNCH_EACH = ("SCATTER", "ATTENTION", "SDPA")
_MANY_READERS, _MOST_BYTES = 8, 1 << 16


def stage_inputs(ops: Sequence[Op]) -> list[Op]:
    launches = [op for op in ops if op.tag in _ONE_LAUNCH_EACH]
    readers = Counter(x.memory for op in launches for x in op.operands)
    written = writers_of(ops)
    wanted = {x for x, count in readers.items() if count >= _MANY_READERS and x not in written and _is_small_input(x)}
    if not wanted:
        return list(ops)
    copies: dict[Memory, Memory] = {}
    staged: list[Op] = []
    for op in ops:
        for old in (x for x in op.reads if x in wanted and x not in copies):
            # The copy counts to a node that does not work in place, so its kernel may write no output over the input.
            e = Emitter(next(x for x in launches if old in x.reads))
            copies[old] = Memory(old.data_type, old.elements)
            e.copy(*(View(x, (old.elements,), (1,)) for x in (old, copies[old])))
            staged += e.ops
        staged.append(op.on([x._replace(memory=copies.get(x.memory, x.memory)) for x in op.views]))
    return staged


def _is_small_input(x: Memory) -> bool:
    """Constants and state keep their addresses."""
    is_input = x.tensor is not None and Storage(x.tensor).array is None and not Storage(x.tensor).is_state
    return is_input and x.is_plain and not x.by_value and x.size <= _MOST_BYTES
