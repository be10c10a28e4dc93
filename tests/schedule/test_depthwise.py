"""Small depthwise convolutions, which are kernels of ours."""

import random

import numpy as np
import pytest
from interpreter import assert_kernels_right, labels, scheduled
from support import nhwc, profile, verify

import cudnn_fe as fe


def drawn(seed, device):
    rng = random.Random(seed)
    g, axes = fe.Graph(io_data_type=rng.choice(["float16", "bfloat16", "float32"]), device=device), seed % 3 + 1
    channels = rng.choice([2, 7, 24, 40])

    def per_axis(*choices):
        return [rng.choice(choices) for _ in range(axes)]

    window, dilation = per_axis(1, 2, 3, 7 if axes < 3 else 3), per_axis(1, 1, 2)
    dim = [rng.choice([1, 3]), channels, *(window[axis] * dilation[axis] + rng.randrange(6) for axis in range(axes))]
    x, w = nhwc(g, dim) if rng.random() < 0.7 else g.tensor(dim), g.tensor([channels, 1, *window])
    paddings = {"pre_padding": per_axis(0, 1, 3), "post_padding": per_axis(0, 1, 2)}
    y = g.conv_fprop(x, w, stride=per_axis(1, 1, 2), dilation=dilation, **paddings)
    y = g.abs(y + g.tensor([1, channels, *[1] * axes]))
    return g, y.mean(1) if seed % 4 == 0 else y


@pytest.mark.cudnn
@pytest.mark.parametrize("seed", range(12))
def test_its_source_on_the_host(seed):
    g, y = drawn(seed, profile())
    assert_kernels_right(g, [y])
    assert all(name.startswith("ours") for name in labels(scheduled(g).call))


@pytest.mark.gpu
@pytest.mark.quick(3)
@pytest.mark.parametrize("seed", range(24))
def test_on_the_gpu(seed):
    g, y = drawn(seed, 0)
    verify(g, [y])


def block(device, batch):
    g = fe.Graph(io_data_type="float16", device=device)
    w = g.constant(np.random.default_rng(0).normal(0, 0.2, (96, 1, 7, 7)).astype(np.float16))
    y = g.conv_fprop(nhwc(g, [batch, 96, 56, 56]), w, padding=3)
    return g, (y * g.clamp(y + 3, 0, 6)).set_output(True)


def test_the_activation_joins_it(device):
    g, y = block(device, 1)
    assert verify(g, [y]).name == "kernel"


@pytest.mark.cudnn
def test_cudnn_keeps_a_large_one():
    assert labels(scheduled(block(profile(), 64)[0]).call)[0] == "cuDNN: conv_fprop"
