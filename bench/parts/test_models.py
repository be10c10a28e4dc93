"""Whole models at batch 1 in half precision, and the embedding server under a bounded load on loopback."""

import asyncio
import functools
import itertools
import subprocess
import sys
import time

import aiohttp
import embedding_server
import numpy as np
import pytest
import torch
from harness import inductor
from harness.captured import with_static_inputs
from harness.checks import assert_close
from harness.models import MINILM, MODELS, compiled, first_compiled_call, model

ARRAYS = 64  # of inputs, and of outputs; more than a plan remembers addresses of
REQUESTS = 1024


@pytest.fixture(scope="module", autouse=True)
def greeting():
    """Prepares the models while the server starts, and gives the line in which the server says where it listens."""
    command = [sys.executable, embedding_server.__file__, "--port", "0", "--model", MINILM]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            with inductor.warming(first_compiled_call, MODELS, workers=len(MODELS)):
                for name in MODELS:
                    plan_of(name)
            yield server.stdout.readline() + server.stdout.readline()
        finally:
            server.terminate()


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
    call, wait = contender(name, way), torch.cuda.current_stream().synchronize

    def run(count):
        for _ in range(count):
            call()
            wait()

    measure("call and wait", name, way, run, calls=10, rounds=11)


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


@pytest.mark.parametrize("clients", [1, 32])
def test_server(measure, benchmark, note, greeting, clients):
    """Each client sends one sentence at a time, until all requests are answered."""
    assert greeting.startswith("Building plans") and "Listening" in greeting
    url, body = greeting.split()[-1], {"input": "A man is playing the guitar.", "encoding_format": "base64"}
    latencies = []

    async def client(session):
        for _ in range(REQUESTS // clients):
            start = time.perf_counter()
            async with session.post(url, json=body, raise_for_status=True) as answer:
                await answer.read()
            latencies.append(time.perf_counter() - start)

    async def load():
        async with aiohttp.ClientSession() as session:
            await asyncio.wait_for(asyncio.gather(*(client(session) for _ in range(clients))), 30)

    measure("server", str(clients), "wall time a request", lambda _: asyncio.run(load()), calls=REQUESTS, rounds=1)
    note("server", str(clients), "median, ms", np.median(latencies) * 1e3)
    note("server", str(clients), "99th percentile, ms", np.percentile(latencies, 99) * 1e3)
    note("server", str(clients), "requests a second", REQUESTS / benchmark.stats["median"])
