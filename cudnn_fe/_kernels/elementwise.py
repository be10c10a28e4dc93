"""Loops without reduced axes: threads take the positions in the order in which they are stored."""

from __future__ import annotations

import math

from cudnn_fe._graph.loops import Resample
from cudnn_fe._kernels import tuning
from cudnn_fe._kernels.code import Section, Steps, divide_up, power_below, scaled
from cudnn_fe._kernels.positions import Counter, Walk, digits_of
from cudnn_fe._kernels.resample import is_pooling, shared_window
from cudnn_fe._kernels.tiles import tiled
from cudnn_fe._kernels.values import Values, needed_by
from cudnn_fe._kernels.vectors import Vectors

_MOST_STEPS = 8


def elementwise(loops: list[Values], multiprocessors: int) -> list[Section]:
    """The sections of one launch."""
    positions = sum(math.prod(values.loop.dim) for values in loops)
    share = positions // multiprocessors
    threads = tuning.BLOCK if share >= 8 * tuning.BUSY_THREADS else tuning.SMALL_BLOCK
    sections = []
    for values in loops:
        leader = values.largest(values.loop.stores)[0]
        digits = digits_of(values.loop, range(len(values.loop.dim)), values.layout(leader))
        tiles = tiled(values, digits, threads, share)
        sections += [tiles] if tiles else _flat(values, Counter("position", digits), threads, share)
    return sections


def _flat(values: Values, counter: Counter, threads: int, share: int) -> list[Section]:
    """Whole vectors, and then the positions that are left over. Each multiprocessor has a `share` of positions."""
    lanes = values.lanes(values.accesses, Walk((counter,)))
    if not any(values.stored(store).is_packed for store in values.loop.stores):
        lanes = min(lanes, power_below(share // tuning.SPREAD_THREADS))
    vector_bytes = lanes * values.stored(values.largest(values.accesses)[0]).size
    steps = min(tuning.BYTES_IN_FLIGHT // vector_bytes, share // (lanes * tuning.BUSY_THREADS), _MOST_STEPS)
    for value in values.loop.values:
        if isinstance(value, Resample) and is_pooling(value):  # a window is many loads already
            shared = max(shared_window(value, values, Walk((counter,), lanes)), 2)
            spread = max(power_below(share // tuning.POOLING_THREADS), 2)
            lanes, steps = min(lanes, shared, spread, tuning.POOLING_LANES), 1
    whole = counter.size - counter.size % lanes
    spans = [(Walk((counter,), lanes), range(0, whole, lanes), power_below(steps))]
    spans.append((Walk((counter,)), range(whole, counter.size), 1))
    return [_span(values, walk, starts, count, threads) for walk, starts, count in spans if starts]


def _span(values: Values, walk: Walk, starts: range, count: int, threads: int) -> Section:
    vector = f"(block * {threads * count} + step * {threads} + thread)"
    position = scaled(vector, walk.lanes) + (f" + {starts.start}" if starts.start else "")
    guard = f"position < {starts.stop}" if len(starts) % (threads * count) else ""
    steps = Steps(count, [f"const Offset position = {position};"], guard)
    vectors, stores = Vectors(values, walk), values.loop.stores
    lines = vectors.load_around_wait(vectors.loads_for(needed_by(stores)), steps)
    section = Section(lines + steps.each(vectors.compute(stores)), divide_up(len(starts), threads * count), threads)
    if any(isinstance(value, Resample) and value.filter for value in values.loop.values):
        return section._replace(resident=tuning.FILTERING_THREADS // threads)  # or the compiler loads tap after tap
    return section
