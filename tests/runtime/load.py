"""Shared plans under load, in a process of its own so that its memory can be measured.

Usage: python load.py own|shared CALLS, for 8 threads with their own streams or one between them; or
python load.py replay, for one pass over every way to launch. It prints what it counted, as JSON.
It needs tests/ on PYTHONPATH.
"""

import faulthandler
import gc
import itertools
import json
import os
import random
import sys
from concurrent.futures import ThreadPoolExecutor

import cupy
import psutil
import pynvml
import torch
from graphs import CASES
from support.torch_arrays import assert_matches

import cudnn_fe as fe
from cudnn_fe._backend.device import bytes_allocated

THREADS, ROUND = 8, 2500
SETS = 12  # of buffers for each case and thread: more than a plan keeps CUDA graphs for, so that most calls patch


def device_bytes():
    """What the driver charges this process, kernels and CUDA graphs included; or all processes, if it will not say."""
    pynvml.nvmlInit()
    gpu = pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{torch.cuda.get_device_properties(0).uuid}")
    charged = {process.pid: process.usedGpuMemory for process in pynvml.nvmlDeviceGetComputeRunningProcesses(gpu)}
    return charged.get(os.getpid()) or pynvml.nvmlDeviceGetMemoryInfo(gpu).used


class Load:
    def __init__(self, shares_a_stream):
        self.plans = {name: case.graph().compile() for name, case in CASES.items()}
        self.streams = (
            [torch.cuda.Stream()] * THREADS if shares_a_stream else [torch.cuda.Stream() for _ in range(THREADS)]
        )
        self.calls = [
            [(name, *case.call()) for name, case in CASES.items() for _ in range(SETS)] for _ in range(THREADS + 1)
        ]
        self.captured, self.is_running = cupy.cuda.Stream(non_blocking=True), True
        self.counts = dict.fromkeys(("calls", "samples", "captures"), 0)
        torch.cuda.synchronize()
        fe.cache.configure(max_plans=2)

    def serve(self, thread, rounds):
        calls, rng = self.calls[thread], random.Random(thread)
        with torch.cuda.stream(self.streams[thread]):
            for _ in range(rounds):
                sampled = rng.sample(calls, 4)
                for _, arrays, _ in sampled:
                    arrays[-1].fill_(torch.nan)
                for name, arrays, _ in rng.choices(calls, k=ROUND - len(sampled)) + sampled:
                    self.plans[name].execute(*arrays)
                for _, arrays, expected in sampled:
                    assert_matches(arrays[-1], expected)
        return rounds * ROUND, rounds * len(sampled)

    def churn(self):
        for name in itertools.takewhile(lambda _: self.is_running, itertools.cycle(CASES)):
            self.plans[name] = CASES[name].graph().compile()
            gc.collect()

    def capture(self):
        name, arrays, expected = random.choice(self.calls[-1])
        with torch.cuda.stream(torch.cuda.ExternalStream(self.captured.ptr)):
            self.plans[name].execute(*arrays)  # no other thread frees what has been dropped, while this one captures
            arrays[-1].fill_(torch.nan)
            self.captured.begin_capture()
            self.plans[name].execute(*arrays)
            self.captured.end_capture().launch(self.captured)
            assert_matches(arrays[-1], expected)
        self.counts["captures"] += 1

    def run(self, pool, calls):
        """Returns the memory in use afterwards."""
        self.is_running = True
        self.capture()
        churning = pool.submit(self.churn)
        serving = [pool.submit(self.serve, thread, calls // THREADS // ROUND) for thread in range(THREADS)]
        try:
            while not all(future.done() for future in serving):
                self.capture()
        finally:
            self.is_running = False
        churning.result()
        for made, sampled in (future.result() for future in serving):
            self.counts["calls"] += made
            self.counts["samples"] += sampled
        self.capture()
        # Which streams hold a workspace just now is chance, so those are counted apart.
        self.counts["workspaces"] = bytes_allocated()
        return psutil.Process().memory_info().rss, device_bytes() - self.counts["workspaces"]


def under_load(streams, calls):
    random.seed(0)
    load = Load(streams == "shared")
    gc.freeze()
    sys.setswitchinterval(1e-4)
    with ThreadPoolExecutor(THREADS + 1) as pool:
        before, after = load.run(pool, 80_000), load.run(pool, int(calls))
    growth = {"host growth": after[0] - before[0], "device growth": after[1] - before[1]}
    return load.counts | growth | {"evictions": fe.cache.stats().evictions}


def replay():
    for case in CASES.values():
        calls = [case.call() for _ in range(3)]
        for arrays, _ in calls[:2] * 2:
            case.plan.execute(*arrays)
        case.plan.bind(*calls[2][0]).launch()
        for arrays, expected in calls:
            assert_matches(arrays[-1], expected)
    return {name: case.plan.path for name, case in CASES.items()}


if __name__ == "__main__":
    faulthandler.enable()
    print(json.dumps(replay() if sys.argv[1] == "replay" else under_load(*sys.argv[1:])))
