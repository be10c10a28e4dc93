"""Which parts wait for which, and where in the workspace their intermediates lie.

Parts that do not wait for each other may run at once, so memory is reused only after all its users, by that order.
Sets of parts are the bits of integers.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from cudnn_fe._runtime.steps import WORKSPACE_ALIGNMENT
from cudnn_fe._schedule.parts import CudnnPart, Part
from cudnn_fe._schedule.support import OWN_CORES
from cudnn_fe._schedule.views import Memory

_MOST_CANDIDATES = 64  # blocks that are looked at for one intermediate


@dataclass(eq=False)
class _Block:
    size: int
    users: int
    offset: int = 0


def _opening(parts: Sequence[Part]) -> int:
    """How many kernels of ours come before cuDNN's first. They run in turn, since a branch costs more than most do."""
    has_cores = any(isinstance(x, CudnnPart) or any(op.tag in OWN_CORES for op in x.ops) for x in parts)
    return next((index for index, x in enumerate(parts) if isinstance(x, CudnnPart)), len(parts)) if has_cores else 0


class Arena:
    """`scratch` has the bytes that each part needs for itself, while it runs."""

    def __init__(self, parts: Sequence[Part], scratch: Sequence[int]) -> None:
        self.after: list[tuple[int, ...]] = []
        self._blocks: list[_Block] = []
        self._by_last_user: defaultdict[int, list[_Block]] = defaultdict(list)
        self._last_users = 0
        earlier: list[int] = []
        writers: dict[Memory, list[int]] = defaultdict(list)  # the pieces of a concatenation may have one each
        readers: dict[Memory, list[int]] = defaultdict(list)
        users: dict[Memory, int] = defaultdict(int)
        opening = _opening(parts)
        for index, part in enumerate(parts):
            after, done = [], 0
            sources = {x for memory in part.reads for x in writers[memory]}
            sources.update(range(min(index, opening))[-1:])
            for old in filter(None, (x.previous for x in part.writes)):
                sources.update(writers[old], readers[old])
            for source in sorted(sources, reverse=True):
                if not done >> source & 1:
                    after.append(source)
                    done |= earlier[source] | 1 << source
            self.after.append(tuple(after))
            earlier.append(done)
            for memory in part.writes:
                writers[memory].append(index)
            for memory in part.reads:
                readers[memory].append(index)
            for memory in part.reads + part.writes:
                users[memory.previous or memory] |= 1 << index

        homes: dict[Memory, _Block] = {}
        own = []
        for index, part in enumerate(parts):
            for memory in part.reads + part.writes:
                if memory.is_intermediate and memory.previous:  # the copy that a scatter writes into
                    homes[memory] = homes[memory.previous]
                elif memory.is_intermediate and memory not in homes:
                    done = -1
                    for first in writers[memory]:
                        done &= earlier[first]
                    homes[memory] = self._take(memory.size, users[memory], done)
            own.append(self._take(scratch[index], 1 << index, earlier[index]) if scratch[index] else _Block(0, 0))
        self.size = 0
        for block in self._blocks:
            block.offset, self.size = self.size, self.size + block.size + -block.size % WORKSPACE_ALIGNMENT
        self.offsets = {memory: block.offset for memory, block in homes.items()}
        self.scratch_offsets = [block.offset for block in own]

    def _take(self, size: int, users: int, done: int) -> _Block:
        """Of the blocks whose users are `done`, the smallest that fits, or else the largest, which grows."""
        free = [
            block for block in islice(self._last_used_by(done), _MOST_CANDIDATES) if block.users & done == block.users
        ]
        block = min(free, key=lambda x: (x.size < size, abs(x.size - size)), default=None)
        if block is None:
            self._blocks.append(block := _Block(size, users))
        else:
            last = block.users.bit_length() - 1
            self._by_last_user[last].remove(block)
            self._last_users ^= (not self._by_last_user[last]) << last
        block.size, block.users, last = max(block.size, size), users, users.bit_length() - 1
        self._by_last_user[last].append(block)
        self._last_users |= 1 << last
        return block

    def _last_used_by(self, parts: int) -> Iterator[_Block]:
        """The latest first. The blocks of other branches are never visited."""
        parts &= self._last_users
        while parts:
            last = parts.bit_length() - 1
            yield from self._by_last_user[last]
            parts ^= 1 << last
