"""Makes each of cuDNN's operations a part, with the neighbours that the allow-list lets it take."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from math import prod

from cudnn_fe._backend.data_types import BITS, REALS
from cudnn_fe._backend.enums import DataType, PointwiseMode
from cudnn_fe._backend.errors import NotSupportedError
from cudnn_fe._schedule.operations import Neighbours, Op, pruned
from cudnn_fe._schedule.parts import CudnnPart
from cudnn_fe._schedule.precision import NARROW
from cudnn_fe._schedule.reindex import carried
from cudnn_fe._schedule.support import OWN_CORES, Support
from cudnn_fe._schedule.views import COUNTER, View

_LONGEST_PROLOGUE = 3
_MOST_GELUS = 2048  # for each multiprocessor; of more, cuDNN's exact form takes longer than a kernel of ours


def fuse(ops: Sequence[Op], support: Support, with_epilogues: bool) -> list[Op | CudnnPart]:
    """The operations that we generate and cuDNN's parts, in an order in which they can run."""
    fuser = _Fuser(ops, support)
    # A residual sum goes to the later of its two cores, so that the earlier one need not wait.
    for op in reversed(ops):
        if not support.is_generated(op):
            fuser.fuse(op, with_epilogues)
    works = pruned([work for op in ops if (work := fuser.replaced.get(op, op)) is not None])
    for work in works:
        if isinstance(work, Op) and not support.is_generated(work):
            node, reason = support.placed.definition.nodes[work.node], str(support.refusal([work]))
            raise NotSupportedError(f"{node!r} cannot run, alone or fused: {reason.removeprefix(f'{node!r}: ')}")
    return works


class _Fuser(Neighbours[Op]):
    """A part takes the place of its last operation. One in a prologue stays too, until it is found to be unread."""

    def __init__(self, ops: Sequence[Op], support: Support) -> None:
        super().__init__(ops)
        self.support, self.allowed = support, support.allowed
        self.most_gelus = _MOST_GELUS * support.placed.where.multiprocessors
        self.replaced: dict[Op, Op | CudnnPart | None] = {}

    def fuse(self, core: Op, with_epilogues: bool) -> None:
        sources = [self.writers[x] for x in dict.fromkeys(core.reads) if x in self.writers]
        # Some operations, such as dequantizing, have an engine only within the one that reads them.
        stranded = [x for x in sources if not self.support.is_generated(x) and not self.support.accepts(x)]
        prologue = [op for x in dict.fromkeys(core.operands) if core.tag == "MATMUL" for op in self.prologue(x)]
        epilogue = dict(self.epilogue(core)) if with_epilogues else {}
        for before in filter(None, ([*stranded, *prologue, core], prologue and [*stranded, core])):
            for length in range(len(epilogue), -1, -1):
                fusion, taken = [*before, *list(epilogue.values())[:length]], [core, *epilogue][: length + 1]
                if self.may_wait(fusion, taken[-1]) and self.support.accepts(*fusion):
                    self.replaced |= dict.fromkeys(taken)
                    self.replaced[taken[-1]] = CudnnPart(self.support.placed, fusion)
                    return

    def prologue(self, x: View) -> list[Op]:
        """The casts, scales and zero points that widen a factor from 8 bits or fewer, under the core's axes."""
        chain: list[Op] = []
        while len(chain) < _LONGEST_PROLOGUE and x.data_type in REALS and len(x.dim) == 3:
            op = self.writers.get(x.memory)
            if op is None or not x.memory.is_intermediate or not self.may_fuse(op, self.allowed.PROLOGUES):
                break
            moved = _moved(op, op.result, x, scaled_axes=[2])
            full = [view for view in moved.operands if view.dim == x.dim] if moved else []
            if moved is None or len(full) != 1 or not all(y.data_type in REALS for y in moved.operands if y != full[0]):
                break
            chain, x = [moved, *chain], full[0]
        is_narrow = BITS[x.data_type] == 8 and x.data_type in self.allowed.RESULT_TYPES
        return chain if is_narrow else []

    def epilogue(self, core: Op) -> Iterator[tuple[Op, Op]]:
        """Each operation that follows, as it was written and under the core's axes."""
        chain: list[tuple[Op, Op]] = []
        x = core.result
        if core.tag not in self.allowed.TAKE_AN_EPILOGUE or x.data_type not in (*REALS, DataType.INT32):
            return
        # A product of 8-bit factors has a scale for each row too.
        has_row_scales = core.tag == "MATMUL" and BITS[core.operands[0].data_type] == 8
        axes = [1, 2] if has_row_scales and len(x.dim) == 3 else x.order[:1]
        while len(chain) < self.allowed.LONGEST_EPILOGUE and (not chain or x.data_type in REALS):
            if (
                not x.memory.is_intermediate
                or len(self.readers[x.memory]) != 1
                or (moved := self.follower(x, axes)) is None
            ):
                break
            chain.append((self.readers[x.memory][0], moved))
            x = moved.result
        # A kernel of ours that reads the result anyway does the rest for nothing, unless cuDNN can make it narrower.
        is_read_by_kernel = x.memory.is_intermediate and all(map(self.is_kept_for_kernel, self.readers[x.memory]))
        if not is_read_by_kernel or BITS[x.data_type] < BITS[core.result.data_type]:
            yield from chain

    def follower(self, x: View, scaled_axes: Sequence[int]) -> Op | None:
        (op,) = self.readers[x.memory]
        if op in self.replaced or not self.may_fuse(op, self.allowed.EPILOGUES):
            return None
        if op.options["mode"] is PointwiseMode.GELU_FWD and x.data_type in NARROW and x.elements > self.most_gelus:
            return None
        read, *others = {view for view in op.operands if view.memory is x.memory}
        if others or not read.elements == prod(x.dim) == prod(op.result.dim):
            return None
        moved = _moved(op, read.spread(op.result.dim), x, scaled_axes)
        if moved is None or moved.result.data_type not in self.allowed.RESULT_TYPES:
            return None
        return moved if all(y.data_type in REALS or y == x or y.memory.by_value for y in moved.operands) else None

    def is_kept_for_kernel(self, op: Op) -> bool:
        return op not in self.replaced and op.tag not in OWN_CORES and self.support.is_generated(op)

    def may_fuse(self, op: Op, modes: Collection[PointwiseMode]) -> bool:
        if op.tag != "POINTWISE" or op.options["mode"] not in modes or not self.support.is_generated(op):
            return False
        return op.options["compute_data_type"] is DataType.FLOAT and all(x.memory is not COUNTER for x in op.operands)


def _moved(op: Op, old: View, new: View, scaled_axes: Sequence[int]) -> Op | None:
    """The operation under the axes of `new`, which has the elements of `old`.

    Each tensor must be one value, a packed vector along a scaled axis, or laid out as `new` is.
    """
    views = carried(op.views, old, new)
    if views is None:
        return None
    tidy = []
    for x in views:
        is_vector = any(x.elements == new.dim[axis] and x.stride[axis] == 1 for axis in scaled_axes)
        if x.has_strides(new.stride) and not x.memory.by_value:
            tidy.append(x.shaped(new.dim, new.stride))
        elif x.elements == 1 or is_vector:
            tidy.append(x.tidied(new.order))
        else:
            return None
    return op.on(tidy)
