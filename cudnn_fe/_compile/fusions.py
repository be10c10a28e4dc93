"""Builds a graph as one fusion of cuDNN's, as it was written."""

from __future__ import annotations

from cudnn_fe._backend.errors import Error, NotSupportedError
from cudnn_fe._compile.checking import expecting
from cudnn_fe._compile.gate import build_first, through_caches
from cudnn_fe._cudnn.candidates import EngineCandidates

TYPE_CHECKING = False
if TYPE_CHECKING:
    from cudnn_fe._compile.compiled import CompiledGraph
    from cudnn_fe._compile.options import CompileOptions
    from cudnn_fe._graph.placed import PlacedGraph

MOST_NODES = 64  # of a graph that is offered to cuDNN unasked: its time to refuse one grows with the square


def build_fusion(placed: PlacedGraph, options: CompileOptions) -> CompiledGraph:
    """On a hit in the cache, nothing is lowered."""

    def make() -> CompiledGraph:
        with expecting(placed):
            candidates = _candidates(placed, options)
            if not options.autotune:
                return build_first(candidates)
            from cudnn_fe._compile.autotune import fastest  # it needs NumPy

            return fastest(placed, candidates.passing(), options)

    return through_caches(placed, options.key(), make)


def refusal_of(placed: PlacedGraph, options: CompileOptions) -> Error | None:
    """Why cuDNN's heuristics offer no usable engine for the fusion, if they offer none. Nothing is compiled."""
    try:
        next(_candidates(placed, options).passing())
    except Error as error:
        if not is_refusal(error):
            raise
        return error
    return None


def is_refusal(error: Error) -> bool:
    """Whether cuDNN will not run a graph. For some that are valid, its status is BAD_PARAM."""
    return isinstance(error, NotSupportedError) or (error.status or 0) // 1000 == 2


def _candidates(placed: PlacedGraph, options: CompileOptions) -> EngineCandidates:
    candidates = EngineCandidates(placed, options.filters)
    if options.engine is not None:
        candidates.add_engine(options.engine, options.knobs)
    else:
        candidates.add_heuristics(options.modes)
    return candidates
