"""Many threads at once, with builds, evictions and captures going on."""

import json
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from graphs import CASES
from support import TESTS, environment_with, python
from support.torch_arrays import assert_matches, keep_busy

pytestmark = pytest.mark.gpu
LOAD = Path(__file__).with_name("load.py")


@pytest.mark.slow
@pytest.mark.usefixtures("folder")
@pytest.mark.parametrize(("streams", "calls"), [("own", 1_000_000), ("shared", 100_000)])
def test_eight_threads_share_plans(tmp_path, streams, calls):
    result = python(tmp_path, LOAD, streams, calls, path=[TESTS])
    assert result.returncode == 0, result.stderr
    print(result.stdout)
    counts = json.loads(result.stdout)
    assert counts["calls"] > calls and min(counts["captures"], counts["evictions"]) >= 10
    assert max(counts["host growth"], counts["device growth"]) < 64 << 20
    assert counts["workspaces"] < 13 * (48 << 20)  # 9 streams, the last captures, checks; the matmul takes 32 MiB


@pytest.mark.slow
def test_the_sanitizer_finds_nothing(tmp_path, unavailable):
    """API errors are left out, since a kernel's parameters are counted by asking for one too many."""
    sanitizer = shutil.which("compute-sanitizer") or unavailable("needs compute-sanitizer")
    command = [sanitizer, "--report-api-errors", "no", sys.executable, LOAD, "replay"]
    environment = environment_with([TESTS], PYTORCH_NO_CUDA_MEMORY_CACHING="1")  # each array gets bounds of its own
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert result.returncode == 0 and "ERROR SUMMARY: 0 errors" in result.stdout, result.stdout + result.stderr
    assert '"gelu": "replay"' in result.stdout


def test_a_plan_dropped_by_another_thread_does_not_break_a_capture():
    case, graph, side = CASES["gelu"], torch.cuda.CUDAGraph(), torch.cuda.Stream()
    doomed, (arrays, expected), (others, other_expected) = [case.compile()], case.call(), case.call()
    first = case.call()[0]
    torch.cuda.synchronize()  # the side stream does not wait for the arrays to be made
    case.plan.execute(*first, stream=side)

    def drop_and_call():
        doomed.clear()
        case.plan.execute(*others, stream=side)

    with ThreadPoolExecutor(1) as pool, torch.cuda.graph(graph):
        pool.submit(drop_and_call).result()
        case.plan.execute(*arrays)
    graph.replay()
    torch.cuda.synchronize()
    assert_matches(arrays[-1], expected)
    assert_matches(others[-1], other_expected)


def test_another_thread_may_synchronize_the_device_during_builds_and_changes_of_scalars():
    case, done = CASES["rmsnorm"], threading.Event()

    def synchronize():
        while not done.wait(1e-4):
            torch.cuda.synchronize()

    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(synchronize)
        try:
            paths = [CASES[name].compile().path for name in ("gelu", "conv", "matmul")]
            calls = [case.call() for _ in range(2)]
            for arrays, _ in calls * 10_000:
                case.plan.execute(*arrays)
        finally:
            done.set()
    waiting.result()
    assert paths == ["replay"] * 3 and case.plan.path == "replay"
    for arrays, expected in calls:
        assert_matches(arrays[-1], expected)


def test_a_bound_call_outlives_the_callers_hold_on_its_stream():
    import cupy

    case = CASES["workspace"]
    arrays, expected = case.call()
    views = [cupy.from_dlpack(x) for x in arrays]
    torch.cuda.synchronize()
    with cupy.cuda.Stream(non_blocking=True):
        call = case.plan.bind(*views)
    with torch.cuda.stream(torch.cuda.ExternalStream((other := cupy.cuda.Stream(non_blocking=True)).ptr)):
        keep_busy(2000)  # were the first stream destroyed, this one would get its handle
    call.launch()
    assert not other.done
    torch.cuda.synchronize()
    assert_matches(arrays[-1], expected)


def test_each_threads_own_default_stream_gets_its_own_workspace():
    case = CASES["workspace"]
    calls = [case.call() for _ in range(4)]
    torch.cuda.synchronize()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda call: [case.plan.execute(*call[0], stream=2) for _ in range(200)], calls))
    torch.cuda.synchronize()
    for arrays, expected in calls:
        assert_matches(arrays[-1], expected)
