"""PyTorch arrays on the GPU, for the tests of calls."""

import torch


def random(*shape, dtype=torch.half):
    drawn = dtype if dtype.itemsize > 1 else torch.float  # PyTorch draws no FP8
    return torch.randn(shape, device="cuda", dtype=drawn).to(dtype)


def image(*shape):
    return random(*shape).contiguous(memory_format=torch.channels_last)


def poisoned(*shape, dtype=torch.half):
    return torch.full(shape, torch.nan, device="cuda").to(dtype)


def poisoned_like(array):
    return torch.full_like(array, torch.nan)


def assert_matches(actual, expected, tolerance=4e-3):
    """The tolerance is relative to the largest expected value. A NaN matches nothing."""
    expected = expected.float()
    torch.testing.assert_close(actual.float(), expected, rtol=0, atol=tolerance * expected.abs().max().item())


def keep_busy(milliseconds=30):
    """Occupy the current stream, so that what follows is still pending while the host goes on."""
    torch.cuda._sleep(int(milliseconds * 1.5e6))
