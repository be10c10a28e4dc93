"""Products of few rows, which are kernels of ours. Their source runs on the host, and on the GPU."""

import random

import numpy as np
import pytest
from interpreter import as_source, interpret, labels, scheduled
from support import assert_close, profile, random_inputs, verify

import cudnn_fe as fe
from cudnn_fe._compile.arguments import call_order
from cudnn_fe._compile.placing import place
from cudnn_fe.reference._types import numpy_type

TOLERANCES = {"float16": 4e-3, "bfloat16": 3e-2}


class Layers:
    def __init__(self, device, data_type="float16"):
        self.g, self.rng = fe.Graph(io_data_type=data_type, device=device), np.random.default_rng(0)
        self.data_type = data_type

    def constant(self, *dim, scale=1.0, data_type=None):
        kind = numpy_type(fe.DataType[data_type] if data_type else self.g.get_io_data_type())
        values = self.rng.uniform(0 if data_type == "UINT8" else -scale, scale, dim)
        return self.g.constant(values.astype(kind))

    def linear(self, x, channels):
        return x @ self.constant(channels, x.shape[-1], scale=2 / x.shape[-1] ** 0.5).T

    def norm(self, x):
        return self.g.rmsnorm(x, self.constant(x.shape[-1]), epsilon=1e-5)[0]

    def stored(self, x):
        """The result as an output. A product is scheduled only in a graph that is more than one core."""
        return self.g.abs(x).set_output(True)


def plain(m, rows, depth, channels):
    return m.linear(m.g.tensor([rows, depth]), channels)


def gated(m, rows, depth, channels):
    both = m.linear(m.norm(m.linear(m.g.tensor([rows, 24]), depth)), 2 * channels)
    return m.g.swish(both[:, :channels]) * both[:, channels:]


def residual(m, rows, depth, channels):
    x = m.linear(m.g.tensor([1, rows, 8]), depth).astype(m.data_type)
    normal = m.g.layernorm(x, m.constant(depth), m.constant(depth), epsilon=1e-5)[0]
    return m.linear(m.g.gelu(m.linear(normal, channels) + m.constant(channels)), depth) + x


def by_columns(m, rows, depth, channels):
    return m.g.tensor([depth, rows]).T @ m.constant(depth, channels, scale=depth**-0.5)


def of_slices(m, rows, depth, channels):
    x, w = m.g.tensor([rows, depth + 3]), m.g.tensor([channels, depth + 2])
    return (x[:, 1:-2] @ w[:, 2:].T * depth**-0.5).T


def rotated(m, rows, depth, channels):
    """Pairs of neighbours, or for an odd number of channels the two halves."""
    both, cosine = m.linear(m.norm(m.linear(m.g.tensor([rows, 8]), depth)), 2 * channels), m.constant(rows, channels)
    low, high = (both[:, :channels], both[:, channels:]) if channels % 2 else (both[:, ::2], both[:, 1::2])
    return m.g.concatenate([low * cosine - high, high * cosine + low], axis=1)


def widened(kind):
    def product(m, rows, depth, channels):
        w, scale = m.constant(channels, depth, scale=127, data_type=kind), m.constant(channels, 1, scale=0.002)
        return m.g.tensor([rows, depth]) @ (w.astype(m.data_type) * scale).T

    product.__name__ = f"of_{kind}"
    return product


FORMS = [plain, gated, residual, by_columns, of_slices]
FORMS += [*map(widened, ["INT8", "UINT8", "FP8_E4M3", "FP8_E5M2"]), rotated]


