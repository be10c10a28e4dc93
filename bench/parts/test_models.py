"""Whole models at batch 1 in half precision."""

import functools
import itertools

import pytest
import torch
from harness import inductor
from harness.captured import each_waited_for, with_static_inputs
from harness.checks import assert_close
from harness.models import MODELS, compiled, first_compiled_call, model

ARRAYS = 64  # of inputs, and of outputs; more than a plan remembers addresses of


@pytest.fixture(scope="module", autouse=True)
def prepare():
    with inductor.warming(first_compiled_call, MODELS, workers=len(MODELS)):
        for name in MODELS:
            plan_of(name)


@functools.cache
def plan_of(name):
    return model(name).compile()


@functools.cache
def contender(name, way):
    """A call on the next of the inputs, whose result has been checked against PyTorch's."""
    plan, eager = plan_of(name), model(name).pytorch
    pairs = [model(name).arguments() for _ in range(ARRAYS)]
    ours, theirs = (itertools.cycle(side) for side in zip(*pairs, strict=True))
    function = with_static_inputs(eager, pairs[-1][1:]) if way == "PyTorch, CUDA graph" else eager
    function = compiled(name) if way == "torch.compile" else function

    def call():
        return plan(*next(ours)) if way == "ours" else function(next(theirs))

    for _, x in pairs[:4]:
        expected = eager(x).flatten()
        assert_close(call().flatten(), expected)
    return call


@pytest.mark.parametrize("way", ["PyTorch", "PyTorch, CUDA graph", "torch.compile", "ours"])
@pytest.mark.parametrize("name", MODELS)
@torch.inference_mode()
def test_call_and_wait(measure, turn, name, way):
    measure("call and wait", name, way, each_waited_for(contender(name, way)), calls=10, rounds=11)


@pytest.mark.parametrize("way", ["execute", "execute, new arrays"])
@pytest.mark.parametrize("name", MODELS)
def test_host_time(measure, turn, name, way):
    plan = plan_of(name)
    inputs = [model(name).arguments()[0] for _ in range(1 if way == "execute" else ARRAYS)]
    calls = itertools.cycle([(*x, plan(*x)) for x in inputs])

    def run(count):
        for _ in range(count):
            plan.execute(*next(calls))

    measure("a model's host time", name, way, run, calls=5, rounds=41, before=torch.cuda.synchronize)
