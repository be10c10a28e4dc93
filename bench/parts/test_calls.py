"""What a call costs the host, and what it takes with the GPU's work counted in."""

import functools
import threading
import time

import numpy as np
import pytest
import torch
from harness.contenders import WAYS, contenders
from harness.spelling import OUR_TYPES, PEER_TYPES, our_graph, peer_graph
from harness.workloads import LARGE, SMALL

# (calls, rounds): a round is long enough to hide the wait at its end, and too short to heat the GPU.
BATCHES = {"large matmul": (5, 5), "large conv": (5, 5), "large prefill": (50, 7), "large decode": (50, 7)}


@pytest.fixture(scope="module", autouse=True)
def prepare():
    for name in SMALL | LARGE:
        contenders(name).check("execute")


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", SMALL)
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
@pytest.mark.parametrize("name", SMALL)
def test_single_calls(measure, benchmark, note, name, way, company):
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

    table = f"single calls, {company}"
    measure(table, name, f"{way}, with the waits", run, calls=1, rounds=1)
    benchmark.extra_info["calls"] = len(seconds)
    note(table, name, f"{way}, median", np.median(seconds) * 1e6)
    note(table, name, f"{way}, 99th percentile", np.percentile(seconds, 99) * 1e6)


@pytest.mark.parametrize("way", ["PyTorch", "peer", "execute"])
@pytest.mark.parametrize("name", SMALL | LARGE)
def test_with_gpu_time(measure, turn, name, way):
    contenders(name).check(way)
    calls = contenders(name).get(way)

    def run(count):
        calls(count)
        torch.cuda.synchronize()

    # A hot GPU lowers its clock, so each contender of a large workload starts from the same pause.
    pause = functools.partial(time.sleep, 0.05) if name in LARGE else None
    count, rounds = BATCHES.get(name, (1000, 5))
    measure("with GPU time", name, way, run, calls=count, rounds=rounds, before=pause)


SPELLINGS = {
    (name, way): spelling
    for name, x in SMALL.items()
    for way, spelling in [("peer", x.peer), ("ours", x.ours), ("ours, with operators", x.with_operators)]
    if spelling is not None
}


@pytest.mark.parametrize(("name", "way"), SPELLINGS)
def test_defining(measure, turn, name, way):
    workload, spelling, is_ours = SMALL[name], SPELLINGS[name, way], way != "peer"
    described = workload.describe(contenders(name).arrays, OUR_TYPES if is_ours else PEER_TYPES)

    def run(count):
        for _ in range(count):
            g = our_graph() if is_ours else peer_graph()
            workload.define(g, spelling, described)
            g.validate()

    measure("defining and validating", name, way, run, calls=10, rounds=11)
