"""From a graph to its parts. The passes ask cuDNN's heuristics, but nothing is built, and the host runs the parts."""

import numpy as np
import pytest
from interpreter import interpret, labels, scheduled
from random_fusions import random_fusion
from random_graphs import random_graph
from support import FLOAT, HALF, assert_close, channels_last, nhwc, profile, random_inputs, row_major

import cudnn_fe as fe
from cudnn_fe._compile.arguments import call_order
from cudnn_fe._compile.options import CompileOptions
from cudnn_fe._compile.placing import place
from cudnn_fe._compile.scheduled import support_for
from cudnn_fe._graph.builder import definition_of
from cudnn_fe._schedule.arena import Arena
from cudnn_fe._schedule.parts import KernelPart
from cudnn_fe._schedule.passes import schedule
from cudnn_fe._schedule.views import Memory

pytestmark = pytest.mark.cudnn
ADD, MAXPOOL, INT8 = fe.ReductionMode.ADD, fe.ResampleMode.MAXPOOL, fe.DataType.INT8
EVERY = slice(None)


def half_graph():
    return fe.Graph(io_data_type=HALF, device=profile())


def checked(g, outputs, tolerance=6e-3):
    """The schedule, once it is known to give the reference's values."""
    for x in outputs:
        x.set_output(True)
    plan = scheduled(g)
    values = random_inputs(call_order(place(g))[0])
    expected, actual = fe.reference.evaluate(g, values), interpret(plan, values)
    for x in outputs:
        assert_close(actual[x], expected[x], x.data_type, tolerance, repr(g))
    return plan


def weight(g, *dim, dtype=np.float16):
    return g.constant(np.random.default_rng(len(g.tensors)).uniform(0.1, 0.3, dim).astype(dtype))


@pytest.mark.parametrize("seed", range(300))
def test_random_graphs_keep_their_values(seed):
    g, outputs, draw, tolerance = random_graph(seed, profile(), steps=4 if seed < 240 else 12)
    plan, values = scheduled(g, with_epilogues=seed % 10 > 0), draw(call_order(place(g))[0], 0)
    expected, actual = fe.reference.evaluate(g, values), interpret(plan, values)
    for x in outputs:
        assert_close(actual[x], expected[x], x.data_type, tolerance, repr(g))


@pytest.mark.parametrize("seed", range(60))
def test_random_fusions_keep_their_values(seed):
    g, outputs, given = random_fusion(seed, profile())
    plan, values = scheduled(g), random_inputs(call_order(place(g))[0], given)
    expected, actual = fe.reference.evaluate(g, values), interpret(plan, values)
    for x in outputs:
        assert_close(actual[x], expected[x], g.get_io_data_type(), what=repr(g))


def rotary(g):
    x, cos, sin = g.tensor([2, 4, 9, 16]), g.tensor([9, 16]), g.tensor([9, 16])
    low, high = (g.slice(x, slices=[EVERY, EVERY, EVERY, half]) for half in ((0, 8), (8, 16)))
    return [g.add(g.mul(x, cos), g.mul(g.concatenate([g.neg(high), low], axis=3), sin))]


def residual_and_norm(g):
    total = g.add(g.tensor([7, 48]), g.tensor([7, 48]))
    training = {"forward_phase": fe.NormFwdPhase.TRAINING}
    y, mean, inv_variance = g.layernorm(total, g.tensor([48]), g.tensor([48]), 1e-5, **training)
    return [total, y, g.gelu(g.reshape(g.identity(y), dim=[7, 4, 12])), mean, inv_variance]


def group_norm(g):
    x = g.tensor([2, 12, 5, 7])
    normal = g.reshape(g.layernorm(g.reshape(x, dim=[2, 3, 140]), epsilon=1e-5)[0], dim=x.dim)
    return [g.swish(g.add(g.mul(normal, g.tensor([12, 1, 1])), g.tensor([12, 1, 1])))]


def batch_norm_with_running_statistics(g):
    scale, bias, mean, variance = (g.tensor([1, 35, 1, 1], None, FLOAT) for _ in range(4))
    running = {"prev_running_mean": mean, "prev_running_var": variance, "momentum": 0.1}
    return list(g.batchnorm(g.tensor([8, 35, 12, 10]), scale, bias, 1e-5, **running))


