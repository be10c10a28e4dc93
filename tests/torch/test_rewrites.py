"""What is worth a kernel of its own is found however it is written, and what only looks like it is left alone."""

import functools
import math

import pytest
import torch
from interpreter import labels, scheduled
from on_host import assert_converts
from support.torch_arrays import assert_matches
from torch import nn
from torch_models import Decoder, Encoder, Function, conv_net

import cudnn_fe.torch

pytestmark = pytest.mark.cudnn


def parts(model, *args):
    torch.manual_seed(0)
    return labels(scheduled(assert_converts(model.half(), args)).call)


def cores(names):
    return [word for name in names for word in name.split() if word in ("matmul", "sdpa")]


def halves(*shapes):
    return [torch.randn(shape).half() for shape in shapes]


ACTIVATIONS = {
    "gelu": lambda x: x * 0.5 * (1.0 + torch.erf(x / math.sqrt(2))),
    "gelu_approx_tanh": lambda x: 0.5 * x * (1 + torch.tanh(x * 0.7978845608 * (1 + 0.044715 * x * x))),
    "swish": lambda x: torch.sigmoid(x) * x,
    None: lambda x: torch.sigmoid(1.702 * x) * x,
}


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_an_activation_that_is_written_out_is_an_epilogue(name):
    found = parts(nn.Sequential(nn.Linear(16, 8), Function(ACTIVATIONS[name])), *halves((17, 16)))
    assert found[0].split()[:4] == ["cuDNN:", "matmul", "add", name] if name else "ours" in found[-1]


def scores(q, k):
    return q @ k.transpose(-1, -2) / 4


def by_einsum(q, k, v, bias):
    weights = (torch.einsum("bhid,bhjd->bhij", q, k) / 4 + bias).softmax(-1)
    return torch.einsum("bhij,bhjd->bihd", weights, v)


def by_baddbmm(q, k, v, bias):
    q, k, v, bias = (x.flatten(0, 1) for x in (q, k, v, bias.expand(-1, 4, -1, -1)))
    return torch.bmm(torch.baddbmm(bias, q, k.mT, beta=0.5, alpha=0.25).softmax(-1), v)


def masked_between_reshapes(q, k, v, bias):
    masked = torch.bmm(q.flatten(0, 1) / 4, k.flatten(0, 1).mT).view(2, 4, 5, 9) + bias
    return torch.bmm(masked.view(8, 5, 9).softmax(-1), v.flatten(0, 1))


def grouped_by_broadcast(q, k, v, bias):
    return (scores(q.unflatten(1, (2, 2)), k[:, :2, None]) + bias).softmax(-1) @ v[:, :2, None]


ATTENTIONS = {
    "einsum": by_einsum,
    "einsum of one query": lambda q, k, v, bias: by_einsum(q[:1, :, :1], k[:1], v[:1], bias[:1, :, :1]),
    "baddbmm": by_baddbmm,
    "a mask between reshapes": masked_between_reshapes,
    "groups by broadcast": lambda q, k, v, bias: grouped_by_broadcast(q, k, v, bias[:, None]),
    "a mask for each member": lambda q, k, v, bias: grouped_by_broadcast(q, k, v, bias[:, 0]),
    "one head of keys": lambda q, k, v, bias: (scores(q, k[:, :1]) + bias).softmax(-1) @ v[:, :1],
    "scores in FLOAT": lambda q, k, v, _: scores(q.float(), k.float()).softmax(-1).to(v.dtype) @ v,
    "an additive mask": lambda q, k, v, bias: (scores(q, k) + bias).softmax(-1) @ v,
    "a boolean mask": lambda q, k, v, bias: scores(q, k).masked_fill(bias > 1, -math.inf).softmax(-1) @ v,
    "a softmax in FLOAT": lambda q, k, v, bias: ((scores(q, k) + bias) * 2).softmax(3, torch.float32).to(q.dtype) @ v,
    "groups": lambda q, k, v, _: (
        scores(q, k[:, :2].repeat_interleave(2, 1)).softmax(-1) @ v[:, :2].repeat_interleave(2, 1)
    ),
}
OTHERS = {
    "transposed scores": lambda q, k, v, _: scores(q, k[:, :, :5]).mT.softmax(-1) @ v[:, :, :5],
    "exchanged heads": lambda q, k, v, _: scores(q[:, :2], k[:, :2]).softmax(-1).transpose(0, 1) @ v[:, :2],
    "reshaped rows": lambda q, k, v, _: scores(q, k).view(2, 4, 9, 5).softmax(-1) @ v[:, :, :5],
    "a softmax over queries": lambda q, k, v, bias: scores(q, k).softmax(-2) @ v,
    "a finite mask": lambda q, k, v, bias: scores(q, k).masked_fill(bias[..., :1] > 0, -9).softmax(-1) @ v,
    "weights that are returned": lambda q, k, v, bias: ((weights := scores(q, k).softmax(-1)) @ v, weights),
}


