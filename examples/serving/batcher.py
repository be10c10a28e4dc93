"""Runs one batch at a time. The requests that arrive meanwhile make the next, so none waits for a timer."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from serving.runner import Inputs, Results, Runner

_SHORT_BATCH = 4096  # characters or tokens in all


class Batcher:
    """Make it on the event loop that will use it. `on_batch` is told each batch's number of texts."""

    def __init__(self, runner: Runner, on_batch: Callable[[int], None]) -> None:
        self.waiting_texts = 0  # the running batch's among them
        self._runner, self._on_batch = runner, on_batch
        self._queue: asyncio.Queue[tuple[Inputs, asyncio.Future[Results]]] = asyncio.Queue()
        self._thread = ThreadPoolExecutor(1)
        runner.warm_up()
        self._thread.submit(runner.warm_up).result()
        self._task = asyncio.create_task(self._serve())

    async def run(self, inputs: Inputs) -> Results:
        results: asyncio.Future[Results] = asyncio.get_running_loop().create_future()
        self.waiting_texts += len(inputs.items)
        self._queue.put_nowait((inputs, results))
        return await results

    async def close(self) -> None:
        """Return once all that was queued has run."""
        await self._queue.join()
        self._task.cancel()
        self._thread.shutdown()

    async def _serve(self) -> None:
        while True:
            waiting = [await self._queue.get()]
            waiting += [self._queue.get_nowait() for _ in range(self._queue.qsize())]
            requests, futures = zip(*waiting, strict=True)
            count = sum(len(inputs.items) for inputs in requests)
            self._on_batch(count)
            try:
                outcomes: list[Results] | list[Exception] = await self._run(requests, count)
            except Exception as error:
                logging.getLogger(__name__).exception("A batch failed.")
                outcomes = [error] * len(futures)
            self.waiting_texts -= count
            for future, outcome in zip(futures, outcomes, strict=True):
                self._queue.task_done()
                if future.cancelled():
                    continue
                if isinstance(outcome, Exception):
                    future.set_exception(outcome)
                else:
                    future.set_result(outcome)

    async def _run(self, requests: tuple[Inputs, ...], count: int) -> list[Results]:
        """Waking a thread and being woken by it can take as long as one short launch, so that runs on the loop."""
        is_one_launch = self._runner.on_gpu and count <= self._runner.batches[-1]
        if is_one_launch and sum(len(x) + len(query or "") for items, query in requests for x in items) <= _SHORT_BATCH:
            return self._runner.run(requests)
        return await asyncio.wrap_future(self._thread.submit(self._runner.run, requests))
