"""Transposing loops: a block passes a tile through shared memory, so that it reads and writes along memory."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from cudnn_fe._graph.loops import Gather, Index, Load, Store
from cudnn_fe._kernels import tuning
from cudnn_fe._kernels.code import WAIT, Section, Steps, all_of, braced, divide_up, power_below, scaled
from cudnn_fe._kernels.positions import Counter, Digit, Walk, fastest
from cudnn_fe._kernels.values import VECTOR_BYTES, Values
from cudnn_fe._kernels.vectors import Vectors

_SHARED_BYTES = 40 << 10  # leaves room for the padding
_LEAST_TILE = 256  # positions; the cache copes with smaller transposes
_TILES_EACH = 2  # for a multiprocessor, below which tiles shrink


class _Side(NamedTuple):
    """A digit of the loop, cut into tiles of `length`."""

    digit: Digit
    length: int

    @property
    def within(self) -> Digit:
        return Digit(self.digit.axis, self.length)

    @property
    def tiles(self) -> Digit:
        return Digit(self.digit.axis, divide_up(self.digit.size, self.length), self.length)

    @property
    def rest(self) -> int:
        return self.digit.size % self.length


def tiled(values: Values, digits: tuple[Digit, ...], threads: int, share: int) -> Section | None:
    """None if no tile would help. Most stores run along the first digit, and the crossing accesses along another."""
    if any(store.pick for store in values.loop.stores):
        return None
    crossing = [x for x in values.accesses if digits and not isinstance(x, Gather) and x.index.stride[digits[0].axis]]
    crossing = [x for x in crossing if fastest(digits, x.index) != digits[0]]
    across = fastest(digits, values.largest(crossing)[0].index) if crossing else None
    if across is None:
        return None
    crossing = [x for x in crossing if fastest(digits, x.index) == across]
    loads = {place: load for place, load in values.loads.items() if load in crossing}
    stores = [store for store in values.loop.stores if store in crossing]
    staged = sorted({*loads, *(store.value for store in stores)})
    sizes = [values.element(place).size for place in staged]
    area = min(tuning.TILE_BYTES // max(2, *sizes), max(share // _TILES_EACH, 4 * _LEAST_TILE))
    along_side, across_side = _sides(digits[0], across, power_below(min(area, _SHARED_BYTES // 2 // sum(sizes))))
    if along_side.length * across_side.length < _LEAST_TILE:
        return None
    others = tuple(digit for digit in digits[1:] if digit != across)
    tile = _Tile(values, along_side, across_side, others, threads)
    return tile.section(staged, loads, stores)


def _sides(first: Digit, second: Digit, area: int) -> tuple[_Side, _Side]:
    """As square as the digits allow. A short digit is taken whole, so that vectors can run on into the next row."""
    short, long = sorted((first, second), key=lambda digit: digit.size)
    edge = power_below(math.isqrt(area))
    lengths = {short: short.size if short.size < 2 * edge else edge}
    lengths[long] = min(long.size, power_below(area // lengths[short]))
    return _Side(first, lengths[first]), _Side(second, lengths[second])


class _Tile:
    def __init__(self, values: Values, along: _Side, across: _Side, others: tuple[Digit, ...], threads: int) -> None:
        self.values, self.along, self.across, self.threads = values, along, across, threads
        self.blocks = Counter("block", (along.tiles, across.tiles, *others))
        short, long = sorted((along, across), key=lambda side: side.length)
        pitch = long.length | 1  # an odd one spreads a column over the banks
        self.cells = short.length * pitch
        self.cell = self._index({short.digit.axis: pitch, long.digit.axis: 1})

    def section(self, staged: list[int], loads: dict[int, Load], stores: list[Store]) -> Section:
        """The staged values pass through shared memory: the crossing loads, and what the crossing stores store."""
        values, lines, shared_bytes = self.values, [], 0
        for place in staged:
            element = values.element(place)
            lines.append(f"{element.bits}* tile{place} = ({element.bits}*)(shared_memory() + {shared_bytes});")
            shared_bytes += divide_up(self.cells * element.size, VECTOR_BYTES) * VECTOR_BYTES
        lines.append(WAIT)
        results = [place for place in staged if place not in loads]
        straight = [store for store in values.loop.stores if store not in stores]
        if loads:
            lines += [*self._phase(self.across, self.along, [], list(loads), []), "sync_block();"]
        lines += self._phase(self.along, self.across, list(loads), results, straight)
        if stores:
            lines += ["sync_block();", *self._phase(self.across, self.along, staged, [], stores)]
        return Section(lines, self.blocks.size, self.threads, shared_bytes)

    def _phase(self, fast: _Side, slow: _Side, takes: list[int], puts: list[int], stores: Sequence[Store]) -> list[str]:
        """One visit to each position, which takes some values from shared memory and puts others there."""
        counter = Counter("position", (fast.within, slow.within))
        walk = Walk((counter, self.blocks))
        wanted = [*puts, *(store.value for store in stores)]
        loads = Vectors(self.values, walk, dict.fromkeys(takes, "")).loads_for(wanted)
        lanes = self.values.lanes([*stores, *loads.values()], walk)
        whole = (fast.length, fast.rest) if fast.rest else (counter.size, slow.rest * fast.length)
        walk = walk._replace(lanes=math.gcd(lanes, *whole))  # so that no vector crosses the loop's edge

        cell = Walk((counter,), walk.lanes).offset(self.cell, "lane")
        vectors = Vectors(self.values, walk, {place: f"tile{place}[{cell}]" for place in takes})
        guards = [f"position < {counter.size}"] if counter.size % (walk.lanes * self.threads) else []
        for side in (fast, slow):
            if side.rest:
                guards.append(f"{walk.offset(self._index({side.digit.axis: 1}))} < {side.digit.size}")
        place = f"const Offset position = {scaled(f'(step * {self.threads} + thread)', walk.lanes)};"
        steps = Steps(divide_up(counter.size, walk.lanes * self.threads), [place], all_of(*guards))
        uses = [(place, f"tile{place}[{cell}] = b{place};") for place in puts]
        return braced("", vectors.load(loads, steps) + steps.each(vectors.compute(stores, uses)))

    def _index(self, strides: dict[int, int]) -> Index:
        return Index(tuple(strides.get(axis, 0) for axis in range(len(self.values.loop.dim))))
