"""Writes one loop: from the views that it must fill, back through operations, to memory that it can load."""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from math import copysign, prod
from typing import Any

from cudnn_fe._backend.enums import DataType, PointwiseMode
from cudnn_fe._graph import loops
from cudnn_fe._graph.layout import packed, span
from cudnn_fe._schedule.operations import Op
from cudnn_fe._schedule.reindex import SplitNeeded, carried
from cudnn_fe._schedule.views import COUNTER, Memory, View, coordinate

_MOST_VIEWS = 8  # of one result, that a loop computes before it loads the result instead
_CLOSING = ("SCATTER", "CUMSUM")


class CutNeeded(Exception):
    """The loop reads different inputs of a concatenation, so each of these pieces of its target needs its own."""

    def __init__(self, *pieces: View) -> None:
        self.pieces = pieces


class _AxesNeeded(Exception):
    """The loop lacks the axes that a reduction runs over."""

    def __init__(self, dim: Sequence[int]) -> None:
        self.dim = tuple(dim)


def trace(
    targets: Sequence[View], writers: Mapping[Memory, Op], is_loaded: Callable[[Memory], bool], may_cut: bool = False
) -> Trace:
    """The loop for views of equal dims, with its axes split and added to as the operations need."""
    while True:
        try:
            return Trace(targets, writers, is_loaded, may_cut)
        except SplitNeeded as split:
            targets = [x.split(split.axis, split.outer) for x in targets]
        except _AxesNeeded as more:
            targets = [x.shaped(x.dim + more.dim, x.stride + (0,) * len(more.dim)) for x in targets]


