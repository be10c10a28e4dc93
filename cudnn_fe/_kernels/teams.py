"""Deals out the rows of a reduction to teams of threads.

A row is the positions that share their kept coordinates. It is cut into parts, each with a team in one block.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from cudnn_fe._graph.loops import Index, Reduce
from cudnn_fe._kernels import tuning
from cudnn_fe._kernels.code import divide_up, power_above, power_below
from cudnn_fe._kernels.positions import Counter, Walk, digits_of, fastest
from cudnn_fe._kernels.stages import stages_of
from cudnn_fe._kernels.values import Values

WARP = 32
_LARGEST_BLOCK = 1024
_LARGEST_CLUSTER = 8


class Teams(NamedTuple):
    """With `side_by_side`, memory runs across the rows, so a vector has one element of each of several rows."""

    row: Counter
    column: Counter
    side_by_side: bool
    lanes: int
    members: int  # of a team
    per_block: int  # teams
    parts: int  # of a row
    is_cluster: bool  # whether the parts of a row are the blocks of a cluster

    @property
    def walk(self) -> Walk:
        return Walk((self.row, self.column) if self.side_by_side else (self.column, self.row), self.lanes)

    @property
    def row_lanes(self) -> int:
        return self.lanes if self.side_by_side else 1

    @property
    def row_lane(self) -> str:
        """Which of the thread's rows a vector's `lane` belongs to."""
        return "lane" if self.side_by_side else "0"

    @property
    def threads(self) -> int:
        return self.members * self.per_block

    @property
    def column_lanes(self) -> int:
        return 1 if self.side_by_side else self.lanes

    @property
    def steps(self) -> int:
        """The vectors of each member."""
        return divide_up(self.column.size, self.column_lanes * self.members * self.parts)

    @property
    def part_size(self) -> int:
        return self.steps * self.members * self.column_lanes

    @property
    def groups(self) -> int:
        """The blocks that one part of every row takes."""
        return divide_up(self.row.size, self.row_lanes * self.per_block)

    @property
    def spacing(self) -> int:
        """The distance in threads between a team's members."""
        return self.per_block if self.side_by_side else 1

    @property
    def near(self) -> int:
        """How many members of a team share a warp."""
        return min(self.members, max(WARP // self.spacing, 1))

    @property
    def warps(self) -> int:
        """Over how many warps a team is spread."""
        return self.members // self.near


def teams_of_one_block(values: Values, threads: int) -> Teams:
    """A block of so many threads takes all the rows, which must be no more."""
    row, column = _counters(values, values.loop.stores[0].index)
    teams = Teams(row, column, False, 1, threads // power_above(row.size), power_above(row.size), 1, False)
    longest = power_below(column.size // teams.members)  # so that all members have work
    return teams._replace(lanes=min(_lanes(values, teams, 1), longest))


def _counters(values: Values, layout: Index) -> tuple[Counter, Counter]:
    loop = values.loop
    kept = [axis for axis in range(len(loop.dim)) if axis not in loop.reduced]
    return Counter("row", digits_of(loop, kept, layout)), Counter("column", digits_of(loop, loop.reduced, layout))


def form_teams(values: Values, sm: int, multiprocessors: int, may_split: bool) -> Teams:
    """Teams that are split need scratch memory."""
    passes = sum(bool(stage.wanted) for stage in stages_of(values))  # how often each position is visited
    leader = values.largest(values.accesses)[0]
    layout = values.layout(leader)
    row, column = _counters(values, layout)
    side_by_side = fastest(row.digits + column.digits, layout) in row.digits
    teams = Teams(row, column, side_by_side, 1, 1, 1, 1, False)
    teams = teams._replace(lanes=_lanes(values, teams, multiprocessors))
    loaded_bytes = sum(max(teams.lanes * values.stored(load).size, 4) for load in values.largest(values.loads.values()))
    held_steps = max(min(tuning.HELD_ELEMENTS // teams.lanes, tuning.HELD_BYTES // max(loaded_bytes, 1)), 1)
    element_bytes = values.stored(leader).size
    teams = _sized(teams, held_steps, element_bytes, passes, multiprocessors)
    most_steps = held_steps if passes > 1 else tuning.UNSPLIT_STEPS
    if passes > 1 and teams.members == _LARGEST_BLOCK and 4 * teams.groups < 3 * multiprocessors:
        most_steps //= 2  # a few busy blocks would leave much of the GPU idle
    if teams.steps <= most_steps:
        return _filled(teams)
    is_beyond_cache = row.size * column.size * element_bytes > multiprocessors * tuning.CACHED_BYTES
    cluster = _clustered(teams, held_steps) if sm >= 90 and passes > 1 and is_beyond_cache else None
    return cluster or (_split(teams, passes, multiprocessors) if may_split else teams)


def _lanes(values: Values, teams: Teams, multiprocessors: int) -> int:
    """Side by side, each lane has totals of its own to combine, so vectors are short."""
    lanes = math.gcd(values.lanes(values.accesses, teams.walk), teams.walk.counters[0].size)
    if not teams.side_by_side:
        return lanes
    is_small = teams.row.size * teams.column.size < tuning.ROW_LANES * multiprocessors * tuning.TEAM_THREADS
    has_positions = any(isinstance(x, Reduce) and x.position is not None for x in values.loop.values)
    return min(lanes, tuning.ROW_LANES // (2 if is_small or has_positions else 1))


def _sized(teams: Teams, held_steps: int, element_bytes: int, passes: int, multiprocessors: int) -> Teams:
    """Members take several steps each, since small teams combine quickly; fewer if the GPU needs more threads."""
    count, vectors = teams.row.size // teams.row_lanes, teams.column.size // teams.column_lanes
    vector_bytes = teams.lanes * element_bytes
    steps = min(tuning.TEAM_VECTORS, tuning.TEAM_ELEMENTS // teams.lanes, held_steps)
    wanted = max(divide_up(vectors, steps), power_below(multiprocessors * tuning.TEAM_THREADS // count))
    if teams.side_by_side:
        are_few = count * vector_bytes < multiprocessors * tuning.COLUMN_BYTES // 8
        abreast = min(power_above(count), tuning.COLUMN_BYTES // (2 if are_few else 1) // vector_bytes, WARP)
        most = tuning.COLUMN_BLOCK // abreast
    else:
        abreast, wanted = 1, max(wanted, min(tuning.TEAM_BYTES // vector_bytes, WARP))
        most = _LARGEST_BLOCK if passes > 1 or count <= multiprocessors else tuning.BLOCK
    members = min(power_above(min(wanted, vectors)), most)
    threads = tuning.BLOCK if count * members >= 4 * multiprocessors * tuning.BUSY_THREADS else tuning.SMALL_BLOCK
    return teams._replace(members=members, per_block=max(abreast, threads // members))


def _filled(teams: Teams) -> Teams:
    """A team with idle members takes shorter vectors, if those come out even and so need no guard."""
    shorter = teams._replace(lanes=max(teams.lanes // 4, 1))
    is_better = teams.steps == 1 and shorter.part_size == teams.column.size < teams.part_size
    return shorter if is_better and shorter.lanes > 1 else teams


def _clustered(teams: Teams, held_steps: int) -> Teams | None:
    """The blocks of a cluster keep a long row in their registers together, so that it is read once."""
    for members in [teams.members] if teams.side_by_side else [tuning.BLOCK, _LARGEST_BLOCK // 2, _LARGEST_BLOCK]:
        parts = power_above(divide_up(teams._replace(members=members).steps, held_steps))
        if parts <= _LARGEST_CLUSTER:
            return teams._replace(members=members, parts=parts, is_cluster=True)
    return None


def _split(teams: Teams, passes: int, multiprocessors: int) -> Teams:
    """Many short parts fill the GPU evenly. Columns and later passes pay more for each part, so they get fewer."""
    small = teams if teams.side_by_side else teams._replace(members=min(teams.members, tuning.BLOCK))
    threads = multiprocessors * tuning.SPLIT_THREADS // (2 if teams.side_by_side else 1) // (2 if passes > 1 else 1)
    parts = max(threads // (small.groups * small.threads), 1)
    steps = max(divide_up(small.steps, parts), tuning.SPLIT_ELEMENTS // teams.column_lanes, 2)
    return small._replace(parts=divide_up(small.steps, steps)) if steps < small.steps else teams
