"""Work on every core. Unlike the pools of `concurrent.futures`, it goes on after the main thread has returned."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from threading import Thread
from typing import Generic, TypeVar

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


class Meanwhile(Generic[_Result]):
    """A call that begins at once, on another thread."""

    def __init__(self, function: Callable[[], _Result]) -> None:
        self._function, self._results = function, list[_Result]()
        self._thread = Thread(target=self._try, name="cudnn_fe check")
        with suppress(RuntimeError):  # Python may refuse new threads while it shuts down
            self._thread.start()

    def wait(self) -> None:
        if self._thread.ident is not None:
            self._thread.join()

    def result(self) -> _Result:
        """If the thread gave none, the call is made here, where its error belongs."""
        self.wait()
        return self._results[0] if self._results else self._function()

    def _try(self) -> None:
        with suppress(Exception):
            self._results.append(self._function())


def side_by_side(function: Callable[[_Item], _Result], items: Iterable[_Item]) -> list[_Result]:
    """The results, in order. After a failure no more are begun, and that of the earliest item is raised."""
    waiting = list(enumerate(items))[::-1]
    results: dict[int, _Result] = {}
    failures: dict[int, BaseException] = {}

    def work() -> None:
        with suppress(IndexError):  # none is left
            while not failures:
                index, item = waiting.pop()
                try:
                    results[index] = function(item)
                except BaseException as error:
                    failures[index if isinstance(error, Exception) else -1] = error  # Ctrl-C comes first

    helpers = []
    try:
        with suppress(RuntimeError):  # Python may refuse new threads while it shuts down
            for _ in range(min(len(waiting), len(os.sched_getaffinity(0))) - 1):
                (helper := Thread(target=work, name="cudnn_fe part")).start()
                helpers.append(helper)
        work()
    finally:
        waiting.clear()
        for helper in helpers:
            helper.join()
    if failures:
        raise failures[min(failures)]
    return [results[index] for index in range(len(results))]
