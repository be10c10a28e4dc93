"""Rotary position embeddings."""

import numpy as np
import pytest
import torch
from interpreter import assert_kernels_right, labels, scheduled
from support import BFLOAT16, FLOAT, HALF, TOLERANCES, assert_invalid, assert_reference, exact_graph, profile, verify

import cudnn_fe as fe
from cudnn_fe._graph.expansion import Target, primitives


def rotated(x, angles, scale, count):
    """As models spell it, with an angle for each channel."""
    kept, turning = x[..., : x.shape[3] - count], x[..., x.shape[3] - count :]
    low, high = turning.chunk(2, -1)
    angles = angles[: x.shape[2], 0, 0, :count]
    return scale * torch.cat([kept, turning * angles.cos() + torch.cat([-high, low], -1) * angles.sin()], -1)


@pytest.mark.parametrize(("count", "scale"), [(0, 1.0), (6, 0.5), (2, -3.0)])
def test_the_reference(count, scale):
    x, dy = torch.randn(2, 2, 3, 5, 10, dtype=torch.double)
    angles = torch.randn(7, 1, 1, (count or 10) // 2, dtype=torch.double).repeat(1, 1, 1, 2)
    y = rotated(x.requires_grad_(), angles, scale, count or 10)
    g, options = exact_graph(), {"output_scale": scale, "rope_dim": count}
    first, second, freqs = (g.tensor(array.shape) for array in (x, dy, angles))
    expected = {g.rope(first, freqs, **options): y}
    expected[g.rope_backward(second, freqs, **options)] = torch.autograd.grad(y, x, dy)[0]
    assert_reference(g, [x, dy, angles], expected)


@pytest.mark.cudnn
@pytest.mark.parametrize(
    ("method", "dim", "options"),
    [
        ("rope", [2, 3, 5, 16], {}),
        ("rope", [1, 1, 1, 2], {"output_scale": 0.5}),
        ("rope", [1, 3, 7, 11], {"rope_dim": 6, "output_scale": 2.0}),
        ("rope_backward", [2, 1, 3, 24], {"rope_dim": 16, "output_scale": 0.25}),
    ],
)
def test_our_kernels(method, dim, options):
    g = fe.Graph(io_data_type=HALF, device=profile())
    x = g.tensor([dim[0], dim[2], dim[1], dim[3]]).permute(0, 2, 1, 3)
    freqs = g.tensor([dim[2] + 2, 1, 1, dim[3]], data_type=FLOAT)
    assert_kernels_right(g, [getattr(g, method)(x, freqs, **options)], {freqs: (-100, 100)})


@pytest.mark.cudnn
def test_frozen_angles_cost_a_call_no_sines():
    g = fe.Graph(io_data_type=HALF, device=profile())
    g.rope(g.tensor([2, 4, 16, 64]), g.constant(np.ones((16, 1, 1, 64), np.float32))).set_output(True)
    (part,) = scheduled(g).call
    assert {op.options["mode"].name for op in part.ops if op.tag == "POINTWISE"} == {"MUL", "ADD", "SUB"}


def test_before_attention(device):
    g = fe.Graph(io_data_type=BFLOAT16, device=device)
    freqs = g.tensor([33, 1, 1, 64], data_type=FLOAT)
    q, k, v = (g.tensor([2, heads, 33, 64]) for heads in (4, 2, 2))
    o, _ = g.sdpa(g.rope(q, freqs, output_scale=0.125), g.rope(k, freqs), v, causal_mask=True)
    verify(g, [o], tolerance=TOLERANCES["BFLOAT16"])  # the result is FLOAT, but the weights of the keys are not


@pytest.mark.cudnn
def test_queries_and_keys_share_a_launch():
    g = fe.Graph(io_data_type=BFLOAT16, device=profile())
    freqs = g.tensor([1, 1, 1, 128], data_type=FLOAT)
    for heads in (32, 8):
        g.rope(g.tensor([1, heads, 1, 128]), freqs).set_output(True)
    assert labels(scheduled(g).call) == ["ours: rope"]


@pytest.mark.parametrize(("method", "since"), [("rope", "9.24"), ("rope_backward", "9.25")])
def test_one_fusion_needs_a_newer_cudnn(method, since):
    g = fe.Graph(io_data_type=HALF)
    y = getattr(g, method)(g.tensor([1, 2, 4, 8]), g.tensor([4, 1, 1, 8], data_type=FLOAT))
    with pytest.raises(fe.NotSupportedError, match="must be an output"):
        primitives(g, Target(90, 92900))
    y.set_output(True)
    assert len(primitives(g, Target(90, 92900))) == 1
    with pytest.raises(fe.NotSupportedError, match=f"needs cuDNN {since}"):
        primitives(g, Target(90, 91900))


@pytest.mark.parametrize(
    ("x", "freqs", "options", "message"),
    [
        ([2, 4, 8], [4, 1, 1, 8], {}, "X has rank 3"),
        ([1, 2, 4, 7], [4, 1, 1, 8], {}, "7 channels are to be rotated"),
        ([1, 2, 4, 8], [4, 1, 1, 16], {"rope_dim": 10}, "up to X's 8"),
        ([1, 2, 4, 8], [4, 1, 1, 8], {"rope_dim": -2}, "-2 channels"),
        ([1, 2, 4, 8], [3, 1, 1, 8], {}, r"at least \[4, 1, 1, 8\]"),
        ([1, 2, 4, 8], [4, 1, 1, 4], {}, r"at least \[4, 1, 1, 8\]"),
        ([1, 2, 4, 8], [4, 2, 1, 8], {}, r"at least \[4, 1, 1, 8\]"),
        ([1, 2, 4, 8], [4, 1, 1, 8], {}, "Freqs is HALF"),
    ],
)
def test_rules(x, freqs, options, message):
    assert_invalid(lambda g: g.rope(g.tensor(x), g.tensor(freqs), **options).set_output(True), message)
