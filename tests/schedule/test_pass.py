"""The pass from a graph to its parts. It asks cuDNN's heuristics, but builds and runs nothing."""

import itertools

import numpy as np
import pytest
from random_fusions import random_fusion
from random_graphs import random_graph
from support import FLOAT, HALF, assert_close, profile, random_inputs

import cudnn_fe as fe
from cudnn_fe._compile.arguments import call_order
from cudnn_fe._compile.linking import cudnn_support, partition
from cudnn_fe._compile.options import CompileOptions
from cudnn_fe._compile.placing import place
from cudnn_fe._graph.builder import definition_of
from cudnn_fe._schedule.arena import Arena
from cudnn_fe.reference._types import numpy_type

pytestmark = pytest.mark.cudnn


def split(g, eagerly=True):
    g.validate()
    support = cudnn_support(place(g), CompileOptions())
    return support, partition(support, eagerly)


def evaluate_parts(parts, arena, values):
    """Each part by the reference, on poisoned bytes that are laid out as they are on a GPU."""
    workspace, arguments = np.full(arena.size, 0xFF, np.uint8), {}

    def strided(memory, dim, stride, offset=0):
        if memory.is_intermediate:
            data = workspace[arena.offsets[memory] :][: memory.size]
        elif memory.contents is not None:
            data = memory.contents
        elif (data := arguments.get(memory)) is None:
            data = arguments[memory] = np.full(memory.size, 0xFF, np.uint8)
            if memory.tensor in values:
                strided(memory, memory.tensor.dim, memory.tensor.stride)[...] = values[memory.tensor]
        dtype = numpy_type(memory.data_type)
        return np.ndarray(dim, dtype, data, offset, [step * dtype.itemsize for step in stride])

    for part in parts:
        pairs = zip(part.placed.arguments, part.arguments, strict=True)
        arrays = {tensor: strided(x.memory, x.dim, x.stride, x.byte_offset) for tensor, x in pairs}
        written = definition_of(part.graph).written()
        results = fe.reference.evaluate(part.graph, {x: array for x, array in arrays.items() if x not in written})
        for tensor in written & arrays.keys():
            arrays[tensor][...] = results[tensor]
    return {x.tensor: strided(x, x.tensor.dim, x.tensor.stride) for x in list(arguments)}


def assert_nothing_live_is_shared(parts, arena, scratch):
    before = []
    for after in arena.after:
        before.append(set(after).union(*(before[index] for index in after)))
    for index, part in enumerate(parts):
        assert {i for i, other in enumerate(parts) if set(other.writes) & set(part.reads)} <= before[index]
    spans = [(offset, scratch, {index}) for index, offset in enumerate(arena.scratch_offsets)]
    for x, offset in arena.offsets.items():
        spans.append((offset, x.size, {i for i, part in enumerate(parts) if x in part.reads + part.writes}))
    assert all(offset % 256 == 0 and offset + size <= arena.size for offset, size, _ in spans)
    for (a, a_size, one), (b, b_size, other) in itertools.combinations(spans, 2):
        if a < b + b_size and b < a + a_size:
            assert all(one <= before[index] for index in other) or all(other <= before[index] for index in one)


@pytest.mark.parametrize("seed", range(60))
def test_random_graphs_keep_their_values(seed):
    g, outputs = random_graph(seed, profile())
    support, parts = split(g, eagerly=seed % 10 > 0)
    assert all(support.refusals[part.placed.key] is None for part in parts)
    arena = Arena(parts, [300] * len(parts))
    assert_nothing_live_is_shared(parts, arena, 300)
    values = random_inputs(call_order(support.placed)[0], seed=seed)
    expected, actual = fe.reference.evaluate(g, values), evaluate_parts(parts, arena, values)
    for x in outputs:
        assert_close(actual[x], expected[x], x.data_type, 1e-5 if x.data_type is FLOAT else None, repr(g))


@pytest.mark.parametrize("seed", range(60))
def test_random_fusions_keep_their_values(seed):
    g, outputs, given = random_fusion(seed, profile())
    support, parts = split(g)
    values = random_inputs(call_order(support.placed)[0], given)
    expected, actual = fe.reference.evaluate(g, values), evaluate_parts(parts, Arena(parts, [0] * len(parts)), values)
    for x in outputs:
        assert_close(actual[x], expected[x], g.get_io_data_type(), what=repr(g))


