"""Outputs that share memory with other arguments. A plan for a profile checks made-up addresses as any plan would."""

import random

import numpy as np
import pytest
from interpreter import scheduled
from support import FLOAT, HALF, assert_close, from_gpu, nhwc, profile, random_inputs, to_gpu

import cudnn_fe as fe
import cudnn_fe.compat as cudnn
from cudnn_fe._compile.sharing import may_share

BASE, APART = 1 << 40, 1 << 30
ROWS, HEADS = [16, 64], [1, 2, 64, 64]


def layer(g, x):
    return g.matmul(x, g.tensor([64, 64]))


def residual_and_norm(g, x):
    total = g.add(x, g.tensor(ROWS))
    return total, g.rmsnorm(total, g.tensor([1, 64]), epsilon=1e-3)[0]


def running_mean(g, mean):
    scale, bias, variance = (g.tensor([1, 8, 1, 1], data_type=FLOAT) for _ in range(3))
    statistics = {"prev_running_mean": mean.set_data_type(FLOAT), "prev_running_var": variance, "momentum": 0.1}
    y, _, _, mean, variance = g.batchnorm(nhwc(g, [4, 8, 4, 4]), scale, bias, epsilon=1e-3, **statistics)
    return mean.set_data_type(FLOAT), variance.set_data_type(FLOAT), y


def two_results(g, x):
    other = g.tensor(ROWS)
    return g.exp(other), g.add(x, other)


def attention(g, operands):
    return g.sdpa(*operands, attn_scale=0.125)[0]


# Each takes the input of the given dims, and its first result is written over that.
SAFE = {
    "pointwise": (ROWS, lambda g, x: g.mul(g.tanh(x), g.tensor([1, 64]))),
    "softmax": (ROWS, lambda g, x: g.softmax(x)),
    "norm": (ROWS, lambda g, x: g.rmsnorm(x, g.tensor([1, 64]), epsilon=1e-3)[0]),
    "residual of a product": (ROWS, lambda g, x: g.add(layer(g, g.tensor(ROWS)), x)),
    "residual of two layers": (ROWS, lambda g, x: g.add(layer(g, g.tanh(layer(g, x))), x)),
    "two layers": (ROWS, lambda g, x: layer(g, g.tanh(layer(g, x)))),
    "residual and norm": (ROWS, residual_and_norm),
    "running mean": ([1, 8, 1, 1], running_mean),
    "another result's input": (ROWS, two_results),
    "a group norm": (ROWS, lambda g, x: g.groupnorm(x, 4)),
    "a residual, and a view for an earlier part": ([64, 64], lambda g, x: layer(g, g.tanh(layer(g, x.T))) + x),
    "queries": (HEADS, lambda g, x: attention(g, [x, g.tensor(HEADS), g.tensor(HEADS)])),
}
UNSAFE = {
    "matmul": (ROWS, layer),
    "matmul and its residual": (ROWS, lambda g, x: g.add(layer(g, x), x)),
    "convolution": ([2, 8, 4, 4], lambda g, x: g.conv_fprop(x, g.tensor([8, 8, 3, 3]), padding=[1, 1])),
    "keys": (HEADS, lambda g, x: attention(g, [g.tensor(HEADS), x, g.tensor(HEADS)])),
    "wider type": (ROWS, lambda g, x: g.exp(x).set_data_type(FLOAT)),
    "other layout": (ROWS, lambda g, x: g.exp(x).set_stride([1, 16])),
    "transposed view": ([8, 8], lambda g, x: g.exp(g.reshape(x, dim=[8, 8], stride=[1, 8])).set_stride([8, 1])),
    "broadcast": ([1, 64], lambda g, x: (g.exp(x), g.add(x, g.tensor(ROWS)))),
    "read by another part": (ROWS, lambda g, x: (g.exp(x), layer(g, x))),
    "unrelated": (ROWS, lambda g, x: (g.exp(g.tensor(ROWS)), g.abs(x))),
    "beside its transpose": ([8, 8], lambda g, x: x + x.T),
    "beside its first row": (ROWS, lambda g, x: x - x[0]),
    "beside a transposed result": ([8, 8], lambda g, x: x + g.exp(x).T),
    "beside its sums, turned": ([8, 8], lambda g, x: x - x.sum(1)),
    "beside sums of other groups": ([2, 2, 16], lambda g, x: x - x.reshape(4, 2, 8).sum((0, 2), keepdims=True)),
    "permuted": ([8, 8], lambda g, x: x.T),
    "reversed": (ROWS, lambda g, x: x + x[:, ::-1]),
    "a table": (ROWS, lambda g, x: x + x[g.tensor([16], data_type="int32")]),
    "a running sum": (ROWS, lambda g, x: x.cumsum(1)),
    "shifted": (ROWS, lambda g, x: x + g.pad(x[:-1], [(1, 0), (0, 0)])),
    "broadcast from a lower rank": ([64], lambda g, x: (g.exp(x), g.add(x, g.tensor(ROWS)))),
    "within a score modifier": (
        HEADS,
        lambda g, x: g.sdpa(*(g.tensor(HEADS) for _ in range(3)), score_mod=lambda g, scores: scores + x)[0],
    ),
    "a slice of the result": (ROWS, lambda g, x: (y := g.exp(x), g.slice(y, slices=[(0, 16, 2), (0, 64)]))),
    "a norm's scale": ([1, 64], lambda g, x: g.rmsnorm(g.tensor(ROWS), x, epsilon=1e-3)[0].sum(0, keepdims=True) + x),
    "a batch norm's statistics": (
        [1, 8, 1, 1],
        lambda g, x: (g.exp(x), g.batchnorm_inference(g.tensor([4, 8, 4, 4]), x, x, x, x)),
    ),
    "a source": (ROWS, lambda g, x: g.index_copy(g.tensor(ROWS), 0, g.tensor([16], data_type="int32"), x)),
}


