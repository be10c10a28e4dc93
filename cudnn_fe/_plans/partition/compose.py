"""Builds a graph's parts, and joins their steps into one program."""

from __future__ import annotations

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from typing import Any

from cudnn_fe._backend.errors import NotSupportedError
from cudnn_fe._plans.build import Build
from cudnn_fe._plans.job import Job, Request
from cudnn_fe._plans.partition.arena import Arena
from cudnn_fe._plans.partition.fuse import fuse
from cudnn_fe._plans.partition.normalise import normalise
from cudnn_fe._plans.partition.parts import Judge, Part
from cudnn_fe._plans.planner import build_fusion
from cudnn_fe._runtime.program import ARGUMENT, DEVICE_DATA, WORKSPACE, Step


def partition(judge: Judge, eagerly: bool = True) -> list[Part]:
    return fuse(normalise(judge), judge, eagerly)


def build_parts(job: Job, request: Request) -> Build:
    judge = Judge(job, request)
    fused = _build(judge, eagerly=True)
    if objection := request.filters.workspace_objection(fused.program.workspace_size):
        raise NotSupportedError(f"the graph runs in {len(fused.choices)} parts, but {objection}")
    if not request.autotune:
        return fused
    from cudnn_fe._plans.autotune import Bench

    split = _build(judge, eagerly=False)
    if len(split.choices) == len(fused.choices) or request.filters.workspace_objection(split.program.workspace_size):
        return fused
    winner, times = Bench(job, request).race([fused, split])
    winner.details["seconds"] = {("fused", "split")[index]: seconds for index, seconds in times.items()}
    return winner


def _build(judge: Judge, eagerly: bool) -> Build:
    """Heuristics offer some engines that then fail to build. The graph is then cut again, without those parts."""

    def attempt(part: Part) -> Build | None:
        try:
            return build_fusion(part.job, _request_for(part, judge.request))
        except NotSupportedError as error:
            judge.refusals[part.job.key] = error
            return None

    builds: dict[bytes, Build] = {}
    while True:
        parts = partition(judge, eagerly)
        new = {part.job.key: part for part in parts if part.job.key not in builds}
        with ThreadPoolExecutor(len(os.sched_getaffinity(0)), "cudnn_fe part") as pool:
            builds |= {key: build for key, build in zip(new, pool.map(attempt, new.values()), strict=True) if build}
        if new.keys() <= builds.keys():
            return _joined(judge.job, parts, [builds[part.job.key] for part in parts])


def _request_for(part: Part, whole: Request) -> Request:
    """A part is tuned on the samples and constants that it reads as they are."""
    request = copy(whole)
    request.samples = {}
    for tensor, view in zip(part.job.arguments, part.arguments, strict=True):
        if (x := view.memory.tensor) is not None and (x.dim, x.stride) == (view.dim, view.stride):
            request.samples[tensor] = whole.samples.get(x, x._array)
    return request


def _joined(job: Job, parts: Sequence[Part], builds: Sequence[Build]) -> Build:
    arena = Arena(parts, [build.program.workspace_size for build in builds])
    positions = {tensor: index for index, tensor in enumerate(job.arguments)}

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
        (step,) = build.program.steps
        sources = [source(part, scratch, *entry) for entry in step.sources]
        steps.append(Step(step.plan, sources, scratch + step.workspace_offset, after))
        stored = [[x.data_type.name, x.size, arena.offsets[x]] for x in part.writes if x.is_intermediate]
        operations = [[op.node, op.label] for op in part.ops]
        details.append({"operations": operations, "stored": stored, "scratch": build.program.workspace_size})
    return Build(job, steps, arena.size, [build.choices[0] for build in builds], {"parts": details})
