"""What a build costs: the first, a repeated one, one from disk and many at once; and what autotuning gains."""

import pytest
import torch
from harness import fresh
from harness.contenders import contenders, repeat
from harness.workloads import SMALL

WAYS = ["peer", "ours"]


@pytest.fixture(scope="module", autouse=True)
def builders(tmp_path_factory):
    """For each library: a process whose caches start empty, one that inherits them, and one in which the driver's
    cache of compiled kernels is off."""
    folder, started = tmp_path_factory.mktemp("caches"), {}
    for way in WAYS:
        caches = {
            "CUDNN_FE_CACHE": "1",
            "CUDNN_FE_CACHE_DIR": str(folder / way),
            "CUDA_CACHE_PATH": str(folder / f"{way}-driver"),
        }
        for role in ("first", "second", "cold"):
            started[way, role] = fresh.Builder(way, caches | {"CUDA_CACHE_DISABLE": str(int(role == "cold"))})
    try:
        for name in SMALL:
            contenders(name).check("execute")
        for builder in started.values():
            builder.wait_until_loaded()
        yield started
    finally:
        for builder in started.values():
            builder.close()


@pytest.fixture
def timed_build(measure, note, builders):
    def timed(table, role, name, way):
        """Returns how many builds of ours it took."""
        builder, answers = builders[way, role], []
        builder.choose(name)
        measure(table, name, way, lambda _: answers.extend(builder.build()), calls=1, rounds=1)
        stall, builds = answers
        note(table, name, f"{way}, longest stall of another thread", stall * 1e6)
        return builds

    return timed


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", SMALL)
def test_first_build(timed_build, name, way):
    builds = timed_build("first build", "first", name, way)
    assert way == "peer" or builds >= 1


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", SMALL)
def test_build_in_a_new_process(timed_build, name, way):
    assert timed_build("build in a new process", "second", name, way) == 0


@pytest.mark.parametrize("way", WAYS)
def test_many_builds(timed_build, way):
    builds = timed_build("32 builds", "cold", "many", way)
    assert way == "peer" or builds >= fresh.MANY


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", SMALL)
def test_build_again(measure, name, way):
    run = repeat(fresh.build, (SMALL[name], contenders(name).arrays, way == "ours"))
    measure("build again", name, way, run, calls=1, rounds=101 if way == "ours" else 3)


@pytest.mark.parametrize("way", ["default", "autotuned"])
@pytest.mark.parametrize("name", SMALL)
def test_autotuning(measure, name, way):
    """Tuning is itself a measurement, so it cannot be done while the other parts prepare."""
    arrays = contenders(name).arrays
    g, tensors = SMALL[name].graph(arrays)
    options = {"autotune": True, "samples": dict(zip(tensors[:-1], arrays, strict=False))} if way == "autotuned" else {}
    plan, graph = g.compile(tensors[:-1], tensors[-1:], **options), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(100):
            plan.execute(*arrays)
    measure("autotuning", name, way, lambda _: (graph.replay(), torch.cuda.synchronize()), calls=100, rounds=21)
