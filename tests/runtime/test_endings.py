"""Out of memory, a fork, Ctrl-C and exit each end cleanly."""

import signal
import textwrap
from pathlib import Path

import pytest
from graphs import CASES
from support import HALF, TESTS, python
from support.torch_arrays import assert_matches, random

import cudnn_fe as fe

BUILDING = """
import os, signal, threading, time
import cudnn_fe as fe

def graph(size=64):
    g = fe.Graph(io_data_type=fe.DataType.HALF, device=fe.DeviceProfile.named("h100"))
    g.sdpa(*[g.tensor([1, 2, size, 64]) for _ in "qkv"], attn_scale=0.5)[0].set_output(True)
    return g

def interrupt_soon():
    threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()

signal.signal(signal.SIGINT, signal.default_int_handler)
graph().build_operation_graph()
"""
SERVING = """
import gc, os, threading
import cudnn_fe as fe
import torch
from graphs import CASES
from support.torch_arrays import assert_matches, keep_busy

case = CASES["workspace"]
plan, (arrays, expected) = case.compile(), case.call()
call = plan.bind(*arrays)
call.launch()
"""


def run(start, code):
    return python(Path(__file__).parent, "-c", start + textwrap.dedent(code), path=[TESTS], CUDA_CACHE_DISABLE="1")


def assert_clean(result, output=""):
    assert (result.returncode, result.stdout, result.stderr) == (0, output, "")


@pytest.mark.slow
def test_out_of_memory(device):
    g, long = fe.Graph(io_data_type=HALF, device=device), 1 << 15
    x, up, down = g.tensor([128, long, 8]), g.tensor([128, 8, long]), g.tensor([128, long, 8])
    plan = g.compile(outputs=[g.matmul(g.matmul(x, up), down)])
    assert plan.workspace_size >= 256 << 30
    if plan.path is not None:
        with pytest.raises(fe.BackendError, match="allocating device memory failed with CUDA_ERROR_OUT_OF_MEMORY"):
            plan(*[random(*tensor.dim) for tensor in plan.inputs])
        arrays, expected = CASES["workspace"].call()
        assert_matches(CASES["workspace"].plan(*arrays[:-1]), expected)


@pytest.mark.gpu
def test_a_fork_after_use_is_told_why_and_harms_nobody():
    code = """
    import warnings
    warnings.simplefilter("ignore")
    graph = CASES["gelu"].graph()
    if os.fork() == 0:
        for use in (call.launch, lambda: plan.execute(*arrays), graph.compile):
            try:
                use()
            except fe.BackendError as error:
                print("spawn" in str(error), flush=True)
        del use, call, plan
        gc.collect()
        os._exit(0)
    assert os.wait()[1] == 0
    arrays[-1].zero_()
    call.launch()
    assert_matches(arrays[-1], expected)
    """
    assert_clean(run(SERVING, code), "True\n" * 3)


@pytest.mark.gpu
def test_exit_with_live_plans_and_pending_work():
    code = """
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        plan.execute(*arrays)
    graph.replay()
    threading.Thread(target=lambda: all(iter(lambda: call.launch() or True, None)), daemon=True).start()
    keep_busy(200)
    plan.execute(*arrays)
    """
    assert_clean(run(SERVING, code))


@pytest.mark.cudnn
@pytest.mark.parametrize("seconds", [0.05, 0.3])
def test_exit_while_daemon_threads_build(seconds):
    code = f"""
    for first in (64, 65):
        sizes = range(first, 9999, 2)
        threading.Thread(target=lambda x=sizes: [graph(size).compile() for size in x], daemon=True).start()
    time.sleep({seconds})
    """
    assert_clean(run(BUILDING, code))


@pytest.mark.cudnn
def test_a_thread_compiles_after_the_main_one_has_returned():
    code = """
    def work():
        threading.main_thread().join()
        g = fe.Graph(io_data_type=fe.DataType.HALF, device=fe.DeviceProfile.named("h100"))
        x = g.tensor([1, 16, 16])
        print(g.compile(outputs=[g.matmul(g.exp(x), x), g.abs(x)]).name.count("+") > 0)
        print(graph().compile_async().result().name.startswith("eng"))

    threading.Thread(target=work).start()
    """
    assert_clean(run(BUILDING, code), "True\n" * 2)


@pytest.mark.cudnn
def test_an_interrupted_build_can_be_made_again():
    code = """
    graphs = [graph(size) for size in range(64, 128)]
    interrupt_soon()
    try:
        for g in graphs:
            g.compile()
    except KeyboardInterrupt:
        print(g.compile().name.startswith("eng"))
    """
    assert_clean(run(BUILDING, code), "True\n")


@pytest.mark.cudnn
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_the_programs_handlers_get_signals_throughout_a_build(name):
    """NVRTC would take them for a part of it, and exit."""
    code = f"""
    signal.signal(signal.{name}, lambda *_: received.append(1))
    received, future = [], graph().compile_async()
    while not future.done():
        signal.raise_signal(signal.{name})
        assert received.pop()
        time.sleep(0.002)
    print(future.result().name.startswith("eng"))
    """
    assert_clean(run(BUILDING, code), "True\n")


@pytest.mark.cudnn
def test_ctrl_c_does_not_wait_for_the_builds_that_are_queued():
    code = """
    import atexit
    atexit.register(lambda: print(sum(future.cancelled() for future in futures)))
    futures = fe.compile_all([graph(size) for size in range(64, 64 + 8 * os.cpu_count())])
    interrupt_soon()
    [future.result() for future in futures]
    """
    result = run(BUILDING, code)
    assert result.returncode == -signal.SIGINT and result.stderr.endswith("KeyboardInterrupt\n"), result.stderr
    assert int(result.stdout) > 0
