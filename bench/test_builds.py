"""What a build costs: the first, a repeated one, one from disk and many at once; and what autotuning gains."""

import os
import subprocess
import sys

import fresh
import pytest
import torch
from contenders import contenders, repeat
from workloads import OUR_TYPES, all_workloads, our_graph

WORKLOADS, WAYS = all_workloads(), ["peer", "ours"]


@pytest.fixture(scope="module")
def processes(tmp_path_factory):
    """For each library: a process whose caches start empty, one that inherits them, and one in which the driver's
    cache of compiled kernels is off."""
    folder, started = tmp_path_factory.mktemp("caches"), {}
    for way in WAYS:
        shared = {
            "CUDNN_FE_CACHE": "1",
            "CUDNN_FE_CACHE_DIR": str(folder / way),
            "CUDA_CACHE_PATH": str(folder / f"{way}-driver"),
        }
        for role in ("first", "second", "cold"):
            command, pipe = [sys.executable, fresh.__file__, way], subprocess.PIPE
            shared["CUDA_CACHE_DISABLE"] = str(int(role == "cold"))
            started[way, role] = subprocess.Popen(command, env=os.environ | shared, stdin=pipe, stdout=pipe, text=True)
    for process in started.values():
        assert "loaded" in process.stdout.readline()
    yield started
    for process in started.values():
        process.kill(), process.communicate()


def timed_build(measure, benchmark, table, process, name, way):
    """Returns how many builds of ours it took."""
    answers = []

    def run(_):
        print(name, file=process.stdin, flush=True)
        answers.extend(process.stdout.readline().split())

    measure(table, name, way, run, calls=1, rounds=1)
    benchmark.extra_info["rows"] = {f"{way}, longest stall of another thread": float(answers[0])}
    return int(answers[1])


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", WORKLOADS)
def test_first_build(measure, benchmark, processes, name, way):
    assert timed_build(measure, benchmark, "first build", processes[way, "first"], name, way) == (way == "ours")


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", WORKLOADS)
def test_build_in_a_new_process(measure, benchmark, processes, name, way):
    assert timed_build(measure, benchmark, "build in a new process", processes[way, "second"], name, way) == 0


@pytest.mark.parametrize("way", WAYS)
def test_many_builds(measure, benchmark, processes, way):
    assert timed_build(measure, benchmark, "32 builds", processes[way, "cold"], "many", way) == 32 * (way == "ours")


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", WORKLOADS)
def test_build_again(measure, name, way):
    run = repeat(fresh.build, (WORKLOADS[name], contenders(name).arrays, way == "ours"))
    measure("build again", name, way, run, calls=1, rounds=101 if way == "ours" else 3)


@pytest.mark.parametrize("way", ["default", "autotuned"])
@pytest.mark.parametrize("name", WORKLOADS)
def test_autotuning(measure, name, way):
    workload, arrays, g = WORKLOADS[name], contenders(name).arrays, our_graph()
    tensors = workload.define(g, workload.ours, workload.describe(arrays, OUR_TYPES))
    options = {"autotune": True, "samples": dict(zip(tensors[:-1], arrays, strict=False))} if way == "autotuned" else {}
    plan, graph = g.compile(tensors[:-1], tensors[-1:], **options), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(100):
            plan.execute(*arrays)
    measure("GPU time", name, way, lambda _: (graph.replay(), torch.cuda.synchronize()), calls=100, rounds=21)
