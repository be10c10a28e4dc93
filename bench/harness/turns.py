"""Runs each part in a process of its own. All prepare at once, and then each has the machine to itself."""

import contextlib
import multiprocessing
import os
import signal
import sys
import time
from collections.abc import Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, cast

import pytest

from harness.origin import origin

PARTS = ("calls", "compat", "builds", "check", "import", "models", "pytorch", "generate", "server", "growth", "kernels")
SAVING_SECONDS = 5
FOLDER = Path(__file__).resolve().parent.parent / "parts"


class Plugin:
    """Holds a part's first test back until its turn, and says in the raw results where they come from."""

    def __init__(self, runner: Connection, commit: str) -> None:
        self.runner, self.commit = runner, commit
        self.has_turn, self.is_complete = False, True

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_call(self) -> None:
        """By now the module's fixtures have done the preparing."""
        if not self.has_turn:
            self.runner.send("prepared")
            self.runner.recv()
            self.has_turn = True

    def pytest_deselected(self) -> None:
        self.is_complete = False

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self.is_complete &= report.passed

    def pytest_keyboard_interrupt(self) -> None:
        self.is_complete = False

    @pytest.hookimpl(tryfirst=True)
    def pytest_benchmark_generate_machine_info(self) -> dict[str, str]:
        return origin(self.commit)

    def pytest_benchmark_update_json(self, output_json: dict[str, Any]) -> None:
        output_json["is_complete"] = self.is_complete


def run_part(module: Path, raw: Path, commit: str, only: str, runner: Connection) -> None:
    quiet = ["-q", "--tb=short", "--disable-warnings", "--benchmark-quiet", "-p", "no:cacheprovider"]
    sys.exit(pytest.main([str(module), "-k", only, f"--benchmark-json={raw}", *quiet], [Plugin(runner, commit)]))


def run_in_turns(
    parts: Sequence[str], results: Path, commit: str, only: str, timeout: float, folder: Path = FOLDER
) -> None:
    """Leaves `PART.json` in `results` for each part that measured something. One that crashes leaves none."""
    results.mkdir(parents=True, exist_ok=True)
    spawn, started, start = multiprocessing.get_context("spawn"), {}, time.monotonic()
    try:
        for part in parts:
            raw = results / f"{part}.json"
            raw.unlink(missing_ok=True)
            ours, theirs = spawn.Pipe()
            process = spawn.Process(target=run_part, args=(folder / f"test_{part}.py", raw, commit, only, theirs))
            process.start()
            theirs.close()
            started[part] = process, ours

        for part, (process, pipe) in started.items():
            if not pipe.poll(max(0, start + timeout - time.monotonic())):  # a part's end wakes this too
                print(f"{part} was not prepared in {timeout:g} s", flush=True)
                process.kill()

        for part, (process, pipe) in started.items():
            print(f"\n{part}, from {time.monotonic() - start:.0f} s", flush=True)
            with contextlib.suppress(ConnectionError):  # the part has ended, and has said why
                pipe.send("your turn")
            process.join(timeout)
            if process.is_alive():
                print(f"{part} did not end in {timeout:g} s", flush=True)
                os.kill(cast(int, process.pid), signal.SIGINT)  # pytest then saves what it has measured
                process.join(SAVING_SECONDS)
                process.kill()
    except KeyboardInterrupt:  # which has reached the parts too
        deadline = time.monotonic() + SAVING_SECONDS
        for process, _ in started.values():
            process.join(max(0, deadline - time.monotonic()))
    finally:
        for process, _ in started.values():
            process.kill()
            process.join()
    print(f"\nThe benchmark took {time.monotonic() - start:.0f} s. Its raw results are in {results}.")
