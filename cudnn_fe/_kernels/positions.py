"""Counts the positions of a loop, and turns counts into the offsets of elements."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from cudnn_fe._graph.loops import Dot, Gather, Index, Load, Loop, Resample, Value
from cudnn_fe._kernels.code import scaled


class Digit(NamedTuple):
    """A place in a mixed-radix number, whose every unit moves `scale` positions along an axis."""

    axis: int
    size: int
    scale: int = 1


class Run(NamedTuple):
    """Neighbouring digits over which one index moves evenly."""

    size: int
    stride: int


class Counter(NamedTuple):
    """A variable in the source that counts through its digits, of which the first changes fastest."""

    name: str
    digits: tuple[Digit, ...]

    @property
    def size(self) -> int:
        return math.prod(digit.size for digit in self.digits)

    def runs(self, index: Index) -> list[Run]:
        runs: list[Run] = []
        for digit in self.digits:
            stride = index.stride[digit.axis] * digit.scale
            if runs and stride == runs[-1].size * runs[-1].stride:
                runs[-1] = Run(runs[-1].size * digit.size, runs[-1].stride)
            elif digit.size > 1:
                runs.append(Run(digit.size, stride))
        return runs

    def terms(self, index: Index) -> Iterator[str]:
        below = 1
        for size, stride in self.runs(index):
            if stride:
                quotient = f"{self.name} / {below}" if below > 1 else self.name
                yield scaled(f"{quotient} % {size}" if below * size < self.size else quotient, stride)
            below *= size


class Walk(NamedTuple):
    """Counters that together give a position. A thread takes `lanes` counts of the first at once, as a vector."""

    counters: tuple[Counter, ...]
    lanes: int = 1

    def offset(self, index: Index, lane: str = "") -> str:
        """The index at a lane of the vector, or at its start."""
        along, *others = self.counters
        within = []
        if lane and not self.is_even(index, self.lanes):
            along = along._replace(name=f"({along.name} + {lane})")
        elif lane and self.lanes > 1 and self.stride(index):
            within = [scaled(f"Offset({lane})", self.stride(index))]
        terms = [term for counter in (*others, along) for term in counter.terms(index)]
        return " + ".join([*terms, *within, *[str(index.first)] * bool(index.first)]) or "0"

    def stride(self, index: Index) -> int:
        """How far the index moves from one lane to the next."""
        runs = self.counters[0].runs(index)
        return runs[0].stride if runs else 0

    def is_even(self, index: Index, lanes: int) -> bool:
        """Whether the index moves by that stride throughout each group of so many lanes."""
        runs = self.counters[0].runs(index)
        return len(runs) < 2 or runs[0].size % lanes == 0

    def repeats(self, index: Index) -> int:
        """How many lanes in a row share an element."""
        runs = self.counters[0].runs(index)
        if self.stride(index):
            return 1
        return math.gcd(self.lanes, runs[0].size) if len(runs) > 1 else self.lanes

    def width(self, index: Index, limit: int) -> int:
        """How many lanes in a row are neighbours in memory, starting at a multiple of their number."""
        if self.stride(index) != 1:
            return 1
        (first, *later), *others = (counter.runs(index) for counter in self.counters)
        strides = [run.stride for runs in (later, *others) for run in runs]
        return math.gcd(self.lanes, limit, index.first, first.size if later else 0, *strides)


def indices_in(value: Value) -> list[Index]:
    if isinstance(value, Resample):
        return [value.image, *(axis.position for axis in value.axes), *([value.filter.index] if value.filter else [])]
    if isinstance(value, Dot):
        return [value.left.index, value.right.index]
    return [value.index] if isinstance(value, Load | Gather) else [value] if isinstance(value, Index) else []


def indices_of(loop: Loop) -> Iterator[Index]:
    for value in loop.values:
        yield from indices_in(value)
    yield from (store.index for store in loop.stores)


def digits_of(loop: Loop, axes: Iterable[int], leader: Index) -> tuple[Digit, ...]:
    """The axes in the leader's order in memory. Those that every index crosses evenly are one digit."""
    indices = list(indices_of(loop))
    digits: list[Digit] = []
    for axis in sorted(axes, key=lambda axis: (abs(leader.stride[axis]) or math.inf, -axis)):
        if digits and all(x.stride[axis] == x.stride[digits[-1].axis] * digits[-1].size for x in indices):
            digits[-1] = Digit(digits[-1].axis, digits[-1].size * loop.dim[axis])
        elif loop.dim[axis] > 1:
            digits.append(Digit(axis, loop.dim[axis]))
    return tuple(digits)


def fastest(digits: Sequence[Digit], index: Index) -> Digit | None:
    """The digit along which the index takes its shortest steps, if it moves at all."""
    moving = [digit for digit in digits if index.stride[digit.axis]]
    return min(moving, key=lambda digit: abs(index.stride[digit.axis]), default=None)


def count_of(index: Index, dim: Sequence[int]) -> int:
    """How many elements the index visits."""
    return math.prod(size for size, stride in zip(dim, index.stride, strict=True) if stride)


def reach_of(loop: Loop) -> int:
    """A bound on every count and offset in the loop."""

    def reach(index: Index) -> int:
        return abs(index.first) + sum(abs(stride) * size for size, stride in zip(loop.dim, index.stride, strict=True))

    reaches = [math.prod(loop.dim), *map(reach, indices_of(loop))]
    for value in loop.values:
        if isinstance(value, Resample):
            reaches.append(reach(value.image) + sum(abs(axis.step) * axis.size for axis in value.axes))
            if value.filter:
                reaches.append(reach(value.filter.index) + sum(x.filter_step * x.window[0] for x in value.axes))
        if isinstance(value, Dot):
            reaches += [reach(index) + value.depth for index in indices_in(value)]
    picks = [(x.index, x.pick) for x in loop.values if isinstance(x, Gather)]
    picks += [(x.index, x.pick) for x in loop.stores if x.pick]
    reaches += [reach(index) + pick.size * pick.step for index, pick in picks]
    return max(reaches)