def outputs_of_other_shapes(g):
    x = g.exp(g.tensor([6, 1]))
    return [x, g.add(x, g.tensor([6, 5])), g.identity(g.tensor([3, 4])).set_stride([1, 3])]


ONE_KERNEL = {
    "rotary positions": rotary,
    "a residual and a norm": residual_and_norm,
    "a group norm": group_norm,
    "a batch norm": batch_norm_with_running_statistics,
    "outputs of other shapes": outputs_of_other_shapes,
    "genstats": lambda g: list(g.genstats(g.tensor([2, 5, 4, 3]))),
    "a softmax of a sum": lambda g: [g.softmax(g.add(g.tensor([3, 1, 33]), g.tensor([5, 33])))],
    "pooling with its index": lambda g: list(
        g.resample(g.tensor([2, 3, 9, 7]), resampling_mode=MAXPOOL, window=[3, 2], stride=[2, 2], generate_index=True)
    ),
    "many pieces": lambda g: [g.concatenate([g.relu(g.tensor([3, 1 + n % 4])) for n in range(60)], axis=1)],
    "a negative zero": lambda g: [g.add(g.atan2(-0.0, g.neg(g.abs(g.tensor([4])))), 0.0)],
}


@pytest.mark.parametrize("name", ONE_KERNEL)
def test_work_between_cores_is_one_kernel(name):
    g = half_graph()
    (part,) = labels(checked(g, ONE_KERNEL[name](g)).call)
    assert part.startswith("ours")


def test_a_sum_over_another_axis_takes_another_kernel_and_stores_only_sums():
    g = half_graph()
    x = g.exp(g.tensor([9, 14]))
    for dim in ([9, 1], [1, 14], [9, 1], [1, 14]):
        x = g.div(x, g.reduction(x, mode=ADD).set_dim(dim))
    parts = checked(g, [x]).call
    assert len(parts) == 4 and max(x.elements for part in parts[:-1] for x in part.writes) == 14


@pytest.mark.parametrize("shape", ["chain", "diamonds", "shifts", "norms", "pieces"])
def test_no_kernel_grows_with_the_graph(shape):
    g = fe.Graph(io_data_type=FLOAT, device=profile())
    x = g.tensor([2, 400])
    steps = {
        "chain": lambda x, n: g.add(x, g.neg(g.tensor([2, 1]))),
        "diamonds": lambda x, n: g.add(g.sin(x), g.mul(x, 0.1)),
        "shifts": lambda x, n: g.max(*(g.slice(x, slices=[EVERY, (first, 399 - n + first)]) for first in (0, 1))),
        "norms": lambda x, n: g.layernorm(x, epsilon=1e-5)[0],
    }
    for n in range(300 * (shape in steps)):
        x = steps[shape](x, n)
    parts = checked(g, [x if shape in steps else g.concatenate([g.tensor([2]) for _ in range(1000)], axis=0)]).call
    assert max(len(loop.values) for part in parts for loop in part.kernel.loops) < 600
    assert max(len(part.kernel.operands) for part in parts) <= 128 and len(parts) <= 150


def test_an_input_in_its_place_is_not_copied():
    g = half_graph()
    old, new = g.tensor([90, 8]), g.tensor([1, 8])
    g.concatenate([old, new], axis=0, in_place_index=0).set_output(True)
    (part,) = scheduled(g).call
    assert [x.tensor for x in part.reads] == [new]


def mlp(layers):
    g = half_graph()
    x = g.tensor([32, 64])
    for _ in range(layers):
        x = g.add(g.gelu(g.add(g.matmul(x, g.tensor([64, 64])), g.tensor([64]))), x)
    x.set_output(True)
    g.validate()
    return support_for(place(g), CompileOptions())


def test_a_deep_graph_asks_no_more_and_needs_no_more_memory_than_a_shallow_one():
    shallow, deep = mlp(5), mlp(500)
    few, parts = schedule(shallow).call, schedule(deep).call
    assert [[op.label for op in part.ops] for part in parts] == [["matmul", "add", "gelu", "add"]] * 500
    assert len(deep.refusals) == len(shallow.refusals)
    assert Arena(parts, [0] * 500).size == Arena(few, [0] * 5).size == 2 * 32 * 64 * 2


