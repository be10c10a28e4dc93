"""Compiled modules against PyTorch in FLOAT, on the GPU."""

import copy

import pytest
import torch
from torch import nn
from torch_models import Decoder, Encoder, conv_net

import cudnn_fe.torch

pytestmark = pytest.mark.gpu


def assert_matches(actual, expected):
    assert actual.is_cuda and actual.shape == expected.shape
    torch.testing.assert_close(actual.float(), expected, rtol=0, atol=1e-2 * expected.abs().max().item())


def on_gpu(model):
    """In HALF, and with the same weights in FLOAT."""
    half = model.eval().cuda().half().requires_grad_(False)
    return half, copy.deepcopy(half).float()


def test_a_conv_net_takes_new_inputs_and_other_shapes():
    model, exact = on_gpu(conv_net())
    images = [torch.randn(batch, 3, 16, 16, device="cuda").half() for batch in (2, 2, 1)]
    fast = cudnn_fe.torch.compile(model, (images[0],))
    for x, y in zip(images, [fast(x) for x in images], strict=True):
        assert_matches(y, exact(x.float()))


def test_an_encoder_takes_keywords_and_a_mask():
    model, exact = on_gpu(Encoder())
    ids = torch.randint(50, (2, 19), device="cuda")
    mask = torch.arange(19, device="cuda") < torch.tensor([[19], [7]], device="cuda")
    fast = cudnn_fe.torch.compile(model, (ids,), {"mask": mask})
    actual, expected = fast(ids, mask=mask), exact(ids, mask=mask)
    assert actual.keys() == expected.keys() and "sdpa" in fast.explain()
    for name in expected:
        assert_matches(actual[name], expected[name])


def test_a_decoder_shares_its_cache_and_is_saved_with_it(tmp_path):
    model, exact = on_gpu(Decoder())
    steps = [(torch.tensor([[7 + step]], device="cuda"), torch.tensor([step], device="cuda")) for step in range(3)]
    fast = cudnn_fe.torch.compile(model, steps[0])
    for step in steps[:2]:
        assert_matches(fast(*step), exact(*step))
    assert_matches(model.keys, exact.keys)
    fast.save(tmp_path / "decoder")
    assert_matches(cudnn_fe.torch.load(tmp_path / "decoder")(*steps[2]), exact(*steps[2]))


def test_scalars_and_inputs_that_start_anywhere():
    class Scaled(nn.Module):
        def forward(self, x, factor):
            return (x * factor).sum(), x > factor

    values, factor = torch.rand(34, device="cuda"), torch.tensor(0.5, device="cuda")
    fast = cudnn_fe.torch.compile(Scaled().eval(), (values[:33], factor))
    for x in (values[:33], values[1:]):
        torch.testing.assert_close(fast(x, factor), Scaled()(x, factor))
