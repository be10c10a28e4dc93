"""Compiles one kernel of ours into a step."""

from __future__ import annotations

from typing import Any

from cudnn_fe._backend.nvrtc import compile_cubin
from cudnn_fe._compile.compiled import KernelChoice
from cudnn_fe._compile.linking import BuiltPart
from cudnn_fe._compile.store import store
from cudnn_fe._graph.loops import Kernel
from cudnn_fe._graph.placed import PlacedGraph
from cudnn_fe._kernels import generate
from cudnn_fe._runtime.modules import Module
from cudnn_fe._runtime.steps import ARGUMENT, Source, Step


def build_kernel(kernel: Kernel, placed: PlacedGraph, with_scratch: bool) -> BuiltPart:
    sm = placed.where.sm
    source, launches, scratch_bytes = generate(kernel, sm, placed.where.multiprocessors, with_scratch)
    sources = [Source(index, ARGUMENT, index, 0) for index in range(len(kernel.operands))]
    return BuiltPart(Step(module_of(source, launches, placed), sources), KernelChoice(source), scratch_bytes)


def module_of(source: str, launches: tuple[Any, ...], placed: PlacedGraph) -> Module:
    sm = placed.where.sm
    return Module(placed.device, store.image((source, sm), lambda: compile_cubin(source, sm)), launches)
