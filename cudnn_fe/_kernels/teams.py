"""Deals out the rows of a reduction to teams of threads.

A row is the positions that share their kept coordinates. It is cut into parts, each with a team in one block.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from cudnn_fe._kernels import tuning
from cudnn_fe._kernels.code import divide_up, power_above, power_below
from cudnn_fe._kernels.positions import Counter, Walk, digits_of, fastest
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


def form_teams(values: Values, passes: int, sm: int, multiprocessors: int) -> Teams:
    """`passes` is how often each position is visited."""
    loop = values.loop
    leader = values.largest(values.accesses)[0]
    kept = [axis for axis in range(len(loop.dim)) if axis not in loop.reduced]
    row = Counter("row", digits_of(loop, kept, leader.index))
    column = Counter("column", digits_of(loop, loop.reduced, leader.index))
    side_by_side = fastest(row.digits + column.digits, leader.index) in row.digits
    teams = Teams(row, column, side_by_side, 1, 1, 1, 1, False)
    lanes = math.gcd(values.lanes(values.accesses, teams.walk), teams.walk.counters[0].size)
    vector_bytes = lanes * values.stored(leader).size
    loaded_bytes = sum(max(lanes * values.stored(load).size, 4) for load in values.largest(values.loads.values()))
    steps = min(tuning.TEAM_VECTORS, tuning.TEAM_ELEMENTS // lanes, tuning.HELD_BYTES // max(loaded_bytes, 1))
    teams = _sized(teams._replace(lanes=lanes), max(steps, 1), vector_bytes, passes, multiprocessors)
    return _split(teams, vector_bytes, passes, sm, multiprocessors)


def _sized(teams: Teams, steps: int, vector_bytes: int, passes: int, multiprocessors: int) -> Teams:
    """Members take so many `steps`, since small teams combine quickly; fewer if the GPU needs more threads."""
    count, vectors = teams.row.size // teams.row_lanes, teams.column.size // teams.column_lanes
    needed = divide_up(vectors, steps)
    wanted = max(needed, divide_up(multiprocessors * tuning.TEAM_THREADS, count))
    if teams.side_by_side:
        is_narrow = count * vector_bytes * _LARGEST_CLUSTER < multiprocessors * tuning.COLUMN_BYTES
        abreast = min(power_above(count), tuning.COLUMN_BYTES // (2 if is_narrow else 1) // vector_bytes, WARP)
        most = tuning.TEAM_BLOCK // abreast
    else:
        abreast, wanted = 1, max(wanted, min(tuning.TEAM_BYTES // vector_bytes, WARP))
        most = _LARGEST_BLOCK if passes > 1 and tuning.TEAM_BLOCK < needed <= _LARGEST_BLOCK else tuning.TEAM_BLOCK
    members = min(power_above(min(wanted, vectors)), most)
    threads = tuning.BLOCK if count * members >= 4 * multiprocessors * tuning.BUSY_THREADS else tuning.SMALL_BLOCK
    return teams._replace(members=members, per_block=max(abreast, threads // members))


def _split(teams: Teams, vector_bytes: int, passes: int, sm: int, multiprocessors: int) -> Teams:
    """Long rows are shared among blocks: those of a cluster if they are enough, since that saves a launch."""
    if teams.steps <= 2 * tuning.SPLIT_STEPS:
        return teams
    to_fill = multiprocessors * tuning.SPLIT_THREADS // (teams.groups * teams.threads)
    parts = min(to_fill, divide_up(teams.steps, tuning.SPLIT_STEPS))
    row_bytes = teams.steps * teams.threads * vector_bytes  # of a block's rows
    to_cache = 1  # the parts that let a later pass find its elements in the cache
    if passes > 1 and teams.groups * row_bytes > multiprocessors * tuning.CACHED_BYTES:
        to_cache = min(divide_up(2 * row_bytes, tuning.CACHED_BYTES), 2 * teams.members)
    cluster = min(max(power_below(parts), power_above(to_cache)), _LARGEST_CLUSTER)
    fills_gpu = 4 * teams.groups * cluster >= 3 * multiprocessors
    if sm >= 90 and to_cache <= 2 * cluster and (fills_gpu or row_bytes <= cluster * tuning.CLUSTER_BYTES):
        return teams._replace(parts=cluster, is_cluster=cluster > 1)
    return teams._replace(parts=divide_up(teams.steps, divide_up(teams.steps, max(parts, to_cache))))
