"""Builds a graph's parts, and joins their steps into one program."""

from __future__ import annotations

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from typing import Any

from cudnn_fe._backend.errors import NotSupportedError
from cudnn_fe._compile.compiled import CompiledGraph
from cudnn_fe._compile.fusions import build_fusion, refusal_of
from cudnn_fe._compile.options import CompileOptions
from cudnn_fe._graph.placed import PlacedGraph
from cudnn_fe._graph.storage import Storage
from cudnn_fe._runtime.steps import ARGUMENT, DEVICE_DATA, WORKSPACE, Step
from cudnn_fe._schedule.arena import Arena
from cudnn_fe._schedule.fuse import fuse
from cudnn_fe._schedule.normalise import normalise
from cudnn_fe._schedule.parts import CudnnSupport, Part


def partition(support: CudnnSupport, eagerly: bool = True) -> list[Part]:
    return fuse(normalise(support), support, eagerly)


def cudnn_support(placed: PlacedGraph, options: CompileOptions) -> CudnnSupport:
    return CudnnSupport(placed, lambda part: refusal_of(part, options))


def build_parts(placed: PlacedGraph, options: CompileOptions) -> CompiledGraph:
    support = cudnn_support(placed, options)
    fused = _build(support, options, eagerly=True)
    if objection := options.filters.workspace_objection(fused.workspace_size):
        raise NotSupportedError(f"the graph runs in {len(fused.choices)} parts, but {objection}")
    if not options.autotune:
        return fused
    from cudnn_fe._compile.autotune import ScratchArguments

    split = _build(support, options, eagerly=False)
    if len(split.choices) == len(fused.choices) or options.filters.workspace_objection(split.workspace_size):
        return fused
    winner, times = ScratchArguments(placed, options).race([fused, split])
    winner.details["seconds"] = {("fused", "split")[index]: seconds for index, seconds in times.items()}
    return winner


def _build(support: CudnnSupport, options: CompileOptions, eagerly: bool) -> CompiledGraph:
    """Heuristics offer some engines that then fail to build. The graph is then cut again, without those parts."""

    def attempt(part: Part) -> CompiledGraph | None:
        try:
            return build_fusion(part.placed, _request_for(part, options))
        except NotSupportedError as error:
            support.refusals[part.placed.key] = error
            return None

    builds: dict[bytes, CompiledGraph] = {}
    while True:
        parts = partition(support, eagerly)
        new = {part.placed.key: part for part in parts if part.placed.key not in builds}
        with ThreadPoolExecutor(len(os.sched_getaffinity(0)), "cudnn_fe part") as pool:
            builds |= {key: build for key, build in zip(new, pool.map(attempt, new.values()), strict=True) if build}
        if new.keys() <= builds.keys():
            return _joined(support.placed, parts, [builds[part.placed.key] for part in parts])


def _request_for(part: Part, whole: CompileOptions) -> CompileOptions:
    """A part is tuned on the samples and constants that it reads as they are."""
    options = copy(whole)
    options.samples = {}
    for tensor, view in zip(part.placed.arguments, part.arguments, strict=True):
        if (x := view.memory.tensor) is not None and (x.dim, x.stride) == (view.dim, view.stride):
            options.samples[tensor] = whole.samples.get(x, Storage(x).array)
    return options


def _joined(placed: PlacedGraph, parts: Sequence[Part], builds: Sequence[CompiledGraph]) -> CompiledGraph:
    arena = Arena(parts, [build.workspace_size for build in builds])
    positions = {tensor: index for index, tensor in enumerate(placed.arguments)}

    def source(part: Part, scratch: int, uid: int, kind: str, datum: Any, offset: int) -> tuple[int, str, Any, int]:
        if kind != ARGUMENT:
            return uid, kind, datum, offset + scratch * (kind == WORKSPACE)
        memory, offset = part.arguments[datum].memory, offset + part.arguments[datum].byte_offset
        if memory.is_intermediate:
            return uid, WORKSPACE, 0, arena.offsets[memory] + offset
        if memory.tensor is None:
            return uid, DEVICE_DATA, memory.contents, offset
        return uid, ARGUMENT, positions[memory.tensor], offset

    steps, details = [], []
    for part, build, after, scratch in zip(parts, builds, arena.after, arena.scratch_offsets, strict=True):
        (step,) = build.step_graph.steps
        sources = [source(part, scratch, *entry) for entry in step.sources]
        steps.append(Step(step.code, sources, scratch + step.workspace_offset, after))
        stored = [[x.data_type.name, x.size, arena.offsets[x]] for x in part.writes if x.is_intermediate]
        operations = [[op.node, op.label] for op in part.ops]
        details.append({"operations": operations, "stored": stored, "scratch": build.workspace_size})
    return CompiledGraph(placed, steps, arena.size, [build.choices[0] for build in builds], {"parts": details})
