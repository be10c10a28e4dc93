"""Turns a level's operations into as few kernels as it can.

Each stored result is traced to a loop of its own. Loops that share work are then merged, and loops that need nothing
from each other share a kernel.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from math import prod

from cudnn_fe._graph.layout import overlapping_axes
from cudnn_fe._graph.loops import Kernel, Operand, Preparation
from cudnn_fe._schedule.operations import Op, writers_of
from cudnn_fe._schedule.parts import KernelPart
from cudnn_fe._schedule.reindex import SplitNeeded, carried
from cudnn_fe._schedule.tracing import CutNeeded, Trace, trace
from cudnn_fe._schedule.views import Memory, View

# These bound the time to compile one kernel, and its number of parameters.
_MOST_WEIGHT, _REDUCTION_WEIGHT = 64, 4  # of the operations behind one result
_MOST_VALUES = 256  # of a loop that takes on another's stores
_MOST_HOSTS = 4  # that a loop is offered to
_MOST_LOOPS, _MOST_OPERANDS = 64, 128  # of a kernel with several loops
_MOST_UNRELATED = 32  # operations in a kernel, beyond which it takes only loops that share memory with it


def kernels_of(
    ops: Sequence[Op], stored: set[Memory], constants: set[Memory], share_launches: bool
) -> list[KernelPart]:
    """In an order in which they can run."""
    tracer = _Tracer(ops)
    return [
        part_of(traces, constants)
        for independent in tracer.by_depth(stored)
        for traces in _launches(tracer.merged(independent), share_launches)
    ]


def traces_of(op: Op, writers: Mapping[Memory, Op], barriers: Container[Memory] = ()) -> Iterator[Trace]:
    """The loops that together fill its result."""
    pieces, cuts = _pieces(op)[::-1], 0
    while pieces:
        try:
            yield trace([pieces.pop().squeezed()], writers, barriers.__contains__, cuts < _MOST_LOOPS)
        except CutNeeded as cut:
            pieces += reversed(cut.pieces)
            cuts += 1


class _Tracer:
    def __init__(self, ops: Sequence[Op]) -> None:
        self.ops, self.writers, self.barriers = ops, writers_of(ops), _barriers(ops)

    def by_depth(self, stored: set[Memory]) -> list[list[Trace]]:
        """Loops for the stored results and for those that the loops load. Each loads only from earlier lists."""
        traced: dict[Memory, list[Trace]] = {}
        wanted = set(stored)
        for op in reversed(self.ops):
            if op.result.memory in wanted:
                traced[op.result.memory] = list(traces_of(op, self.writers, self.barriers))
                wanted.update(x for loop in traced[op.result.memory] for x in loop.loaded)
        depths: dict[Memory, int] = {}
        lists: defaultdict[int, list[Trace]] = defaultdict(list)
        for memory, traces in reversed(traced.items()):
            own = [max((depths[x] + 1 for x in loop.loaded if x in self.writers), default=0) for loop in traces]
            for loop, depth in zip(traces, own, strict=True):
                earlier = {x for x in loop.visited if depths.get(x, depth) < depth}
                is_wasteful = not earlier <= loop.loaded.keys()
                lists[depth].append((is_wasteful and self.retraced(loop.targets, earlier | set(loop.loaded))) or loop)
            depths[memory] = max(own)
        return [lists[depth] for depth in sorted(lists)]

    def retraced(self, targets: Sequence[View], loaded: set[Memory]) -> Trace | None:
        """A loop that loads these memories, if it needs no other result from memory."""
        loop = trace(targets, self.writers, loaded.__contains__)
        is_complete = all(x in loaded or x not in self.writers for x in loop.loaded)
        return loop if is_complete and all(x.repeated_axes in ((), loop.reduced) for x in loop.targets) else None

    def merged(self, traces: Sequence[Trace]) -> list[Trace]:
        """Each loop gives its store to an earlier one that visits the same memory, if it fits that one's axes."""
        hosts: list[Trace] = []
        visitors: defaultdict[Memory, list[int]] = defaultdict(list)
        for guest in sorted(traces, key=lambda x: bool(x.reduced))[::-1]:  # reductions, and then the latest
            shared = [x for x in guest.visited if x.elements > 1 or x in self.writers]
            for index in sorted({index for x in shared for index in visitors[x][-_MOST_HOSTS:]})[-_MOST_HOSTS:]:
                if both := self.joined(hosts[index], guest):
                    hosts[index] = both
                    break
            else:
                index = len(hosts)
                hosts.append(guest)
            for memory in shared:
                visitors[memory].append(index)
        return hosts

    def joined(self, host: Trace, guest: Trace) -> Trace | None:
        if host.is_closed or guest.is_closed or len(host.values) + len(guest.values) > _MOST_VALUES:
            return None
        for targets in _placements(host, guest):
            both = self.retraced(targets, {*host.loaded, *guest.loaded})
            # A reduction may not make a loop longer than it was.
            if both and prod(both.dim) == prod(host.dim):
                return both
        return None


