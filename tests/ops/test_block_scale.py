import numpy as np
import pytest
from support import FLOAT, HALF, assert_invalid, assert_reference, column_major, exact_graph, profile, verify

import cudnn_fe as fe

Type, TILED = fe.DataType, fe.TensorReordering.F8_128x4
# The type of the values, that of the scales, and the size of a block.
FORMATS = {"MXFP8": (Type.FP8_E4M3, Type.FP8_E8M0, 32), "NVFP4": (Type.FP4_E2M1, Type.FP8_E4M3, 16)}


def by_columns(g, dim, data_type=None, **options):
    return g.tensor(dim, column_major(dim), data_type, **options)


@pytest.mark.parametrize(
    ("data_type", "block", "scale", "is_negative"),
    [
        (Type.INT4, [128, 1], (1, 2, 128), False),
        (Type.INT4, [128, 1], (1, 2, 128), True),
        (Type.FP8_E4M3, [128, 128], (1, 2, 1), False),
        (HALF, [128], (1, 2, 128), True),
    ],
)
@pytest.mark.releases(since=91900)
def test_dequantize_before_a_matmul(device, data_type, block, scale, is_negative):
    g = fe.Graph(io_data_type=HALF, device=device)
    weight, scale = by_columns(g, (1, 256, 128), data_type), by_columns(g, scale)
    weight = g.block_scale_dequantize(weight, scale, block_size=block, is_negative_scale=is_negative)
    verify(g, [g.matmul(g.tensor([1, 128, 256]), weight.set_data_type(HALF))])


@pytest.mark.cudnn
@pytest.mark.parametrize("name", FORMATS)
def test_a_block_scaled_matmul_builds_for_blackwell(name):
    (values, scales, size), g = FORMATS[name], fe.Graph(io_data_type=HALF, device=profile(100))
    a = g.tensor([1, 128, 128], data_type=values), g.tensor([1, 128, 128 // size], None, scales, reordering_type=TILED)
    b = by_columns(g, (1, 128, 128), values), by_columns(g, (1, 128 // size, 128), scales, reordering_type=TILED)
    product = g.matmul(*(g.block_scale_dequantize(*pair, block_size=[size]) for pair in (a, b)))
    verify(g, [product], {a[1]: (0.5, 2), b[1]: (0.5, 2)})


def quantized(g, name, source):
    values, scales, size = FORMATS[name]
    if source == "matmul":
        x = g.matmul(g.tensor([1, 128, 128]), by_columns(g, (1, 128, 128)))
    else:
        x, _, _ = g.layernorm(g.tensor([2, 128, 128, 1]), g.tensor([128, 1]), g.tensor([128, 1]), 1e-5)
    y, scale = g.block_scale_quantize(x, block_size=size, axis=2)
    return y.set_data_type(values), scale.set_data_type(scales).set_reordering_type(
        TILED if source == "matmul" else None
    )


@pytest.mark.cudnn
@pytest.mark.parametrize("source", ["matmul", "norm"])
@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.releases(since=91900)
def test_quantize_builds_for_blackwell_alone(name, source):
    g = fe.Graph(io_data_type=HALF, device=profile(100))
    verify(g, quantized(g, name, source))
    g = fe.Graph(io_data_type=HALF, device=profile(90))
    with pytest.raises(fe.NotSupportedError, match="cuDNN has no engine"):
        g.compile(outputs=quantized(g, name, source), single_fusion=True)


def test_the_reference_of_dequantize_against_pytorch():
    import torch

    g, x, scale = exact_graph(), torch.randn(2, 10, 12), torch.randn(2, 3, 2)
    inputs = g.tensor(x.shape), g.tensor(scale.shape)
    spread = scale.repeat_interleave(4, 1).repeat_interleave(6, 2)[:, :10]
    signed, unsigned = (
        g.block_scale_dequantize(*inputs, block_size=[4, 6], is_negative_scale=x) for x in (True, False)
    )
    assert_reference(g, [x, scale], {signed: x * spread, unsigned: x * spread.abs()})


def test_the_reference_of_mxfp8_against_pytorch():
    import torch

    g, x = exact_graph(), torch.randn(3, 2, 32) * torch.tensor([1e-3, 1, 1e3]).reshape(3, 1, 1)
    y, scale = g.block_scale_quantize(g.tensor([3, 64]), block_size=32)
    power = torch.exp2(torch.ceil(torch.log2(x.abs().amax(-1, keepdim=True) / 448)))
    expected = {
        y.set_data_type(Type.FP8_E4M3): (x / power).to(torch.float8_e4m3fn),
        scale.set_data_type(Type.FP8_E8M0): power,
    }
    assert_reference(g, [x.reshape(3, 64)], expected, 0)


@pytest.mark.parametrize(("scale_type", "size"), [(Type.FP8_E4M3, 1), (Type.FP8_E5M3, 1e4)])
def test_nvfp4_scales_never_let_a_value_saturate(scale_type, size):
    g, values = fe.Graph(io_data_type=FLOAT), np.random.default_rng(0).normal(0, size, (50, 16)).astype(np.float32)
    y, scale = g.block_scale_quantize(x := g.tensor(values.shape), block_size=16)
    y.set_data_type(Type.FP4_E2M1), scale.set_data_type(scale_type)
    largest = np.abs(values).max(1, keepdims=True) / fe.reference.evaluate(g, {x: values})[scale].astype(np.float32)
    assert 6 / 1.125 <= largest.min() <= largest.max() <= 6


@pytest.mark.parametrize(
    ("transpose", "strides"), [(False, [(512, 8, 1), (16, 8, 1)]), (True, [(64, 1, 128), (2, 1, 4)])]
)
def test_transpose_makes_the_axis_fastest(transpose, strides):
    g = fe.Graph(io_data_type=HALF)
    y, scale = g.block_scale_quantize(g.tensor([2, 64, 8]), block_size=32, axis=1, transpose=transpose)
    y.set_output(True)
    g.validate()
    assert (scale.dim, [y.stride, scale.stride]) == ((2, 2, 8), strides)


def test_block_sizes_can_be_set_one_by_one():
    attributes = fe.Block_scale_dequantize_attributes().set_block_size(16, 2)
    assert attributes.get_block_size() == [1, 1, 16]
    assert attributes.set_block_size(4).get_block_size() == [4, 1, 16]
    assert attributes.set_block_size([8]).get_block_size() == [8]


@pytest.mark.parametrize(
    ("define", "message"),
    [
        (lambda g, x: g.block_scale_quantize(x), "block_size is not set"),
        (lambda g, x: g.block_scale_quantize(x, block_size=48), "size 64 on axis 1, which is no multiple of .* 48"),
        (lambda g, x: g.block_scale_quantize(x, block_size=32, axis=2), "axis is 2, but X has rank 2"),
        (lambda g, x: g.block_scale_dequantize(x, x, block_size=[1, 0]), r"block_size is \[1, 0\]"),
        (lambda g, x: g.block_scale_dequantize(x, x, block_size=[1, 32]), "scale has size 64 on axis 1, where 2"),
    ],
)
def test_rules(define, message):
    assert_invalid(lambda g: define(g, g.tensor([4, 64])), message)
