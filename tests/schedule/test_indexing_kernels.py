"""The operations on indices, scheduled: as loops, as source on the host, and through NVRTC."""

import numpy as np
import pytest
from indexing_graphs import INT64, NAMED, Example, named, random_example
from interpreter import as_source, interpret, labels, scheduled
from support import BFLOAT16, HALF, nhwc, profile

import cudnn_fe as fe
from cudnn_fe._kernels import generate

pytestmark = pytest.mark.cudnn


@pytest.mark.parametrize("name", NAMED)
def test_as_loops_and_as_source(name):
    e = named(name)
    plan = scheduled(e.g)
    e.assert_right(interpret(plan, e.values))
    e.assert_right(interpret(plan, e.values, as_source(multiprocessors=8)))


@pytest.mark.parametrize("seed", range(150))
def test_random_graphs_keep_their_values(seed):
    e = random_example(seed)
    e.assert_right(interpret(scheduled(e.g), e.values))


@pytest.mark.parametrize("sm", [80, 90, 100])
def test_nvrtc_builds_them(sm):
    for name in ("embedding within a reduction", "scatter of bits", "argmax of bytes", "cumsum of a long row"):
        plan = named(name, profile(sm)).g.compile()
        assert set(plan.name.split("+")) == {"kernel"}


def test_of_several_values_for_one_element_one_stays():
    e = Example()
    source = e.input([300, 8], values=np.arange(1, 301)[:, None])
    y = e.g.index_copy(e.input([3, 8], values=0), 0, e.input([300], INT64, values=np.arange(300) % 2), source)
    even, odd, untouched = interpret(scheduled(e.finish(y).g), e.values, as_source())[y]
    assert (even % 2 == 1).all() and (odd % 2 == 0).all() and odd.all() and not untouched.any()


def test_an_index_may_be_passed_by_value():
    e = Example()
    at, x = e.g.tensor_like(0, data_type=INT64), e.input([5, 8])
    e.values[at] = np.array([-2])
    outputs = [e.g.index_copy(x, 0, at, e.g.embedding(x, 1)), e.g.gather(at, 0, e.indices([6], 1))]
    e.finish(outputs).assert_right(interpret(scheduled(e.g), e.values, as_source()))


def test_a_look_up_fuses_with_the_norm_after_it():
    g = fe.Graph(io_data_type=HALF, device=profile())
    words = g.embedding(g.tensor([1000, 384]), g.tensor([2, 16], data_type=INT64))
    x = g.add(words, g.embedding(g.tensor([512, 384]), g.arange(16)))
    g.layernorm(x, g.tensor([1, 1, 384]), g.tensor([1, 1, 384]), 1e-5, forward_phase=fe.NormFwdPhase.INFERENCE)[
        0
    ].set_output(True)
    assert labels(scheduled(g).call) == ["ours: embedding arange add layernorm"]


def test_a_look_up_of_frozen_rows_is_done_once():
    g = fe.Graph(io_data_type=HALF, device=profile())
    g.add(g.tensor([16, 8]), g.embedding(g.constant(np.ones((64, 8), np.float16)), g.arange(16))).set_output(True)
    assert list(map(labels, scheduled(g))) == [["ours: arange embedding"], ["ours: add"]]


def test_a_frozen_constant_is_copied_anew_for_each_scatter():
    e = Example()
    y = e.g.neg(e.g.scatter(e.g.exp(e.g.constant(np.zeros(8, np.float32))), 0, e.indices([3], 8, 0), 5))
    setup, call = plan = scheduled(e.finish(y).g)
    assert labels(setup) == ["ours: exp"] and labels(call) == ["ours: copy", "ours: scatter", "ours: neg"]
    e.assert_right(interpret(plan, e.values))


def test_padding_keeps_an_image_channels_last():
    g = fe.Graph(io_data_type=HALF, device=profile())
    options = {"padding": [0, 0], "stride": [1, 1], "dilation": [1, 1]}
    x = g.conv_fprop(nhwc(g, [1, 8, 9, 9]), nhwc(g, [8, 8, 3, 3]), **options)
    g.conv_fprop(g.pad(x, ((0, 0), (0, 0), (0, 1), (0, 1))), nhwc(g, [8, 8, 3, 3]), **options).set_output(True)
    assert labels(scheduled(g).call) == ["cuDNN: conv_fprop", "ours: pad", "cuDNN: conv_fprop"]


@pytest.mark.parametrize("method", ["argmax", "cumsum"])
@pytest.mark.parametrize(("dim", "axis"), [([1, 128256], 1), ([1 << 26], 0), ([1 << 20, 16], 0), ([4096, 4096], 1)])
def test_long_axes_are_shared_out_over_the_gpu(method, dim, axis):
    g = fe.Graph(io_data_type=BFLOAT16, device=profile())
    getattr(g, method)(g.mul(g.tensor(dim), 0.5), axis).set_output(True)
    (part,) = scheduled(g).call
    launches = generate(part.kernel, 90, 132).launches
    assert len(launches) <= 2 and launches[0].grid[0] >= 30