def test_operands_whose_layouts_no_kernel_walks_together_are_copied():
    g = fe.Graph(io_data_type=FLOAT, device=profile())
    y = g.add(g.tensor([16, 40, 72]), g.tensor([1, 40, 72])).set_stride([2880, 1, 40]).set_output(True)
    support, parts = split(g)
    values = random_inputs(call_order(support.placed)[0])
    assert_close(evaluate_parts(parts, Arena(parts, [0] * len(parts)), values)[y], sum(values.values()), FLOAT, 1e-6)


def mlp(layers):
    g = fe.Graph(io_data_type=HALF, device=profile())
    x = g.tensor([32, 64])
    for _ in range(layers):
        x = g.add(g.gelu(g.add(g.matmul(x, g.tensor([64, 64])), g.tensor([64]))), x)
    x.set_output(True)
    return g


def test_a_deep_graph_asks_no_more_and_needs_no_more_memory_than_a_shallow_one():
    (few_asked, few), (asked, parts) = split(mlp(5)), split(mlp(500))
    assert [[op.label for op in part.ops] for part in parts] == [["matmul", "add", "gelu", "add"]] * 500
    assert len(asked.refusals) == len(few_asked.refusals)
    assert Arena(parts, [0] * 500).size == Arena(few, [0] * 5).size == 2 * 32 * 64 * 2


@pytest.mark.parametrize(("declared", "stored"), [(None, HALF), (FLOAT, FLOAT)])
def test_only_a_type_that_was_left_open_is_narrowed(declared, stored):
    g = fe.Graph(io_data_type=HALF, device=profile())
    hidden = g.matmul(g.tensor([32, 64]), g.tensor([64, 64])).set_data_type(declared)
    g.matmul(hidden, g.tensor([64, 64])).set_output(True)
    assert split(g)[1][0].writes[0].data_type is stored


def test_branches_do_not_wait_for_each_other():
    g = fe.Graph(io_data_type=HALF, device=profile())
    x = g.tensor([32, 64])
    g.matmul(g.matmul(x, g.tensor([64, 16])), g.matmul(g.tensor([16, 32]), x)).set_output(True)
    assert Arena(split(g)[1], [0] * 3).after == [(), (), (1, 0)]


def test_dequantizing_stays_within_its_product():
    g = fe.Graph(io_data_type=HALF, device=profile())
    weights, scales = g.tensor([1, 128, 64], [8192, 1, 128], fe.DataType.INT4), g.tensor([1, 1, 64])
    w = g.block_scale_dequantize(weights, scales, block_size=[128, 1]).set_data_type(HALF)
    g.matmul(g.matmul(g.tensor([1, 32, 128]), w), g.tensor([64, 64])).set_output(True)
    assert [[op.label for op in part.ops] for part in split(g)[1]] == [["block_scale_dequantize", "matmul"], ["matmul"]]


def test_a_sum_too_long_for_one_kernel_takes_two():
    g = fe.Graph(io_data_type=FLOAT, device=profile())
    x = g.tensor([2200, 1000])
    y = g.reduction(x, mode=fe.ReductionMode.AVG).set_dim([1, 1]).set_output(True)
    parts, values = split(g)[1], random_inputs([x], {x: (0, 1)})
    assert [part.ops[0].label for part in parts] == ["reduction", "reduction", "mul"]
    assert_close(evaluate_parts(parts, Arena(parts, [0] * 3), values)[y], values[x].mean(dtype=float), FLOAT, 1e-6)


@pytest.mark.parametrize("name", ["logical_and", "logical_or"])
def test_logic_on_comparisons_runs_at_any_rank(name):
    g, boolean = fe.Graph(io_data_type=FLOAT, device=profile()), fe.DataType.BOOLEAN
    x, other = g.tensor([2, 3, 4, 8]), g.tensor([2, 3, 4, 8])
    high, low = (g.cmp_gt(tensor, 0.0).set_data_type(boolean) for tensor in (x, other))
    mask = getattr(g, name)(high, g.logical_not(low).set_data_type(boolean)).set_data_type(boolean)
    y = g.binary_select(x, 7.0, mask).set_output(True)
    parts, values = split(g)[1], random_inputs([x, other])
    expected = np.where(getattr(np, name)(values[x] > 0, values[other] <= 0), values[x], 7)
    np.testing.assert_array_equal(evaluate_parts(parts, Arena(parts, [0] * len(parts)), values)[y], expected)
