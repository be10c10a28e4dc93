"""The depthwise convolution that sees only the past."""

import pytest
import torch
from interpreter import assert_kernels_right
from support import BFLOAT16, HALF, assert_invalid, assert_reference, exact_graph, profile, verify

import cudnn_fe as fe


@pytest.mark.parametrize(("length", "width", "has_bias"), [(9, 4, True), (1, 3, False), (5, 1, False), (7, 16, True)])
def test_the_reference(length, width, has_bias):
    x, weight, *bias = (torch.randn(dim, dtype=torch.double) for dim in [(2, 3, length), (3, width), 3][: 2 + has_bias])
    g = exact_graph()
    y = g.causal_conv1d(*(g.tensor(array.shape) for array in (x, weight, *bias)))
    expected = torch.conv1d(x, weight[:, None], *bias, padding=width - 1, groups=3)[..., :length]
    assert_reference(g, [x, weight, *bias], {y: expected})


@pytest.mark.parametrize(("length", "width"), [(9, 4), (1, 3), (5, 1), (7, 16)])
def test_backward_against_autograd(length, width):
    dy, x, weight, bias = (torch.randn(dim, dtype=torch.double) for dim in [(2, 3, length)] * 2 + [(3, width), 3])
    g, leaves = exact_graph(), [array.clone().requires_grad_() for array in (x, weight, bias)]
    gradients = g.causal_conv1d_backward(*(g.tensor(array.shape) for array in (dy, x, weight)))
    y = torch.conv1d(leaves[0], leaves[1][:, None], leaves[2], padding=width - 1, groups=3)[..., :length]
    assert [result.shape for result in gradients] == [leaf.shape for leaf in leaves]
    assert_reference(g, [dy, x, weight], dict(zip(gradients, torch.autograd.grad(y, leaves, dy), strict=True)))


@pytest.mark.parametrize(("dim", "width"), [([2, 5, 37], 4), ([1, 1, 1], 2), ([1, 3, 21], 16)])
def test_backward_in_our_kernels(device, dim, width):
    g = fe.Graph(io_data_type=HALF, device=device)
    gradients = g.causal_conv1d_backward(g.tensor(dim), g.tensor(dim), g.tensor([dim[1], width]))
    if device != 0:
        assert_kernels_right(g, gradients, source=width == 4)
    assert [x.data_type.name for x in verify(g, gradients).outputs] == ["HALF", "FLOAT", "FLOAT"]


def layer(device, dim, width, data_type=HALF):
    g = fe.Graph(io_data_type=data_type, device=device)
    return g, [g.swish(g.causal_conv1d(g.tensor(dim), g.tensor([dim[1], width]), g.tensor([dim[1]])))]


@pytest.mark.cudnn
@pytest.mark.parametrize(("dim", "width"), [([2, 3, 37], 4), ([1, 1, 1], 2), ([1, 5, 19], 16)])
def test_our_kernels(dim, width):
    assert_kernels_right(*layer(profile(), dim, width))


def test_with_its_activation_it_is_one_kernel(device):
    assert verify(*layer(device, [2, 48, 131], 4, BFLOAT16)).name == "kernel"


@pytest.mark.parametrize(
    ("dims", "message"),
    [([[3, 9], [3, 4]], "takes x of"), ([[1, 3, 9], [2, 4]], "takes x of"), ([[1, 3, 9], [3, 4], [2]], "bias has")],
)
def test_rules(dims, message):
    assert_invalid(lambda g: g.causal_conv1d(*map(g.tensor, dims)), message)
