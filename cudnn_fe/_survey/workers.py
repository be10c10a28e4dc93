"""Tries graphs in other processes, since cuDNN may crash one, or leave it with a GPU context that no longer works."""

from __future__ import annotations

import multiprocessing
import os
import time
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.connection import Connection, wait

from cudnn_fe._compile.cache import cache
from cudnn_fe._survey.outcome import CRASHED, Outcome, outcome_of

Trying = Callable[[int, int], Outcome]
_MOST_WORKERS = 8  # each has a context on the GPU
_PATIENCE = 120  # seconds for one graph


def outcomes(seeds: Sequence[int], device: int, try_graph: Trying = outcome_of) -> Iterator[Outcome]:
    """In the order in which they end."""
    waiting = list(seeds)[::-1]
    count = min(len(os.sched_getaffinity(0)), _MOST_WORKERS, len(waiting))
    workers = [_Worker(try_graph, device, waiting.pop()) for _ in range(count)]
    try:
        while workers:
            wait([worker.pipe for worker in workers], timeout=1)
            for worker in list(workers):
                if (outcome := worker.outcome()) is None:
                    continue
                yield outcome
                if waiting and outcome.verdict != CRASHED:
                    worker.begin(waiting.pop())
                    continue
                workers.remove(worker)
                worker.process.kill()
                workers += [_Worker(try_graph, device, waiting.pop())] if waiting else []
    finally:
        for worker in workers:
            worker.process.kill()


class _Worker:
    def __init__(self, try_graph: Trying, device: int, seed: int) -> None:
        context = multiprocessing.get_context("spawn")
        self.pipe, other_end = context.Pipe()
        self.process = context.Process(target=_serve, args=(other_end, try_graph, device), daemon=True)
        self.process.start()
        other_end.close()
        self.begin(seed)

    def begin(self, seed: int) -> None:
        self._seed, self._deadline = seed, time.monotonic() + _PATIENCE
        self.pipe.send(seed)

    def outcome(self) -> Outcome | None:
        if not self.pipe.poll():
            return Outcome(self._seed, CRASHED, "it did not end") if time.monotonic() > self._deadline else None
        try:
            return Outcome(*self.pipe.recv())
        except (EOFError, ConnectionResetError):
            self.process.join()
            return Outcome(self._seed, CRASHED, f"the process ended with status {self.process.exitcode}")


def _serve(pipe: Connection, try_graph: Trying, device: int) -> None:
    cache.configure(disk=False, never_build=False, max_plans=0)  # every verdict is to be reached here and now
    while True:
        pipe.send(try_graph(pipe.recv(), device))
