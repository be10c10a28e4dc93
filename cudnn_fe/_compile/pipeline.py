"""Compiles any graph: as one fusion if cuDNN takes it whole, and else as parts that run as one call."""

from __future__ import annotations

from cudnn_fe._backend.errors import Error
from cudnn_fe._backend.log import debug
from cudnn_fe._compile.fusions import build_fusion, is_refusal
from cudnn_fe._compile.gate import through_caches
from cudnn_fe._compile.store import store

TYPE_CHECKING = False
if TYPE_CHECKING:
    from cudnn_fe._compile.compiled import CompiledGraph
    from cudnn_fe._compile.options import CompileOptions
    from cudnn_fe._graph.placed import PlacedGraph


_MOST_NODES_OF_A_FUSION = 64  # cuDNN's time to refuse a graph grows with the square of its size


def compile_graph(placed: PlacedGraph, options: CompileOptions) -> CompiledGraph:
    # An engine's index and other shapes have a meaning for one fusion only.
    if options.single_fusion or options.engine is not None or placed.dynamic_shapes:
        return build_fusion(placed, options)
    in_parts = f"{options.key()} in parts"
    if (
        compiled := store.recall(placed, options.key())
        or store.recall(placed, in_parts)
        or store.find(placed, in_parts)
    ):
        return compiled
    try:
        if len(placed.definition.nodes) <= _MOST_NODES_OF_A_FUSION:
            return build_fusion(placed, options)
    except Error as error:
        if not is_refusal(error):
            raise
        debug("the graph is split, since it is not one fusion: %s", error)
    from cudnn_fe._compile.linking import build_parts  # importing the scheduler takes longer than most builds

    return through_caches(placed, in_parts, lambda: build_parts(placed, options))
