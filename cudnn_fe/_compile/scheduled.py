"""Builds the parts of a graph's schedule, side by side: cuDNN's through the gate, and ours with NVRTC."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from contextlib import suppress
from copy import copy

from cudnn_fe._backend.errors import Error, NotSupportedError
from cudnn_fe._backend.log import debug
from cudnn_fe._compile.compiled import CompiledGraph
from cudnn_fe._compile.fusions import MOST_NODES, build_fusion, is_refusal, refusal_of
from cudnn_fe._compile.gate import require_workspace
from cudnn_fe._compile.kernels import build_kernel
from cudnn_fe._compile.linking import BuiltPart, link
from cudnn_fe._compile.options import CompileOptions
from cudnn_fe._compile.threads import side_by_side
from cudnn_fe._cudnn import allowed
from cudnn_fe._graph.placed import PlacedGraph
from cudnn_fe._graph.storage import Storage
from cudnn_fe._kernels import DATA_TYPES
from cudnn_fe._schedule.parts import CudnnPart, KernelPart, Part
from cudnn_fe._schedule.passes import schedule
from cudnn_fe._schedule.support import Support


def support_for(placed: PlacedGraph, options: CompileOptions) -> Support:
    return Support(placed, DATA_TYPES, allowed, lambda part: refusal_of(part, options), options.filters.allows_tf32)


def build_scheduled(placed: PlacedGraph, options: CompileOptions) -> CompiledGraph:
    support = support_for(placed, options)
    try:
        scheduled = _build(support, options, with_epilogues=True)
    except NotSupportedError as error:
        # Some operations have an engine only within a pattern, and a fusion may need less workspace.
        if (whole := _whole(placed, options)) is None:
            raise
        debug("the graph is one fusion, since it cannot be scheduled: %s", error)
        return whole
    if not options.autotune:
        return scheduled
    from cudnn_fe._compile.autotune import ScratchArguments  # it needs NumPy

    scratch = ScratchArguments(placed, options)
    candidates = {"fused": scheduled, **dict(_rivals(scheduled, support, options))}
    winner, times = scratch.race(list(candidates.values()))
    names = list(candidates)
    winner = copy(winner)  # a whole fusion has its own entry in the caches
    winner.details = winner.details | {"seconds": {names[index]: seconds for index, seconds in times.items()}}
    return winner


def _rivals(scheduled: CompiledGraph, support: Support, options: CompileOptions) -> Iterator[tuple[str, CompiledGraph]]:
    seen, with_cudnns = [scheduled.details], copy(support)  # which keeps cuDNN's answers so far
    with_cudnns.allows_own_cores = False
    for name, with_epilogues in [("cuDNN's cores", True), ("split", False)]:
        with suppress(NotSupportedError):
            rival = _build(with_cudnns, options, with_epilogues)
            if rival.details not in seen:
                seen.append(rival.details)
                yield name, rival
    if whole := _whole(support.placed, options):
        yield "whole", whole


def _whole(placed: PlacedGraph, options: CompileOptions) -> CompiledGraph | None:
    try:
        return build_fusion(placed, options) if len(placed.definition.nodes) <= MOST_NODES else None
    except Error as error:
        if not is_refusal(error):
            raise
        return None


def _build(support: Support, options: CompileOptions, with_epilogues: bool, with_scratch: bool = True) -> CompiledGraph:
    """Heuristics offer some engines that then fail to build. The graph is then scheduled again, without those parts."""

    def attempt(part: Part) -> BuiltPart | None:
        if isinstance(part, KernelPart):
            return build_kernel(part.kernel, support.placed, with_scratch)
        try:
            return BuiltPart.of_fusion(build_fusion(part.placed, _options_for(part, options)))
        except NotSupportedError as error:
            support.refusals[part.placed.key] = error
            return None

    builds: dict[Hashable, BuiltPart] = {}
    while True:
        setup, call = schedule(support, with_epilogues)
        new = {part.key: part for part in setup + call if part.key not in builds}
        builds |= {key: build for key, build in zip(new, side_by_side(attempt, new.values()), strict=True) if build}
        if new.keys() <= builds.keys():
            break
    compiled = link(support.placed, setup, call, builds)
    try:
        require_workspace(compiled, options.filters)
    except NotSupportedError as error:
        if with_scratch and any(builds[x.key].scratch for x in call if isinstance(x, KernelPart)):
            debug("long reductions are not split among blocks, since %s", error)
            return _build(support, options, with_epilogues, with_scratch=False)
        raise NotSupportedError(f"the graph runs in {len(call)} part{'s' * (len(call) > 1)}, but {error}") from None
    return compiled


def _options_for(part: CudnnPart, whole: CompileOptions) -> CompileOptions:
    """A part is tuned on the samples and constants that it reads as they are."""
    options = copy(whole)
    options.samples = {}
    for tensor, view in zip(part.placed.arguments, part.arguments, strict=True):
        if (x := view.memory.tensor) is not None and (x.dim, x.stride) == (view.dim, view.stride):
            options.samples[tensor] = whole.samples.get(x, Storage(x).array)
    return options
