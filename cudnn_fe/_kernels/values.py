"""What is known of a loop's values and memory before any thread is laid out."""

from __future__ import annotations

import math
from collections.abc import Container, Iterable

from cudnn_fe._backend.enums import DataType
from cudnn_fe._graph.loops import Apply, Gather, Index, Load, Loop, Operand, Pick, Reduce, Resample, Scan, Store, Value
from cudnn_fe._kernels.elements import ELEMENTS, INTEGER, Element
from cudnn_fe._kernels.modes import FUNCTIONS
from cudnn_fe._kernels.positions import Walk, count_of, indices_in

VECTOR_BYTES = 16
Access = Load | Gather | Store


def widest_of(operand: Operand) -> int:
    """The most elements of it that one instruction can move."""
    element = ELEMENTS[operand.data_type]
    return 8 if element.is_packed else max(min(operand.alignment, VECTOR_BYTES) // element.size, 1)


def inputs_of(value: Value) -> tuple[int, ...]:
    if isinstance(value, Reduce) and value.position is not None:
        return value.input, value.position
    if isinstance(value, Reduce | Scan):
        return (value.input,)
    return value.inputs if isinstance(value, Apply) else (value.pick.coordinate,) if isinstance(value, Gather) else ()


def needed_by(stores: Iterable[Store]) -> list[int]:
    return [x for store in stores for x in ((store.value, store.pick.coordinate) if store.pick else (store.value,))]


class Values:
    """A loop with its operands. Values are known by their places in the loop."""

    def __init__(self, loop: Loop, operands: tuple[Operand, ...]) -> None:
        self.loop, self.operands = loop, operands
        self.loads = {place: value for place, value in enumerate(loop.values) if isinstance(value, Load)}
        self.accesses: list[Access] = [*(x for x in loop.values if isinstance(x, Load | Gather)), *loop.stores]
        self.precise = self._precise()

    def __getitem__(self, place: int) -> Value:
        return self.loop.values[place]

    def element(self, place: int) -> Element:
        value = self[place]
        if isinstance(value, Load | Gather):
            return self.stored(value)
        return ELEMENTS[DataType.INT64 if isinstance(value, Index) else value.data_type]

    def stored(self, access: Access | Resample) -> Element:
        return ELEMENTS[self.operands[access.operand].data_type]

    def needed_for(self, wanted: Iterable[int], known: Container[int] = ()) -> list[int]:
        """What must be computed to have the wanted values, in order."""
        needed, waiting = set(), list(wanted)
        while waiting:
            place = waiting.pop()
            if place not in needed and place not in known:
                needed.add(place)
                waiting += inputs_of(self[place])
        return sorted(needed)

    def widest(self, access: Access | Resample) -> int:
        return widest_of(self.operands[access.operand])

    def width(self, access: Access, walk: Walk) -> int:
        width = walk.width(access.index, self.widest(access))
        if isinstance(access, Load) or access.pick is None:
            return width
        return math.gcd(width, access.pick.step, *map(walk.repeats, self._indices_behind(access.pick)))

    def layout(self, access: Access) -> Index:
        """How the access moves through memory. A pick is taken to count up along the axes on which it varies."""
        if isinstance(access, Load) or access.pick is None:
            return access.index
        stride = list(access.index.stride)
        for index in self._indices_behind(access.pick):
            stride = [own or access.pick.step * bool(step) for own, step in zip(stride, index.stride, strict=True)]
        return Index(tuple(stride))

    def largest(self, accesses: Iterable[Access]) -> list[Access]:
        """Those of the accesses that visit the most elements, the widest type first."""
        counts = {access: count_of(self.layout(access), self.loop.dim) for access in accesses}
        most = max(counts.values(), default=0)
        return sorted((access for access in counts if counts[access] == most), key=lambda x: -self.stored(x).size)

    def lanes(self, accesses: list[Access], walk: Walk) -> int:
        """The length of vector that suits the accesses. Scattered stores cost more than scattered loads."""
        walk = walk._replace(lanes=VECTOR_BYTES)
        accesses = self.largest(accesses)
        stores = [x for x in accesses if isinstance(x, Store) and walk.stride(x.index) == 1]
        if any(self.stored(x).is_packed and self.width(x, walk) == 8 for x in stores):
            return 8
        if stores:
            width = min(self.width(store, walk) for store in stores)
        else:
            width = max((self.width(access, walk) for access in accesses), default=1)
        return min([width, *(VECTOR_BYTES // self.stored(access).size for access in accesses)])

    def _indices_behind(self, pick: Pick) -> list[Index]:
        return [index for place in self.needed_for([pick.coordinate]) for index in indices_in(self[place])]

    def _precise(self) -> set[int]:
        """The values whose errors would not vanish in a rounding to 16 bits or fewer."""
        roots = [x.value for x in self.loop.stores if self.stored(x).size > 2 or self.stored(x).number == INTEGER]
        for place, value in enumerate(self.loop.values):
            if self.element(place).number == INTEGER or (isinstance(value, Apply) and FUNCTIONS[value.mode].jumps):
                roots.append(place)
        return set(self.needed_for(roots))
