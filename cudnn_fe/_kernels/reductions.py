"""Loops with reduced axes.

Each thread combines its own elements into `total3` for value 3, and then the team combines its threads. Where a row has
several parts, they meet in scratch memory, after their cluster's barrier or in another launch. The bits of a value that
is the same along a row are kept in `row3`.
"""

from __future__ import annotations

from cudnn_fe._graph.loops import Reduce
from cudnn_fe._kernels import tuning
from cudnn_fe._kernels.code import WAIT, Section, Steps, all_of, braced, divide_up, scaled, unrolled, when
from cudnn_fe._kernels.modes import COMBINATIONS, total_type
from cudnn_fe._kernels.positions import Walk
from cudnn_fe._kernels.stages import Stage, corrections, stages_of
from cudnn_fe._kernels.teams import form_teams
from cudnn_fe._kernels.values import VECTOR_BYTES, Values
from cudnn_fe._kernels.vectors import Vectors

_HELD_ELEMENTS = 64  # of a row, that a thread keeps in registers
_HELD_BYTES = 256  # the same, over all operands
_BLOCK_HELD_BYTES = 160 << 10  # of the 256 KiB of registers that a block can have
_SIZES = {"float": 4, "double": 8, "i64": 8}


class Reduction:
    def __init__(self, values: Values, sm: int, multiprocessors: int) -> None:
        self.values, self.stages = values, stages_of(values)
        self.teams = teams = form_teams(values, sum(bool(x.wanted) for x in self.stages), sm, multiprocessors)
        self.reductions = {place: value for stage in self.stages for place, value in stage.reductions.items()}
        self.numbers = {
            x: total_type(value, values.element(value.input).number) for x, value in self.reductions.items()
        }
        self.slot = "lane" if teams.side_by_side else "0"
        row_values = [*self.reductions, *(place for stage in self.stages for place in stage.row_values)]
        self.vectors = Vectors(values, teams.walk, {place: f"row{place}[{self.slot}]" for place in row_values})
        can_correct = teams.parts > 1 and len(self.stages) > 2
        self.corrections = corrections(values, *self.stages[:2]) if can_correct else {}

        widest = max(map(_SIZES.__getitem__, self.numbers.values()), default=0)
        self.room_bytes = teams.row_lanes * teams.warps * teams.per_block * widest * (teams.warps > 1)
        self.rooms_used = 0
        self.partials_bytes = divide_up(teams.parts * teams.row.size * widest, VECTOR_BYTES) * VECTOR_BYTES
        self.scratch_bytes = self.partials_bytes * len(self.reductions) * (teams.parts > 1)

    def sections(self) -> list[Section]:
        """One for each launch. A launch ends where parts must meet, unless they are a cluster."""
        count = len(self.stages)
        if self.teams.parts == 1 or self.teams.is_cluster:
            return [self._launch(range(count))]
        starts = [number for number in range(count) if not (number == 1 and self.corrections)]
        return [self._launch(range(start, stop)) for start, stop in zip(starts, [*starts[1:], count], strict=True)]

    def _launch(self, visited: range) -> Section:
        """The stages before the visited ones have left their partial totals in scratch memory."""
        teams = self.teams
        wanted = [place for number in visited for place in self.stages[number].wanted]
        parts = teams.parts if wanted else 1
        lines, is_held = self._start(parts, wanted)
        for number, stage in enumerate(self.stages[: visited.stop]):
            if number == 1 and self.corrections:
                if number in visited:
                    lines += self._corrected_visit(stage, is_held)
                if visited.stop == 2:
                    break
                lines += ["sync_cluster();"] * teams.is_cluster
                lines += self._gather(self.stages[0]) + self._row_work(1, 2 in visited) + self._gather(stage)
                continue
            lines += self._row_work(number, number in visited)
            if number in visited:
                lines += self._visit(stage, is_held)
            if teams.parts == 1:
                lines += self._results(stage, str(teams.column.size))
            elif stage.reductions and not (number == 0 and self.corrections):
                if number + 1 < visited.stop:
                    lines += ["sync_cluster();"] * teams.is_cluster + self._gather(stage)
        threads = teams.members * teams.per_block
        return Section(lines, teams.groups * parts, threads, 2 * self.room_bytes, parts if teams.is_cluster else 1)

    def _start(self, parts: int, wanted: list[int]) -> tuple[list[str], bool]:
        """Finds the thread's place, and loads what stays in registers. Also says whether that is the whole part."""
        teams, values = self.teams, self.values
        team, member = f"thread % {teams.per_block}", f"thread / {teams.per_block}"
        if not teams.side_by_side:
            team, member = f"thread / {teams.members}", f"thread % {teams.members}"
        group, part = f"block / {parts}", f"block % {parts}"
        if teams.side_by_side and not teams.is_cluster:  # so that neighbouring blocks read neighbouring memory
            group, part = f"block % {teams.groups}", f"block / {teams.groups}"
        row = scaled(f"({group} * {teams.per_block} + team)", teams.row_lanes)
        lines = [f"const Offset team = {team}, member = {member}, part = {part};"]
        if teams.row.size % (
            teams.row_lanes * teams.per_block
        ):  # a spare team repeats the first row, and stores nothing
            lines += [f"const bool has_row = {row} < {teams.row.size};", f"const Offset row = has_row ? {row} : 0;"]
        else:
            lines += ["const bool has_row = true;", f"const Offset row = {row};"]
        lines += [f"{values.element(x).bits} row{x}[{teams.row_lanes}];" for x in self.vectors.known]
        lines += [f"{number} total{x}[{teams.row_lanes}];" for x, number in self.numbers.items()]

        loads = self.vectors.loads_for(wanted)
        room = min(_HELD_BYTES, _BLOCK_HELD_BYTES // (teams.members * teams.per_block))
        held_bytes = teams.steps * sum(map(self.vectors.held_bytes, loads.values()))
        is_held = held_bytes <= room and teams.steps * teams.lanes <= min(_HELD_ELEMENTS, room // 4)
        rows = self._row_vectors([])
        row_constants, row_others = rows.constants_apart(
            {x: values.loads[x] for x in self.vectors.known if x in values.loads}
        )
        constants, others = self.vectors.constants_apart(loads if is_held else {})
        steps = self._steps(teams.steps, "0")
        lines += [*rows.load(row_constants, Steps()), *self.vectors.load(constants, steps), WAIT]
        return lines + self.vectors.load(others, steps) + rows.load(row_others, Steps()), is_held

    def _steps(self, count: int, first: str) -> Steps:
        teams = self.teams
        vector = scaled(f"(({first} + step) * {teams.members} + member)", teams.column_lanes)
        inside = f"column < {teams.column.size}" if teams.part_size * teams.parts > teams.column.size else ""
        return Steps(count, [f"const Offset column = part * {teams.part_size} + {vector};"], inside)

    def _row_vectors(self, unknown: list[int] | None = None) -> Vectors:
        known = {place: f"row{place}[lane]" for place in self.vectors.known if place not in (unknown or ())}
        return Vectors(self.values, Walk((self.teams.row,), self.teams.row_lanes), known)

    def _row_work(self, number: int, with_stores: bool) -> list[str]:
        stage = self.stages[number]
        uses = [(place, f"row{place}[lane] = b{place};") for place in stage.row_values]
        lines = Steps().each(self._row_vectors(stage.row_values).compute([], uses))
        if with_stores:
            lines += when("has_row && member == 0 && part == 0", self._row_vectors().compute(stage.row_stores))
        return lines

    def _visit(self, stage: Stage, is_held: bool) -> list[str]:
        """Visits the team's part of the row, and leaves its totals with each member, and in scratch if parts meet."""
        teams, lines, uses = self.teams, [], []
        for place, value in stage.reductions.items():
            combination, total = COMBINATIONS[value.mode], f"total{place}[{self.slot}]"
            term = combination.term.format(x=f"{self.numbers[place]}(v{value.input})")
            lines += self._clear(place, value)
            uses.append((value.input, f"{total} = {combination.combiner}::combine({total}, {term});"))
        work = when("has_row", self.vectors.compute(stage.stores, uses))
        if is_held:
            lines += self._steps(teams.steps, "0").each(work)
        elif work:
            loads = self.vectors.loads_for(stage.wanted)
            batch = tuning.STREAM_STEPS * (2 if teams.lanes < 4 else 1)
            whole = teams.steps - teams.steps % batch
            steps, last = self._steps(batch, "first"), self._steps(teams.steps - whole, str(whole))
            if whole:
                head = f'_Pragma("unroll 1") for (Offset first = 0; first < {whole}; first += {batch})'
                lines += braced(head, self.vectors.load(loads, steps) + steps.each(work))
            if last.count:
                lines += braced("", self.vectors.load(loads, last) + last.each(work))
        for place, value in stage.reductions.items():
            lines.append(self._combine(place, value))
            if teams.parts > 1:
                partial = self._partial(place, "part")
                lines += when("has_row && member == 0", self._each_row(f"{partial} = total{place}[lane];"))
        return lines

    def _corrected_visit(self, stage: Stage, is_held: bool) -> list[str]:
        """The second stage, with the part's own results in the place of the row's."""
        return self._results(self.stages[0], f"larger<Offset>({self._count('part')}, 1)") + self._visit(stage, is_held)

    def _gather(self, stage: Stage) -> list[str]:
        """Combines the parts' totals. Every block of a row does so, in the same order."""
        teams, lines, updates = self.teams, [], []
        for place, value in stage.reductions.items():
            term = self._partial(place, "other")
            if correction := self.corrections.get(place):
                earlier, count = correction.earlier, self._count("other")
                own = self._result(earlier, self._partial(earlier, "other"), f"larger<Offset>({count}, 1)")
                decode = self.values.element(earlier).decode
                term = correction.expression.format(
                    total=term, count=count, own=decode(own), whole=decode(f"row{earlier}[lane]")
                )
            combiner, total = COMBINATIONS[value.mode].combiner, f"total{place}[lane]"
            lines += self._clear(place, value)
            updates.append(f"{total} = {combiner}::combine({total}, {self.numbers[place]}({term}));")
        place_line = f"const Offset other = step * {teams.members} + member;"
        steps = Steps(divide_up(teams.parts, teams.members), [place_line], all_of(f"other < {teams.parts}"))
        lines += steps.each(unrolled("lane", teams.row_lanes, updates))
        lines += [self._combine(place, value) for place, value in stage.reductions.items()]
        return lines + self._results(stage, str(teams.column.size))

    def _results(self, stage: Stage, count: str) -> list[str]:
        lines = [f"row{x}[lane] = {self._result(x, f'total{x}[lane]', count)};" for x in stage.reductions]
        return unrolled("lane", self.teams.row_lanes, lines)

    def _result(self, place: int, total: str, count: str) -> str:
        result = COMBINATIONS[self.reductions[place].mode].result
        return self.values.element(place).encode(result.format(total=total, count=f"{self.numbers[place]}({count})"))

    def _count(self, part: str) -> str:
        """The positions in a part of a row. The last parts of a cluster may have none."""
        size = self.teams.part_size
        return f"clamp<SignedOffset>({self.teams.column.size} - {part} * {size}, 0, {size})"

    def _partial(self, place: int, part: str) -> str:
        start = list(self.reductions).index(place) * self.partials_bytes
        return f"(({self.numbers[place]}*)(scratch + {start}))[{part} * {self.teams.row.size} + row + lane]"

    def _each_row(self, line: str) -> list[str]:
        return unrolled("lane", self.teams.row_lanes, [line])

    def _clear(self, place: int, value: Reduce) -> list[str]:
        identity = f"{COMBINATIONS[value.mode].combiner}::identity<{self.numbers[place]}>()"
        return self._each_row(f"total{place}[lane] = {identity};")

    def _combine(self, place: int, value: Reduce) -> str:
        teams, combiner = self.teams, COMBINATIONS[value.mode].combiner
        self.rooms_used += 1
        shape = f"{combiner}, {teams.per_block}, {teams.members}, {teams.spacing}"
        room = f"shared_memory() + {self.rooms_used % 2 * self.room_bytes}"
        return f"combine_in_team<{shape}>(total{place}, team, member, {room});"
