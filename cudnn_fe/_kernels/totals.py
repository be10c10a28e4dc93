"""The source that combines a row's elements: within a thread, then across its team, then across the row's parts.

Value 3 is combined in `total3`, and the bits of its result are left in `row3`. Parts meet in scratch memory.
"""

from __future__ import annotations

from cudnn_fe._kernels import tuning
from cudnn_fe._kernels.code import Steps, divide_up, unrolled, when
from cudnn_fe._kernels.modes import COMBINATIONS, FIRST_LARGEST, total_type
from cudnn_fe._kernels.stages import Correction, Stage
from cudnn_fe._kernels.teams import Teams
from cudnn_fe._kernels.values import Values

_BYTES = {"float": 4, "double": 8, "i64": 8, "Placed<float, u32>": 8}  # of a total, if not 16


class Totals:
    def __init__(self, values: Values, teams: Teams, stages: list[Stage], corrections: dict[int, Correction]) -> None:
        self.values, self.teams, self.corrections = values, teams, corrections
        reductions = {place: value for stage in stages for place, value in stage.reductions.items()}
        self.combinations, self.numbers = {}, {}
        for place, value in reductions.items():
            self.combinations[place] = COMBINATIONS[value.mode] if value.position is None else FIRST_LARGEST
            self.numbers[place] = total_type(value, values.element(value.input).number, teams.column.size)
        size = max((_BYTES.get(number, 16) for number in self.numbers.values()), default=8)
        block_bytes = teams.row_lanes * teams.per_block * size
        self.room_bytes = block_bytes * teams.warps if teams.warps > 1 else 0
        self.partials_bytes = block_bytes * teams.groups * teams.parts if teams.parts > 1 else 0
        self.shared_bytes, self.scratch_bytes = 2 * self.room_bytes, len(reductions) * self.partials_bytes
        self.rooms_used = 0

    def declare(self) -> list[str]:
        return [f"{number} total{place}[{self.teams.row_lanes}];" for place, number in self.numbers.items()]

    def clear(self, stage: Stage) -> list[str]:
        identities = {x: f"{self.combinations[x].combiner}::identity<{self.numbers[x]}>()" for x in stage.reductions}
        return self._each_row([f"total{place}[lane] = {identity};" for place, identity in identities.items()])

    def take_in(self, stage: Stage) -> list[tuple[int, str]]:
        """Each reduction's input, and the line that adds it to the thread's total."""
        uses = []
        for place, value in stage.reductions.items():
            x = f"{self.numbers[place]}(v{value.input})"
            if value.position is not None:
                x = f"{self.numbers[place]}{{v{value.input}, decltype(total{place}->position)(v{value.position})}}"
                uses.append((value.position, ""))
            term = self.combinations[place].term.format(x=x)
            uses.append((value.input, self._add(place, self.teams.row_lane, term)))
        return uses

    def combine(self, stage: Stage, members: int) -> list[str]:
        """Gives each of so many neighbouring members their joint totals."""
        teams, lines = self.teams, []
        for place in stage.reductions:
            self.rooms_used += members > teams.near
            shape = f"{self.combinations[place].combiner}, {teams.per_block}, {members}, {teams.spacing}"
            room = f"shared_memory() + {self.rooms_used % 2 * self.room_bytes}"
            lines.append(f"combine_in_team<{shape}>(total{place}, team, member, {room});")
        return lines

    def publish(self, stage: Stage) -> list[str]:
        """Leaves the part's totals for the other parts."""
        lines = [f"{self._partial(place, 'part')} = total{place}[lane];" for place in stage.reductions]
        return when("member == 0", self._each_row(lines)) if self.teams.parts > 1 else []

    def gather(self, stage: Stage) -> list[str]:
        """Gives each member the totals of all parts. Every block of a row combines them in the same order."""
        teams = self.teams
        are_few = divide_up(teams.parts, teams.near) * teams.row_lanes <= tuning.GATHERED_TOTALS
        members = teams.near if are_few else teams.members
        place = f"const Offset other = step * {members} + member % {members};"
        steps = Steps(divide_up(teams.parts, members), [place], f"other < {teams.parts}")
        updates = self._each_row([self._add(x, "lane", self._corrected(x, "other")) for x in stage.reductions])
        return self.clear(stage) + steps.each(updates) + self.combine(stage, members)

    def results(self, stage: Stage, of_part: bool = False) -> list[str]:
        count = f"larger({self._count('part')}, SignedOffset(1))" if of_part else str(self.teams.column.size)
        return self._each_row([f"row{x}[lane] = {self._bits(x, f'total{x}[lane]', count)};" for x in stage.reductions])

    def _add(self, place: int, lane: str, term: str) -> str:
        total = f"total{place}[{lane}]"
        return f"{total} = {self.combinations[place].combiner}::combine({total}, {self.numbers[place]}({term}));"

    def _bits(self, place: int, total: str, count: str) -> str:
        result = self.combinations[place].result.format(total=total, count=f"{self.numbers[place]}({count})")
        return self.values.element(place).encode(result)

    def _corrected(self, place: int, part: str) -> str:
        total, count = self._partial(place, part), self._count(part)
        if place not in self.corrections:
            return total
        earlier, expression = self.corrections[place]
        own = self._bits(earlier, self._partial(earlier, part), f"larger({count}, SignedOffset(1))")
        decode = self.values.element(earlier).decode
        return expression.format(total=total, count=count, own=decode(own), whole=decode(f"row{earlier}[lane]"))

    def _count(self, part: str) -> str:
        """The positions in a part of a row. The last parts of a cluster may have none."""
        size = self.teams.part_size
        return f"clamp<SignedOffset>({self.teams.column.size} - {part} * {size}, 0, {size})"

    def _partial(self, place: int, part: str) -> str:
        """The order makes neighbouring threads gather neighbouring totals."""
        teams, start = self.teams, list(self.numbers).index(place) * self.partials_bytes
        array = f"({self.numbers[place]}(*)[{teams.row_lanes}][{teams.parts}][{teams.per_block}])(scratch + {start})"
        return f"({array})[group][lane][{part}][team]"

    def _each_row(self, lines: list[str]) -> list[str]:
        return unrolled("lane", self.teams.row_lanes, lines)
