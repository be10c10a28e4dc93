"""Scheduled graphs, through `compile`. CUDNN_FE_TEST_GRAPHS sets the number of random ones on the GPU."""

import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
import random_graphs
from random_graphs import random_graph, verify_on_gpu
from support import (
    FLOAT,
    HALF,
    INT32,
    TESTS,
    assert_close,
    channels_last,
    environment_with,
    nhwc,
    profile,
    random_inputs,
    run,
    verify,
)

import cudnn_fe as fe

ADD = fe.ReductionMode.ADD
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


BOOLEAN, DOUBLE, INT64 = fe.DataType.BOOLEAN, fe.DataType.DOUBLE, fe.DataType.INT64


def typed(x, data_type):
    return x.set_data_type(data_type)


def norm_gradient(g):
    statistics = [g.tensor([1, 35, 1, 1], None, FLOAT) for _ in range(3)]
    return g.batchnorm_backward(g.tensor([4, 35, 3, 5]), g.tensor([4, 35, 3, 5]), *statistics)[0]


ORDINARY = {
    "HALF times INT64": lambda g: g.mul(g.tensor([2, 77, 64]), g.tensor([2, 77, 1], None, INT64)),
    "a cast of INT64": lambda g: g.identity(g.tensor([5, 7], None, INT64)),
    "a comparison of INT64": lambda g: typed(g.cmp_lt(g.tensor([5, 7], None, INT64), 1), BOOLEAN),
    "INT32 plus 1": lambda g: typed(g.add(g.tensor([9], None, INT32), 1), INT32),
    "a sum of DOUBLE": lambda g: typed(g.reduction(g.tensor([9, 33], None, DOUBLE), mode=ADD).set_dim([9, 1]), DOUBLE),
    "a product": lambda g: g.reduction(g.tensor([9, 3]), mode=fe.ReductionMode.MUL_NO_ZEROS).set_dim([9, 1]),
    "a mask of rank 1": lambda g: g.binary_select(g.tensor([3, 21]), 0.0, g.tensor([21], None, BOOLEAN)),
    "a mask of keys": lambda g: g.binary_select(g.tensor([2, 3, 5, 16]), 0.0, g.tensor([2, 1, 1, 16], None, BOOLEAN)),
    "a softmax of rank 2": lambda g: g.softmax(g.tensor([1, 1000])),
    "a vector times a matrix": lambda g: g.matmul(g.tensor([64]), g.tensor([64, 24])),
    "matrices times a vector": lambda g: g.matmul(g.tensor([3, 5, 64]), g.tensor([64])),
    "a vector times a vector": lambda g: g.matmul(g.tensor([33]), g.tensor([33])),
    "a matmul of INT32": lambda g: typed(g.matmul(g.tensor([5, 7], None, INT32), g.tensor([7, 3], None, INT32)), INT32),
    "a bias on many images": lambda g: g.add(g.tensor([513, 513, 3, 3]), g.tensor([1, 513, 1, 1])),
    "a batch norm of 35 channels": lambda g: g.batchnorm(
        g.tensor([8, 35, 12, 10]), *(g.tensor([1, 35, 1, 1], None, FLOAT) for _ in range(2)), 1e-5
    )[0],
    "its gradient": norm_gradient,
}


@pytest.mark.parametrize("name", ORDINARY)
def test_ordinary_graphs_compile(device, name):
    g = fe.Graph(io_data_type=HALF, device=device)
    assert verify(g, [ORDINARY[name](g)]).path in (None, "replay")


def fp8_with_scales(g):
    fp8 = fe.DataType.FP8_E4M3
    product = g.matmul(g.tensor([48, 128], None, fp8), g.tensor([128, 64], [1, 128], fp8))
    return g.mul(g.mul(product, g.tensor([48, 1], None, FLOAT)), g.tensor([64], None, FLOAT))


def weights_with_a_zero_point(g):
    weights = g.sub(g.tensor([128, 64], [1, 128], fe.DataType.UINT8), 2.0)
    return g.matmul(g.tensor([48, 128]), g.mul(weights, 0.125))


