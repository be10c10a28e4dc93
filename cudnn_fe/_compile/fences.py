"""Which of a schedule's parts must not start early, because of what cuDNN reads before it waits.

Our kernels let the next one start before they wait themselves, so any number of them may still be running. cuDNN's do
so only after they have waited. Sets of parts are the bits of integers.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from cudnn_fe._cudnn.early_reads import read_early
from cudnn_fe._schedule.parts import CudnnPart, Part
from cudnn_fe._schedule.views import Memory


def fences(parts: Sequence[Part], after: Sequence[Sequence[int]]) -> Iterator[bool]:
    """For each part. `after` has those that it directly depends on."""
    caller = 1 << len(parts)  # whatever the stream ran before the plan
    writers: defaultdict[Memory, int] = defaultdict(int)
    earlier: list[int] = []
    ended: list[int] = []  # by the time that each lets the next one start
    for index, (part, sources) in enumerate(zip(parts, after, strict=True)):
        before, over = caller, 0
        for source in sources:
            before, over = before | earlier[source] | 1 << source, over | ended[source]
        needed = 0
        if isinstance(part, CudnnPart):
            views = dict(zip(part.placed.arguments, part.arguments, strict=True))
            for tensor, is_residual in read_early(part.placed):
                memory = views[tensor].memory
                needed |= writers[memory] or caller * (is_residual and not memory.is_constant)
        yield bool(needed & ~over)
        earlier.append(before)
        ended.append(before if isinstance(part, CudnnPart) else over)
        for memory in part.writes:
            writers[memory] |= 1 << index
