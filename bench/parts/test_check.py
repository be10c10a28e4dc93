"""What the check adds to a cold build: of the small workloads in fresh processes, and of whole models."""

import gc
import os

import pytest
import torch
from harness import fresh
from harness.networks import network
from harness.workloads import SMALL

import cudnn_fe as fe
import cudnn_fe.torch
from cudnn_fe._backend.device import get_device

os.environ["CUDA_CACHE_DISABLE"] = "1"  # or the driver would keep what the first contender has compiled

WAYS = {"unchecked": False, "checked": True}
MODELS = ["ResNet-50", "ResNet-50, batch 32", "BERT base, 128 tokens", "BERT base, 128 tokens, batch 32"]
PROCESSES = 3  # for each way, since a process can build a workload cold only once


@pytest.fixture(scope="module", autouse=True)
def builders():
    started = {
        (way, index): fresh.Builder("ours", {"CUDNN_FE_CHECK": str(int(check))})
        for way, check in WAYS.items()
        for index in range(PROCESSES)
    }
    with fresh.loaded(started.values()):
        yield started


@pytest.fixture(scope="module", autouse=True)
@torch.no_grad()
def models(builders):
    """Converting is left out of the time, and a first build loads the libraries for both ways."""
    converted = {}
    for name in MODELS:
        module, arguments = network(name)
        g, inputs, outputs = converted[name] = cudnn_fe.torch.convert(module, arguments())
        g.compile(inputs, outputs, check=True)
    return converted


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("index", range(PROCESSES))
@pytest.mark.parametrize("name", SMALL)
def test_first_build(measure, builders, name, index, way):
    _, builds = builders[way, index].time_build(measure, "the check", name, way)
    assert builds >= 1


def drop_earlier_builds():
    """Or whichever build came next would pay for freeing them."""
    fe.cache.clear()
    gc.collect()
    get_device(0).collect()


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", MODELS)
def test_model(measure, turn, models, name, way):
    (g, inputs, outputs), plans = models[name], []

    def build(_):
        plans.append(g.compile(inputs, outputs, check=WAYS[way]))

    measure("the check", name, way, build, calls=1, rounds=1, before=drop_earlier_builds)
    assert plans[0].checked is WAYS[way]
