"""Makes each product of few rows a kernel of ours, with the norm before it and the pointwise work after it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from itertools import permutations
from math import prod
from typing import TypeGuard

from cudnn_fe._graph import loops
from cudnn_fe._graph.storage import Storage
from cudnn_fe._schedule.kernels import part_of, traces_of
from cudnn_fe._schedule.operations import Neighbours, Op, is_op, pruned, writers_of
from cudnn_fe._schedule.parts import KernelPart, Part
from cudnn_fe._schedule.tracing import Trace, trace
from cudnn_fe._schedule.views import Memory, View

_LONGEST_EPILOGUE = _LONGEST_PREPARATION = 16
_LARGEST_FAN = 48  # operations
_MOST_DOTS = 2  # in one loop, as in a gated activation or a rotary embedding
_MOST_PREPARED = 8192  # elements; every block prepares them all, so more are quicker in a kernel of their own


def fuse_products(works: Sequence[Op | Part], constants: set[Memory]) -> list[Op | Part]:
    """A part takes the place of its last operation. Those that prepare a factor stay, until found to be unread."""
    fuser = _Fuser(works)
    # A residual sum goes to the later of its two products. No product prepares what another's epilogue gives it.
    taken = [fuser.take_fan(work) or fuser.take_epilogue(work) for work in reversed(works) if is_op(work, "DOT")]
    parts: dict[Op | Part, KernelPart] = {
        ops[-1]: part_of(traces, constants, fuser.preparation_for(ops)) for ops, traces in taken
    }
    return pruned([parts.get(work, work) for work in works if work in parts or work not in fuser.taken])


class _Fuser(Neighbours[Op | Part]):
    def __init__(self, works: Sequence[Op | Part]) -> None:
        super().__init__(works)
        self.taken: set[Op] = set()
        self._preparations: dict[Memory, Trace | None] = {}

    def take_epilogue(self, product: Op) -> tuple[list[Op], list[Trace]]:
        for ops in reversed(list(self._epilogues(product))):
            loop = _traced(ops)
            if loop and _multiply_once([loop], product) and self.may_wait(ops, ops[-1]):
                self.taken.update(ops)
                return ops, [loop]
        raise AssertionError("a product alone is always a loop")

    def take_fan(self, product: Op) -> tuple[list[Op], list[Trace]] | None:
        """Several results from the channels of one product, such as rotated queries and what is added to two caches."""
        ops = self._fan(product)
        if not any(op.tag in ("CONCATENATE", "SCATTER") for op in ops):
            return None
        last, writers = self.places[ops[-1]], writers_of(ops)
        outside = {op: [x for x in self.readers[op.result.memory] if x not in ops] for op in ops}
        ends = [op for op in ops if outside[op] or not op.result.memory.is_intermediate]
        alike: defaultdict[Hashable, list[View]] = defaultdict(list)  # loops with the same dots become one
        for loop in (loop for op in ends for loop in traces_of(op, writers)):
            alike[loop.dim, frozenset(loop.visited.get(product.result.memory, ()))] += loop.targets
        traces = [trace(targets, writers, lambda _: False) for targets in alike.values()]
        loaded = {x for loop in traces for x in loop.loaded}
        later = [x for op in ops for x in outside[op]] + [self.overwriters[x] for x in loaded if x in self.overwriters]
        if not loaded.isdisjoint(writers) or any(self.places[x] <= last for x in later):
            return None
        if not _multiply_once(traces, product) or _may_write_over_an_input(ops, traces):
            return None
        self.taken.update(ops)
        return ops, traces

    def preparation_for(self, ops: list[Op]) -> Trace | None:
        """The loop that gives a product, with this epilogue, its left factor. None if it is to load that."""
        left = ops[0].operands[0].memory
        if left not in self._preparations:
            self._preparations[left] = _as_preparation(self._serving_only(left))
        loop = self._preparations[left]
        if loop is None or not self.may_wait(list(loop.ops), ops[-1]):
            return None
        # A caller may put an output in the place of an input, which other blocks would still be reading.
        reads_input = any(not (x.is_intermediate or x.is_constant) for x in loop.loaded)
        return None if reads_input and not all(op.result.memory.is_intermediate for op in ops) else loop

    def _epilogues(self, product: Op) -> Iterator[list[Op]]:
        """Ever longer lists of the operations from the product on, of which only the last has other readers."""
        ops, waiting = [product], set(self.readers[product.result.memory])
        yield ops
        while waiting and len(ops) <= _LONGEST_EPILOGUE and ops[-1].result.memory.is_intermediate:
            op = min(waiting, key=self.places.__getitem__)
            if not self._is_free(op, "POINTWISE"):
                return
            ops, waiting = [*ops, op], waiting - {op}
            if not waiting:
                yield ops
            waiting.update(self.readers[op.result.memory])

    def _fan(self, product: Op) -> list[Op]:
        """It, and what follows from it element by element, up to the first write to each state."""
        ops: list[Op] = []
        waiting: set[Op | Part] = {product}
        while waiting and len(ops) < _LARGEST_FAN:
            waiting.remove(op := min(waiting, key=self.places.__getitem__))
            if is_op(op, "SCATTER") and op not in self.taken and _writes_a_state(op):
                if op.result.memory.previous not in writers_of(ops):  # a kernel's stores have no order
                    ops.append(op)
            elif op is product or self._is_free(op, "POINTWISE", "CONCATENATE"):
                ops.append(op)
                waiting.update(self.readers[op.result.memory])
        return ops

    def _serving_only(self, left: Memory) -> list[Op]:
        """The operations that serve only the left factor, if only products read that."""
        is_private = all(is_op(x, "DOT") and x.operands[1].memory is not left for x in self.readers[left])
        if not is_private or left not in self.writers or left.elements > _MOST_PREPARED:
            return []
        ops: list[Op] = []
        waiting = {self.writers[left]}
        while waiting and len(ops) < _LONGEST_PREPARATION:
            waiting.remove(op := max(waiting, key=self.places.__getitem__))
            is_private = not ops or set(self.readers[op.writes[0]]) <= set(ops)
            if self._is_free(op, "POINTWISE", "REDUCTION") and op.result.memory.is_intermediate and is_private:
                ops.insert(0, op)
                waiting.update(self.writers[x] for x in op.reads if x in self.writers)
        return ops

    def _is_free(self, work: Op | Part, *tags: str) -> TypeGuard[Op]:
        return is_op(work, *tags) and work not in self.taken and not any(x.previous for x in work.writes)


def _writes_a_state(scatter: Op) -> bool:
    """And not a copy that was made for it."""
    tensor = scatter.result.memory.tensor
    return tensor is not None and Storage(tensor).is_state


def _may_write_over_an_input(ops: Sequence[Op], traces: Sequence[Trace]) -> bool:
    """A caller may put a pointwise output in the place of an input, which another loop would still be reading."""
    outputs = [op.result for op in ops if op.tag == "POINTWISE" and not op.result.memory.is_intermediate]
    for writer, reader in permutations(traces, 2):
        inputs = {x for x in reader.loaded if not (x.is_intermediate or x.is_constant)}
        inputs -= set(ops[0].reads)  # no output may overlap a factor anyway
        if any(x.elements >= y.elements for y in outputs if y.memory in writer.visited for x in inputs):
            return True
    return False


def _traced(ops: Sequence[Op]) -> Trace | None:
    """The loop for the last one's result, if that needs none of the others' in memory."""
    writers = writers_of(ops)
    loop = trace([ops[-1].result.squeezed()], writers, lambda _: False)
    return loop if writers.keys().isdisjoint(loop.loaded) else None


def _as_preparation(ops: Sequence[Op]) -> Trace | None:
    """Their loop, if it reduces so few rows that one block can take them all."""
    loop = _traced(ops) if ops else None
    if loop is None or not loop.reduced:
        return None
    rows = prod(size for axis, size in enumerate(loop.dim) if axis not in loop.reduced)
    return loop if rows <= loops.MOST_ROWS else None


def _multiply_once(traces: Sequence[Trace], product: Op) -> bool:
    """Whether each is a loop of a product's kernel, and together they compute no more than the product has."""
    dots = [[x for x in loop.values if isinstance(x, loops.Dot)] for loop in traces]
    computed = sum(len(own) * prod(loop.dim) for loop, own in zip(traces, dots, strict=True))
    return computed <= product.result.elements and all(map(_has_rows_and_channels, traces, dots))


def _has_rows_and_channels(loop: Trace, dots: Sequence[loops.Dot]) -> bool:
    if not 0 < len(dots) <= _MOST_DOTS or loop.reduced:
        return False
    rows = [axis for axis, step in enumerate(dots[0].left.index.stride) if step]
    are_alike = all(x.left == dots[0].left and not any(x.right.index.stride[axis] for axis in rows) for x in dots)
    return are_alike and prod(loop.dim[axis] for axis in rows) <= loops.MOST_ROWS
