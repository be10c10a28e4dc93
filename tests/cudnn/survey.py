"""Runs the reproducers on each engine, in a process that may crash.

As a script it prints what every engine makes of them with their rows off, which is the evidence for `seen` and
`mended` on a new release: survey.py [ROW...]
"""

import multiprocessing
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from reproducers import REPRODUCERS

import cudnn_fe as fe
from cudnn_fe._api.staged import staged_plan
from cudnn_fe._cudnn import faults

PATIENCE = 60  # seconds
CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(["torch", "cupy", "pytest", "cudnn_fe.reference"])


class Outcome(NamedTuple):
    verdict: str  # right, refused, wrong or crashed
    detail: str = ""

    @property
    def is_faulty(self):
        return self.verdict in ("wrong", "crashed")


class Sandbox(threading.local):
    """A process for each thread, which is replaced once it has crashed."""

    process = None

    def call(self, function, *arguments):
        if self.process is None:
            self.pipe, other_end = CONTEXT.Pipe()
            self.process = CONTEXT.Process(target=_serve, args=(other_end,), daemon=True)
            self.process.start()
            other_end.close()
        self.pipe.send((function, arguments))
        try:
            result = self.pipe.recv() if self.pipe.poll(PATIENCE) else TimeoutError(f"{arguments} did not end")
        except EOFError:
            self.process.join()
            code = self.process.exitcode
            result = Outcome("crashed", f"signal {-code}") if code < 0 else ChildProcessError(f"exit status {code}")
        if isinstance(result, Exception) or (isinstance(result, Outcome) and result.verdict == "crashed"):
            self.process.kill()
            self.process = None
        if isinstance(result, Exception):
            raise result
        return result


def _serve(pipe):
    fe.cache.configure(disk=False)  # a faulty plan must not outlive the process
    while True:
        try:
            function, arguments = pipe.recv()
        except EOFError:
            return
        fe.cache.clear()
        try:
            pipe.send(function(*arguments))
        except fe.NotSupportedError as error:
            pipe.send(Outcome("refused", str(error)))
        except Exception as error:
            is_the_gpus = any(word in repr(error) for word in ("EXECUTION_FAILED", "CUDA error", "cudaError", "CUDA_ERROR"))
            pipe.send(Outcome("crashed", repr(error)) if is_the_gpus else RuntimeError(repr(error)))


def _switch(name, index, is_off):
    return faults._switched_off(*(name, *REPRODUCERS[name][index].beside) * is_off)


def _listed(name, index, device):
    g = REPRODUCERS[name][index].graph(device)
    g.build_operation_graph()
    g.create_execution_plans()
    return g


def _engines(name, index, is_off, device):
    """Each engine that may run the graph: the place of its best configuration, and whether the row is about it."""
    with _switch(name, index, is_off):
        candidates, engines = _listed(name, index, device)._stages.candidates, faults.TABLE[name].engines
        places = {config.name: place for place, config in enumerate(candidates)}
        best = {config.engine: config for config in reversed(list(candidates.passing()))}
        return {engine: (places[x.name], not engines or engines.include(x)) for engine, x in sorted(best.items())}


def _run(name, index, is_off, device, place):
    with _switch(name, index, is_off):
        g = _listed(name, index, device)
        g.build_plan_at_index(place)
    if isinstance(device, fe.DeviceProfile):
        return Outcome("right", "only built")
    problems = "; ".join(REPRODUCERS[name][index].mismatches(g, staged_plan(g, place)))
    return Outcome("wrong", problems) if problems else Outcome("right")


_sandbox = Sandbox()


def outcomes(name, index, is_off, device=0, only_the_rows=False):
    """Pairs of an engine and its outcome. The engine is None if the graph does not get so far."""
    engines = _sandbox.call(_engines, name, index, is_off, device)
    if isinstance(engines, Outcome):
        yield None, engines
        return
    for engine, (place, is_the_rows) in engines.items():
        if is_the_rows or not only_the_rows:
            yield engine, _sandbox.call(_run, name, index, is_off, device, place)


def _report(name, index):
    for engine, outcome in outcomes(name, index, is_off=True):
        print(f"{name}[{index}] on engine {engine}: {outcome.verdict} {outcome.detail[:200]!r}", flush=True)


if __name__ == "__main__":
    names = sys.argv[1:] or REPRODUCERS
    safe = [(name, index) for name in names for index, x in enumerate(REPRODUCERS[name]) if not x.is_dangerous]
    with ThreadPoolExecutor(min(os.cpu_count(), 16)) as pool:
        list(pool.map(_report, *zip(*safe, strict=True)))
