"""The one way to cuDNN's compiler, whichever API asks. The table of faults, the check and the caches sit here."""

from __future__ import annotations

from cudnn_fe._backend.enums import NumericalNote
from cudnn_fe._backend.errors import Error, NotSupportedError
from cudnn_fe._backend.log import debug
from cudnn_fe._compile.checking import WrongResultError, check, expecting, is_due, warn_of
from cudnn_fe._compile.compiled import CompiledGraph
from cudnn_fe._compile.empty_sequences import filling_for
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

_MOST_FAILURES = 2  # of an engine's configurations, after which the rest are not built


def through_caches(placed: PlacedGraph, request: str | None, make: Callable[[], CompiledGraph]) -> CompiledGraph:
    """`request` names all that the result depends on besides the graph. Without one, the result is not kept."""
    if request is None:
        return store.make_counted(placed, make)
    return verified(placed, lambda: store.get(placed, request, make))


def verified(placed: PlacedGraph, get: Callable[[], CompiledGraph]) -> CompiledGraph:
    """A cached build may have been made without a check, or without a GPU. If it fails one now, it is made again."""
    compiled = get()
    if is_due(placed, compiled):
        try:
            check(placed, compiled)
        except WrongResultError as error:
            warn_of(placed, error)
            store.distrust(placed)
            return get()
        store.update(placed, compiled)
    return compiled


def build_engine(fusion: LoweredFusion, config: EngineConfig, kernels: KernelCache | None = None) -> CompiledGraph:
    placed = fusion.placed
    if objection := fusion.objection(config):
        raise NotSupportedError(objection)
    if placed.wrong_engines.count(config.engine) >= _MOST_FAILURES:
        raise NotSupportedError("this engine failed its check with other knobs")
    with expecting(placed):
        step, kernels = fusion.compile_step(config, kernels)
        choice = EngineChoice(config.engine, config.knobs, config.notes | _unstated_notes(placed))
        size = step.workspace_offset + workspace_size(step.code)
        compiled = CompiledGraph(placed, [step], size, [choice], kernels=kernels)
        if is_due(placed, compiled):
            _check_engine(placed, compiled, config.engine)
    return compiled.ending_with(filling_for(placed, config.engine))


def _unstated_notes(placed: PlacedGraph) -> set[NumericalNote]:
    """cuDNN's reductions add atomically, in any order, and their engines do not say so."""
    reductions = (node.attributes for node in placed.definition.nodes if node.operation.tag == "REDUCTION")
    return {NumericalNote.NONDETERMINISTIC for x in reductions if x.mode.name not in ("MIN", "MAX", "AMAX")}


def _check_engine(placed: PlacedGraph, compiled: CompiledGraph, engine: int) -> None:
    try:
        check(placed, compiled)
    except WrongResultError as error:
        if not placed.wrong_engines:
            warn_of(placed, error)
        placed.wrong_engines.append(engine)
        raise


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
