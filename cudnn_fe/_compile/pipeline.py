"""Compiles any graph: as one fusion of cuDNN's if it is just a core, and else as the scheduler's parts."""

from __future__ import annotations

from functools import partial

from cudnn_fe._backend.errors import CacheMissError, Error
from cudnn_fe._backend.log import debug
from cudnn_fe._compile.fusions import MOST_NODES, build_fusion, is_refusal
from cudnn_fe._compile.gate import through_caches, verified
from cudnn_fe._compile.store import SCHEDULED, store
from cudnn_fe._cudnn.whole import is_one_core, may_be_attention
from cudnn_fe._graph.storage import Storage

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from cudnn_fe._compile.compiled import CompiledGraph
    from cudnn_fe._compile.options import CompileOptions
    from cudnn_fe._graph.placed import PlacedGraph


def compile_graph(placed: PlacedGraph, options: CompileOptions) -> CompiledGraph:
    # An engine's index and other shapes have a meaning for one fusion only.
    if options.single_fusion or placed.dynamic_shapes or options.engine is not None:
        return build_fusion(placed, options)
    try:
        return verified(placed, lambda: _compile(placed, options))
    except CacheMissError as miss:
        return verified(placed, partial(_built_from_json, placed, options, miss))


def _built_from_json(placed: PlacedGraph, options: CompileOptions, miss: CacheMissError) -> CompiledGraph:
    """Graph JSON has no constants, so a cache that was filled from it has plans that fold none."""
    if compiled := store.find(placed, _request(options, ())) or store.find(placed, options.key()):
        return compiled
    raise miss


def _compile(placed: PlacedGraph, options: CompileOptions) -> CompiledGraph:
    nodes = placed.definition.nodes
    # Only cuDNN's engines can keep to a number of multiprocessors.
    is_for_cudnn = len(nodes) <= MOST_NODES and (is_one_core(nodes) or may_be_attention(nodes) or placed.sm_count)
    if is_for_cudnn and (compiled := store.recall(placed, options.key())):
        return compiled
    request = _request(options, [index for index, x in enumerate(placed.arguments) if Storage(x).is_frozen])
    if is_for_cudnn:
        try:
            return store.recall(placed, request) or store.find(placed, request) or build_fusion(placed, options)
        except Error as error:
            if not is_refusal(error):
                raise
            debug("the graph is scheduled, since it is not one fusion: %s", error)
    return through_caches(placed, request, lambda: _build_scheduled(placed, options))


def _request(options: CompileOptions, frozen: Sequence[int]) -> str:
    return f"{options.key()} {SCHEDULED}, folding {list(frozen)}"


def _build_scheduled(placed: PlacedGraph, options: CompileOptions) -> CompiledGraph:
    from cudnn_fe._compile.scheduled import build_scheduled  # importing the scheduler takes longer than many builds

    return build_scheduled(placed, options)