@pytest.mark.parametrize("define", [fp8_with_scales, weights_with_a_zero_point])
def test_quantized_products_are_one_fusion(device, define):
    g = fe.Graph(io_data_type=HALF, device=device)
    assert verify(g, [define(g)], tolerance=ROUNDED_TWICE).engine is not None


@pytest.mark.gpu
@pytest.mark.quick(24)
@pytest.mark.parametrize("seed", range(int(os.environ.get("CUDNN_FE_TEST_GRAPHS", 150))))
def test_random_graphs_match_the_reference(seed):
    plan = verify_on_gpu(seed)
    # Some of cuDNN's precompiled kernels cannot be patched.
    assert plan.path == "replay" or "eng" in plan.name, plan.path_reason


@pytest.mark.gpu
@pytest.mark.slow
@pytest.mark.parametrize(
    ("tool", "seeds"),
    [("memcheck", range(0, 60, 3)), ("memcheck", range(1, 12)), ("racecheck", range(60, 108, 3))],
    ids=["ours", "with cores", "races"],
)
def test_the_sanitizer_finds_nothing_in_random_graphs(tmp_path, unavailable, tool, seeds):
    sanitizer = shutil.which("compute-sanitizer") or unavailable("needs compute-sanitizer")
    command = [sanitizer, "--tool", tool, "--report-api-errors", "no", sys.executable, random_graphs.__file__]
    environment = environment_with([TESTS])
    result = subprocess.run([*command, *map(str, seeds)], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert result.returncode == 0 and re.search("SUMMARY: 0 (errors|hazards)", result.stdout), result.stdout[-3000:]
    assert result.stdout.count("Graph('seed") == len(seeds)


@pytest.mark.cudnn
@pytest.mark.parametrize("sm", [80, 90, 100])
@pytest.mark.parametrize("seed", range(0, 24, 3))
def test_our_kernels_build_for_a_profile_and_come_back_from_a_file(sm, seed):
    plan = random_graph(seed + sm * 3, profile(sm))[0].compile()
    assert "kernel" in plan.name
    assert fe.Plan.from_bytes(plan.to_bytes(), device=profile(sm)).explain(source=True) == plan.explain(source=True)


@pytest.mark.cudnn
def test_source_is_shown_on_request_and_has_no_name_of_the_users():
    g = fe.Graph("secret */ graph", HALF, device=profile())
    y = g.tanh(g.tensor([5, 7], name="secret\n#error"), name="secret_node")
    plan = g.compile(outputs=[y.set_name("secret_output")])
    source = [line for line in plan.explain(source=True).splitlines() if line.startswith("  |")]
    assert any("tanh(" in line for line in source) and not any("secret" in line for line in source)
    assert "part 0: kernel\n  tanh (secret_node)\n  launches" in plan.explain() and "|" not in plan.explain()
    assert (plan.engine, plan.knobs) == (None, {})
    assert g.compile(engine=plan.engine, knobs=plan.knobs).name == "kernel"


def scaled_by_constant(device, array, **options):
    g = fe.Graph(io_data_type=FLOAT, device=device)
    g.mul(g.tensor([3, 8]), g.exp(g.constant(array, **options))).set_output(True)
    return g


@pytest.mark.gpu
@pytest.mark.parametrize("frozen", [False, True])
def test_only_a_frozen_gpu_constant_is_folded(frozen):
    import cupy

    x, w = cupy.ones((3, 8), np.float32), cupy.arange(8, dtype=np.float32)
    plan = scaled_by_constant(0, w, frozen=frozen).compile()
    assert_close(plan(x).get()[2], np.exp(np.arange(8)), FLOAT, 1e-6)
    w -= 1
    assert_close(plan(x).get()[2], np.exp(np.arange(8) - (not frozen)), FLOAT, 1e-6)
    assert ("once" in plan.explain()) == frozen


@pytest.mark.gpu
def test_plans_that_share_a_build_fold_their_own_constants(since):
    import cupy

    arrays = [np.full(8, value, np.float32) for value in (1, 2)]
    plans = [scaled_by_constant(0, array).compile() for array in arrays]
    assert since() == (1, 0, 1)
    plans.append(fe.Plan.from_bytes(plans[0].to_bytes()))
    for plan, value in zip(plans, (1, 2, 1), strict=True):
        assert_close(plan(cupy.ones((3, 8), np.float32)).get(), np.full((3, 8), np.exp(value)), FLOAT, 1e-6)


@pytest.mark.parametrize("kept", [(1, 1), (1, 64)])
def test_a_long_sum_keeps_to_a_limit_on_workspace(device, kept):
    def column_sums(**options):
        g = fe.Graph(io_data_type=FLOAT, device=device)
        return verify(g, [g.reduction(g.tensor([4099, 64]), mode=ADD).set_dim(kept)], **options)

    assert column_sums().workspace_size > 0 == column_sums(max_workspace=0).workspace_size


@pytest.mark.cudnn
def test_a_cache_filled_from_json_serves_a_graph_with_constants(folder):
    g = scaled_by_constant(profile(), np.ones(8, np.float32))
    fe.Graph.from_json(g.to_json(), device=profile()).compile()
    fe.cache.clear()
    fe.cache.configure(never_build=True)
    assert "once" not in g.compile().explain()
    fe.cache.configure(never_build=False)
    assert "once, to fold 256 bytes of constants" in g.compile().explain()


@pytest.mark.gpu
def test_a_pointwise_plan_may_write_over_its_input():
    import cupy

    values = np.random.default_rng(0).standard_normal((515, 1031)).astype(np.float32)
    x, g = cupy.asarray(values), fe.Graph(io_data_type=FLOAT)
    g.compile(outputs=[g.relu(g.add(g.tensor_like(x), 0.5))]).execute(x, x)
    np.testing.assert_array_equal(x.get(), np.maximum(values + np.float32(0.5), 0))


@pytest.mark.gpu
def test_a_long_sum_gives_the_same_bits_each_time():
    import cupy

    values = np.random.default_rng(0).standard_normal(3_000_001).astype(np.float32)
    x, g = cupy.asarray(values), fe.Graph(io_data_type=FLOAT)
    plan = g.compile(outputs=[g.reduction(g.tensor_like(x), mode=ADD).set_dim([1])])
    (total,) = {plan(x).item() for _ in range(20)}
    assert total == pytest.approx(values.sum(dtype=np.float64), abs=0.05)


@pytest.mark.gpu
@pytest.mark.slow
def test_more_than_2_to_the_31_elements():
    import cupy

    rows, columns, byte = 4099, 524_309, fe.DataType.INT8
    g = fe.Graph(io_data_type=byte)
    y = g.add(g.tensor([rows, 1]), g.tensor([1, columns]))
    total = g.reduction(y, mode=ADD).set_dim([rows, 1]).set_data_type(INT64)
    rng = np.random.default_rng(0)
    a, b = rng.integers(-50, 50, (rows, 1), np.int8), rng.integers(-50, 50, (1, columns), np.int8)
    sums, totals = g.compile(outputs=[y, total])(cupy.asarray(a), cupy.asarray(b))
    assert sums.size > 2**31 and bool((sums == cupy.asarray(a) + cupy.asarray(b)).all())
    np.testing.assert_array_equal(totals.get(), a.astype(np.int64) * columns + b.sum())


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
    y = g.block_scale_quantize(y, block_size=32, name="blocks")[0].set_data_type(fe.DataType.FP8_E4M3)
    with pytest.raises(fe.NotSupportedError, match="block_scale_quantize node 'blocks' cannot run"):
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
    assert {"fused", "split"} <= seconds.keys()
    assert len(plan.name.split("+")) == {"fused": 2, "split": 4, "whole": 1}[min(seconds, key=seconds.__getitem__)]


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
