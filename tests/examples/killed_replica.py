"""Serves a bag of words, from its plans, on the cluster of local_cluster.py, and kills a replica under load."""

import contextlib
import itertools
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
from servers import command, get, metrics, openai_client, post, wait_until

INPUTS = [[5], [101, 2000, 102], list(range(30000, 30008))]
ROOTS = ["http://127.0.0.1:8000", "http://127.0.0.1:8001"]  # each node's proxy


def replicas():
    found = []
    for process in psutil.Process().parent().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            found += [process] if " ".join(process.cmdline()).startswith("ray::ServeReplica") else []
    return found


def load(root, expected, is_over, outcomes):
    """Asks for each input in turn. Every answer must be right, and every error one that clients retry."""
    for index in itertools.cycle(range(len(INPUTS))):
        if is_over.is_set():
            return
        status, answer = post(f"{root}/v1/embeddings", {"input": INPUTS[index]})
        outcomes.append(status)
        if status == 200:
            np.testing.assert_allclose(answer["data"][0]["embedding"], expected[index], atol=1e-5)
        else:
            assert status in (500, 503), answer


def load_with_retries(is_over):
    with openai_client(ROOTS[0], max_retries=2) as client:
        while not is_over.is_set():
            assert len(client.embeddings.create(input="guitar", model="bag").data[0].embedding) == 3


def kill_under_load(victim, expected):
    is_over, outcomes = threading.Event(), []
    with ThreadPoolExecutor(3) as pool:
        clients = [pool.submit(load, root, expected, is_over, outcomes) for root in ROOTS]
        clients.append(pool.submit(load_with_retries, is_over))
        try:
            wait_until(lambda: len(outcomes) >= 50)
            assert set(outcomes) == {200}
            victim.kill()
            before = len(outcomes)
            wait_until(lambda: outcomes[before:].count(200) >= 50)
        finally:
            is_over.set()
            for client in clients:
                client.result()


def main(plans, table, where):
    assert [name for name, interface in psutil.net_if_stats().items() if interface.isup] == ["lo"]
    expected = [np.load(table)[tokens].sum(0) for tokens in INPUTS]
    with command(".", "embedding_cluster.py", plans) as server:
        assert server.greeting.startswith(f"Starting 2 replicas on {where}")
        victim, survivor = replicas()
        assert victim.ppid() != survivor.ppid()  # their nodes' raylets
        kill_under_load(victim, expected)

        wait_until(lambda: set(replicas()) - {victim, survivor}, seconds=90)
        survivor.kill()  # so that only a new replica can answer
        for root in ROOTS:
            wait_until(lambda root=root: post(f"{root}/v1/embeddings", {"input": "a"})[0] == 200, seconds=90)
        assert get(f"{server.root}/health")[0] == 200 and metrics(server.root)["encoder_builds"] == 0
        statuses = post(server.url, {"input": ""})[0], get(server.url)[0], get(f"{server.root}/x")[0]
        assert statuses == (400, 405, 404)

        server.process.terminate()
        assert server.process.wait(60) == 0
        wait_until(lambda: not replicas())
    print("replaced")


main(*sys.argv[1:])
