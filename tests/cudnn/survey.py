"""Runs the reproducers on each engine.

As a script, `survey.py [ROW...]`, it prints what every engine makes of them with their rows off. That is the evidence
for `seen` and `mended`.
"""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

from reproducers import REPRODUCERS
from sandbox import Outcome, Sandbox

import cudnn_fe as fe
from cudnn_fe._api.staged import staged_plan
from cudnn_fe._cudnn import faults


def _switch(name, index, is_off):
    """The padding mask for low scores would change nearly every reproducer of backward attention."""
    return faults._switched_off(*(name, "attention_low_scores", *REPRODUCERS[name][index].beside) * is_off)


def _listed(name, index, device):
    g = REPRODUCERS[name][index].graph(device)
    g.build_operation_graph()
    g.create_execution_plans()
    return g


def _engines(name, index, is_off, device):
    """Each engine that may run the graph, and whether the row is about it."""
    with _switch(name, index, is_off):
        candidates, engines = _listed(name, index, device)._stages.candidates, faults.TABLE[name].engines
        return {config.engine: not engines or engines.include(config) for config in candidates.passing()}


def _run(name, index, is_off, device, engine):
    """With the first of the engine's configurations that builds, as a user's build would."""
    with _switch(name, index, is_off):
        g = _listed(name, index, device)
        g.deselect_engines([config.name for config in g._stages.candidates if config.engine != engine])
        g.build_plans()
    if isinstance(device, fe.DeviceProfile):
        return Outcome("right", "only built")
    problems = "; ".join(REPRODUCERS[name][index].mismatches(g, staged_plan(g, None)))
    return Outcome("wrong", problems) if problems else Outcome("right")


_sandbox = Sandbox()


def outcomes(name, index, is_off, device=0, only_the_rows=False):
    """Pairs of an engine and its outcome. The engine is None if the graph does not get so far."""
    engines = _sandbox.call(_engines, name, index, is_off, device)
    if isinstance(engines, Outcome):
        yield None, engines
        return
    for engine, is_the_rows in engines.items():
        if is_the_rows or not only_the_rows:
            yield engine, _sandbox.call(_run, name, index, is_off, device, engine)


def _report(name, index):
    for engine, outcome in outcomes(name, index, is_off=True):
        print(f"{name}[{index}] on engine {engine}: {outcome.verdict} {outcome.detail[:200]!r}", flush=True)


if __name__ == "__main__":
    names = sys.argv[1:] or REPRODUCERS
    safe = [(name, index) for name in names for index, x in enumerate(REPRODUCERS[name]) if not x.is_dangerous]
    with ThreadPoolExecutor(min(os.cpu_count(), 16)) as pool:
        list(pool.map(_report, *zip(*safe, strict=True)))
