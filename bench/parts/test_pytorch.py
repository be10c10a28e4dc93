"""PyTorch modules through `cudnn_fe.torch`, beside a CUDA graph and Inductor."""

import pytest
import torch
from harness.captured import each_waited_for
from harness.network_contenders import BACK_END, GRAPH, INDUCTOR, OURS
from harness.networks import BATCHED, SINGLE

import cudnn_fe.torch

CASES = [(name, way) for name in SINGLE for way in (OURS, BACK_END, GRAPH, INDUCTOR)]
CASES += [(name, way) for name in BATCHED for way in (OURS, GRAPH, INDUCTOR)]


@pytest.mark.parametrize(("name", "way"), CASES)
@torch.no_grad()
def test_call_and_wait(measure, note, turn, prepared, name, way):
    contender = prepared[name][way]
    measure("PyTorch models", name, way, each_waited_for(contender.call), calls=10 if name in SINGLE else 2, rounds=10)
    if way == OURS:
        note("PyTorch models", name, "our error", contender.error)
    if name in SINGLE and way in (OURS, INDUCTOR):
        note("cold compile, seconds", name, way, contender.seconds)


@pytest.mark.parametrize("name", SINGLE)
def test_host_time_of_ours(measure, prepared, name):
    call = prepared[name][OURS].call
    measure("a module's costs", name, "host time", lambda _: call(), calls=1, rounds=101, before=torch.cuda.synchronize)


@pytest.mark.parametrize("name", SINGLE)
def test_loading_ours(measure, prepared, tmp_path, name):
    prepared[name][OURS].function.save(tmp_path / "module")
    cudnn_fe.cache.clear()
    measure("a module's costs", name, "load", lambda _: cudnn_fe.torch.load(tmp_path / "module"), calls=1, rounds=1)