@pytest.mark.parametrize("name", ATTENTIONS | OTHERS)
def test_attention_that_is_written_out(name):
    args = halves((2, 4, 5, 16), (2, 4, 9, 16), (2, 4, 9, 16), (2, 1, 5, 9))
    assert cores(parts(Function((ATTENTIONS | OTHERS)[name]), *args)) == (
        ["sdpa"] if name in ATTENTIONS else ["matmul"] * 2
    )


@pytest.mark.gpu
@pytest.mark.parametrize("name", ATTENTIONS)
def test_attention_that_is_written_out_on_the_gpu(name):
    assert_right_on_the_gpu(ATTENTIONS[name], *halves((2, 4, 5, 16), (2, 4, 9, 16), (2, 4, 9, 16), (2, 1, 5, 9)))


def assert_right_on_the_gpu(function, *args):
    args = tuple(x.cuda() for x in args)
    actual = cudnn_fe.torch.compile(Function(function).eval(), args)(*args)
    assert_matches(actual.cpu(), function(*(x.cpu().float() for x in args)), 0.01)


@pytest.mark.parametrize(("queries", "size"), [(1, 256), (20, 256), (20, 160)])
def test_hopper_has_attention_for_larger_heads(queries, size, device):
    args = halves((1, 4, queries, size), (1, 2, 33, size), (1, 2, 33, size), (1, 1, queries, 33))
    attend = functools.partial(nn.functional.scaled_dot_product_attention, enable_gqa=True)
    if device == 0:
        assert_right_on_the_gpu(attend, *args)
    else:
        assert cores(parts(Function(attend), *args)) == ["sdpa"]


def test_projections_of_one_input_are_one_product():
    found = parts(Encoder(), torch.randint(50, (2, 19)), torch.rand(2, 19) < 0.9)
    assert cores(found) == ["matmul", "sdpa", "matmul"]


class NarrowLinear(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("weight", torch.randint(-127, 128, (72, 64), dtype=torch.int8))
        self.register_buffer("scale", torch.rand(72, 1) / 500)

    def forward(self, x):
        return nn.functional.linear(x, self.weight.to(x.dtype) * self.scale)


class Gated(nn.ModuleList):
    def forward(self, x):
        return nn.functional.silu(self[0](x)) * self[1](x)


def test_weights_of_8_bits_are_merged_and_stay_narrow():
    (part,) = scheduled(assert_converts(Gated([NarrowLinear(), NarrowLinear()]).half(), halves((2, 64)))).call
    assert [x.size for x in part.reads if x.data_type.name == "INT8"] == [2 * 72 * 64]


def test_a_cache_is_written_and_not_copied():
    g = assert_converts(Decoder().half(), (torch.tensor([[7]]), torch.tensor([3])))
    written = [x for part in scheduled(g).call for x in part.writes]
    assert max(x.elements for x in written if x.previous is None) < 2 * 16 * 32


def test_a_stem_of_three_channels_keeps_its_epilogue():
    assert "cuDNN: conv_fprop batchnorm_inference relu" in parts(conv_net(), *halves((2, 3, 16, 16)))


def test_patches_are_a_product():
    assert [x.split()[1] for x in parts(nn.Conv2d(3, 16, 4, 4), *halves((2, 3, 17, 16))) if "cuDNN" in x] == ["matmul"]


def test_a_convolution_of_single_pixels_is_a_product():
    (found,) = parts(nn.Sequential(nn.Conv2d(13, 7, 1, 2), nn.Hardsigmoid()), *halves((3, 13, 1, 1)))
    assert found.startswith("ours: matmul")
