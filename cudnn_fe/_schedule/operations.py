"""Operations on views, which is what every pass reads and writes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from math import prod
from typing import Any, Generic, Protocol, TypeGuard, TypeVar

from cudnn_fe._backend.enums import DataType, PointwiseMode, ReductionMode
from cudnn_fe._schedule.views import Memory, View, fresh, number

Ports = list[tuple[str, View]]
Named = dict[str, View]
_OF_ONE_ELEMENT = {"AMAX": "ABS", "NORM1": "ABS", "NORM2": "ABS"}


@dataclass(eq=False)
class Op:
    """`node` is the index of the node that it comes from, and `label` what `explain` calls it.

    Ports and options go by their keywords.
    """

    tag: str
    node: int
    label: str
    inputs: Ports
    outputs: Ports
    options: dict[str, Any]

    @property
    def operands(self) -> list[View]:
        return [view for _, view in self.inputs]

    @property
    def result(self) -> View:
        return self.outputs[0][1]

    @property
    def views(self) -> list[View]:
        return [view for _, view in self.inputs + self.outputs]

    @property
    def reads(self) -> list[Memory]:
        offsets = [x.memory.ragged_offset.memory for x in self.views if x.memory.ragged_offset]
        return [view.memory for _, view in self.inputs] + offsets + [x.previous for x in self.writes if x.previous]

    @property
    def writes(self) -> list[Memory]:
        return [view.memory for _, view in self.outputs]

    def on(self, views: Sequence[View]) -> Op:
        """The same operation on other views."""
        ports = [(port, view) for (port, _), view in zip(self.inputs + self.outputs, views, strict=True)]
        return replace(self, inputs=ports[: len(self.inputs)], outputs=ports[len(self.inputs) :])


class Emitter:
    """Collects the operations that stand for one, the `origin`."""

    def __init__(self, origin: Op) -> None:
        self.origin = origin
        self.ops: list[Op] = []
        types = [origin.options.get("compute_data_type"), *(view.data_type for view in origin.views)]
        self.real = DataType.DOUBLE if DataType.DOUBLE in types else DataType.FLOAT

    def add(self, tag: str, inputs: Ports, outputs: Ports, label: str = "", **options: Any) -> View:
        options = {"compute_data_type": self.real} | options
        self.ops.append(Op(tag, self.origin.node, label or self.origin.label, inputs, outputs, options))
        return outputs[0][1]

    def pointwise(self, mode: str, *operands: View | float, out: View | None = None, label: str = "") -> View:
        """By default the result is a real intermediate, laid out as the largest operand is."""
        views = [x if isinstance(x, View) else number(x, self.real) for x in operands]
        if out is None:
            raised = [x.at_rank(max(len(x.dim) for x in views)) for x in views]
            dim = tuple(max(sizes) for sizes in zip(*(x.dim for x in raised), strict=True))
            out = fresh(self.real, dim, max(raised, key=lambda x: x.elements).order)
        inputs = [(f"in_{index}", view) for index, view in enumerate(views)]
        return self.add("POINTWISE", inputs, [("out_0", out)], label, mode=PointwiseMode[mode])

    def copy(self, x: View, out: View) -> View:
        return self.pointwise("IDENTITY", x, out=out, label="copy")

    def concatenate(self, pieces: Sequence[View], out: View, axis: int, **options: Any) -> View:
        starts = [0, *accumulate(x.dim[axis] for x in pieces)]
        return self.add("CONCATENATE", [("x", x) for x in pieces], [("y", out)], axis=axis, starts=starts, **options)

    def reduce(self, mode: str, x: View, axes: Iterable[int]) -> View:
        gone = set(axes)
        dim = tuple(1 if axis in gone else size for axis, size in enumerate(x.dim))
        return self.reduce_into(mode, x, fresh(self.real, dim, x.order))

    def reduce_into(self, mode: str, x: View, out: View) -> View:
        if prod(x.dim) > prod(out.dim):
            return self.add("REDUCTION", [("x", x)], [("y", out)], mode=ReductionMode[mode])
        if mode == "MUL_NO_ZEROS":
            return self.pointwise("BINARY_SELECT", x, 1.0, x, out=out)
        return self.pointwise(_OF_ONE_ELEMENT.get(mode, "IDENTITY"), x, out=out)


class Work(Protocol):
    """An operation or a part."""

    @property
    def reads(self) -> list[Memory]: ...
    @property
    def writes(self) -> list[Memory]: ...


_Work = TypeVar("_Work", bound=Work)


def is_op(work: Work, *tags: str) -> TypeGuard[Op]:
    return isinstance(work, Op) and work.tag in tags


def pruned(works: Sequence[_Work]) -> list[_Work]:
    """Those that the outputs need."""
    live: list[_Work] = []
    read: set[Memory] = set()
    for work in reversed(works):
        if any(memory in read or not memory.is_intermediate for memory in work.writes):
            live.append(work)
            read.update(work.reads, (x.previous for x in work.writes if x.previous))
    return live[::-1]


def readers_of(works: Iterable[_Work]) -> defaultdict[Memory, list[_Work]]:
    readers = defaultdict(list)
    for work in works:
        for memory in dict.fromkeys(work.reads):
            readers[memory].append(work)
    return readers


def overwriters_of(works: Iterable[_Work]) -> dict[Memory, _Work]:
    return {memory.previous: work for work in works for memory in work.writes if memory.previous}


def writers_of(works: Iterable[_Work]) -> dict[Memory, _Work]:
    return {memory: work for work in works for memory in work.writes}


class Neighbours(Generic[_Work]):
    """Who reads, writes and overwrites each memory, and where each work stands."""

    def __init__(self, works: Sequence[_Work]) -> None:
        self.readers, self.writers, self.overwriters = readers_of(works), writers_of(works), overwriters_of(works)
        self.places = {work: place for place, work in enumerate(works)}

    def may_wait(self, ops: Sequence[Op], last: _Work) -> bool:
        """Whether all that the operations read is still there at the place of the last one."""
        writes = [self.overwriters[x] for op in ops for x in op.reads if x in self.overwriters]
        return all(self.places[write] > self.places[last] for write in writes)
