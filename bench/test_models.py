"""Whole models at batch 1 in half precision, and the embedding server under a bounded load on loopback."""

import asyncio
import functools
import itertools
import os
import subprocess
import sys
import time

import aiohttp
import embedding_server
import minilm
import numpy as np
import pytest
import resnet18
import torch
from bert import torch_encoder

RESNET = os.environ.get("CUDNN_FE_TEST_RESNET") or resnet18.MODEL
MINILM = os.environ.get("CUDNN_FE_TEST_MINILM") or minilm.MODEL
ARRAYS = 64  # of inputs, and of outputs; more than a plan remembers addresses of
HALF = {"device": "cuda", "dtype": torch.float16}


def resnet():
    """Our plan, PyTorch's function, and a maker of arguments for both. Both have their batch norms folded."""
    import timm

    weights, model = resnet18.load_weights(RESNET), timm.create_model("resnet18").eval()
    model.load_state_dict({name: torch.from_numpy(array) for name, array in weights.items()})
    for module in list(model.modules()):
        for (name, conv), (after, norm) in itertools.pairwise(list(module.named_children())):
            if isinstance(norm, torch.nn.BatchNorm2d):
                setattr(module, name, torch.nn.utils.fuse_conv_bn_eval(conv, norm))
                setattr(module, after, torch.nn.Identity())

    def arguments():
        photo = torch.randn(1, 3, 224, 224, **HALF).contiguous(memory_format=torch.channels_last)
        padded = torch.cat([photo, photo.new_zeros(1, resnet18.CHANNELS - 3, 224, 224)], 1)
        return (padded.contiguous(memory_format=torch.channels_last),), photo

    torch.backends.cudnn.benchmark = True
    return resnet18.ResNet18(weights, 0).plan, model.to(**HALF, memory_format=torch.channels_last), arguments


def encoder(length):
    ours, counts = minilm.Encoder(MINILM, 0), torch.full((1, 1, 1, 1), length, dtype=torch.int32, device="cuda")

    def arguments():
        x = torch.randn(1, length, ours.config["hidden_size"], **HALF)
        return (x, counts), x

    plan = ours.graph(1, length).compile(**minilm.OPTIONS)
    return plan, torch_encoder(minilm.load_weights(MINILM), ours.config, **HALF), arguments


MODELS = {"ResNet-18": resnet} | {f"MiniLM, {n} tokens": functools.partial(encoder, n) for n in (32, 128)}


@functools.cache
def contender(name, way):
    """A call on the next of the inputs, whose result has been checked against PyTorch's."""
    plan, function, arguments = prepared(name)
    pairs = [arguments() for _ in range(ARRAYS)]
    ours, theirs = (itertools.cycle(side) for side in zip(*pairs, strict=True))
    if way == "PyTorch, CUDA graph":
        graph, static = torch.cuda.CUDAGraph(), pairs[-1][1].clone()
        function(static)
        with torch.cuda.graph(graph):
            result = function(static)

        def call():
            static.copy_(next(theirs))
            graph.replay()
            return result
    else:
        function = (
            torch.compile(function, mode="reduce-overhead", dynamic=False) if way == "torch.compile" else function
        )

        def call():
            return plan(*next(ours)) if way == "ours" else function(next(theirs))

    for _, x in pairs[:4]:
        expected = prepared(name)[1](x).flatten()
        torch.testing.assert_close(call().flatten(), expected, rtol=0, atol=0.02 * expected.abs().max().item())
    return call


@functools.cache
def prepared(name):
    return MODELS[name]()


@pytest.mark.parametrize("way", ["PyTorch", "PyTorch, CUDA graph", "torch.compile", "ours"])
@pytest.mark.parametrize("name", MODELS)
@torch.inference_mode()
def test_call_and_wait(measure, turn, name, way):
    call, wait = contender(name, way), torch.cuda.current_stream().synchronize

    def run(count):
        for _ in range(count):
            call()
            wait()

    measure(name, "call and wait", way, run, calls=10, rounds=11)


@pytest.mark.parametrize("way", ["execute", "execute, new arrays"])
@pytest.mark.parametrize("name", MODELS)
def test_host_time(measure, turn, name, way):
    plan, _, arguments = prepared(name)
    inputs = [arguments()[0] for _ in range(1 if way == "execute" else ARRAYS)]
    calls = itertools.cycle([(*x, plan(*x)) for x in inputs])

    def run(count):
        for _ in range(count):
            plan.execute(*next(calls))

    measure("a model's host time", name, way, run, calls=5, rounds=41, before=torch.cuda.synchronize)


@pytest.fixture(scope="module")
def url():
    command = [sys.executable, embedding_server.__file__, "--port", "0", "--model", MINILM]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout.readline().startswith("Building plans")
            yield server.stdout.readline().split()[-1]
        finally:
            server.terminate()


@pytest.mark.parametrize("clients", [1, 32])
def test_server(benchmark, url, clients):
    """Each client sends one sentence at a time, until 1,024 are answered."""
    body, latencies = {"input": "A man is playing the guitar.", "encoding_format": "base64"}, []

    async def client(session):
        for _ in range(1024 // clients):
            start = time.perf_counter()
            async with session.post(url, json=body, raise_for_status=True) as answer:
                await answer.read()
            latencies.append(time.perf_counter() - start)

    async def load():
        async with aiohttp.ClientSession() as session:
            await asyncio.wait_for(asyncio.gather(*(client(session) for _ in range(clients))), 30)

    benchmark.pedantic(lambda: asyncio.run(load()), rounds=1)
    median, slow = np.percentile(latencies, [50, 99])
    benchmark.extra_info.update(table="server", workload=f"{clients} clients", way="wall time a request", calls=1024)
    benchmark.extra_info["rows"] = {"median latency": median, "99th percentile": slow}
