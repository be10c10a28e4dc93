"""Graphs that are not one fusion, through `compile`."""

import numpy as np
import pytest
from random_graphs import random_graph
from support import FLOAT, HALF, assert_close, channels_last, nhwc, profile, random_inputs, run, verify

import cudnn_fe as fe

ROUNDED_TWICE = 6e-3  # HALF at the cuts, which the reference does not round, and again at the output


def mlp(device, layers=2):
    g = fe.Graph(io_data_type=HALF, device=device)
    x = g.tensor([32, 64], name="x")
    for index in range(layers):
        x = g.relu(g.matmul(x, g.tensor([64, 64]), name=f"layer{index}"))
    return g, x


def softmax_of_empty_rows(g):
    rows = g.cmp_gt(g.tensor([2, 3, 4, 1]), 0.0).set_data_type(fe.DataType.BOOLEAN)
    return g.softmax(g.binary_select(g.tensor([2, 3, 4, 8]), float("-inf"), rows))


def attention_between_products(g):
    heads = {"dim": [2, 2, 16, 32], "stride": [1024, 32, 64, 1]}
    x = g.mul(g.tensor([32, 64]), 0.125)
    q, k, v = (g.reshape(g.matmul(x, g.tensor([64, 64])), **heads) for _ in range(3))
    o = g.sdpa(q, k, v, attn_scale=0.1, causal_mask=True)[0].set_stride(heads["stride"])
    return g.matmul(g.reshape(o, dim=[32, 64], stride=[64, 1]), g.tensor([64, 8]))


GRAPHS = {
    "a 2-D matmul": lambda g: g.matmul(g.tensor([8, 16]), g.tensor([16, 24])),
    "a matmul of mixed types": lambda g: g.matmul(g.tensor([1, 8, 16], None, FLOAT), g.tensor([1, 16, 24])),
    "a matmul by groups of heads": lambda g: g.matmul(g.tensor([2, 4, 8, 16]), g.tensor([2, 2, 16, 8])),
    "a row-major 4-D add": lambda g: g.add(g.tensor([2, 3, 6, 7]), g.tensor([2, 3, 6, 7])),
    "a by-value input": lambda g: g.mul(g.tensor([2, 3, 6, 7]), g.tensor_like(0.5)),
    "an outer sum": lambda g: g.add(g.tensor([40, 1]), g.tensor([1, 24])),
    "a change of layout": lambda g: g.identity(g.tensor([2, 70, 30, 9])).set_stride(channels_last((2, 70, 30, 9))),
    "a long vector": lambda g: g.relu(g.tensor([2_200_000])),
    "a 2-D add": lambda g: g.add(g.tensor([16, 24]), g.tensor([16, 24])),
    "a vector over a batch": lambda g: g.add(g.tensor([3, 16, 24]), g.tensor([24])),
    "a batch that repeats": lambda g: g.relu(g.tensor([3, 8, 16], [0, 16, 1])),
    "a strided row": lambda g: g.relu(g.tensor([1, 1, 5], [40, 40, 3])).set_stride([5, 5, 1]),
    "a scaled row-major convolution": lambda g: g.mul(g.conv_fprop(g.tensor([2, 8, 6, 6]), nhwc(g, [8, 8, 3, 3])), 0.5),
    "genstats": lambda g: g.genstats(nhwc(g, [2, 8, 4, 4]))[1].set_data_type(FLOAT),
    "a softmax of empty rows": softmax_of_empty_rows,
    "attention between products": attention_between_products,
}


@pytest.mark.parametrize("name", GRAPHS)
def test_what_is_not_one_fusion_compiles(device, name):
    g = fe.Graph(io_data_type=HALF, device=device)
    y = GRAPHS[name](g)
    if fe.compat.backend_version() < 92000:  # later ones take some of these whole
        with pytest.raises(fe.NotSupportedError):
            g.compile(outputs=[y], single_fusion=True)
    assert verify(g, [y], tolerance=ROUNDED_TWICE).path in (None, "replay")


