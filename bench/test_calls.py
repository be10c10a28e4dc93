"""What a call costs the host, and what it takes with the GPU's work counted in."""

import functools
import threading
import time

import numpy as np
import pytest
import torch
from contenders import WAYS, contenders, peer_handle
from workloads import GPU_BOUND, OUR_TYPES, PEER_TYPES, all_workloads, our_graph, peer_graph

WORKLOADS = all_workloads()


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", WORKLOADS)
def test_host_time(measure, turn, name, way):
    contenders(name).check(way)
    measure("host time", name, way, contenders(name).get(way), calls=100, rounds=41, before=torch.cuda.synchronize)


@pytest.fixture(params=["alone", "beside a busy thread"])
def company(request):
    done = threading.Event()

    def spin():
        while request.param != "alone" and not done.is_set():
            pass

    (thread := threading.Thread(target=spin)).start()
    yield request.param
    done.set()
    thread.join()


@pytest.mark.parametrize("way", ["peer", "peer, rotating", "launch", "execute", "execute, rotating"])
@pytest.mark.parametrize("name", WORKLOADS)
def test_single_calls(measure, benchmark, name, way, company):
    """For a fixed time, since a call that gives up the GIL waits milliseconds to get it back from a busy thread."""
    call, seconds, clock = contenders(name).get(way), [], time.perf_counter
    call(1)

    def run(_):
        deadline = clock() + 0.1
        while clock() < deadline:
            if len(seconds) % 200 == 0:
                torch.cuda.synchronize()
            start = clock()
            call(1)
            seconds.append(clock() - start)

    measure(f"single calls, {company}", name, f"{way}, with the waits", run, calls=1, rounds=1)
    rows = {f"{way}, median": np.median(seconds), f"{way}, 99th percentile": np.percentile(seconds, 99)}
    benchmark.extra_info.update(calls=len(seconds), rows=rows)


@pytest.mark.parametrize("way", ["PyTorch", "peer", "execute"])
@pytest.mark.parametrize("name", WORKLOADS | GPU_BOUND)
def test_with_gpu_time(measure, turn, name, way):
    contenders(name).check(way)
    calls = contenders(name).get(way)

    def run(count):
        calls(count)
        torch.cuda.synchronize()

    # A hot GPU lowers its clock, so each contender of a large workload starts from the same pause.
    pause = functools.partial(time.sleep, 0.05) if name in GPU_BOUND else None
    measure("with GPU time", name, way, run, calls=5 if name in GPU_BOUND else 1000, rounds=5, before=pause)


@pytest.mark.parametrize("way", ["peer", "ours"])
@pytest.mark.parametrize("name", WORKLOADS)
def test_defining(measure, turn, name, way):
    workload, is_ours = WORKLOADS[name], way == "ours"
    described = workload.describe(contenders(name).arrays, OUR_TYPES if is_ours else PEER_TYPES)

    def run(count):
        for _ in range(count):
            g = our_graph() if is_ours else peer_graph(peer_handle())
            workload.define(g, workload.ours if is_ours else workload.peer, described)
            g.validate()

    measure("defining and validating", name, way, run, calls=10, rounds=11)
