"""Where the heuristics' first choice is not the quickest for one part among many."""

from __future__ import annotations

from copy import copy

from cudnn_fe._cudnn.filters import Filters
from cudnn_fe._graph.placed import PlacedGraph

_WITH_A_COUNTER = frozenset({"eng2", "eng9"})
_TILE, _FEW_KEYS = 128, 256


def preferred(part: PlacedGraph, filters: Filters) -> Filters | None:
    """Stricter filters to try first.

    Hopper's first engines for attention deal out tiles by a counter, whose clearing is one more step in the chain. That
    does not repay where each multiprocessor gets at most one short tile.
    """
    node = part.definition.nodes[0]
    if node.operation.tag != "SDPA" or part.where.sm != 90 or node.attributes.Page_table_K is not None:
        return None
    batch, heads, queries, _ = node.attributes.Q.dim
    tiles = batch * heads * -(-queries // _TILE)
    if queries == 1 or tiles > part.where.multiprocessors or node.attributes.K.dim[2] > _FEW_KEYS:
        return None
    stricter = copy(filters)
    stricter.barred_names = filters.barred_names | _WITH_A_COUNTER
    return stricter
