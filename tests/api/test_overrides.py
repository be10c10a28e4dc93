"""Attention and products on other shapes than they were built for. Some need a newer cuDNN."""

import numpy as np
import pytest
from support import HALF, INT32, TESTS, assert_close, from_gpu, newest_cudnn, python, random_inputs, run, to_gpu

import cudnn_fe as fe
from cudnn_fe import compat
from cudnn_fe._backend.library import cudnn_version

pytestmark = pytest.mark.cudnn
PAGE, SIZE = 16, 64


@pytest.fixture
def newer():
    if cudnn_version() < 92300:
        pytest.skip("attention takes overrides from cuDNN 9.23")


@pytest.mark.slow
@pytest.mark.releases(before=92300)
def test_this_file_with_the_newest_wheel(tmp_path):
    arguments = ["-m", "pytest", "-q", __file__, "-m", "not gpu", "--cudnn-release", "9.29"]
    result = python(tmp_path, *arguments, path=[TESTS], **newest_cudnn())
    assert result.returncode == 0 and " passed" in result.stdout, result.stdout[-4000:]


def by_head(batch, heads, length):
    return (batch, heads, length, SIZE), (heads * length * SIZE, length * SIZE, SIZE, 1)


def by_token(batch, heads, length):
    return (batch, heads, length, SIZE), (heads * length * SIZE, SIZE, heads * SIZE, 1)


def column(count):
    return (count, 1, 1, 1), (1, 1, 1, 1)


