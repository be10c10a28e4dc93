"""The server on a real Ray cluster of two nodes on loopback. They declare no GPU, so the reference computes."""

import contextlib
import itertools
import socket
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import minilm
import numpy as np
import psutil
import pytest
from servers import SOURCE, command, get, metrics, openai_client, post, require, wait_until
from serving import options
from serving.runner import Inputs
from support import ROOT, TESTS, environment_with, output_of, profile, start_python

pytestmark = [pytest.mark.cudnn, pytest.mark.slow]
TEXTS = ["guitar", "Rates rose.", "A man is playing."]


def free_ports(count):
    with contextlib.ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def private_ray(home, worker_port):
    """Settings under which Ray connects to nothing but loopback, and writes only to `home`."""
    # Without this file Ray asks the clouds' metadata services where it is, even with its statistics off.
    Path(home, "ray_bootstrap_config.yaml").write_text("{}")
    return {
        "HOME": home,
        "RAY_TMPDIR": home,
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "nowhere",  # or it reports that they are off
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on Linux too, this makes loopback each node's address
        "RAY_SERVE_WORKER_PROXY_HTTP_PORT": str(worker_port),  # since the two nodes share a machine
        "RAY_enable_worker_prestart": "0",
    }


@contextlib.contextmanager
def two_nodes(settings):
    arguments, pipe = [sys.executable, TESTS / "examples" / "two_nodes.py"], subprocess.PIPE
    environment = environment_with(**settings)
    with psutil.Popen(arguments, cwd=settings["HOME"], env=environment, stdin=pipe, stdout=pipe, text=True) as nodes:
        try:
            yield nodes, nodes.stdout.readline().strip()
        finally:
            started = nodes.children(recursive=True)
            nodes.stdin.close()
            for process in psutil.wait_procs([nodes], timeout=20)[1] + started:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()


def replicas(nodes):
    found = []
    for process in nodes.children(recursive=True):
        with contextlib.suppress(psutil.Error):
            found += [process] if " ".join(process.cmdline()).startswith("ray::ServeReplica") else []
    return found


def load(url, expected, is_over, outcomes):
    """Asks for each text in turn. Every answer must be right, and every error one that clients retry."""
    for index in itertools.cycle(range(len(TEXTS))):
        if is_over.is_set():
            return
        status, answer = post(url, {"input": TEXTS[index]})
        outcomes.append(status)
        if status == 200:
            np.testing.assert_allclose(answer["data"][0]["embedding"], expected[index], atol=1e-3)
        else:
            assert status in (500, 503), answer


def load_with_retries(root, is_over):
    with openai_client(root, max_retries=2) as client:
        while not is_over.is_set():
            assert len(client.embeddings.create(input=TEXTS[0], model=minilm.MODEL).data[0].embedding) == 384


@pytest.fixture
def cluster(tmp_path):
    """The nodes' parent process, the command that serves, and the address of each node's proxy."""
    require("ray")
    flags = ["--gpu", "h100", "--model", SOURCE, "--batches", 2, "--lengths", 8]
    output_of(start_python(tmp_path, ROOT / "examples" / "embedding_plans.py", "plans", *flags))
    with tempfile.TemporaryDirectory() as home:  # short, since Ray puts sockets there
        ports = free_ports(2)
        settings = private_ray(home, ports[1])
        with (
            two_nodes(settings) as (nodes, address),
            command(
                tmp_path, "embedding_cluster.py", "plans", "--address", address, "--port", ports[0], **settings
            ) as server,
        ):
            yield nodes, server, [f"http://127.0.0.1:{port}" for port in ports]


def test_a_replica_that_is_killed_under_load_is_replaced(cluster):
    nodes, server, roots = cluster
    assert server.greeting.startswith("Starting 2 replicas on the NumPy reference")
    victim, survivor = replicas(nodes)
    assert victim.ppid() != survivor.ppid()  # their nodes' raylets
    expected = options.load_model(SOURCE, profile()).runner().run([Inputs(TEXTS)])[0].rows
    is_over, outcomes = threading.Event(), []
    with ThreadPoolExecutor(3) as pool:
        clients = [pool.submit(load, f"{root}/v1/embeddings", expected, is_over, outcomes) for root in roots]
        clients.append(pool.submit(load_with_retries, roots[0], is_over))
        try:
            wait_until(lambda: len(outcomes) >= 4)
            assert set(outcomes) == {200}
            victim.kill()
            before = len(outcomes)
            wait_until(lambda: outcomes[before:].count(200) >= 4)
        finally:
            is_over.set()
        for client in clients:
            client.result()

    wait_until(lambda: set(replicas(nodes)) - {victim, survivor}, seconds=90)
    survivor.kill()  # so that only a new replica can answer
    wait_until(lambda: get(f"{roots[0]}/health")[0] == 200, seconds=90)
    for root in roots:
        wait_until(lambda root=root: post(f"{root}/v1/embeddings", {"input": "a"})[0] == 200)
    assert metrics(roots[0])["encoder_builds"] == 0
    assert post(server.url, {"input": ""})[0] == 400 and get(server.url)[0] == 405 and get(f"{server.root}/x")[0] == 404
    server.process.terminate()
    assert server.process.wait(60) == 0
    wait_until(lambda: not replicas(nodes))