def compiled(dim, define, device=None):
    g = fe.Graph(io_data_type=HALF, device=profile() if device is None else device)
    results = define(g, g.tensor(dim, name="x"))
    return g.compile(outputs=results if isinstance(results, tuple) else [results])


def is_accepted(call, *arguments, **options):
    with pytest.raises((fe.BindingError, fe.NotSupportedError), match=r"it overlaps|device profile") as caught:
        call(*arguments, **options)
    return isinstance(caught.value, fe.NotSupportedError)


def over_first_input(plan, distance=0):
    addresses = [BASE + index * APART for index in range(len(plan.inputs + plan.outputs))]
    addresses[len(plan.inputs)] = BASE + distance
    return addresses


@pytest.mark.parametrize("name", SAFE)
def test_what_is_safe_is_right(device, name):
    plan = compiled(*SAFE[name], device)
    if plan.path is None:
        assert is_accepted(plan.execute, *over_first_input(plan))
        return
    values = random_inputs(plan.inputs)
    inputs, apart = [to_gpu(x, values[x]) for x in plan.inputs], [to_gpu(y) for y in plan.outputs]
    plan.execute(*inputs, *apart)
    shared = [inputs[0], *map(to_gpu, plan.outputs[1:])]
    plan.execute(*inputs, *shared)
    for y, actual, expected in zip(plan.outputs, shared, apart, strict=True):
        assert_close(from_gpu(y, actual), from_gpu(y, expected), HALF)


@pytest.mark.cudnn
@pytest.mark.parametrize("name", UNSAFE)
def test_the_rest_is_refused(name):
    plan = compiled(*UNSAFE[name])
    for call in (plan.execute, plan.bind):
        with pytest.raises(fe.BindingError, match=r"output 0.*: it overlaps input 0 'x'"):
            call(*over_first_input(plan))


@pytest.mark.cudnn
def test_a_shifted_output_is_refused_until_it_is_clear():
    plan = compiled(*SAFE["pointwise"])
    distances = [-2048, -2046, -16, 0, 16, 2046, 2048]
    assert [x for x in distances if is_accepted(plan.execute, *over_first_input(plan, x))] == [-2048, 0, 2048]


@pytest.mark.cudnn
def test_arrays_may_interleave_and_slices_leave_room():
    plan = compiled(ROWS, lambda g, x: layer(g, x.set_stride([128, 1])).set_stride([128, 1]))
    assert [is_accepted(plan.execute, *over_first_input(plan, x)) for x in (112, 128, 144)] == [False, True, False]
    plan = compiled([32, 64], lambda g, x: layer(g, g.slice(x, slices=[(0, 16), (0, 64)])))
    assert [is_accepted(plan.execute, *over_first_input(plan, x)) for x in (1920, 2048)] == [False, True]


@pytest.mark.cudnn
@pytest.mark.parametrize("promise", [{}, {"in_place_index": 1}])
def test_a_piece_of_a_concatenation_may_lie_in_its_place(promise):
    plan = compiled(ROWS, lambda g, x: g.concatenate([g.exp(x), x], axis=0, **promise))
    assert [is_accepted(plan.execute, *over_first_input(plan, x)) for x in (-2048, -1024)] == [True, False]