class Trace:
    """Every view in it has the loop's dims. A result that strides cannot follow to its operands is loaded instead.

    `loaded` lists the memories that it reads, and its values number their operands by that list. A loop that scatters
    or scans `is_closed`: it takes no reduction and no other store.
    """

    def __init__(
        self, targets: Sequence[View], writers: Mapping[Memory, Op], is_loaded: Callable[[Memory], bool], may_cut: bool
    ) -> None:
        self.targets, self.dim, self.reduced = targets, targets[0].dim, targets[0].repeated_axes
        self._writers, self._is_loaded, self._may_cut = writers, is_loaded, may_cut
        self._walk = coordinate(self.dim, -1)  # the latest view that repeats nothing: it orders the reduced axes
        self.values: dict[loops.Value, int] = {}
        self.visited: defaultdict[Memory, dict[View, int]] = defaultdict(dict)
        self.loaded: dict[Memory, int] = {}
        self.ops: dict[Op, None] = {}
        self.is_closed = False
        self._picked: dict[View, tuple[View, loops.Pick]] = {}  # where a target's elements really go
        self.results = [self._value(x, is_target=True) for x in targets]

    def loop(self, operands: Mapping[Memory, int]) -> loops.Loop:
        numbers = [operands[memory] for memory in self.loaded]
        values = [_renumbered(x, numbers) for x in self.values]
        stores = []
        for target, value in zip(self.targets, self.results, strict=True):
            place, pick = self._picked.get(target, (target, None))
            stores.append(loops.Store(operands[target.memory], _index(place), value, pick))
        return loops.Loop(self.dim, self.reduced, tuple(values), tuple(stores))

    def _value(self, x: View, is_target: bool = False) -> int:
        known, op = self.visited[x.memory], self._writers.get(x.memory)
        if x not in known:
            self._walk = self._walk if x.repeated_axes else x
            value = None
            if op is not None and (is_target or self._may_inline(op, len(known))):
                value = getattr(self, f"_{op.tag.lower()}")(op, x)
            if op is not None and value is not None:
                self.ops[op] = None
            known[x] = self._read(x) if value is None else value
        return known[x]

    def _may_inline(self, op: Op, views: int) -> bool:
        if op.tag in _CLOSING or (op.tag == "REDUCTION" and self.is_closed):
            return False
        return views < _MOST_VIEWS and not self._is_loaded(op.result.memory)

    def _add(self, value: loops.Value) -> int:
        return self.values.setdefault(value, len(self.values))

    def _operand(self, memory: Memory) -> int:
        return self.loaded.setdefault(memory, len(self.loaded))

    def _load(self, x: View) -> loops.Load:
        return loops.Load(self._operand(x.memory), _index(x))

    def _read(self, x: View) -> int:
        number = x.memory.number
        if x.memory is COUNTER:
            return self._add(_index(x))
        if number is None:
            return self._add(self._load(x))
        if number == 0 and copysign(1, number) < 0:  # as a key, -0.0 is 0.0
            zero = self._add(loops.Number(0.0, x.data_type))
            return self._add(loops.Apply(PointwiseMode.NEG, (zero,), DataType.FLOAT, x.data_type))
        return self._add(loops.Number(number, x.data_type))

    def _cast(self, x: View, data_type: DataType) -> int:
        return self._rounded(self._value(x), x.data_type, data_type)

    def _rounded(self, value: int, own_type: DataType, data_type: DataType) -> int:
        if own_type is data_type:
            return value
        return self._add(loops.Apply(PointwiseMode.IDENTITY, (value,), DataType.FLOAT, data_type))

    def _pointwise(self, op: Op, y: View) -> int | None:
        operands = carried(op.operands, op.result, y, may_split=True)
        if operands is None:
            return None
        options = dict(op.options)
        mode, compute_type = options.pop("mode"), options.pop("compute_data_type")
        if mode is PointwiseMode.IDENTITY:
            return self._cast(operands[0], y.data_type)
        # The first reduction to be reached settles the reduced axes, and the latest has the most work behind it.
        for x in sorted(operands, key=lambda x: -self._writers.get(x.memory, op).node):
            self._value(x)
        inputs = tuple(map(self._value, operands))
        return self._add(loops.Apply(mode, inputs, compute_type, y.data_type, tuple(sorted(options.items()))))

    def _concatenate(self, op: Op, y: View) -> int | None:
        whole, axis, starts = op.result, op.options["axis"], op.options["starts"]
        if (places := carried([coordinate(whole.dim, axis)], whole, y, may_split=True)) is None:
            return None
        (place,) = places
        piece = bisect_right(starts, place.first) - 1
        room = starts[piece + 1] - place.first
        if span(place.dim, place.stride) > room:
            if self.reduced or not self._may_cut:
                return None
            step, cut = max((step, cut) for cut, step in enumerate(place.stride))
            middle, target = min(-(-room // step), self.dim[cut] - 1), self.targets[0]
            raise CutNeeded(target.sliced(cut, 0, middle), target.sliced(cut, middle, self.dim[cut]))
        sources = carried([op.inputs[piece][1]], whole.sliced(axis, *starts[piece : piece + 2]), y, may_split=True)
        return None if sources is None else self._cast(sources[0], y.data_type)

    def _reduction(self, op: Op, y: View) -> int | None:
        """It fits if the loop repeats its result just as often as it has terms. Those axes become the reduced ones."""
        (x,), axes = op.operands, y.repeated_axes
        gone = [axis for axis in x.order if op.result.dim[axis] < x.dim[axis]]
        kept = carried([x.shaped(op.result.dim, x.stride)], op.result, y, may_split=True)
        if kept is not None and not axes and not self.reduced:
            raise _AxesNeeded([x.dim[axis] for axis in reversed(gone)])
        if kept is None or self.reduced not in ((), axes) or prod(x.dim) // op.result.elements != _count(y, axes):
            return None
        own_order = [axis for axis in self._walk.order if axis in axes]
        terms, counts = View(COUNTER, x.dim, packed(x.dim, gone)), View(COUNTER, y.dim, packed(y.dim, own_order))
        if (along := carried([x], terms, counts, may_split=True)) is None:
            return None
        self.reduced = axes
        stride = [outer + inner for outer, inner in zip(kept[0].stride, along[0].stride, strict=True)]
        value = self._value(kept[0].shaped(y.dim, stride))
        position = self._add(_index(counts)) if op.options.get("gives_position") else None
        types = op.options["compute_data_type"], y.data_type
        return self._add(loops.Reduce(op.options["mode"], value, *types, position))

    def _gather(self, op: Op, y: View) -> int | None:
        if (views := carried(op.operands, op.result, y, may_split=True)) is None:
            return None
        x, index = views
        pick = loops.Pick(self._value(index), op.options["size"], op.options["step"])
        return self._rounded(
            self._add(loops.Gather(self._operand(x.memory), _index(x), pick)), x.data_type, y.data_type
        )

    def _dot(self, op: Op, y: View) -> int | None:
        if (views := carried(op.operands, op.result, y, may_split=True)) is None:
            return None
        left, right = map(self._load, views)
        return self._add(loops.Dot(left, right, op.options["depth"], y.data_type))

    def _scatter(self, op: Op, y: View) -> int:
        views = carried([*op.operands, op.options["place"]], op.result, y, may_split=True)
        assert views is not None, "a target is a box within its result"
        index, source, place = views
        self.is_closed = True
        self._picked[y] = place, loops.Pick(self._value(index), op.options["size"], op.options["step"])
        return self._cast(source, y.data_type)

    def _cumsum(self, op: Op, y: View) -> int:
        views = carried([*op.operands, coordinate(op.result.dim, op.options["axis"])], op.result, y, may_split=True)
        assert views is not None, "a target is a box within its result"
        x, along = views
        self.is_closed, self.reduced = True, tuple(axis for axis, step in enumerate(along.stride) if step)
        return self._add(loops.Scan(self._value(x), op.options["compute_data_type"], y.data_type))

    def _resample(self, op: Op, y: View) -> int | None:
        (x, *filters), whole, options = op.operands, op.result, op.options
        still = (0,) * (len(x.dim) - 2)
        starts = [x.shaped(whole.dim, x.stride[:2] + still)]
        starts += [w.shaped(whole.dim, (0, w.stride[0], *still)) for w in filters]
        places = [coordinate(whole.dim, axis) for axis in range(2, len(x.dim))]
        if y.repeated_axes or (views := carried([*starts, *places], whole, y, may_split=True)) is None:
            return None
        axes = []
        for number, place in enumerate(views[len(starts) :]):
            ratios = [options[name][number].as_integer_ratio() for name in ("window", "stride", "pre_padding")]
            taps = (options["dilation"][number], filters[0].stride[number + 2]) if filters else ()
            axes.append(loops.WindowAxis(_index(place), x.dim[number + 2], x.stride[number + 2], *ratios, *taps))
        mode, padding = options["resampling_mode"], options["padding_mode"]
        image = self._operand(x.memory), _index(views[0]), tuple(axes)
        types, gives_position = (options["compute_data_type"], y.data_type), op.outputs[0][0] == "index"
        weights = self._load(views[1]) if filters else None
        return self._add(loops.Resample(mode, padding, *image, *types, gives_position, weights))

    _depthwise = _resample


def _renumbered(x: Any, operands: Sequence[int]) -> Any:
    if isinstance(x, loops.Dot):
        return x._replace(left=_renumbered(x.left, operands), right=_renumbered(x.right, operands))
    if isinstance(x, loops.Resample):
        x = x._replace(filter=_renumbered(x.filter, operands))
    return x._replace(operand=operands[x.operand]) if isinstance(x, loops.Load | loops.Gather | loops.Resample) else x


def _index(x: View) -> loops.Index:
    return loops.Index(x.stride, x.first)


def _count(x: View, axes: Sequence[int]) -> int:
    return prod(x.dim[axis] for axis in axes)
