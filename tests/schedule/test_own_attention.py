"""Small attention, which is a kernel of ours. Its source runs on the host, and on the GPU."""

import random

import loop_oracle
import numpy as np
import pytest
from interpreter import as_source, interpret, labels, scheduled
from support import assert_close, profile, random_inputs, run, verify

import cudnn_fe as fe
from cudnn_fe._compile.arguments import call_order
from cudnn_fe._compile.placing import place

TOLERANCES = {"float16": 3e-3, "bfloat16": 2e-2}


def drawn(seed, device, sizes=None):
    """A graph with random sizes, layouts and masks; its output; and values for its masks."""
    rng, given = random.Random(seed), {}
    data_type = rng.choice(list(TOLERANCES))
    choices = [1, 2], [1, 2], [1, 3, 4], [1, 1, 5, 21], [1, 7, 16, 50, 300], [8, 24, 64, 128], [8, 32, 40, 64, 128]
    batch, heads, members, queries, keys, depth, size = sizes or map(rng.choice, choices)
    g = fe.Graph(io_data_type=data_type, device=device)

    def operand(count, length, width):
        skip = rng.choice([0, 0, 1, 2])
        if rng.random() < 0.5:
            return g.tensor([batch, count, length, width + skip])[..., skip:]
        return g.tensor([batch, length, count, width]).swapaxes(1, 2)

    q, k, v = operand(heads * members, queries, depth), operand(heads, keys, depth), operand(heads, keys, size)
    options = rng.choice(
        [{}, {}, {"causal_mask": True}, {"causal_mask_bottom_right": True}, {"diagonal_band_right_bound": 3}]
    )
    if rng.random() < 0.25:
        options |= {"diagonal_band_left_bound": rng.choice([2, 40])}
    if rng.random() < 0.5:
        dim = [rng.choice([1, whole]) for whole in (batch, heads * members, queries)] + [keys]
        bias = options["bias"] = g.tensor(dim, data_type=rng.choice([data_type, "float32"]))
        first = rng.choice([0, keys // 2])
        is_seen = (np.arange(keys) >= first) & (np.arange(keys) <= first + rng.randrange(keys))
        given[bias] = np.where(is_seen, np.random.default_rng(seed).integers(-2, 3, dim), -np.inf)
    if rng.random() < 0.4:
        options["padding_mask"] = True
        for name, most in (("seq_len_q", queries), ("seq_len_kv", keys)):
            options[name] = g.tensor([batch], data_type="int32")
            counts = [rng.randint(most // 2 * (index == 0), most) for index in range(batch)]
            given[options[name]] = np.array(counts, np.int32)
    o = g.sdpa(q, k, v, attn_scale=depth**-0.5, **options)[0].set_data_type(rng.choice([data_type, "float32"]))
    y = g.neg(o).set_output(True)  # attention alone is cuDNN's
    assert labels(scheduled(g).call) == ["ours: sdpa", "ours: neg"]
    return g, y, given, TOLERANCES[data_type]


@pytest.mark.cudnn
@pytest.mark.parametrize("seed", range(24))
def test_its_source_on_the_host(seed):
    g, y, given, tolerance = drawn(seed, profile())
    values = random_inputs(call_order(place(g))[0], given)
    expected = fe.reference.evaluate(g, values)[y]
    for run_loops in (loop_oracle.run, as_source(sm=80 if seed % 4 == 3 else 90)):
        assert_close(interpret(scheduled(g), values, run_loops)[y], expected, y.data_type, tolerance)


LARGE = [
    (1, 8, 4, 1, 4099, 64, 64),
    (1, 12, 1, 197, 197, 64, 64),
    (33, 2, 8, 1, 700, 128, 128),
    (1, 1, 16, 1, 9000, 128, 128),
]


@pytest.mark.gpu
@pytest.mark.quick(8)
@pytest.mark.parametrize(("seed", "sizes"), list(enumerate([None] * 60 + 2 * LARGE)), ids=str)
def test_on_the_gpu(seed, sizes):
    g, y, given, tolerance = drawn(seed, 0, sizes)
    verify(g, [y], given, tolerance)


@pytest.mark.cudnn
@pytest.mark.parametrize("sm", [80, 90, 100])
def test_it_builds(sm):
    g, y, given, _ = drawn(1, profile(sm), (1, 2, 4, 1, 512, 64, 64))
    assert "launches attention" in verify(g, [y], given).explain()


@pytest.mark.parametrize("mask", ["lengths", "bias"])
def test_the_unused_end_of_a_cache_is_not_read(device, mask):
    """It holds NaNs, which a weight of 0 would not hide."""
    g, used = fe.Graph(io_data_type="float16", device=device), 1040
    q, k, v = (g.tensor([1, 2, length, 32]) for length in (1, 2048, 2048))
    if mask == "bias":
        options = {"bias": g.constant(np.where(np.arange(2048) < used, 0, -np.inf).astype(np.float16))}
    else:
        counts = (g.constant(np.array([count], np.int32)) for count in (1, used))
        options = dict(zip(("seq_len_q", "seq_len_kv"), counts, strict=True), padding_mask=True)
    y = g.neg(g.sdpa(q, k, v, attn_scale=0.2, **options)[0]).set_output(True)
    g.validate()
    values = random_inputs([q, k, v])
    expected = fe.reference.evaluate(g, values)[y]
    values[k][:, :, used:] = values[v][:, :, used:] = np.nan
    actual = run(g.compile(), values) if device == 0 else interpret(scheduled(g), values, as_source())
    assert_close(actual[y], expected, y.data_type, 3e-3)


def test_a_long_cache_under_a_bias_is_ours(device):
    g, keys = fe.Graph(io_data_type="float16", device=device), 17001
    q, k, v = g.tensor([1, 16, 1, 32]), g.tensor([1, 8, keys, 32]), g.tensor([1, 8, keys, 32])
    bias = g.constant(np.where(np.arange(keys) % 15000 < 4000, 0, -np.inf).astype(np.float16))
    assert "launches attention" in verify(g, [g.neg(g.sdpa(q, k, v, attn_scale=0.5, bias=bias)[0])]).explain()


@pytest.mark.cudnn
@pytest.mark.parametrize(
    ("dim", "options"),
    [((8, 16, 1024, 64), {}), ((1, 2, 16, 256), {}), ((1, 2, 16, 64), {"alibi_mask": True, "causal_mask": True})],
)
def test_cudnn_keeps_the_others(dim, options):
    g = fe.Graph(io_data_type="float16", device=profile())
    g.neg(g.sdpa(*(g.tensor(dim) for _ in "qkv"), attn_scale=0.1, **options)[0]).set_output(True)
    assert labels(scheduled(g).call)[0] == "cuDNN: sdpa"