def shapes_of(kind, batch, queries, keys, layout=by_token):
    shapes = {"q": layout(batch, 4, queries), "k": layout(batch, 2, keys), "v": layout(batch, 2, keys)}
    if kind in ("padded", "paged"):
        shapes |= {"seq_len_q": column(batch), "seq_len_kv": column(batch)}
    if kind == "paged":
        pages = -(-keys // PAGE)
        shapes |= dict.fromkeys("kv", layout(batch * pages, 2, PAGE))
        shapes["table"] = (batch, 1, pages, 1), (pages, pages, 1, 1)
    return shapes


def attention(device, kind, *sizes, layout=by_token, **options):
    g = fe.Graph(io_data_type=HALF, device=device, dynamic_shapes=True)
    shapes = shapes_of(kind, *sizes, layout)
    given = {name: g.tensor(*x, HALF if name in "qkv" else INT32, name=name) for name, x in shapes.items()}
    if table := given.pop("table", None):
        options |= {"paged_attention_k_table": table, "paged_attention_v_table": table}
    options |= {"causal_mask": kind == "causal", "padding_mask": "seq_len_q" in given}
    o, stats = g.sdpa(attn_scale=0.125, **given, **options)
    o.set_output(True)
    if stats is not None:
        stats.set_output(True)
    return g


def resized(plan, kind, *sizes, layout=by_token):
    shapes = shapes_of(kind, *sizes, layout)
    return plan.with_shapes({x: shapes[x.name] for x in plan.inputs})


def is_overridden(plan):
    return bool(plan._contents.compiled.step_graph.steps[0].overrides)


def assert_right(plan, keys=None):
    """Every query is used, and each sequence has fewer keys than the one before."""
    if plan.path is None:
        return
    given, named = {}, {x.name: x for x in plan.inputs}
    if "seq_len_q" in named:
        batch, _, queries, _ = named["q"].dim
        given[named["seq_len_q"]] = np.full((batch, 1, 1, 1), queries, np.int32)
        given[named["seq_len_kv"]] = np.maximum(keys - 5 * np.arange(batch, dtype=np.int32), 1).reshape(-1, 1, 1, 1)
    if table := named.get("table"):
        given[table] = np.random.default_rng(0).integers(named["k"].dim[0], size=table.dim, dtype=np.int32)
    for seed in (0, 1):
        values = random_inputs(plan.inputs, given, seed)
        expected = fe.reference.evaluate(plan.graph, values)
        for tensor, actual in run(plan, values).items():
            assert_close(actual, expected[tensor], HALF, what=f"{tensor!r} by {plan!r}")


OFF_THE_TILE = [(4, 96, 96), (3, 160, 160), (1, 2, 2), (2, 33, 255), (4, 129, 129), (1, 256, 256), (3, 63, 65)]


@pytest.mark.parametrize(
    ("kind", "layout", "options"),
    [("causal", by_token, {}), ("causal", by_head, {"diagonal_band_left_bound": 40}), ("unmasked", by_token, {})],
)
def test_one_ragged_build_serves_smaller_batches_and_lengths(device, since, kind, layout, options):
    plan = attention(device, kind, 4, 256, 256, layout=layout, **options).compile()
    for sizes in OFF_THE_TILE + [(2, 200, 23)] * (kind != "causal"):
        other = resized(plan, kind, *sizes, layout=layout)
        assert not is_overridden(other) and other.outputs[0].dim == (sizes[0], 4, sizes[1], SIZE), sizes
        assert_right(other)
    assert since()[2] == 2


def with_batch(plan, batch, keys=None):
    """As slices of the first plan's arrays are."""
    dims = {x: list(x.dim) for x in plan.inputs}
    is_paged = "table" in [x.name for x in dims]
    for x, dim in dims.items():
        dim[0] = dim[0] if is_paged and x.name in "kv" else batch
        if keys and x.name in ("table" if is_paged else "kv"):
            dim[2] = -(-keys // PAGE) if is_paged else keys
    return plan.with_shapes({x: (dim, x.stride) for x, dim in dims.items()})


@pytest.mark.parametrize("kind", ["padded", "paged"])
def test_one_query_takes_overrides_that_keep_the_strides(newer, device, since, kind):
    plan = attention(device, kind, 4, 1, 4096).compile()
    assert not plan.knobs.get(fe.KnobType.STREAM_K)
    for batch, keys in [(2, 96), (3, 1001), (1, 4095)]:
        other = with_batch(plan, batch, keys)
        assert is_overridden(other)
        assert_right(other, keys)
    assert since()[2] == 1


@pytest.mark.parametrize(
    ("built", "sizes"), [((2, 1, 128), (2, 1, 96)), ((2, 1, 128), (3, 1, 128)), ((2, 128, 128), (1, 128, 128))]
)
def test_what_overrides_would_get_wrong_is_built(newer, device, since, built, sizes):
    other = resized(attention(device, "padded", *built).compile(), "padded", *sizes)
    assert not is_overridden(other) and since()[2] == 2
    assert_right(other, sizes[2])


@pytest.mark.releases(before=92300)
def test_an_older_cudnn_builds_each_batch(device, since):
    other = with_batch(attention(device, "padded", 3, 1, 128).compile(), 2)
    assert not is_overridden(other) and since()[2] == 2
    assert_right(other, 128)


def test_files_keep_the_overrides_and_the_means_to_take_them(newer, device, since):
    plan = fe.Plan.from_bytes(attention(device, "padded", 4, 1, 256).compile().to_bytes(), device=device)
    other = fe.Plan.from_bytes(with_batch(plan, 3).to_bytes(), device=device)
    smaller = with_batch(other, 2)
    assert is_overridden(other) and is_overridden(smaller) and since()[2] == 1
    assert_right(other, 256)
    assert_right(smaller, 256)


def test_jit_shares_a_build_between_batches(device, since):
    def attend(g, q, k, v):
        return g.sdpa(q, k, v, attn_scale=0.125, causal_mask=True)[0]

    function = fe.jit(attend, varying=dict.fromkeys("qkv", (0, 2)), device=device)
    for batch, length in [(2, 65), (7, 96), (16, 128), (3, 127)]:
        assert_right(function.plan(*[np.empty((batch, 2, length, SIZE), np.float16)] * 3))
    assert since()[2] == 1


def product(device, **options):
    g = fe.Graph(io_data_type=HALF, device=device, dynamic_shapes=True)
    g.matmul(g.tensor([1, 64, 64]), g.tensor([1, 64, 32])).set_output(True)
    return g.compile(select_notes=[fe.BehaviorNote.RUNTIME_COMPILATION], **options)


def test_a_product_takes_overrides(newer, device, since):
    plan = fe.Plan.from_bytes(product(device).to_bytes(), device=device)
    for rows, inner, columns in [(5, 64, 32), (33, 40, 24), (300, 136, 72), (1, 64, 32)]:
        a, b = plan.inputs
        other = plan.with_shapes({a: ((1, rows, inner), None), b: ((1, inner, columns), None)})
        assert is_overridden(other)
        assert_right(other)
    assert since()[2] == 1


@pytest.mark.gpu
@pytest.mark.parametrize("check", [False, True])
def test_a_derived_plan_is_checked_as_the_first_was(check):
    plans = [product(0, check=check), attention(0, "causal", 2, 128, 128).compile(check=check)]
    plans.append(plans[0].with_shapes({plans[0].inputs[0]: ((1, 33, 64), None)}))
    plans.append(resized(plans[1], "causal", 2, 96, 96))
    assert [plan.checked for plan in plans] == [check] * 4


@pytest.mark.gpu
def test_compat_writes_only_what_its_overrides_cover(since):
    types = compat.data_type.HALF, compat.data_type.FLOAT, compat.data_type.FLOAT
    g = compat.pygraph("g", *types, compat.create_handle(), is_override_shape_enabled=True)
    largest = list(shapes_of("causal", 4, 256, 256).values())
    q, k, v = (g.tensor(*map(list, x), uid=uid) for uid, x in enumerate(largest, 1))
    o, _ = g.sdpa(q, k, v, attn_scale=0.125, use_causal_mask=True, generate_stats=False)
    o.set_output(True).set_dim(q.get_dim()).set_stride(q.get_stride()).set_uid(4)
    g.build([compat.heur_mode.A])
    whole = fe.Graph().tensor(*largest[0], HALF)
    workspace = to_gpu(whole)
    for sizes in OFF_THE_TILE:
        model = attention(0, "causal", *sizes)
        model.validate()
        inputs, output = [model.get_tensor(name) for name in "qkv"], to_gpu(whole)
        values, tensors = random_inputs(inputs), [*inputs, inputs[0]]
        buffers = dict(enumerate([*(to_gpu(x, values[x]) for x in inputs), output], 1))
        g.execute(
            buffers, workspace.data.ptr, None, [1, 2, 3, 4], [x.dim for x in tensors], [x.stride for x in tensors]
        )
        (expected,) = (x for tensor, x in fe.reference.evaluate(model, values).items() if tensor not in inputs)
        assert_close(from_gpu(inputs[0], output), expected, HALF)
        assert np.isnan(from_gpu(whole, output)).sum() == output.size - expected.size
    assert since()[2] == 2 and np.isnan(workspace.get().ravel("K")[g.get_workspace_size() :]).all()
