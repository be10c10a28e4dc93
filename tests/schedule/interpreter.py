"""Runs a schedule on the host: cuDNN's parts by the reference, and ours by the oracle of their loops."""

import itertools

import host_runner
import loop_oracle
import numpy as np
from support import assert_close, random_inputs

import cudnn_fe as fe
from cudnn_fe._compile.options import CompileOptions
from cudnn_fe._compile.placing import place
from cudnn_fe._compile.scheduled import support_for
from cudnn_fe._graph.builder import definition_of
from cudnn_fe._graph.loops import Index
from cudnn_fe._graph.storage import Storage
from cudnn_fe._kernels import generate
from cudnn_fe._schedule.arena import Arena
from cudnn_fe._schedule.parts import KernelPart
from cudnn_fe._schedule.passes import schedule
from cudnn_fe.reference._types import round_to

SCRATCH = 300


def scheduled(g, with_epilogues=True):
    g.validate()
    return schedule(support_for(place(g), CompileOptions()), with_epilogues)


def labels(parts):
    """For each part, whose it is and what it does."""
    owners = ["ours" if isinstance(part, KernelPart) else "cuDNN" for part in parts]
    return [
        " ".join([f"{x}:", *dict.fromkeys(op.label for op in part.ops)]) for x, part in zip(owners, parts, strict=True)
    ]


def interpret(plan, values, run_loops=loop_oracle.run):
    """The value of each argument after a call, on poisoned bytes that are laid out as they are on a GPU."""
    kept = {}
    for parts in plan:
        arena = Arena(parts, [SCRATCH] * len(parts))
        assert_nothing_live_is_shared(parts, arena)
        workspace = np.full(arena.size, 0xFF, np.uint8)
        buffers = {x: workspace[offset:][: x.size] for x, offset in arena.offsets.items()}
        assert_no_constant_is_written(parts)
        for part in parts:
            for memory in part.reads + part.writes:
                if not memory.is_intermediate and memory not in kept:
                    first = _first_version(memory)
                    kept[memory] = kept[first] = kept[first] if first in kept else _filled(first, values)
            if isinstance(part, KernelPart):
                _run_kernel(part, buffers | kept, run_loops)
            else:
                _run_fusion(part, buffers | kept)
    arguments = [memory for memory in kept if not memory.is_folded]
    return {x.tensor: loop_oracle.elements(kept[x], x.data_type)[_places(x.tensor)] for x in arguments}


def as_source(multiprocessors=132, sm=90):
    """For `run_loops`: runs the generated source, which fails on any stray access."""

    def run(kernel, buffers):
        generated = generate(kernel, sm, multiprocessors)
        assert all(x.shared_bytes <= 48 << 10 for x in generated.launches)
        for buffer, result in zip(buffers, host_runner.run(kernel, generated, buffers), strict=True):
            buffer[:] = result

    return run


def assert_kernels_right(g, outputs, given=(), source=True):
    """Hold a graph's schedule to the reference on random values: as loops, and as the generated source."""
    for x in outputs:
        x.set_output(True)
    plan, written = scheduled(g), definition_of(g).written()
    values = random_inputs([x for x in definition_of(g).declared if x not in written], given)
    expected = fe.reference.evaluate(g, values)
    for run_loops in [loop_oracle.run] + [as_source()] * source:
        actual = interpret(plan, values, run_loops)
        for x in outputs:
            assert_close(actual[x], expected[x], x.data_type, what=repr(x))


def _first_version(memory):
    return memory if memory.previous is None else _first_version(memory.previous)


def _places(x, first=0):
    return np.broadcast_to(loop_oracle.offsets(Index(x.stride, first), x.dim), x.dim)


def _filled(memory, values):
    buffer, x = np.full(memory.size, 0xFF, np.uint8), memory.tensor
    value = None if x is None else values.get(x, Storage(x).array)
    if value is not None:
        loop_oracle.write(buffer, x.data_type, _places(x), round_to(np.asarray(value), x.data_type))
    return buffer


def _run_kernel(part, buffers, run_loops):
    assert not set(map(_first_version, part.reads)) & set(map(_first_version, part.writes))
    for loop in part.kernel.loops:
        assert len(part.kernel.loops) == 1 or not loop.reduced
        for store in (store for store in loop.stores if not store.pick):
            places = loop_oracle.offsets(store.index, loop.dim)
            repeated = tuple(axis for axis, size in enumerate(loop.dim) if places.shape[axis] < size)
            assert np.unique(places).size == places.size and repeated in ((), loop.reduced)
    run_loops(part.kernel, [buffers[memory] for memory in part.reads + part.writes])


def _run_fusion(part, buffers):
    views, written = dict(zip(part.placed.arguments, part.arguments, strict=True)), definition_of(part.graph).written()
    inputs = {
        tensor: loop_oracle.elements(buffers[x.memory], x.data_type)[_places(x, x.first)]
        for tensor, x in views.items()
        if tensor not in written
    }
    results = fe.reference.evaluate(part.graph, inputs)
    for tensor in written & views.keys():
        x = views[tensor]
        loop_oracle.write(buffers[x.memory], x.data_type, _places(x, x.first), results[tensor])


def assert_no_constant_is_written(parts):
    """Kernels read their constants before they wait for the earlier parts."""
    written = {_first_version(x) for part in parts for x in part.writes}
    for part in (x for x in parts if isinstance(x, KernelPart)):
        assert written.isdisjoint(x for x, y in zip(part.reads, part.kernel.operands, strict=False) if y.is_constant)


def assert_nothing_live_is_shared(parts, arena):
    before = []
    for after in arena.after:
        before.append(set(after).union(*(before[index] for index in after)))
    for index, part in enumerate(parts):
        assert {i for i, other in enumerate(parts) if set(other.writes) & set(part.reads)} <= before[index]
        old = {x.previous for x in part.writes}
        assert {i for i, other in enumerate(parts) if old & {*other.reads, *other.writes}} <= before[index]
    spans = [(offset, SCRATCH, {index}) for index, offset in enumerate(arena.scratch_offsets)]
    for x, offset in arena.offsets.items():
        users = {i for i, part in enumerate(parts) if x in map(_first_version, part.reads + part.writes)}
        spans += [(offset, x.size, users)] if x.previous is None else []
    assert all(offset % 256 == 0 and offset + size <= arena.size for offset, size, _ in spans)
    for (a, a_size, one), (b, b_size, other) in itertools.combinations(spans, 2):
        if a < b + b_size and b < a + a_size:
            assert all(one <= before[index] for index in other) or all(other <= before[index] for index in one)
