"""The kernels' workloads, as far as they can be checked without a GPU."""

import pytest
import torch
from figures import ratios
from harness.between import WORK
from harness.checks import assert_close

import cudnn_fe as fe

H100 = fe.DeviceProfile.named("h100")


@pytest.mark.parametrize("name", [name for name, work in WORK.items() if work.bytes() < 8 << 20])
def test_both_spellings_mean_the_same(name):
    """For the workloads that the reference computes quickly."""
    work = WORK[name]
    arrays = work.arrays("cpu")
    g, inputs, output = work.graph(arrays, work.pytorch(*arrays), H100)
    values = fe.reference.evaluate(g, {tensor: array.numpy() for tensor, array in zip(inputs, arrays, strict=True)})
    assert_close(torch.tensor(values[output]), work.expected(arrays), tolerance=0.002)


def test_the_simplest_are_the_first_seven():
    assert tuple(WORK)[:7] == ratios.SIMPLEST


def test_the_ratios_of_kernels():
    ways = {
        "ours": {"bias": 10, "other": 2},
        "PyTorch": {"bias": 8, "other": 9},
        "torch.compile": {"bias": 20, "other": 16},
        "copy": {"bias": 9.5},
        "copy by a kernel": {"bias": 9},
        "our kernels": {"bias": 1, "other": 3},
    }
    found = ratios.ratios_of({"kernels": ways})
    assert found["our kernels against torch.compile's"] == 4
    assert found["our worst kernel against the better rival"] == 0.8
    assert found["our worst large kernel against a copy"] == 0.9
    assert found["most kernels in the first seven workloads"] == 1
