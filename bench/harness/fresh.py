"""A process that builds on command, for timings that need every cache of a process to be empty.

Usage: python -m harness.fresh ours|peer. `Builder` starts one and talks to it.
"""

import contextlib
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

import torch

import cudnn_fe as fe
from harness.spelling import Workload
from harness.workloads import SMALL, conv, matmul

MANY = 32


class Builder:
    def __init__(self, way, environment):
        command, bench = [sys.executable, "-m", __name__, way], Path(__file__).parent.parent
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self.process = subprocess.Popen(command, cwd=bench, env=os.environ | environment, **pipes)

    def wait_until_loaded(self):
        assert "loaded" in self.process.stdout.readline()

    def time_build(self, measure, table, name, way):
        """Of a workload, or "many". Returns the bystander's longest stall in seconds, and the builds of ours."""
        print(name, file=self.process.stdin, flush=True)  # the bystander starts now, and not within the time
        assert "watching" in self.process.stdout.readline()
        answers = []
        measure(table, name, way, lambda _: answers.extend(self._build()), calls=1, rounds=1)
        return answers

    def _build(self):
        print("build", file=self.process.stdin, flush=True)
        stall, builds = self.process.stdout.readline().split()
        return float(stall), int(builds)

    def close(self):
        self.process.kill()
        self.process.communicate()


@contextlib.contextmanager
def loaded(builders):
    """Waits until all are ready, and closes them after the block."""
    try:
        for builder in builders:
            builder.wait_until_loaded()
        yield
    finally:
        for builder in builders:
            builder.close()


def build(workload, arrays, is_ours):
    return workload.graph(arrays)[0].compile() if is_ours else workload.built_by_peer(arrays)


def attention(index):
    """Head sizes, groups and masks make these differ in their kernels, and not merely in their lengths."""
    heads, size, is_causal = 1 << index % 4, 32 * (1 + index // 4 % 4), index >= 16
    shapes = [(1, 8, 256 + 64 * index, size), *[(1, heads, 256 + 64 * index, size)] * 2]
    return Workload(
        lambda: [torch.empty(shape, dtype=torch.bfloat16, device="cuda") for shape in (*shapes, shapes[0])],
        lambda g, q, k, v: g.sdpa(q, k, v, attn_scale=0.1, causal_mask=is_causal)[0],
        lambda g, q, k, v: g.sdpa(q=q, k=k, v=v, attn_scale=0.1, use_causal_mask=is_causal, generate_stats=False)[0],
        None,
    )


def build_many(cases, is_ours):
    if not is_ours:
        return [build(workload, arrays, False) for workload, arrays in cases]
    graphs = [workload.graph(arrays)[0] for workload, arrays in cases]
    return [future.result() for future in fe.compile_all(graphs)]


class Bystander(threading.Thread):
    """Another Python thread, which notes the longest that it had to wait."""

    longest, is_watching = 0.0, True

    def run(self):
        while self.is_watching:
            before = time.perf_counter()
            time.sleep(0.001)
            self.longest = max(self.longest, time.perf_counter() - before - 0.001)


def main(is_ours):
    cases = {name: (workload, workload.arrays()) for name, workload in SMALL.items()}
    many = [(workload, workload.arrays()) for workload in map(attention, range(MANY))]
    activated = Workload(matmul(8, 64).arrays, *[lambda g, a, b: g.tanh(g.matmul(a, b))] * 2, None)
    kept = [build(workload, workload.arrays(), is_ours) for workload in (matmul(8, 64), conv(1, 8), activated)]
    print("the libraries are loaded", flush=True)
    while name := sys.stdin.readline().strip():
        bystander, before = Bystander(daemon=True), fe.cache.stats().builds
        bystander.start()
        print("watching", flush=True)
        sys.stdin.readline()
        bystander.longest = 0.0
        kept.append(build_many(many, is_ours) if name == "many" else build(*cases[name], is_ours))
        time.sleep(0)  # lets the bystander note a stall that has just ended
        print(bystander.longest, fe.cache.stats().builds - before, flush=True)
        bystander.is_watching = False


if __name__ == "__main__":
    main(sys.argv[1] == "ours")