def drawn(seed):
    rng = random.Random(seed)
    rows, channels = rng.choice([1, 1, 2, 3, 8, 9, 16]), rng.choice([1, 7, 16, 40, 300])
    depth = rng.choice([2, 7, 36, 64, 250, 512])
    return FORMS[seed % len(FORMS)], ["float16", "bfloat16"][(seed + seed // len(FORMS)) % 2], (rows, depth, channels)


SMALL = [*map(drawn, range(20)), (plain, "float16", (1, 1, 1)), (plain, "float16", (5, 2600, 24))]
SMALL += [(plain, "float16", (2, depth, 24)) for depth in (4424, 4425)]  # several batches, of wide and narrow loads
LARGE = [*map(drawn, range(20, 45)), (gated, "float16", (4, 2048, 8192)), (residual, "bfloat16", (1, 576, 1536))]
LARGE += [
    (plain, "float16", (16, 8192, 2048)),
    (plain, "bfloat16", (8, 768, 50257)),
    (FORMS[5], "float16", (1, 2048, 4096)),
]


def name_of(value):
    return getattr(value, "__name__", str(value))


def graph_of(form, data_type, sizes, device):
    m = Layers(device, data_type)
    y = m.stored(form(m, *sizes))
    assert not any(name.startswith("cuDNN") for name in labels(scheduled(m.g).call))
    return m.g, y


@pytest.mark.cudnn
@pytest.mark.parametrize(("form", "data_type", "sizes"), SMALL, ids=name_of)
def test_its_source_on_the_host(form, data_type, sizes):
    g, y = graph_of(form, data_type, sizes, profile())
    values = random_inputs(call_order(place(g))[0])
    actual = interpret(scheduled(g), values, as_source(multiprocessors=2))[y]
    assert_close(actual, fe.reference.evaluate(g, values)[y], y.data_type, TOLERANCES[data_type])


@pytest.mark.gpu
@pytest.mark.quick(18)
@pytest.mark.parametrize(("form", "data_type", "sizes"), SMALL + LARGE, ids=name_of)
def test_on_the_gpu(form, data_type, sizes):
    g, y = graph_of(form, data_type, sizes, 0)
    verify(g, [y], tolerance=TOLERANCES[data_type])


@pytest.mark.cudnn
@pytest.mark.parametrize("sm", [80, 90, 100])
@pytest.mark.parametrize(
    ("form", "data_type"), [(gated, "bfloat16"), (FORMS[5], "float16"), (FORMS[7], "float16")], ids=name_of
)
def test_it_builds(sm, form, data_type):
    g, y = graph_of(form, data_type, (3, 256, 40), profile(sm))
    assert "launches product" in verify(g, [y]).explain()


def parts_of(define):
    m = Layers(profile())
    m.stored(define(m))
    return labels(scheduled(m.g).call)


@pytest.mark.cudnn
def test_a_norm_and_a_gate_join_their_product():
    assert parts_of(lambda m: gated(m, 4, 512, 64)) == ["ours: matmul", "ours: rmsnorm matmul swish mul abs"]
    assert parts_of(lambda m: gated(m, 16, 1024, 64))[1] == "ours: rmsnorm"  # too much for every block to repeat


@pytest.mark.cudnn
def test_a_norm_that_others_read_is_stored():
    def define(m):
        x = m.norm(m.linear(m.g.tensor([2, 8]), 64))
        return m.linear(x, 64) + x

    assert parts_of(define) == ["ours: matmul", "ours: rmsnorm", "ours: matmul add abs"]


@pytest.mark.cudnn
def test_an_output_may_take_the_place_of_the_residual_stream():
    def define(m):
        x = m.g.tensor([2, 64])
        return m.linear(m.norm(x), 64) + x

    assert parts_of(define) == ["ours: rmsnorm", "ours: matmul add abs"]


@pytest.mark.cudnn
def test_the_setup_waits_for_a_weight_that_it_folds():
    m = Layers(profile())
    w = (m.constant(32, 64) * 2).astype("float16")
    m.stored(m.g.tensor([2, 64]) @ w.T + m.constant(2, 64) @ w.T)
    setup, call = scheduled(m.g)
    assert labels(setup)[-1] == "ours: matmul" and setup[-1].reads[1].is_folded
    assert not setup[-1].kernel.operands[1].is_constant
    assert call[0].kernel.operands[call[0].reads.index(setup[-1].reads[1])].is_constant


@pytest.mark.cudnn
def test_nothing_is_multiplied_twice():
    parts = parts_of(lambda m: plain(m, 1, 64, 32) * m.g.tensor([5, 32]))
    assert parts == ["ours: matmul", "ours: mul abs"]


@pytest.mark.cudnn
@pytest.mark.parametrize(
    "define",
    [
        lambda m: plain(m, 17, 64, 32),
        lambda m: m.g.tensor([1, 64]) @ m.g.tensor([64, 32]),  # whose weight would be copied at each call
        lambda m: m.g.tensor([2, 1, 64]) @ m.constant(2, 32, 64).swapaxes(1, 2),
    ],
)
def test_cudnn_keeps_the_others(define):
    assert parts_of(define)[0] == "cuDNN: matmul"
