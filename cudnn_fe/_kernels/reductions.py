"""Loops with reduced axes. The bits of a value that is the same along a row are kept in `row3`, for value 3.

A round is the stages that the parts of a row do before they meet: at their cluster's barrier, or in the next launch.
"""

from __future__ import annotations

from collections.abc import Container

from cudnn_fe._graph.loops import Load
from cudnn_fe._kernels import tuning
from cudnn_fe._kernels.code import WAIT, Section, Steps, braced, scaled, when
from cudnn_fe._kernels.positions import Walk
from cudnn_fe._kernels.stages import Stage, corrections, stages_of, store_last
from cudnn_fe._kernels.teams import Teams
from cudnn_fe._kernels.totals import Totals
from cudnn_fe._kernels.values import Values
from cudnn_fe._kernels.vectors import Vectors

_MOST_STREAMED = 16  # vectors in flight


class Reduction:
    def __init__(self, values: Values, teams: Teams, multiprocessors: int) -> None:
        stages = stages_of(values)
        corrected = corrections(values, *stages[:2]) if teams.parts > 1 and len(stages) > 2 else {}
        together = 2 if corrected else 1
        self.rounds = [stages[:together], *([stage] for stage in stages[together:])]
        self.values, self.teams, self.totals = values, teams, Totals(values, teams, stages, corrected)
        self.is_crowded = 2 * teams.groups * teams.parts * teams.threads > multiprocessors * tuning.BUSY_THREADS
        self.row_values = [place for stage in stages for place in (*stage.row_values, *stage.reductions)]
        self.vectors = Vectors(values, teams.walk, {x: f"row{x}[{teams.row_lane}]" for x in self.row_values})
        self.is_one_launch = teams.parts == 1 or teams.is_cluster
        if not self.is_one_launch or not self._held([place for stage in stages for place in stage.wanted]):
            store_last(stages)

    def sections(self) -> list[Section]:
        """One for each launch."""
        if self.is_one_launch:
            return [self._launch(range(len(self.rounds)))]
        return [self._launch(range(number, number + 1)) for number in range(len(self.rounds))]

    def _launch(self, own: range) -> Section:
        """Does its own rounds. The earlier ones have left their parts' totals in scratch memory."""
        teams = self.teams
        wanted = [place for number in own for stage in self.rounds[number] for place in stage.wanted]
        parts, held = teams.parts if wanted else 1, self._held(wanted)
        lines = self._place(parts) + self._first_loads(held)
        for number, (first, *corrected) in enumerate(self.rounds[: own.stop]):
            lines += self._row_work(first, number in own)
            if number in own:
                lines += self._visit(first, held)
                for stage in corrected:
                    lines += self.totals.results(first, of_part=True) + self._visit(stage, held)
            if number + 1 < own.stop:
                lines += ["sync_cluster();"] * teams.is_cluster + self._meet(first)
                for stage in corrected:
                    lines += self._row_work(stage, number + 1 in own) + self._meet(stage)
        cluster = parts if teams.is_cluster else 1
        resident = max(tuning.RESIDENT_THREADS // teams.threads, 1) if self.is_crowded else 1
        return Section(lines, teams.groups * parts, teams.threads, self.totals.shared_bytes, cluster, resident)

    def _held(self, wanted: list[int]) -> dict[int, Load]:
        """The loads whose whole part stays in registers. A crowded GPU has none to spare for what is broadcast."""
        teams, every = self.teams, self.vectors.loads_for(wanted)
        largest = self.values.largest(every.values())
        large = {place: load for place, load in every.items() if load in largest}
        for loads in [large] if self.is_crowded else [every, large]:
            held_bytes = teams.steps * sum(map(self.vectors.held_bytes, loads.values()))
            if held_bytes <= tuning.HELD_BYTES and teams.steps * teams.lanes <= tuning.HELD_ELEMENTS:
                return loads
        return {}

    def _place(self, parts: int) -> list[str]:
        """Finds the thread's row, and declares what it keeps. A spare team repeats row 0, and stores nothing."""
        teams = self.teams
        team, member = f"thread / {teams.members}", f"thread % {teams.members}"
        group, part = f"block / {parts}", f"block % {parts}"
        if teams.side_by_side:
            team, member = f"thread % {teams.per_block}", f"thread / {teams.per_block}"
        if teams.side_by_side and not teams.is_cluster:  # so that neighbouring blocks read neighbouring memory
            group, part = f"block % {teams.groups}", f"block / {teams.groups}"
        row = scaled(f"(group * {teams.per_block} + team)", teams.row_lanes)
        has_spares = teams.row.size % (teams.row_lanes * teams.per_block)
        return [
            f"const Offset team = {team}, member = {member}, group = {group}, part = {part};",
            f"const bool has_row = {f'{row} < {teams.row.size}' if has_spares else 'true'};",
            f"const Offset row = has_row ? {row} : 0;",
            *(f"{self.values.element(place).bits} row{place}[{teams.row_lanes}];" for place in self.row_values),
            *self.totals.declare(),
        ]

    def _first_loads(self, held: dict[int, Load]) -> list[str]:
        """Loads what is the same along a row, and what is held."""
        rows, steps = self._rows(), self._steps(self.teams.steps, "0")
        row_loads = {place: load for place, load in self.values.loads.items() if place in self.row_values}
        row_constants, row_others = rows.constants_apart(row_loads)
        constants, others = self.vectors.constants_apart(held)
        before = rows.load(row_constants, Steps()) + self.vectors.load(constants, steps)
        return [*before, WAIT, *self.vectors.load(others, steps), *rows.load(row_others, Steps())]

    def _steps(self, count: int, first: str) -> Steps:
        teams = self.teams
        vector = scaled(f"(({first} + step) * {teams.members} + member)", teams.column_lanes)
        inside = f"column < {teams.column.size}" if teams.part_size * teams.parts > teams.column.size else ""
        return Steps(count, [f"const Offset column = part * {teams.part_size} + {vector};"], inside)

    def _rows(self, unknown: Container[int] = ()) -> Vectors:
        known = {place: f"row{place}[lane]" for place in self.row_values if place not in unknown}
        return Vectors(self.values, Walk((self.teams.row,), self.teams.row_lanes), known)

    def _row_work(self, stage: Stage, with_stores: bool) -> list[str]:
        uses = [(place, f"row{place}[lane] = b{place};") for place in stage.row_values]
        lines = Steps().each(self._rows(stage.row_values).compute([], uses))
        stores = self._rows().compute(stage.row_stores if with_stores else [])
        return lines + when("has_row && member == 0 && part == 0", stores)

    def _visit(self, stage: Stage, held: dict[int, Load]) -> list[str]:
        """Visits the team's part of the row, and leaves the part's totals with each member."""
        if not stage.wanted:
            return []
        totals = self.totals
        work = when("has_row", self.vectors.compute(stage.stores, totals.take_in(stage)))
        loads = {place: load for place, load in self.vectors.loads_for(stage.wanted).items() if place not in held}
        if held:
            steps = self._steps(self.teams.steps, "0")
            lines = braced("", self.vectors.declare(loads, steps) + steps.each(self.vectors.fetch(loads) + work))
        else:
            lines = self._stream(loads, work)
        return totals.clear(stage) + lines + totals.combine(stage, self.teams.members) + totals.publish(stage)

    def _stream(self, loads: dict[int, Load], work: list[str]) -> list[str]:
        """Loads the part anew, a batch of vectors at a time."""
        count = self.teams.steps
        batch = max(min(tuning.STREAM_ELEMENTS // self.teams.lanes, _MOST_STREAMED), 1)
        whole = count - count % batch
        loop = f'_Pragma("unroll 1") for (Offset first = 0; first < {whole}; first += {batch})'
        batches = [(loop, self._steps(batch, "first"))] if whole else []
        batches += [("", self._steps(count - whole, str(whole)))] if whole < count else []
        return [x for head, steps in batches for x in braced(head, self.vectors.load(loads, steps) + steps.each(work))]

    def _meet(self, stage: Stage) -> list[str]:
        return (self.totals.gather(stage) if self.teams.parts > 1 else []) + self.totals.results(stage)
