"""Our own kernels: their GPU time beside PyTorch's, torch.compile's and a copy's, and what they cost to build.

`-k ours` times ours alone, and compiles nothing for the rivals.
"""

import contextlib
import itertools
import os

# NVRTC keeps its results in the driver's cache, and no build would be cold. The driver reads this as it starts.
os.environ["CUDA_CACHE_DISABLE"] = "1"

import pytest
from harness import inductor
from harness.between import WORK
from harness.between_contenders import COPIES, WAYS, case, contender, copier, first_compiled_call
from harness.captured import count_kernels

import cudnn_fe as fe

REPLAYS = 3  # in a round, so that the one wait for the GPU counts for little
LARGE_BYTES = 16 << 20
LARGE = [name for name, work in WORK.items() if work.bytes() >= LARGE_BYTES]
FUNCTIONS = ("tanh", "sigmoid", "gelu", "swish", "erf", "sin", "cos")


@pytest.fixture(scope="module", autouse=True)
def prepare(request):
    chosen = [item.callspec.params for item in request.session.items if item.originalname == "test_gpu_time"]
    compiled, ours = ({x["name"] for x in chosen if x["way"] == way} for way in ("torch.compile", "ours"))
    with inductor.warming(first_compiled_call, compiled, workers=8) if compiled else contextlib.nullcontext():
        for name in ours:
            with contextlib.suppress(Exception):  # its tests meet it again, and fail alone
                case(name).plan  # noqa: B018


def measure_replays(measure, name, way, captured):
    measure("kernels", name, way, lambda _: captured.replay(REPLAYS), calls=REPLAYS * captured.calls, rounds=5)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", WORK)
def test_gpu_time(measure, note, turn, name, way):
    measure_replays(measure, name, way, contender(name, way))
    if way == "ours" and turn == 0:
        note("kernels", name, "our kernels", count_kernels(case(name).plan, case(name).arrays))
        note("kernels", name, "megabytes", case(name).bytes / 1e6)


@pytest.mark.parametrize("way", COPIES)
@pytest.mark.parametrize("name", LARGE)
def test_copy(measure, turn, name, way):
    measure_replays(measure, name, way, copier(name, way))


def groups(chains, are_summed=False):
    """A graph with a group for each chain of functions. A group whose rows are summed is a kernel by itself."""
    g = fe.Graph(io_data_type=fe.DataType.HALF, device=0)
    for chain in chains:
        y = g.add(g.tensor([1, 128, 1024]), g.tensor([1, 128, 1024]))
        for function in chain:
            y = getattr(g, function)(y)
        if are_summed:
            y = g.reduction(y, mode=fe.ReductionMode.ADD).set_dim([1, 128, 1])
        y.set_output(True)
    return g


@pytest.mark.parametrize("way", ["cuDNN", "ours"])
def test_cold_build(measure, way):
    """Each round has a new group. The first round, which loads the libraries, is not counted."""
    graphs = iter([groups([chain]) for chain in itertools.permutations(FUNCTIONS[:3])])

    def build(_):
        next(graphs).compile(single_fusion=way == "cuDNN")

    measure("cold build", "a kernel", way, build, calls=1, rounds=5, before=fe.cache.clear)


@pytest.mark.parametrize(("way", "count"), [("ours, with a reduction", 1), ("ours, 16 of those in one graph", 16)])
def test_builds_in_parallel(measure, way, count):
    chains, plans = itertools.permutations(FUNCTIONS, 3), []
    graphs = iter([groups(itertools.islice(chains, count), are_summed=True) for _ in range(3)])

    def build(_):
        plans.append(next(graphs).compile())

    measure("cold build", "a kernel", way, build, calls=count, rounds=3, before=fe.cache.clear)
    assert all(plan.explain().startswith(f"{count} part") for plan in plans)
