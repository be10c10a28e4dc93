"""The embedding server under a bounded load on loopback, with our plans and with PyTorch in their place."""

import asyncio
import base64
import contextlib
import json
import os
import subprocess
import sys
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import aiohttp
import embedding_server
import numpy as np
import pytest
from harness.models import MINILM

REQUESTS = 1024
BODY = {"input": "A man is playing the guitar.", "encoding_format": "base64"}
COMMANDS = {
    "ours": [embedding_server.__file__, "--port", "0", "--model", MINILM, "--lengths", "32"],
    "PyTorch": ["-m", "harness.pytorch_server", MINILM],
    "torch.compile": ["-m", "harness.pytorch_server", MINILM, "reduce-overhead"],
}


class Server(NamedTuple):
    url: str
    seconds: float  # from its start to its first answer
    vector: np.ndarray


def answering(process, start):
    url = next(line for line in process.stdout if line.startswith("Listening")).split()[-1]
    with urllib.request.urlopen(url, json.dumps(BODY).encode(), timeout=60) as answer:
        vector = np.frombuffer(base64.b64decode(json.load(answer)["data"][0]["embedding"]), np.float32)
    return Server(url, time.perf_counter() - start, vector)


@pytest.fixture(scope="module", autouse=True)
def servers(request, tmp_path_factory):
    """A future for each. They start side by side, with empty caches."""
    folder, futures = str(tmp_path_factory.mktemp("inductor")), {}
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "TORCHINDUCTOR_CACHE_DIR": folder}
    with contextlib.ExitStack() as running:
        with ThreadPoolExecutor() as pool:
            for way in {"PyTorch", *(item.callspec.params["way"] for item in request.session.items)}:
                command = [sys.executable, *COMMANDS[way]]
                process = running.enter_context(
                    subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment)
                )
                running.callback(process.terminate)
                futures[way] = pool.submit(answering, process, time.perf_counter())
        yield futures


@pytest.mark.parametrize("way", COMMANDS)
@pytest.mark.parametrize("clients", [1, 32])
def test_load(measure, benchmark, note, servers, clients, way):
    """Each client sends one sentence at a time, until all requests are answered."""
    server, latencies = servers[way].result(), []
    np.testing.assert_allclose(server.vector, servers["PyTorch"].result().vector, atol=2e-3)

    async def client(session):
        for _ in range(REQUESTS // clients):
            start = time.perf_counter()
            async with session.post(server.url, json=BODY, raise_for_status=True) as answer:
                await answer.read()
            latencies.append(time.perf_counter() - start)

    async def load():
        async with aiohttp.ClientSession() as session:
            await asyncio.wait_for(asyncio.gather(*(client(session) for _ in range(clients))), 60)

    measure("server's time a request", str(clients), way, lambda _: asyncio.run(load()), calls=REQUESTS, rounds=1)
    note("server's median, ms", str(clients), way, np.median(latencies) * 1e3)
    note("server's 99th percentile, ms", str(clients), way, np.percentile(latencies, 99) * 1e3)
    note("server's requests a second", str(clients), way, REQUESTS / benchmark.stats["median"])
    note("server's start, s", "first answer", way, server.seconds)
