"""What a build costs: the first, a repeated one, one from disk and many at once; and what autotuning gains."""

import pytest
import torch
from harness import fresh
from harness.attention import prefill
from harness.checks import assert_close
from harness.contenders import contenders, repeat
from harness.workloads import SMALL

import cudnn_fe as fe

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
    with fresh.loaded(started.values()):
        for name in SMALL:
            contenders(name).check("execute")
        yield started


@pytest.fixture
def timed_build(measure, note, builders):
    def timed(table, role, name, way):
        """Returns how many builds of ours it took."""
        stall, builds = builders[way, role].time_build(measure, table, name, way)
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


def plan_maker(way, workload):
    """A function from arrays to their plan, which has seen the workload's own length."""
    longest = workload.arrays()[:-1]

    def compiled(arrays, **settings):
        g = fe.Graph(io_data_type="bfloat16", **settings)
        inputs = [g.tensor_like(array) for array in arrays]
        return g.compile(inputs, [workload.ours(g, *inputs)])

    if way == "jit":
        function = fe.jit(workload.ours, varying=dict.fromkeys("qkv", 2))
        function(*longest)
        return lambda arrays: function.plan(*arrays)
    plan = compiled(longest, dynamic_shapes=way == "with_shapes")
    plan(*longest)
    if way == "compile":
        return compiled
    return lambda arrays: plan.with_shapes({x: (y.shape, y.stride()) for x, y in zip(plan.inputs, arrays, strict=True)})


@pytest.mark.parametrize("way", ["compile", "with_shapes", "jit"])
def test_a_new_length(measure, way):
    """Until its first call has been launched. Each way has lengths of its own, so that none finds another's plan."""
    workload, first = prefill(512), {"compile": 301, "with_shapes": 331, "jit": 361}[way]
    make, waiting = plan_maker(way, workload), [prefill(first + n).arrays()[:-1] for n in range(12)]
    results = []

    def run(_):
        arrays = waiting.pop()
        plan = make(arrays)
        results.append((plan, arrays, plan(*arrays)))

    measure("a new length", "prefill", way, run, calls=1, rounds=9)
    for _, arrays, output in results:
        assert_close(output, workload.pytorch(*arrays))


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
