"""Lines of CUDA source, and the arithmetic that laying out threads needs."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

WAIT = "wait_for_earlier_kernels();"


class Section(NamedTuple):
    """What some blocks of a launch do. The lines know their `block`, counted from 0, and their `thread`."""

    lines: list[str]
    blocks: int
    threads: int
    shared_bytes: int = 0
    cluster: int = 1
    resident: int = 1  # blocks that a multiprocessor must have registers for


class Steps(NamedTuple):
    """The vectors that a thread handles at once. `place` says where each `step` is, and `guard` whether it exists."""

    length: int = 1
    place: Sequence[str] = ()
    guard: str = ""

    def each(self, lines: list[str]) -> list[str]:
        return unrolled("step", self.length, [*self.place, *when(self.guard, lines)]) if lines else []


def braced(head: str, lines: Iterable[str]) -> list[str]:
    return [f"{head} {{".lstrip(), *(f"    {line}" for line in lines), "}"]


def when(condition: str, lines: list[str]) -> list[str]:
    return braced(f"if ({condition})", lines) if condition and lines else lines


def unrolled(name: str, count: int, lines: list[str]) -> list[str]:
    return braced(f"UNROLL for (int {name} = 0; {name} < {count}; ++{name})", lines) if lines else []


def all_of(*conditions: str) -> str:
    return " && ".join(filter(None, conditions))


def scaled(term: str, factor: int) -> str:
    return term if factor == 1 else f"{term} * {factor}"


def divide_up(count: int, size: int) -> int:
    return -(-count // size)


def power_above(count: int) -> int:
    """The least power of two that is at least `count`."""
    return 1 << max(count - 1, 0).bit_length()


def power_below(count: int) -> int:
    """The greatest power of two that is at most `count`, and 1 for 0."""
    return 1 << max(count.bit_length() - 1, 0)
