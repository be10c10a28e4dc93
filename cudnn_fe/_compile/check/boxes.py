"""Which elements of each output are compared: all of a small graph's, and else a sample."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from math import prod
from random import Random

from cudnn_fe._graph.layout import axis_order
from cudnn_fe._graph.node import Node
from cudnn_fe._graph.tensor import Tensor_attributes
from cudnn_fe.reference._sample import Box, tensors_of, whole

_SMALL_RESULT, _SMALL_INPUT, _SMALL_SCORES = 1 << 15, 1 << 18, 1 << 17  # elements
_COUNTS = (32, 12, 4)  # of positions along an output's axes, from the fastest on
_EDGES = (128, 64, 256, 32, 16, 8)
_ROWS = 24


@lru_cache
def positions(size: int, count: int) -> Sequence[int]:
    """The first and the last, both sides of the edges of tiles, and then any."""
    if size <= count:
        return range(size)
    edges = [edge for tile in _EDGES if tile < size for edge in (tile, (size - 1) // tile * tile)]
    wanted = [0, size - 1, *(edge - side for edge in edges[: count // 4] for side in (0, 1))]
    wanted += Random(size).sample(range(size), count)
    return tuple(sorted(list(dict.fromkeys(wanted))[:count]))


class Boxes:
    """`queries` has the sequences, heads and rows for which attention is solved."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        def largest(ports: str) -> int:
            return max((prod(x.dim) for node in nodes for _, x in tensors_of(node, getattr(node.operation, ports))))

        self._is_small = largest("outputs") <= _SMALL_RESULT and largest("inputs") <= _SMALL_INPUT
        self.queries: Box = ()
        self._attention = next((node.attributes for node in nodes if "SDPA" in node.operation.tag), None)
        if a := self._attention:
            has_modifier = getattr(a, "score_mod", None) or getattr(a, "score_mod_bprop", None)
            self._is_small = prod(a.Q.dim[:3]) * a.K.dim[2] <= _SMALL_SCORES * (16 if has_modifier else 1)
            self._is_small &= largest("inputs") <= _SMALL_INPUT * (16 if has_modifier else 1)
            self.queries = whole(a.Q)[:3] if self._is_small else tuple(map(positions, a.Q.dim[:3], (2, 2, _ROWS)))

    @property
    def is_sample(self) -> bool:
        return not self._is_small

    def of(self, x: Tensor_attributes, most_keys: int | None = None) -> Box:
        if a := self._attention:
            return self._of_attention(x, a.Q.dim[1], most_keys)
        if self._is_small:
            return whole(x)
        box = list(whole(x))
        for rank, axis in enumerate(axis for axis in axis_order(x.dim, x.stride) if x.dim[axis] > 1):
            box[axis] = positions(x.dim[axis], _COUNTS[min(rank, len(_COUNTS) - 1)])
        return tuple(box)

    def _of_attention(self, x: Tensor_attributes, heads: int, most_keys: int | None) -> Box:
        a, box = self._attention, list(whole(x))
        is_of_keys = any(x is getattr(a, name, None) for name in ("dK", "dV"))
        for axis, at in enumerate(self.queries[: 2 if is_of_keys else 3], len(box) - 4):
            if axis >= 0 and x.dim[axis] > 1:
                box[axis] = positions(x.dim[axis], 2) if self.is_sample and x.dim[axis] < heads and axis == 1 else at
        if is_of_keys or x is getattr(a, "dBias", None):
            axis = 2 if is_of_keys else -1
            box[axis] = range(min(x.dim[axis], most_keys or x.dim[axis]))
        if not self.is_sample and len(box) == 4:
            box[1] = range(x.dim[1])
        return tuple(box)
