"""What views and shorthands compute, and what they cost."""

import numpy as np
import pytest
import torch
from interpreter import interpret, labels, scheduled
from support import FLOAT, HALF, assert_close, assert_reference, exact_graph, nhwc, profile, random_inputs, verify
from torch.nn import functional

import cudnn_fe as fe
from cudnn_fe._graph.builder import definition_of


def convolved(g):
    return g.conv_fprop(nhwc(g, [2, 8, 6, 6]), nhwc(g, [16, 8, 3, 3]))


def projected_attention(g):
    q, k, v = g.linear(g.tensor([2, 16, 64]) * 0.02, g.tensor([192, 64])).split(64, -1)
    return g.sdpa(*(x.reshape(2, 16, 2, 32).swapaxes(1, 2) for x in (q, k, v)))[0].swapaxes(1, 2).flatten(2)


def shared_keys(g):
    keys = g.tensor([1, 1, 16, 32]).expand(2, 4, 16, 32)
    return g.sdpa(g.tensor([2, 4, 16, 32]), keys, keys, attn_scale=0.2)[0]


def rotated(g):
    first, second = (x := g.tensor([2, 4, 8, 16])).split(8, -1)
    return x * g.tensor([8, 16]) + g.concatenate([-second, first], axis=-1) * g.tensor([8, 16])


# Each graph, and who runs each of its parts.
GRAPHS = {
    "views of an input": (lambda g: g.tensor([4, 6, 8])[1:, ::2, None].T.expand(8, 2, 3, 3) + 1, "ours"),
    "a slice of a transposed weight": (lambda g: g.tensor([24, 16]) @ g.tensor([64, 32])[8:24, 16:].T, "cuDNN"),
    "a reshaped product": (lambda g: (g.tensor([8, 16]) @ g.tensor([16, 24])).reshape(2, 4, -1), "cuDNN"),
    "heads split and joined": (projected_attention, "ours cuDNN ours"),
    "keys that heads and sequences share": (shared_keys, "ours"),
    "an image as tokens": (lambda g: convolved(g).flatten(2).swapaxes(1, 2) @ g.tensor([16, 8]), "cuDNN cuDNN"),
    "a flattened image": (lambda g: convolved(g).flatten(1) @ g.tensor([256, 8]), "cuDNN ours cuDNN"),
    "a flattened image, summed": (lambda g: convolved(g).flatten(1)[:, :64].sum(1), "cuDNN ours"),
    "a clamped convolution": (lambda g: g.clamp(convolved(g), 0, 6), "cuDNN"),
    "a reversed axis": (lambda g: g.tensor([4, 6])[:, ::-2] * 2, "ours"),
    "a softmax over channels": (lambda g: g.tensor([2, 6, 5]).softmax(1), "ours"),
    "a rotation": (rotated, "ours"),
    "a number, expanded": (lambda g: g.constant(2.0).expand(3, 4) * g.tensor([4]), "ours"),
    "a group norm": (lambda g: g.silu(g.groupnorm(nhwc(g, [2, 12, 5, 3]), 3, g.tensor([12]), g.tensor([12]))), "ours"),
}


@pytest.mark.cudnn
@pytest.mark.parametrize("name", GRAPHS)
def test_a_view_costs_a_kernel_only_if_it_must(name):
    g, (define, owners) = fe.Graph(io_data_type=HALF, device=profile()), GRAPHS[name]
    y = define(g).set_output(True)
    plan = scheduled(g)
    assert [label.partition(":")[0] for label in labels(plan.call)] == owners.split(), labels(plan.call)
    values = random_inputs([x for x in definition_of(g).declared if not x.is_pass_by_value])
    assert y.dtype is HALF
    assert_close(interpret(plan, values)[y], fe.reference.evaluate(g, values)[y], HALF, 6e-3)


@pytest.mark.parametrize(
    "name",
    ["heads split and joined", "keys that heads and sequences share", "a slice of a transposed weight", "a group norm"],
)
def test_on_the_device(device, name):
    g = fe.Graph(io_data_type=HALF, device=device)
    verify(g, [GRAPHS[name][0](g)], tolerance=6e-3)


@pytest.mark.cudnn
def test_a_batch_that_shares_its_weight_is_one_product():
    g = fe.Graph(io_data_type=HALF, device=profile())
    g.linear(g.tensor([4, 8, 16]) * 2, g.tensor([24, 16]), g.tensor([24])).astype(HALF).sum(1).set_output(True)
    _, product, _ = scheduled(g).call
    assert [x.dim for x in product.arguments] == [(1, 32, 16), (1, 16, 24), (1, 1, 24), (1, 32, 24)]
    assert [op.label for op in product.ops] == ["matmul", "add"] and product.arguments[-1].data_type is HALF


