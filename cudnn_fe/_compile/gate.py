"""The one way to cuDNN's compiler, whichever API asks. The table of faults and the caches sit here."""

from __future__ import annotations

from cudnn_fe._backend.errors import Error, NotSupportedError
from cudnn_fe._backend.log import debug
from cudnn_fe._compile.compiled import CompiledGraph
from cudnn_fe._compile.store import store
from cudnn_fe._cudnn.choice import EngineChoice
from cudnn_fe._cudnn.engines import workspace_size

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping

    from cudnn_fe._cudnn.candidates import EngineCandidates
    from cudnn_fe._cudnn.engines import EngineConfig, KernelCache
    from cudnn_fe._cudnn.filters import Filters
    from cudnn_fe._cudnn.fusion import LoweredFusion
    from cudnn_fe._graph.placed import PlacedGraph


def through_caches(placed: PlacedGraph, request: str | None, make: Callable[[], CompiledGraph]) -> CompiledGraph:
    """`request` names all that the result depends on besides the graph. Without one, the result is not kept."""
    return store.make_counted(placed, make) if request is None else store.get(placed, request, make)


def build_engine(fusion: LoweredFusion, config: EngineConfig, kernels: KernelCache | None = None) -> CompiledGraph:
    if objection := fusion.objection(config):
        raise NotSupportedError(objection)
    step, kernels = fusion.compile_step(config, kernels)
    choice = EngineChoice(config.engine, config.knobs, config.notes)
    size = step.workspace_offset + workspace_size(step.code)
    return CompiledGraph(fusion.placed, [step], size, [choice], kernels=kernels)


def build_first(candidates: EngineCandidates, built: Mapping[str, CompiledGraph] | None = None) -> CompiledGraph:
    """The first candidate that passes the filters and builds. `built` has, by name, those that need no build."""
    failures = []
    for config in candidates.passing():
        try:
            compiled = (built or {}).get(config.name) or build_engine(candidates.fusion, config)
            require_workspace(compiled, candidates.filters)
        except Error as error:
            failures.append(f"{config.name}: {error}")
            debug("%s did not build, so the next engine is tried: %s", config.name, error)
        else:
            where = candidates.placed.where
            debug("built %s for %r, with %d bytes of workspace", config.name, where, compiled.workspace_size)
            return compiled
    raise candidates.unsupported("no engine for this graph could be built", failures)


def require_workspace(compiled: CompiledGraph, filters: Filters) -> None:
    if objection := filters.workspace_objection(compiled.workspace_size):
        raise NotSupportedError(objection)