@pytest.mark.parametrize(
    ("follow", "expected"),
    [
        (lambda g, x: g.relu(g.add(x, g.tensor([16]))), ["cuDNN: matmul add relu"]),
        (lambda g, x: g.add(x, g.tensor([32, 1])), ["cuDNN: matmul", "ours: add"]),
        (lambda g, x: g.exp(g.mul(x, 0.1)), ["cuDNN: matmul", "ours: mul exp"]),
        (lambda g, x: g.softmax(g.mul(x, 0.1).set_data_type(HALF)), ["cuDNN: matmul mul", "ours: softmax"]),
        (lambda g, x: g.mul(x, g.sigmoid(x)), ["cuDNN: matmul", "ours: sigmoid mul"]),
        (lambda g, x: g.relu(g.identity(x).set_data_type(INT8)), ["cuDNN: matmul identity", "ours: relu"]),
    ],
)
def test_cudnn_takes_only_what_is_allowed(follow, expected):
    g = half_graph()
    assert labels(checked(g, [follow(g, g.matmul(g.tensor([32, 64]), g.tensor([64, 16])))]).call) == expected


@pytest.mark.parametrize(("declared", "stored"), [(None, HALF), (FLOAT, FLOAT)])
def test_only_a_type_that_was_left_open_is_narrowed(declared, stored):
    g = half_graph()
    hidden = g.matmul(g.tensor([32, 64]), g.tensor([64, 64])).set_data_type(declared)
    g.matmul(hidden, g.tensor([64, 64])).set_output(True)
    assert scheduled(g).call[0].writes[0].data_type is stored


def test_branches_do_not_wait_for_each_other():
    g = half_graph()
    x = g.tensor([32, 64])
    g.matmul(g.matmul(x, g.tensor([64, 16])), g.matmul(g.tensor([16, 32]), x)).set_output(True)
    assert Arena(scheduled(g).call, [0] * 3).after == [(), (), (1, 0)]


def test_dequantizing_stays_within_its_product():
    g = half_graph()
    weights, scales = g.tensor([1, 128, 64], [8192, 1, 128], fe.DataType.INT4), g.tensor([1, 1, 64])
    w = g.block_scale_dequantize(weights, scales, block_size=[128, 1]).set_data_type(HALF)
    g.matmul(g.matmul(g.tensor([1, 32, 128]), w), g.tensor([64, 64])).set_output(True)
    assert labels(scheduled(g).call) == ["cuDNN: block_scale_dequantize matmul", "cuDNN: matmul"]


def test_frozen_weights_of_8_bits_stay_narrow():
    g = half_graph()
    w = g.mul(g.constant(np.random.default_rng(0).integers(-9, 9, (64, 128), np.int8).T), 0.125)
    plan = checked(g, [g.matmul(g.tensor([32, 128]), w)])
    assert (plan.setup, labels(plan.call)) == ([], ["cuDNN: mul matmul"])


def residual_blocks(g, make):
    x = g.tensor([2, 16, 10, 10])
    for _ in range(3):
        y = g.conv_fprop(x, make(16, 16, 3, 3), padding=[1, 1])
        y = g.batchnorm_inference(g.add(y, make(16, 1, 1)), *(make(1, 16, 1, 1) for _ in range(4)))
        x = g.relu(g.add(x, y))
    return x.set_stride(row_major((2, 16, 10, 10)))


def test_a_row_major_image_is_converted_once_and_batch_norms_are_folded():
    g = half_graph()
    plan = checked(g, [residual_blocks(g, lambda *dim: weight(g, *dim))])
    convolution = "cuDNN: conv_fprop batchnorm_inference add relu"
    assert labels(plan.call)[:3] == ["ours: copy", convolution, convolution] and len(plan.call) == 5
    assert [op.options["mode"].name for op in plan.call[1].ops[1:]] == ["ADD", "ADD", "RELU_FWD"]
    assert not any(x.is_frozen for part in plan.call for x in part.reads)


