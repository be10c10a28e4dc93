"""Groups operations into fusions: each joins one whose result it reads, if cuDNN has an engine for the two."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import NoReturn

from cudnn_fe._backend.errors import NotSupportedError
from cudnn_fe._graph.builder import definition_of
from cudnn_fe._schedule.elementwise import MOST_PIECES, forms, moved
from cudnn_fe._schedule.parts import CudnnSupport, Op, Part
from cudnn_fe._schedule.views import Memory, View

_MOST_OPERATIONS = 24  # each question is about the whole fusion, so its size bounds the time for a node
_TAKE_AN_EPILOGUE = ("POINTWISE", "MATMUL", "CONV_FPROP", "CONV_DGRAD", "LAYERNORM", "RMSNORM")
_TAKE_A_PROLOGUE = ("MATMUL", "REDUCTION")


@dataclass(eq=False)
class _Group:
    ops: list[Op]
    members: set[Op]  # as they were before they took the group's axes
    place: int  # groups read only from those of an earlier place
    has_engine: bool = True
    is_read: bool = False
    cores: list[Op] = field(default_factory=list)


def fuse(ops: Sequence[Op], support: CudnnSupport, eagerly: bool = True) -> list[Part]:
    """Parts that all have an engine, in an order in which they can run. Unless `eagerly`, few are fusions."""
    fuser = _Fuser(ops, support)
    for op in ops:
        if not (fuser.rescue(op) or (eagerly and fuser.join(op))):
            fuser.start(op)
    groups = sorted(fuser.groups, key=lambda group: group.place)
    for group in groups:
        if not group.has_engine:
            fuser.fail(group.ops[0], str(support.refusal(group.ops)))
    return [Part(support.placed, group.ops, fuser.unstored(group.ops, group.members)) for group in groups]


class _Fuser:
    def __init__(self, ops: Sequence[Op], support: CudnnSupport) -> None:
        self.support, self.places = support, count()
        self.groups: set[_Group] = set()
        self.readers: dict[Memory, set[Op]] = defaultdict(set)
        self.writers: dict[Memory, list[_Group]] = defaultdict(list)
        self.shared: set[Memory] = set()  # written by several operations, or in pieces
        written: set[Memory] = set()
        for op in ops:
            for memory in op.reads:
                self.readers[memory].add(op)
            for _, view in op.outputs:
                (self.shared if view.memory in written else written).add(view.memory)

    def unstored(self, ops: Sequence[Op], members: set[Op]) -> set[Memory]:
        results = (view.memory for op in ops for _, view in op.outputs if view.memory.is_intermediate)
        return {x for x in results if self.readers[x] and self.readers[x] <= members}

    def sources(self, op: Op) -> list[_Group]:
        """The groups that it reads from, the latest first."""
        return sorted({group for memory in op.reads for group in self.writers[memory]}, key=lambda x: -x.place)

    def start(self, op: Op) -> None:
        if op.tag != "POINTWISE":
            return self.enter(op, _Group([op], set(), next(self.places), self.support.accepts([op])))
        reason = f"its tensors' layouts differ so that it would take more than {MOST_PIECES} kernels"
        for pieces in forms(op):
            if (refusal := next(filter(None, (self.support.refusal([piece]) for piece in pieces)), None)) is None:
                self.shared.update([op.result.memory] * (len(pieces) > 1))
                for piece in pieces:
                    self.enter(op, _Group([piece], set(), next(self.places)))
                return None
            reason = str(refusal)
        self.fail(op, reason)

    def enter(self, op: Op, group: _Group) -> None:
        for source in self.sources(op):
            source.is_read |= source is not group
        for _, view in op.outputs:
            self.writers[view.memory].append(group)
        self.groups.add(group)
        group.members.add(op)
        group.cores += [op] * (op.tag != "POINTWISE")

    def join(self, op: Op) -> bool:
        sources = self.sources(op)
        # A group can wait for a later one only if nothing waits for it. Products come first, as they hide more.
        free = [group for group in sources if group is sources[0] or not group.is_read]
        for group in sorted(free, key=lambda group: not group.cores):
            for ops in self.fusions(group, op):
                if self.is_sound(ops, op, group) and self.support.accepts(
                    ops, self.unstored(ops, group.members | {op})
                ):
                    group.ops, group.place = ops, group.place if group is sources[0] else next(self.places)
                    self.enter(op, group)
                    return True
        return False

    def rescue(self, op: Op) -> bool:
        """Some operations, such as dequantizing, have an engine only within the one that reads them."""
        stranded = [group for group in self.sources(op)[::-1] if not group.has_engine and not group.is_read]
        ops, members = [x for group in stranded for x in group.ops] + [op], {op}.union(*(x.members for x in stranded))
        if not stranded or not self.support.accepts(ops, self.unstored(ops, members)):
            return False
        self.groups.difference_update(stranded)
        group = _Group(ops, members, next(self.places))
        self.writers.update({view.memory: [group] for x in ops[:-1] for _, view in x.outputs})
        self.enter(op, group)
        return True

    def fusions(self, group: _Group, op: Op) -> Iterator[list[Op]]:
        """The group's operations and this one, under axes that they can share."""
        core = group.cores[-1].tag if group.cores else "POINTWISE"
        if len(group.ops) >= _MOST_OPERATIONS:
            return
        results = {x.result.memory: x.result for x in group.ops if x.result.memory not in self.shared}
        for read in dict.fromkeys(view for _, view in op.inputs if view.memory in results):
            written = results[read.memory]
            if op.tag == "POINTWISE" and core in _TAKE_AN_EPILOGUE:
                strict = len(written.dim) != 3 or core not in ("POINTWISE", "MATMUL")
                if last := moved(op, read, written, strict):
                    yield [*group.ops, last]
            elif op.tag in _TAKE_A_PROLOGUE and not group.cores:
                prologue = [moved(x, written, read, len(read.dim) > 3) for x in group.ops]
                if all(prologue):
                    yield [*filter(None, prologue), op]

    def is_sound(self, ops: Sequence[Op], op: Op, group: _Group) -> bool:
        """Within a fusion, a result is read only as it was written, and only a product's epilogue stores several."""
        written: dict[Memory, View] = {view.memory: view for x in ops for _, view in x.outputs}
        if any(written.get(view.memory, view) != view for x in ops for view in x.views):
            return False
        if any(view.memory in written and view.memory in self.shared for _, view in op.inputs):
            return False
        unstored = self.unstored(ops, group.members | {op})
        if op.tag == "MATMUL" or any("NORM" in core.tag for core in group.cores):
            return all(x.result.memory in unstored for x in ops[:-1])
        return True

    def fail(self, op: Op, reason: str) -> NoReturn:
        node = definition_of(self.support.placed.graph).nodes[op.node]
        raise NotSupportedError(f"{node!r} cannot run, alone or fused: {reason.removeprefix(f'{node!r}: ')}")
