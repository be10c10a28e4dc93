"""The source that loads, computes and stores one vector of a loop's positions.

In the source, value 3 is loaded into `in3`, has the bits `b3`, and is the number `v3`.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from cudnn_fe._backend.enums import PointwiseMode
from cudnn_fe._graph.loops import Apply, Gather, Index, Load, Number, Resample, Store
from cudnn_fe._kernels.code import WAIT, Steps, scaled, unrolled
from cudnn_fe._kernels.elements import INTEGER, literal
from cudnn_fe._kernels.modes import applied
from cudnn_fe._kernels.positions import Walk
from cudnn_fe._kernels.resample import resampled
from cudnn_fe._kernels.values import Values, inputs_of, needed_by


class Vectors:
    """Writes source for one walk through a loop. `known` has the bits at `lane` of values that come from elsewhere."""

    def __init__(self, values: Values, walk: Walk, known: Mapping[int, str] | None = None) -> None:
        self.values, self.walk, self.known = values, walk, dict(known or {})

    def loads_for(self, wanted: Iterable[int]) -> dict[int, Load]:
        needed = self.values.needed_for(wanted, self.known)
        return {place: self.values.loads[place] for place in needed if place in self.values.loads}

    def load(self, loads: Mapping[int, Load], steps: Steps) -> list[str]:
        """Asks for everything before anything is used, so that the loads overlap."""
        return self.declare(loads, steps) + steps.each(self.fetch(loads))

    def declare(self, loads: Mapping[int, Load], steps: Steps) -> list[str]:
        lines = []
        for place, load in loads.items():
            width, lanes = self._chunk(load)
            chunk = self.values.stored(load).chunk(width)
            lines.append(f"{chunk} in{place}[{steps.length}][{self.walk.lanes // lanes}];")
        return lines

    def fetch(self, loads: Mapping[int, Load]) -> list[str]:
        """Does the loads for one `step`."""
        lines = []
        for place, load in loads.items():
            _, lanes = self._chunk(load)
            count = self.walk.lanes // lanes
            offset = self.walk.offset(load.index, scaled("chunk", lanes) if count > 1 else "")
            lines += unrolled("chunk", count, [f"in{place}[step][chunk].load(p{load.operand}, {offset});"])
        return lines

    def load_around_wait(self, loads: Mapping[int, Load], steps: Steps) -> list[str]:
        constants, others = self.constants_apart(loads)
        return [*self.load(constants, steps), WAIT, *self.load(others, steps)]

    def constants_apart(self, loads: Mapping[int, Load]) -> tuple[dict[int, Load], dict[int, Load]]:
        constants = {place: load for place, load in loads.items() if self.values.operands[load.operand].is_constant}
        return constants, {place: load for place, load in loads.items() if place not in constants}

    def held_bytes(self, load: Load) -> int:
        """What one vector of the load takes in registers."""
        width, lanes = self._chunk(load)
        return self.walk.lanes // lanes * max(width * self.values.stored(load).size, 4)

    def compute(self, stores: Sequence[Store], uses: Sequence[tuple[int, str]] = ()) -> list[str]:
        """Does the stores for one `step`. Each use is a value, and a line that needs it at each `lane`."""
        before, each_lane, after = [], [], []
        for place in self._used([*needed_by(stores), *(place for place, _ in uses)]):
            value, element = self.values[place], self.values.element(place)
            if isinstance(value, Resample) and place not in self.known:
                before += resampled(f"resampled{place}", value, self.values, self.walk)
            if isinstance(value, Gather) and place not in self.known:
                width, (coordinate, size, step) = self.values.width(value, self.walk), value.pick
                where = f"p{value.operand}, {self.walk.offset(value.index, 'lane')}, v{coordinate}, {size}, {step}"
                before.append(f"{element.chunk(width)} picked{place};")
                each_lane.append(f"if (lane % {width} == 0) load_picked(picked{place}, {where});")
            each_lane.append(f"const {element.bits} b{place} = {self._bits(place)};")
            each_lane.append(f"const {element.number} v{place} = {element.decode(f'b{place}')};")
        for number, store in enumerate(stores):
            element, width = self.values.stored(store), self.values.width(store, self.walk)
            count = self.walk.lanes // width
            is_same = element.codec == self.values.element(store.value).codec
            bits = f"b{store.value}" if is_same else element.encode(f"v{store.value}")
            offset = self.walk.offset(store.index, scaled("chunk", width) if count > 1 else "")
            before.append(f"{element.chunk(width)} out{number}[{count}];")
            each_lane.append(f"out{number}[lane / {width}].set(lane % {width}, {bits});")
            line = f"out{number}[chunk].store(p{store.operand}, {offset});"
            if store.pick:
                coordinate, size, step = store.pick
                before.append(f"i64 at{number}[{count}];")
                each_lane.append(f"at{number}[lane / {width}] = v{coordinate};")
                where = f"p{store.operand}, {offset}, at{number}[chunk], {size}, {step}"
                line = f"store_picked(out{number}[chunk], {where});"
            after += unrolled("chunk", count, [line])
        return before + unrolled("lane", self.walk.lanes, each_lane + [line for _, line in uses]) + after

    def _used(self, wanted: list[int]) -> list[int]:
        needed = self.values.needed_for(wanted, self.known)
        return sorted({*wanted, *needed, *(x for place in needed for x in inputs_of(self.values[place]))})

    def _chunk(self, load: Load) -> tuple[int, int]:
        """How many elements one instruction loads, and how many lanes they serve."""
        width = self.values.width(load, self.walk)
        return width, width * self.walk.repeats(load.index)

    def _bits(self, place: int) -> str:
        value, element = self.values[place], self.values.element(place)
        if place in self.known:
            return self.known[place]
        if isinstance(value, Load):
            width, lanes = self._chunk(value)
            return f"in{place}[step][lane / {lanes}].get(lane % {width})"
        if isinstance(value, Gather):
            return f"picked{place}.get(lane % {self.values.width(value, self.walk)})"
        if isinstance(value, Index):
            return f"SignedOffset({self.walk.offset(value, 'lane')})"
        if isinstance(value, Number):
            is_whole = isinstance(value.value, int) and element.number == INTEGER
            return element.encode(literal(value.value, INTEGER if is_whole else "double"))
        if isinstance(value, Resample):
            return element.encode(f"resampled{place}[lane]")
        assert isinstance(value, Apply), "a reduction is known before it is used"
        inputs = [self.values.element(x) for x in value.inputs]
        if value.mode is PointwiseMode.IDENTITY and inputs[0].codec == element.codec:
            return f"b{value.inputs[0]}"
        is_quick = place not in self.values.precise
        return element.encode(applied(value, [f"v{x}" for x in value.inputs], [x.number for x in inputs], is_quick))
