"""PyTorch modules through `cudnn_fe.torch`, beside a CUDA graph and Inductor.

Most of its time goes into Inductor's compiles, which `-k "not Inductor"` leaves out.
"""

import contextlib
import functools
import os
from concurrent.futures import as_completed

import pytest
import torch
from harness import inductor
from harness.captured import each_waited_for
from harness.network_contenders import BACK_END, GRAPH, INDUCTOR, OURS, cold_compile, contender
from harness.networks import BATCHED, NARROW_STEPS, SINGLE, STEPS

import cudnn_fe.torch

MOST_ERROR = 4  # times that of PyTorch's own HALF, beyond which a result is wrong and is not timed
CASES = [("PyTorch models", name, way) for name in SINGLE for way in (OURS, BACK_END, GRAPH, INDUCTOR)]
CASES += [("PyTorch models", name, way) for name in BATCHED for way in (OURS, GRAPH, INDUCTOR)]
CASES += [("decode steps", name, way) for name in STEPS for way in (OURS, GRAPH, INDUCTOR)]
CASES += [("decode steps", name, OURS) for name in NARROW_STEPS]
kept_contender = functools.cache(contender)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("modules")


@pytest.fixture(scope="module", autouse=True)
def compile_seconds(request, folder):
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(folder / "inductor")  # so that its compiles are cold
    torch._dynamo.config.recompile_limit = len(CASES)  # several networks share their classes
    chosen = {(x.callspec.params["name"], x.callspec.params.get("way", OURS)) for x in request.session.items}
    jobs = [(name, way) for _, name, way in CASES if (name, way) in chosen and way in (OURS, INDUCTOR)]

    def prepare(name, way):
        with contextlib.suppress(Exception):  # its tests meet it again, and fail alone
            kept_contender(folder, name, way)

    with inductor.warming(functools.partial(cold_compile, folder), jobs, workers=11) as futures:
        for job in chosen.difference(jobs):
            prepare(*job)
        for future in as_completed(jobs_of := {future: job for job, future in futures.items()}):
            prepare(*jobs_of[future])
    return futures


@pytest.mark.parametrize(("table", "name", "way"), CASES)
@torch.no_grad()
def test_call_and_wait(measure, note, turn, folder, compile_seconds, table, name, way):
    call, error = kept_contender(folder, name, way)
    assert error < MOST_ERROR
    measure(table, name, way, each_waited_for(call), calls=5, rounds=10)
    if way == OURS:
        note(table, name, "our error", error)
    if name in SINGLE and (name, way) in compile_seconds:
        note("cold compile, seconds", name, way, compile_seconds[name, way].result())


@pytest.mark.parametrize("name", SINGLE)
def test_host_time_of_ours(measure, folder, name):
    call, _ = kept_contender(folder, name, OURS)
    measure("a module's costs", name, "host time", lambda _: call(), calls=1, rounds=101, before=torch.cuda.synchronize)


@pytest.mark.parametrize("name", SINGLE)
def test_loading_ours(measure, folder, name):
    measure("a module's costs", name, "load", lambda _: cudnn_fe.torch.load(folder / name), calls=1, rounds=1)