def test_one_fusion_takes_dense_views_of_inputs(device):
    g = fe.Graph(io_data_type=HALF, device=device)
    x, w = g.tensor([2, 16, 32]), g.tensor([24, 32])
    verify(g, [g.silu(x[1:] @ w.T)], single_fusion=True)
    g = fe.Graph(io_data_type=HALF, device=device)
    with pytest.raises(fe.NotSupportedError, match="a view must be of an input"):
        g.compile(outputs=[g.exp(g.tensor([8, 8])).T], single_fusion=True)


def test_results_of_views_have_no_gaps_and_outputs_are_row_major():
    g = fe.Graph(io_data_type=HALF)
    x = g.tensor([4, 6, 8])
    results = [y.set_output(True) for y in (x[:, ::2, 0] + 1, x.T, x.sum(1), x.astype(FLOAT).T, (x + 1).T.T)]
    g.validate()
    assert [y.stride for y in results] == [(3, 1), (24, 4, 1), (8, 1), (24, 4, 1), (48, 8, 1)]
    assert [y.dtype for y in results] == [HALF, HALF, HALF, FLOAT, HALF]


@pytest.mark.parametrize(("shape", "groups"), [((2, 6, 5, 3), 3), ((3, 4), 2), ((1, 4, 7), 4), ((2, 3, 2, 2, 3), 1)])
def test_the_shorthands_mean_what_pytorchs_do(shape, groups):
    g, seeded = exact_graph(), torch.Generator().manual_seed(0)
    shapes = shape, shape[1:2], shape[1:2], (5, shape[-1]), (5,)
    (x, scale, shift, w, b), tensors = (
        arrays := [torch.randn(dim, dtype=torch.float64, generator=seeded) for dim in shapes],
        list(map(g.tensor, shapes)),
    )
    expected = {
        g.groupnorm(tensors[0], groups, *tensors[1:3], epsilon=0.1): functional.group_norm(
            x, groups, scale, shift, 0.1
        ),
        g.groupnorm(tensors[0], groups): functional.group_norm(x, groups),
        g.linear(tensors[0], *tensors[3:]): functional.linear(x, w, b),
        g.silu(tensors[0]): functional.silu(x),
        g.clamp(tensors[1], tensors[2], 0.5): scale.clamp(shift, torch.tensor(0.5)),
    }
    assert_reference(g, arrays, expected)


@pytest.mark.cudnn
def test_integers_and_doubles_lose_nothing():
    g = fe.Graph(io_data_type=HALF, device=profile())
    n, x = g.tensor([2], data_type="int64"), g.tensor([2], data_type="float64")
    values = {n: np.array([2**53 + 1, -(2**40)]), x: np.array([1 + 2.0**-40, -(2.0**33) - 0.75])}

    def results(n, x, where):
        return n * 3 + 1, n > 2**53, where(x > 1, n, 2**60 + 1), n.sum(keepdims=True), x * 0.1, x.astype("int64")

    outputs = [y.set_output(True) for y in results(n, x, g.where)]
    actual = interpret(scheduled(g), values)
    for y, expected in zip(outputs, results(*values.values(), np.where), strict=True):
        np.testing.assert_array_equal(actual[y], expected, strict=True)


@pytest.mark.cudnn
def test_operators_work_within_a_score_modifier():
    def attend(modifier):
        g = fe.Graph(io_data_type=HALF, device=profile())
        *qkv, bias = *(g.tensor([1, 2, 64, 32]) for _ in range(3)), g.tensor([1, 2, 64, 64], data_type=FLOAT)
        g.sdpa(*qkv, attn_scale=0.2, score_mod=lambda g, x: modifier(g, x, bias))[0].set_output(True)
        return g

    def causal(g, x, bias):
        return g.where(g.gen_index(x, axis=2) >= g.gen_index(x, axis=3), x * 0.5 + bias, -np.inf)

    def spelled_out(g, x, bias):
        mask = g.cmp_ge(g.gen_index(x, axis=2), g.gen_index(x, axis=3)).set_data_type(fe.DataType.BOOLEAN)
        return g.binary_select(g.add(g.mul(x, 0.5), bias), -np.inf, mask)

    assert attend(causal).key() == attend(spelled_out).key() and attend(causal).compile().name.startswith("eng")
    assert attend(lambda g, x, bias: x + bias * 2).key() == attend(lambda g, x, bias: g.add(x, g.mul(bias, 2))).key()
