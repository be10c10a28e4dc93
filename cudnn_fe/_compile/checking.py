"""When builds are checked, and what follows from a verdict.

A build's `details["checked"]` says whether all of it was compared. It is absent until a check has run, and it is stored
with the build.
"""

from __future__ import annotations

from contextlib import contextmanager

from cudnn_fe._backend.errors import FileFormatError, InvalidGraphError, NotSupportedError
from cudnn_fe._backend.log import debug, warn
from cudnn_fe._compile.arguments import slots_of
from cudnn_fe._compile.container import NATURAL, require_form
from cudnn_fe._compile.trial_memory import trial_memory
from cudnn_fe._graph import document
from cudnn_fe._graph.builder import definition_of
from cudnn_fe._graph.placed import PlacedGraph
from cudnn_fe._graph.registry import Subgraph
from cudnn_fe._runtime.step_graph import StepGraph
from cudnn_fe._runtime.steps import ARGUMENT, Source

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

    from cudnn_fe._compile.check.verdict import Expectation
    from cudnn_fe._compile.compiled import CompiledGraph
    from cudnn_fe._compile.threads import Meanwhile
    from cudnn_fe._runtime.steps import Step

_OUT_OF_MEMORY = (2, 4003, 4004)  # the driver's status, and cuDNN's for the host and the GPU
_ahead: dict[PlacedGraph, Meanwhile[Expectation]] = {}  # of the fusions that are being built


class WrongResultError(NotSupportedError):
    """An engine failed its check."""


def is_due(placed: PlacedGraph, compiled: CompiledGraph) -> bool:
    return placed.checks and placed.device is not None and "checked" not in compiled.details


@contextmanager
def expecting(placed: PlacedGraph) -> Iterator[None]:
    """Work out a fusion's data and results while cuDNN builds it. All checks of it within the block share them."""
    if not placed.checks or placed.device is None or placed in _ahead:
        yield
        return
    from cudnn_fe._compile.threads import Meanwhile  # a plan from the cache can do without threads

    _ahead[placed] = ahead = Meanwhile(lambda: _expectation(placed))
    try:
        yield
    finally:
        _ahead.pop(placed, None)
        ahead.wait()  # the graph may change after a build that failed


def check(placed: PlacedGraph, compiled: CompiledGraph) -> None:
    """Record the verdict on each of its fusions, or raise WrongResultError."""
    if "parts" in compiled.details:
        verdicts = [_check_fusion(*fusion) if fusion else False for fusion in _fusions(placed, compiled)]
    else:
        verdicts = [_check_fusion(placed, compiled.step_graph, compiled.choices[0].name)]
    if None not in verdicts:
        compiled.details["checked"] = all(verdicts)


def description_of(fusion: PlacedGraph, step: Step) -> dict[str, Any]:
    """What a part must keep, for a check on a GPU that it reaches later."""
    numbers = {tensor: index for index, tensor in enumerate(fusion.definition.tensors())}
    sources = [[uid, numbers[fusion.arguments[x]], offset] for uid, kind, x, offset in step.sources if kind == ARGUMENT]
    graph = document.to_dict(fusion.graph)
    for tensor in graph["tensors"]:  # graphs with other names share the build
        tensor.pop("name", None)
    return {"graph": graph, "arguments": sources}


def _fusions(placed: PlacedGraph, compiled: CompiledGraph) -> Iterator[tuple[PlacedGraph, StepGraph, str] | None]:
    """Each distinct one as it was before it was linked, or None for one of which too little is kept."""
    seen = set()
    for build in filter(None, (compiled, compiled.setup)):
        for step, choice, part in zip(build.step_graph.steps, build.choices, build.details["parts"], strict=True):
            if choice.name == "kernel" or step.code in seen:
                continue
            seen.add(step.code)
            if "fusion" not in part:
                yield from [None] * (not part.get("checked"))
                continue
            require_form(part, {"fusion": {"arguments": [(NATURAL,) * 3]}}, "a part")
            document.from_dict(graph := Subgraph(), part["fusion"].get("graph"))
            try:
                definition_of(graph).validate()
                fusion, tensors = PlacedGraph(graph, placed.where, placed.sm_count), definition_of(graph).tensors()
                own = {uid: (fusion.arguments.index(tensors[x]), at) for uid, x, at in part["fusion"]["arguments"]}
            except (InvalidGraphError, LookupError, ValueError) as error:
                raise FileFormatError(f"the plan's description of a part is malformed: {error}") from error
            sources = [Source(x.uid, ARGUMENT, *own[x.uid]) if x.uid in own else x for x in step.sources]
            alone = (step._replace(sources=sources, after=()),)
            yield fusion, StepGraph(placed.device, slots_of(fusion), alone, build.workspace_size), choice.name


def _expectation(placed: PlacedGraph) -> Expectation:
    from cudnn_fe._compile.check.verdict import Expectation  # it needs NumPy

    return Expectation(placed)


def _check_fusion(placed: PlacedGraph, step_graph: StepGraph, engine: str) -> bool | None:
    """Whether all of it was compared; None if there was no memory to try."""
    assert placed.device is not None
    try:
        expectation = ahead.result() if (ahead := _ahead.get(placed)) else _expectation(placed)
        from cudnn_fe._compile.check.trial import judge_on_gpu

        fault, gap = judge_on_gpu(expectation, trial_memory(placed.device), step_graph)
    except Exception as error:
        status = getattr(error, "status", None)
        if isinstance(error, MemoryError) or status in _OUT_OF_MEMORY:
            debug("%s is not checked, for want of memory: %s", engine, error)
            return None
        if status is not None:  # the engine does not run
            raise
        warn("%s is used unchecked, since the check itself failed with %r:\n%.2000r", engine, error, placed.graph)
        return False
    if fault:
        raise WrongResultError(f"{engine} failed its check on this GPU: {fault}")
    debug("%s passed its check%s", engine, f", but {gap}" if gap else "")
    return gap is None


def warn_of(placed: PlacedGraph, error: WrongResultError) -> None:
    advice = "To report it, save `graph.to_json()` and the output of `python -m cudnn_fe info`"
    warn("cuDNN's %s. It is not used. %s:\n%.2000r", error, advice, placed.graph)
