"""Joins the steps of a graph's parts into one compiled graph, and gives every pointer its place."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from cudnn_fe._compile.checking import description_of
from cudnn_fe._compile.compiled import CompiledGraph, Filling, KernelChoice, filling_part
from cudnn_fe._compile.fences import fences
from cudnn_fe._cudnn.choice import EngineChoice
from cudnn_fe._graph.placed import PlacedGraph
from cudnn_fe._runtime.steps import ARGUMENT, FOLDED, WORKSPACE, WORKSPACE_ALIGNMENT, Source, Step
from cudnn_fe._schedule.arena import Arena
from cudnn_fe._schedule.parts import CudnnPart, Part
from cudnn_fe._schedule.views import Memory


class BuiltPart(NamedTuple):
    """A step whose arguments are those of its part, with the bytes of workspace that it needs for itself."""

    step: Step
    choice: EngineChoice | KernelChoice
    scratch: int
    checked: bool | None = True  # a kernel of ours needs no check
    filling: Filling | None = None

    @classmethod
    def of_fusion(cls, fusion: CompiledGraph) -> BuiltPart:
        (step,), (choice,) = fusion.step_graph.steps, fusion.choices
        return cls(step, choice, fusion.workspace_size, fusion.details.get("checked"), fusion.filling)


def link(
    placed: PlacedGraph, setup: Sequence[Part], call: Sequence[Part], builds: Mapping[Hashable, BuiltPart]
) -> CompiledGraph:
    places = {tensor: index for index, tensor in enumerate(placed.arguments)}
    folded: dict[Memory, int] = {}
    folded_size = 0
    for memory in (x for part in setup for x in part.writes if x.is_folded):
        if memory not in folded:
            folded[memory] = folded_size
            folded_size += memory.size + -memory.size % WORKSPACE_ALIGNMENT

    def joined(parts: Sequence[Part], first: CompiledGraph | None) -> CompiledGraph:
        built = [builds[part.key] for part in parts]
        arena = Arena(parts, [x.scratch for x in built])

        def moved(source: Source, part: Part, scratch: int) -> Source:
            uid, kind, datum, offset = source
            if kind != ARGUMENT:
                return Source(uid, kind, datum, offset + scratch * (kind == WORKSPACE))
            memory, offset = part.arguments[datum].memory, offset + part.arguments[datum].byte_offset
            if memory.is_folded:
                return Source(uid, FOLDED, 0, folded[memory] + offset)
            if memory.tensor is None or memory.is_intermediate:
                return Source(uid, WORKSPACE, 0, arena.offsets[memory] + offset)
            return Source(uid, ARGUMENT, places[memory.tensor], offset)

        steps: list[Step] = []
        choices: list[EngineChoice | KernelChoice] = []
        ends: list[int] = []  # the last step of each part
        each = zip(parts, built, arena.after, arena.scratch_offsets, fences(parts, arena.after), strict=True)
        for part, own, earlier, scratch, is_fenced in each:
            after = tuple(ends[index] for index in earlier)
            for step, choice in [(x.step, x.choice) for x in (own, own.filling) if x is not None]:
                sources = [moved(x, part, scratch) for x in step.sources]
                steps.append(Step(step.code, sources, scratch + step.workspace_offset, after, is_fenced=is_fenced))
                choices.append(choice)
                after = (len(steps) - 1,)
            ends += after
        details: dict[str, Any] = {"parts": list(_described(parts, built, arena))}
        verdicts = {builds[part.key].checked for part in (*setup, *call)}
        if None not in verdicts:
            details["checked"] = all(verdicts)
        return CompiledGraph(placed, steps, arena.size, choices, details, folded_size=folded_size, setup=first)

    return joined(call, joined(setup, None) if setup else None)


def _described(parts: Sequence[Part], builds: Sequence[BuiltPart], arena: Arena) -> Iterator[dict[str, Any]]:
    seen = set()
    for part, built in zip(parts, builds, strict=True):
        operations = [list(x) for x in dict.fromkeys((op.node, op.label) for op in part.ops)]
        stored = [[x.data_type.name, x.size, arena.offsets[x]] for x in part.writes if x.is_intermediate]
        described = {"operations": operations, "stored": stored, "scratch": built.scratch, "checked": built.checked}
        if isinstance(part, CudnnPart) and built.checked is None and part.key not in seen:
            seen.add(part.key)
            described["fusion"] = description_of(part.placed, built.step)
        yield described
        if built.filling:
            yield filling_part()
