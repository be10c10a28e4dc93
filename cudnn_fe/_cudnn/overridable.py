"""Which graphs are built so that their plans can be told other shapes later."""

from __future__ import annotations

from cudnn_fe._backend.enums import KnobType
from cudnn_fe._backend.library import cudnn_version
from cudnn_fe._ops.attention.problem import Problem

TYPE_CHECKING = False
if TYPE_CHECKING:
    from cudnn_fe._cudnn.engines import EngineConfig
    from cudnn_fe._graph.node import Node
    from cudnn_fe._graph.placed import PlacedGraph

FLAGGED_SINCE = 92100  # from which only a graph that was built with a flag takes overrides


def is_matmul(nodes: list[Node]) -> bool:
    return [node.operation.tag for node in nodes] == ["MATMUL"]


def is_overridable_attention(placed: PlacedGraph) -> bool:
    """A graph with a kernel cache has asked for quicker builds, and keeps the kernels that overrides would bar."""
    nodes = placed.definition.nodes
    if not placed.dynamic_shapes or placed.kernel_cache is not None or [x.operation.tag for x in nodes] != ["SDPA"]:
        return False
    problem = Problem(nodes[0], placed.target)
    return problem.takes_overrides and problem.is_unified


def needs_flag(placed: PlacedGraph, primitives: list[Node]) -> bool:
    is_possible = placed.dynamic_shapes and cudnn_version() >= FLAGGED_SINCE
    return is_possible and (is_matmul(primitives) or is_overridable_attention(placed))


def objection_to_overrides(placed: PlacedGraph, config: EngineConfig) -> str | None:
    if config.knobs.get(KnobType.STREAM_K, 0) > 0 and is_overridable_attention(placed):
        return "with dynamic shapes, attention that splits its keys would keep to the number that it was built for"
    return None