def beside_a_concatenation_of_channels(g, x):
    product = g.linear(g.tensor(ROWS), g.tensor([192, 64]))
    return product[:, :64] + x, product[:, 64:128] * x, g.concatenate([product[:, 160:], product[:, 128:160]], axis=1)


def beside_a_sum_of_more_channels(g, x):
    product = g.linear(g.tensor(ROWS), g.tensor([256, 64]))
    first, turned = product[:, :64], g.concatenate([product[:, 160:192], product[:, 128:160]], axis=1)
    return g.neg(first), first * x + product[:, 64:128], turned


def beside_a_copy_for_all_layers(g, x):
    y, q = x + 1, g.tensor([1, 1, *ROWS])
    for _ in range(8):
        q = g.sdpa(q, g.tensor([1, 1, 64, 64]), g.tensor([1, 1, 64, 64]), bias=x)[0]
    return y, q


@pytest.mark.cudnn
@pytest.mark.parametrize(
    "define", [beside_a_concatenation_of_channels, beside_a_sum_of_more_channels, beside_a_copy_for_all_layers]
)
def test_no_loop_writes_over_what_another_of_its_kernel_reads(define):
    g = fe.Graph(io_data_type=HALF, device=profile())
    y, *rest = define(g, x := g.tensor(ROWS, [128, 1]))
    plan = g.compile(outputs=[y.set_stride([128, 1]), *rest])
    (part,) = (part for part in scheduled(g).call if any(memory.tensor is x for memory in part.reads))
    operands = {memory.tensor: number for number, memory in enumerate(part.reads + part.writes)}
    others = [loop for loop in part.kernel.loops if all(store.operand != operands[y] for store in loop.stores)]
    races = any(getattr(value, "operand", None) == operands[x] for loop in others for value in loop.values)
    assert not (races and is_accepted(plan.execute, *over_first_input(plan)))


@pytest.mark.cudnn
def test_a_state_shares_with_nothing():
    g = fe.Graph(io_data_type=HALF, device=profile())
    state, x = g.state(np.zeros(ROWS, np.float16)), g.tensor(ROWS)
    plan = g.compile([x], [y := state + x])._contents  # a state on the host has no address for a call to meet
    position = plan.placed.arguments.index
    assert may_share(plan, position(x), position(y), 0) and not may_share(plan, position(state), position(y), 0)


@pytest.mark.cudnn
def test_many_outputs_against_a_plain_search():
    g, rng, verdicts = fe.Graph(io_data_type=HALF, device=profile()), random.Random(0), set()
    sizes = [8, 64, 16, 200, 8]
    plan = g.compile(outputs=[g.exp(g.tensor([size])) for size in sizes])
    for _ in range(300):
        starts = rng.sample(range(0, 8000, 16), 10)
        spans = [range(start, start + 2 * size) for start, size in zip(starts, sizes * 2, strict=True)]
        is_clear = all(x is y or x.stop <= y.start or y.stop <= x.start for x in spans for y in spans[5:])
        assert is_accepted(plan.execute, *[BASE + start for start in starts]) == is_clear
        verdicts.add(is_clear)
    assert verdicts == {False, True}


@pytest.mark.cudnn
def test_the_workspace_shares_with_nothing():
    plan = compiled(*SAFE["two layers"])
    addresses = over_first_input(plan, -APART)
    assert is_accepted(plan.execute, *addresses, workspace=BASE - 2 * APART)
    assert not any(is_accepted(plan.execute, *addresses, workspace=address) for address in addresses)


@pytest.mark.cudnn
def test_compat_has_the_same_check():
    properties = cudnn.create_device_properties(profile().to_json())
    g = cudnn.pygraph("g", cudnn.data_type.HALF, *[cudnn.data_type.FLOAT] * 2, device_property=properties)
    a, b, residual = (g.tensor([1, 64, 64], uid=uid) for uid in (1, 2, 3))
    g.add(g.matmul(a, b), residual).set_output(True).set_uid(4)
    g.build([cudnn.heur_mode.A])
    inputs = {uid: BASE + uid * APART for uid in (1, 2, 3)}
    with pytest.raises(ValueError, match="it overlaps input 0"):
        g.execute(inputs | {4: inputs[1]}, None)
    with pytest.raises(cudnn.cudnnGraphNotSupportedError, match="device profile"):
        g.execute(inputs | {4: inputs[3]}, None)
