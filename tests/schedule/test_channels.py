"""Convolutions over few or odd channels."""

import random

import pytest
from interpreter import assert_kernels_right, scheduled
from support import nhwc, profile, verify

import cudnn_fe as fe


def stem(seed, device):
    rng, g = random.Random(seed), fe.Graph(io_data_type="float16", device=device)
    dim = [rng.choice([1, 2]), rng.choice([1, 3, 8]), rng.choice([8, 14]), rng.choice([8, 20])]
    x = nhwc(g, dim) if seed % 2 else g.tensor(dim)
    w = g.tensor([16, dim[1], rng.choice([5, 6, 7]), rng.choice([5, 6, 7])])
    paddings = {name: [rng.randrange(4), rng.randrange(4)] for name in ("pre_padding", "post_padding")}
    return g, g.abs(g.conv_fprop(x, w, stride=2, **paddings))


@pytest.mark.cudnn
@pytest.mark.parametrize("seed", range(8))
def test_a_stem_takes_squares_of_pixels(seed):
    g, y = stem(seed, profile())
    assert_kernels_right(g, [y], source=seed < 2)
    (filters,) = (op.operands[1] for part in scheduled(g).call for op in part.ops if op.tag == "CONV_FPROP")
    assert filters.dim[1] % 8 == 0 and max(filters.dim[2:]) <= 4


@pytest.mark.gpu
@pytest.mark.parametrize("seed", range(8))
def test_a_stem_on_the_gpu(seed):
    g, y = stem(seed, 0)
    verify(g, [y])
