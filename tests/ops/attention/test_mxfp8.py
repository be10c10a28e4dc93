"""Attention on FP8 data with a scale for each block. Only sm10x runs it, so here it is built and not run."""

import pytest
import torch
import torch.nn.functional as F
from support import BFLOAT16, FLOAT, assert_invalid, assert_reference, profile

import cudnn_fe as fe
from cudnn_fe._graph.expansion import Target, primitives

E4M3, E8M0, TILED = fe.DataType.FP8_E4M3, fe.DataType.FP8_E8M0, fe.TensorReordering.F8_128x4
SIZE, LENGTH = 3, 2  # the axes that may have the blocks
QUERIES, KEYS = (2, 4, 70, 64), (2, 2, 135, 64)


class Operands:
    """Declares random tensors, and keeps their arrays in that order."""

    def __init__(self, g):
        self.g, self.arrays = g, []

    def plain(self, array, data_type, stride=None, **options):
        self.arrays.append(array)
        return self.g.tensor(array.shape, stride, data_type, **options)

    def scaled(self, dim, axis, is_blocked_fastest=False):
        """The tensor, its descale, and the values that they stand for."""
        values, padded = torch.randn(dim).to(torch.float8_e4m3fn).float(), [*dim[:2], 0, 0]
        padded[axis], padded[5 - axis] = -(-dim[axis] // 128) * 4, -(-dim[5 - axis] // 128) * 128
        scales = 2.0 ** torch.randint(-2, 1, padded)
        stride = scales.mT.contiguous().mT.stride() if is_blocked_fastest else None
        real = values * scales.repeat_interleave(32, axis)[:, :, : dim[2], : dim[3]]
        return self.plain(values, E4M3), self.plain(scales, E8M0, stride, reordering_type=TILED), real.double()


def forward(g, **options):
    operands = Operands(g)
    triples = [operands.scaled(QUERIES, SIZE), operands.scaled(KEYS, SIZE), operands.scaled(KEYS, LENGTH, True)]
    tensors, descales, real = zip(*triples, strict=True)
    o, _, amax = g.sdpa_mxfp8(*tensors, *descales, attn_scale=0.125, causal_mask=True, **options)
    expected = F.scaled_dot_product_attention(*real, is_causal=True, scale=0.125, enable_gqa=True)
    return operands.arrays, {o.set_output(True): expected, amax.set_output(True): expected.abs().max()}


def backward(g):
    """The copies for each product get values of their own, so that a mix-up shows."""
    operands, options, real = Operands(g), {"attn_scale": 0.125}, {}
    for name in ("q", "k", "v", "do", "q_t", "k_t", "do_t"):
        dim, axis = KEYS if name[0] in "kv" else QUERIES, LENGTH if name.endswith("_t") else SIZE
        options[name], options[f"descale_{name}"], values = operands.scaled(dim, axis)
        real[name] = values.repeat_interleave(QUERIES[1] // dim[1], 1)
    scores = real["q"] @ real["k"].mT * 0.125
    o, do, stats = *(torch.randn(QUERIES).bfloat16().float() for _ in range(2)), scores.logsumexp(3, keepdim=True)
    options |= {"o": operands.plain(o, BFLOAT16), "do_f16": operands.plain(do, BFLOAT16)}
    results = g.sdpa_mxfp8_backward(stats=operands.plain(stats.float(), FLOAT), **options)
    ds = scores.softmax(3) * (real["do"] @ real["v"].mT - (o * do).sum(3, keepdim=True)) * 0.125
    by_key = (ds.mT @ real["q_t"], scores.softmax(3).mT @ real["do_t"])
    expected = [ds @ real["k_t"], *(x.unflatten(1, (KEYS[1], -1)).sum(2) for x in by_key)]
    expected += [x.abs().max() for x in expected]
    return operands.arrays, {x.set_output(True): value for x, value in zip(results, expected, strict=True)}


@pytest.mark.parametrize("define", [forward, backward])
def test_the_reference_and_the_json(define):
    g = fe.Graph(io_data_type=FLOAT)
    assert_reference(g, *define(g), 1e-5)
    assert fe.Graph.from_json(g.to_json()).key() == g.key()


@pytest.mark.parametrize(("version", "tag"), [(92100, "BLOCK_SCALE_DEQUANTIZE"), (92500, "UNIFIED_SDPA")])
def test_forward_is_one_operation_where_cudnn_has_it(version, tag):
    forward(g := fe.Graph(io_data_type=BFLOAT16))
    assert primitives(g, Target(100, version))[0].operation.tag == tag


@pytest.mark.parametrize("define", [forward, backward])
def test_an_older_cudnn_is_told_the_version(define):
    define(g := fe.Graph(io_data_type=BFLOAT16))
    with pytest.raises(fe.NotSupportedError, match="needs cuDNN 9.21"):
        primitives(g, Target(100, 91900))


@pytest.mark.parametrize(
    ("index", "change", "message"),
    [
        (1, lambda x: x.set_dim([2, 4, 70, 2]), "Descale_Q has size 70 on axis 2, where 128 is needed"),
        (3, lambda x: x.set_reordering_type(fe.TensorReordering.NONE), "Descale_K must be FP8_E8M0, and have"),
        (5, lambda x: x.set_stride([2048, 1024, 128, 1]), "Descale_V has strides"),
        (2, lambda x: x.set_data_type(BFLOAT16), "K is BFLOAT16, but must be FP8"),
    ],
)
def test_rules(index, change, message):
    assert_invalid(lambda g: (forward(g), change(g.tensors[index])), message)


def engine_of_the_pattern():
    """For the test with the newest cuDNN."""
    g = fe.Graph(io_data_type=BFLOAT16, device=profile(100))
    forward(g, implementation=fe.AttentionImplementation.COMPOSITE)
    return fe.Plan.from_bytes(g.compile().to_bytes(), device=profile(100)).engine
