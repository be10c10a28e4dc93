"""Nothing is timed before its result has been held to PyTorch's."""

import torch


def assert_close(actual, expected, tolerance=0.02):
    """The tolerance is relative to the largest value. Integers must be equal."""
    if expected.is_floating_point():
        actual, expected = actual.float(), expected.float()
        torch.testing.assert_close(actual, expected, rtol=0, atol=tolerance * expected.abs().max().item())
    else:
        torch.testing.assert_close(actual, expected, rtol=0, atol=0)