@pytest.mark.gpu
@pytest.mark.parametrize("seed", range(200))
def test_random_graphs_match_the_reference(seed):
    g, outputs = random_graph(seed, 0, steps=3)
    print(g, g.compile().explain(), sep="\n")
    verify(g, outputs, tolerance=ROUNDED_TWICE)


@pytest.mark.cudnn
def test_equal_parts_are_built_once_and_the_whole_is_cached(folder, since):
    g, y = mlp(profile(), layers=6)
    text = g.compile(outputs=[y]).explain()
    assert text.startswith("6 parts") and since() == (0, 0, 2)
    fe.cache.clear()
    fe.cache.configure(never_build=True)
    assert g.compile(outputs=[y]).explain() == g.compile(outputs=[y]).explain() == text
    assert since() == (1, 1, 2)


@pytest.mark.cudnn
def test_a_plan_tells_of_its_parts():
    g, y = mlp(profile())
    plan = g.compile(outputs=[y])
    engines = plan.name.split("+")
    text = plan.explain()
    assert f"part 0: {engines[0]}\n  matmul (layer0), relu (relu_1)\n  stores 4096 bytes of HALF at 0" in text
    assert f"part 1: {engines[1]}, after 0" in text
    assert fe.Plan.from_bytes(plan.to_bytes(), device=profile()).explain() == text
    assert "p0 -> p1" in plan.to_dot() and "layer1" in plan.to_dot()
    with pytest.raises(fe.NotSupportedError, match="runs in 2 parts, but it needs .* and the limit is 100"):
        g.compile(outputs=[y], max_workspace=100)


@pytest.mark.cudnn
def test_what_cannot_run_is_named():
    g, y = mlp(profile())
    y = g.reduction(y, mode=fe.ReductionMode.MUL_NO_ZEROS, name="product").set_dim([32, 1])
    with pytest.raises(fe.NotSupportedError, match="reduction node 'product' cannot run"):
        g.compile(outputs=[y])


@pytest.mark.gpu
def test_a_loaded_plan_gives_the_same_values():
    g, y = mlp(0)
    plan = fe.Plan.from_bytes(g.compile(outputs=[y]).to_bytes())
    values = random_inputs(plan.inputs)
    expected = fe.reference.evaluate(plan.graph, values)[plan.outputs[0]]
    assert_close(run(plan, values)[plan.outputs[0]], expected, HALF, ROUNDED_TWICE)


@pytest.mark.gpu
def test_autotuning_times_fusing_against_splitting():
    g, y = mlp(0)
    plan = verify(g, [y], tolerance=ROUNDED_TWICE, autotune=True, heuristics=[fe.HeurMode.FALLBACK])
    seconds = plan._contents.compiled.details["seconds"]
    assert (
        len(plan._contents.compiled.choices)
        == {"fused": 2, "split": 4}[min(("fused", "split"), key=seconds.__getitem__)]
    )


@pytest.mark.gpu
def test_the_decorator_splits_too():
    import cupy

    x, w = np.random.default_rng(0).standard_normal((2, 32, 32)).astype(np.float16)
    y = fe.jit(lambda g, x, w: g.matmul(g.relu(g.matmul(x, w)), w))(cupy.asarray(x), cupy.asarray(w))
    assert_close(y.get(), np.maximum(x.astype(float) @ w, 0) @ w, HALF, ROUNDED_TWICE)


@pytest.mark.parametrize("rows", [(1,), (1, 1), (1, 1, 1)])
def test_one_row_with_an_operand_of_rank_1(device, rows):
    g = fe.Graph(io_data_type=HALF, device=device)
    product = g.matmul(g.tensor([*rows, 64]), g.tensor([64, 48]))
    verify(g, [g.gelu(g.add(product, g.tensor([48]))), g.sub(g.tensor([7]), g.tensor([*rows, 7]))])
