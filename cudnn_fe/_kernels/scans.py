"""Loops with a running sum. A team walks along its part of a row in tiles, and each member takes some neighbours.

If a row has several parts, a first launch leaves each part's total in scratch memory.
"""

from __future__ import annotations

import math

from cudnn_fe._graph.loops import Scan
from cudnn_fe._kernels import tuning
from cudnn_fe._kernels.code import WAIT, Section, Steps, all_of, braced, divide_up, power_above, unrolled, when
from cudnn_fe._kernels.elements import INTEGER, real_type
from cudnn_fe._kernels.positions import Counter, Digit, Walk, digits_of, fastest
from cudnn_fe._kernels.teams import WARP
from cudnn_fe._kernels.values import Values, needed_by
from cudnn_fe._kernels.vectors import Vectors

_TOTAL_BYTES = 8  # at the most


class RunningSum:
    """With `side_by_side`, memory runs across the rows, so neighbouring threads belong to different teams."""

    def __init__(self, values: Values, multiprocessors: int) -> None:
        loop, self.values = values.loop, values
        ((self.place, self.scan),) = ((place, x) for place, x in enumerate(loop.values) if isinstance(x, Scan))
        number = values.element(self.scan.input).number
        self.number = number if number == INTEGER else real_type(self.scan.compute_type, [number])

        layout = values.layout(values.largest(values.accesses)[0])
        self.row = Counter("row", digits_of(loop, set(range(len(loop.dim))) - set(loop.reduced), layout))
        self.column = Counter("column", tuple(Digit(axis, loop.dim[axis]) for axis in reversed(loop.reduced)))
        self.side_by_side = fastest(self.row.digits + self.column.digits, layout) in self.row.digits
        walk = Walk((self.column, self.row))
        lanes = 1 if self.side_by_side else math.gcd(values.lanes(values.accesses, walk), self.column.size)
        self.walk = walk._replace(lanes=lanes)
        self.steps = max(tuning.SCAN_ELEMENTS // (1 if self.side_by_side or lanes > 1 else 2) // lanes, 1)
        self.each = self.steps * lanes  # elements of a member in a tile

        abreast = min(power_above(self.row.size), WARP) if self.side_by_side else 1
        self.members = min(power_above(divide_up(self.column.size, self.each)), tuning.BLOCK // abreast)
        self.per_block = max(abreast, tuning.SMALL_BLOCK // self.members)
        self.groups, self.threads = divide_up(self.row.size, self.per_block), self.per_block * self.members
        self.tiles = tiles = divide_up(self.column.size, self.each * self.members)
        if tiles > tuning.UNSPLIT_TILES:
            most_parts = multiprocessors * tuning.BUSY_THREADS // (self.groups * self.threads)
            self.tiles = divide_up(tiles, max(most_parts, 1))
        self.parts = divide_up(tiles, self.tiles)
        self.scratch_bytes = self.groups * self.parts * self.per_block * _TOTAL_BYTES if self.parts > 1 else 0

    def sections(self) -> list[Section]:
        """One for each launch."""
        launches = [self._totals(), self._earlier_parts() + self._sums()] if self.parts > 1 else [self._sums()]
        blocks, shared_bytes = self.groups * self.parts, self.threads * _TOTAL_BYTES
        return [Section(self._place() + lines, blocks, self.threads, shared_bytes) for lines in launches]

    def _place(self) -> list[str]:
        team, member = f"thread / {self.members}", f"thread % {self.members}"
        if self.side_by_side:
            team, member = f"thread % {self.per_block}", f"thread / {self.per_block}"
        return [
            f"const Offset team = {team}, member = {member};",
            f"const Offset group = block % {self.groups}, part = block / {self.groups};",
            f"const Offset row = group * {self.per_block} + team;",
            f"{self.number} carried = 0;",
            WAIT,
        ]

    def _totals(self) -> list[str]:
        lines = self._each_tile(self._terms(f"carried = add(carried, {self.number}(v{self.scan.input}));"))
        return [*lines, f"{self._scan('carried')};", *when("member == 0", [f"{self._total('part')} = carried;"])]

    def _earlier_parts(self) -> list[str]:
        head = f"for (Offset other = member; other < part; other += {self.members})"
        return [*braced(head, [f"carried = add(carried, {self._total('other')});"]), f"{self._scan('carried')};"]

    def _sums(self) -> list[str]:
        own, stores = f"sums[step * {self.walk.lanes} + lane]", self.values.loop.stores
        lines = [f"{self.number} sums[{self.each}] = {{}};", *self._terms(f"{own} = v{self.scan.input};")]
        lines += unrolled("lane", self.each - 1, ["sums[lane + 1] = add(sums[lane], sums[lane + 1]);"])
        lines.append(f"{self.number} total = sums[{self.each - 1}];")
        lines.append(f"const {self.number} before = add(carried, {self._scan('total')});")
        lines.append("carried = add(carried, total);")
        result = self.values.element(self.place).encode(f"add(before, {own})")
        vectors, steps = Vectors(self.values, self.walk, {self.place: result}), self._steps()
        lines += vectors.load(vectors.loads_for(needed_by(stores)), steps) + steps.each(vectors.compute(stores))
        return self._each_tile(lines)

    def _terms(self, use: str) -> list[str]:
        """Does a line for each of the member's terms in the tile."""
        vectors, steps, term = Vectors(self.values, self.walk), self._steps(), self.scan.input
        return braced(
            "", vectors.load(vectors.loads_for([term]), steps) + steps.each(vectors.compute([], [(term, use)]))
        )

    def _each_tile(self, lines: list[str]) -> list[str]:
        return braced(f"for (Offset tile = part * {self.tiles}; tile < (part + 1) * {self.tiles}; ++tile)", lines)

    def _steps(self) -> Steps:
        column = f"const Offset column = (tile * {self.members} + member) * {self.each} + step * {self.walk.lanes};"
        has_row = f"row < {self.row.size}" if self.row.size % self.per_block else ""
        is_even = self.parts * self.tiles * self.members * self.each == self.column.size
        return Steps(self.steps, [column], all_of(has_row, "" if is_even else f"column < {self.column.size}"))

    def _scan(self, variable: str) -> str:
        spacing = self.per_block if self.side_by_side else 1
        return f"scan_in_team<{self.per_block}, {self.members}, {spacing}>({variable}, team, member)"

    def _total(self, part: str) -> str:
        return f"(({self.number}*)scratch)[(group * {self.parts} + {part}) * {self.per_block} + team]"