def _placements(host: Trace, guest: Trace) -> Iterator[list[View]]:
    """The targets of both under the host's axes, wherever a memory that both visit pairs their positions off."""
    (target,) = guest.targets
    pairs = [(old, new) for x, views in guest.visited.items() for old in views for new in host.visited.get(x, ())]
    for old, new in sorted(pairs, key=lambda pair: -pair[0].elements)[:_MOST_HOSTS]:
        targets = list(host.targets)
        while True:
            try:
                placed = carried([target], old, new, may_split=True)
                break
            except SplitNeeded as split:
                new, *targets = (x.split(split.axis, split.outer) for x in (new, *targets))
        if placed and placed[0].elements == target.elements and not _overlaps(placed[0]):
            yield targets + placed


def _overlaps(x: View) -> bool:
    """Whether it visits an element twice, other than along its repeated axes."""
    moving = x.tidied(x.order).squeezed()
    return len(moving.dim) > 8 or overlapping_axes(moving.dim, moving.stride) is not None


def _barriers(ops: Sequence[Op]) -> set[Memory]:
    """Results that are always loaded: those with much work behind them, and some that a reduction would repeat."""
    reduced: set[Memory] = set()
    for op in reversed(ops):
        if op.tag in ("REDUCTION", "CUMSUM") or (op.result.memory in reduced and op.tag == "POINTWISE"):
            reduced.update(op.reads)
    barriers: set[Memory] = set()
    behind: dict[Memory, set[Op]] = {}
    for op in ops:
        sources = [behind.get(x, set()) for x in op.reads]
        work = {op}.union(*([max(sources, key=len)] if op.tag == "CONCATENATE" else sources))
        weight = sum(_REDUCTION_WEIGHT if x.tag == "REDUCTION" else 1 for x in work)
        if weight >= _MOST_WEIGHT or (op.tag in ("CONCATENATE", "DEPTHWISE") and op.result.memory in reduced):
            barriers.add(op.result.memory)
        else:
            behind[op.result.memory] = work
    return barriers


def _pieces(op: Op) -> list[View]:
    """The views to fill. The user may promise that an input of a concatenation is in its place already."""
    if op.tag != "CONCATENATE":
        return [op.result]
    pieces = [op.result.sliced(op.options["axis"], *bounds) for bounds in pairwise(op.options["starts"])]
    index = op.options.get("in_place_index")
    if index is not None and len(pieces) > 1:
        tensors = [x.memory.tensor for x in (op.operands[index], op.result)]
        if all(x is not None and not x.is_virtual for x in tensors):
            del pieces[index]
    return pieces


def _launches(traces: Iterable[Trace], share: bool) -> Iterator[list[Trace]]:
    shared: list[Trace] = []
    operands: set[Memory] = set()
    for loop in traces:
        if loop.reduced or not share:
            yield [loop]
            continue
        own = {*loop.loaded, *(x.memory for x in loop.targets)}
        is_busy = operands.isdisjoint(own) and sum(len(x.ops) for x in shared) >= _MOST_UNRELATED
        if shared and (is_busy or len(shared) == _MOST_LOOPS or len(operands | own) > _MOST_OPERANDS):
            yield shared
            shared, operands = [], set()
        shared.append(loop)
        operands |= own
    if shared:
        yield shared


def part_of(traces: Sequence[Trace], constants: set[Memory], preparation: Trace | None = None) -> KernelPart:
    """What a `preparation` stores stays within the kernel."""
    every = [preparation, *traces] if preparation else traces
    own = [preparation.targets[0].memory] if preparation else []
    reads = list(dict.fromkeys(memory for loop in every for memory in loop.loaded if memory not in own))
    writes = list(dict.fromkeys(x.memory for loop in traces for x in loop.targets))
    numbers = {memory: index for index, memory in enumerate(reads + writes + own)}
    prepared = Preparation(preparation.loop(numbers), own[0].data_type, own[0].elements) if preparation else None
    ops = sorted({op: None for loop in every for op in loop.ops}, key=lambda op: op.node)
    kernel = Kernel(operands_of(reads, writes, constants), tuple(x.loop(numbers) for x in traces), prepared)
    return KernelPart(ops, kernel, reads, writes)


def operands_of(reads: Sequence[Memory], writes: Sequence[Memory], constants: set[Memory]) -> tuple[Operand, ...]:
    loaded = [Operand(x.data_type, x.alignment, x.by_value, x in constants) for x in reads]
    return (*loaded, *(Operand(x.data_type, x.alignment) for x in writes))