def test_inputs_are_never_folded():
    g = half_graph()
    assert checked(g, [residual_blocks(g, lambda *dim: g.mul(g.tensor(dim), 0.25))]).setup == []


def test_a_product_of_constants_is_folded_but_a_broadcast_or_an_output_is_not():
    g = half_graph()
    merged = g.add(weight(g, 64, 128), g.matmul(weight(g, 64, 8), weight(g, 8, 128)))
    table = g.mul(weight(g, 96, 1), g.exp(weight(g, 128)))
    plan = checked(g, [g.max(g.matmul(g.tensor([96, 64]), merged), table), g.neg(weight(g, 5))])
    assert sorted(labels(plan.setup)) == ["cuDNN: matmul", "ours: add", "ours: exp"]
    assert labels(plan.call) == ["ours: neg", "cuDNN: matmul", "ours: mul max"]


def test_channels_are_joined_and_sliced_in_the_layout_of_the_convolutions():
    g = half_graph()
    x = g.tensor([1, 8, 6, 6])
    joined = g.concatenate([x, g.conv_fprop(x, nhwc(g, [8, 8, 1, 1]))], axis=1)
    y = g.conv_fprop(g.slice(joined, slices=[EVERY, EVERY, (0, 4), EVERY]), nhwc(g, [8, 16, 1, 1]))
    parts = checked(g, [y.set_stride(channels_last((1, 8, 4, 6)))]).call
    assert labels(parts)[:3] == ["ours: copy", "cuDNN: conv_fprop", "ours: concatenate"]


def transposed(g, x):
    definition_of(g).resolve()
    return g.identity(g.reshape(x, dim=x.dim[::-1], stride=x.stride[::-1]))


@pytest.mark.parametrize("stride", [(0, 1), (1, 0), (1, 1)])
def test_a_result_does_not_overlap_itself_because_its_operand_does(stride):
    g = half_graph()
    x = g.tensor([5, 7], stride)
    results = [g.tanh(x), g.rmsnorm(x, g.tensor([7]), epsilon=0.5)[0]]
    outputs = [y.set_output(True) for y in (g.exp(x), *(transposed(g, y) for y in results))]
    plan = scheduled(g)
    values = random_inputs(call_order(place(g))[0])
    values[x] = values[x].ravel()[np.add.outer(np.arange(5) * stride[0], np.arange(7) * stride[1])]
    expected, actual = fe.reference.evaluate(g, values), interpret(plan, values)
    for y in outputs:
        assert_close(actual[y], expected[y], HALF)


def test_a_reshape_may_not_read_the_gaps_of_a_result():
    def graph(**layout):
        g = half_graph()
        y = g.relu(g.slice(g.tensor([4, 24]), slices=[EVERY, (8, 16)]))
        return g, [g.neg(g.reshape(y, dim=[4, 2, 4], **layout))]

    assert len(checked(*graph(stride=[24, 4, 1])).call) == 1
    g, outputs = graph()
    with pytest.raises(fe.InvalidGraphError, match="has gaps.*give X packed strides"):
        g.compile(outputs=outputs)


@pytest.mark.parametrize("other", [(16, 8), (2, 1, 16, 8)])
def test_a_product_whose_factors_both_repeat_along_the_batch(other):
    g = half_graph()
    x = g.reshape(g.tensor([2, 3, 4, 16]), dim=[2, 3, 4, 16], stride=[0, 0, 16, 1])
    checked(g, [g.matmul(x, g.tensor(other))])


def test_branches_are_not_searched_for_each_other_s_memory(monkeypatch):
    def branch():
        first, second = Memory(FLOAT, 64), Memory(FLOAT, 64)
        return [KernelPart((), None, *ends) for ends in (([], [first]), ([first], [second]), ([second], []))]

    seen, search = [], Arena._last_used_by
    monkeypatch.setattr(Arena, "_last_used_by", lambda *x: (seen.append(block) or block for block in search(*x)))
    parts = [part for _ in range(500) for part in branch()]
    assert Arena(parts, [256] * len(parts)).size == 500 * 3 * 256 and 0 < len(seen) <= len(parts)
