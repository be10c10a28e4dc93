"""Orders the work of a loop with reduced axes into stages, each of which visits every position once."""

from __future__ import annotations

from typing import NamedTuple

from cudnn_fe._backend.enums import DataType, PointwiseMode, ReductionMode
from cudnn_fe._graph.loops import Apply, Index, Reduce, Store
from cudnn_fe._kernels.positions import indices_in
from cudnn_fe._kernels.values import Values, inputs_of


class Stage(NamedTuple):
    """What can be done once the reductions of the earlier stages are known."""

    row_values: list[int]  # those that are the same along a row
    row_stores: list[Store]
    stores: list[Store]
    reductions: dict[int, Reduce]

    @property
    def wanted(self) -> list[int]:
        """The values that the visit computes at each position."""
        return [store.value for store in self.stores] + [x for y in self.reductions.values() for x in inputs_of(y)]


class Correction(NamedTuple):
    """Turns a part's total, taken about the part's `own` result of an earlier reduction, into one about the row's."""

    earlier: int
    expression: str


_VARIANCE = "{total} + {count} * ({own} - {whole}) * ({own} - {whole})"
_SOFTMAX = "{own} == -infinity() && {own} < {whole} ? 0 : {total} * exp({own} - {whole})"


def stages_of(values: Values) -> list[Stage]:
    loop = values.loop

    def moves(index: Index) -> bool:
        return any(index.stride[axis] and loop.dim[axis] > 1 for axis in loop.reduced)

    depths: dict[int, int] = {}
    varying: set[int] = set()
    for place in values.needed_for(store.value for store in loop.stores):
        value = values[place]
        depths[place] = max((depths[x] for x in inputs_of(value)), default=0) + isinstance(value, Reduce)
        follows = not isinstance(value, Reduce) and varying.intersection(inputs_of(value))
        if follows or any(map(moves, indices_in(value))):
            varying.add(place)
    stages = [Stage([], [], [], {}) for _ in range(max(depths.values()) + 1)]
    for place, depth in depths.items():
        if isinstance(value := values[place], Reduce):
            stages[depth - 1].reductions[place] = value
        elif place not in varying:
            stages[depth].row_values.append(place)
    for store in loop.stores:
        stage = stages[depths[store.value]]
        (stage.stores if moves(store.index) or store.value in varying else stage.row_stores).append(store)
    return stages


def store_last(stages: list[Stage]) -> None:
    """Where each visit loads its inputs anew, only the last may store, since an output may be an input's memory."""
    visits = [stage for stage in stages if stage.wanted]
    for stage in visits[:-1]:
        visits[-1].stores.extend(stage.stores)
        stage.stores.clear()


def corrections(values: Values, first: Stage, second: Stage) -> dict[int, Correction]:
    """With these, the parts of a row do two stages before they meet. Empty unless all of the second stage has one."""
    found = {place: _correction(values, value, first) for place, value in second.reductions.items()}
    complete = {place: correction for place, correction in found.items() if correction}
    return complete if len(complete) == len(found) and not second.stores else {}


def _correction(values: Values, value: Reduce, first: Stage) -> Correction | None:
    """Knows sums of (x - mean(x))^2 and of exp(x - max(x)), where nothing is rounded to a narrow type on the way."""
    term = values[value.input]
    if value.mode not in (ReductionMode.ADD, ReductionMode.AVG) or not isinstance(term, Apply):
        return None
    difference = values[term.inputs[0]]
    if not isinstance(difference, Apply) or difference.mode is not PointwiseMode.SUB:
        return None
    x, earlier = difference.inputs
    centre = first.reductions.get(earlier)
    if centre is None or centre.input != x:
        return None
    if not {term.data_type, difference.data_type, centre.data_type} <= {DataType.FLOAT, DataType.DOUBLE}:
        return None
    if centre.mode is ReductionMode.AVG and term.mode is PointwiseMode.MUL and term.inputs[0] == term.inputs[1]:
        return Correction(earlier, _VARIANCE)
    if centre.mode is ReductionMode.MAX and term.mode is PointwiseMode.EXP:
        return Correction(earlier, _SOFTMAX)
    return None
