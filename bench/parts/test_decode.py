"""A language model's step through `cudnn_fe.torch`, beside a CUDA graph and Inductor."""

import pytest
import torch
from harness.captured import each_waited_for
from harness.network_contenders import GRAPH, INDUCTOR, OURS
from harness.networks import NARROW_STEPS, STEPS

CASES = [(name, way) for name in STEPS for way in (OURS, GRAPH, INDUCTOR)] + [(name, OURS) for name in NARROW_STEPS]


@pytest.mark.parametrize(("name", "way"), CASES)
@torch.no_grad()
def test_call_and_wait(measure, note, turn, prepared, name, way):
    contender = prepared[name][way]
    measure("decode steps", name, way, each_waited_for(contender.call), calls=4, rounds=10)
    if way == OURS:
        note("decode steps", name, "our error", contender.error)
