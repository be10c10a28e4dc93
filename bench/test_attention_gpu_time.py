"""The GPU's time for attention at the sizes of Llama 3 8B, beside the peer's and PyTorch's."""

import functools
import time

import pytest
import torch
from attention import LLAMA
from contenders import Contenders


@functools.cache
def contenders(name):
    return Contenders(LLAMA[name])


@pytest.mark.parametrize("way", ["PyTorch", "peer", "execute"])
@pytest.mark.parametrize("name", LLAMA)
def test_gpu_time(measure, turn, name, way):
    contenders(name).check(way)
    calls = contenders(name).get(way)

    def run(count):
        calls(count)
        torch.cuda.synchronize()

    # The host runs ahead of the GPU, so this is the GPU's time. The pause lets each round start at the same clock.
    measure("with GPU time", name, way, run, calls=50, rounds=7, before=functools.partial(time.sleep, 0.05))
