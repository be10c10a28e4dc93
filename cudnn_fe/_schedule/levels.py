"""Sorts our operations into levels. No core, such as a product, has to run between two operations of one level."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from cudnn_fe._schedule.operations import Op, overwriters_of, readers_of, writers_of
from cudnn_fe._schedule.parts import Part
from cudnn_fe._schedule.views import Memory

_SMALL_BYTES = 1 << 16


@dataclass
class Level:
    """The cores run first. `stored` has the results of `ops` that are outputs, or that other levels read."""

    cores: list[Part] = field(default_factory=list)
    ops: list[Op] = field(default_factory=list)
    stored: set[Memory] = field(default_factory=set)


def levels_of(works: Sequence[Op | Part]) -> list[Level]:
    readers, writers, overwriters = readers_of(works), writers_of(works), overwriters_of(works)
    places: dict[Op | Part, int] = {}
    for work in works:
        earliest = max((places[writers[x]] for x in work.reads if x in writers), default=0)
        # A write in place comes a level after our other work on the old values, so that no loop repeats that too late.
        for old in filter(None, (x.previous for x in work.writes)):
            users = [x for x in (*readers[old], writers.get(old)) if x is not None and x is not work]
            earliest = max([earliest, *(places[x] + isinstance(x, Op) for x in users)])
        places[work] = earliest + isinstance(work, Part)
    # An operation moves down to the kernel that reads it. Large work on arguments waits for its core, to save memory.
    for work in reversed(works):
        if isinstance(work, Op) and work.result.memory.is_intermediate:
            own = readers[work.result.memory]
            if (places[work] == 0 and work.result.memory.size > _SMALL_BYTES) or all(isinstance(x, Op) for x in own):
                writes = {overwriters[x] for x in work.reads + work.writes if x in overwriters} - {work}
                places[work] = min(places[x] - (isinstance(x, Part) or x in writes) for x in (*own, *writes))
    levels = [Level() for _ in range(max(places.values(), default=-1) + 1)]
    for work, place in places.items():
        if isinstance(work, Part):
            levels[place].cores.append(work)
            continue
        memory = work.result.memory
        levels[place].ops.append(work)
        if not memory.is_intermediate or any(places[x] != place for x in readers[memory]):
            levels[place].stored.add(memory)
    return levels
