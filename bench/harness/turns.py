"""Runs each part in a process of its own. Those of a wave prepare at once, and then each has the machine to itself."""

import contextlib
import json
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

# The GPU has no room for all parts at once.
WAVES = (
    ("models", "calls", "check", "kernels", "builds", "compat", "import", "growth"),
    ("pytorch",),
    ("decode", "generate", "server"),
    ("cluster",),
)
PARTS = tuple(part for wave in WAVES for part in wave)
PROCESSES = {"pytorch": 16, "decode": 11}  # that share out a part's networks, since each compiles for a minute
SAVING_SECONDS = 5
PREPARED, ENDED = "prepared", "ended"
FOLDER = Path(__file__).resolve().parent.parent / "parts"


class Plugin:
    """Holds a part's first test back until its turn, and says in the raw results where they come from."""

    def __init__(self, runner: Connection, commit: str, share: slice) -> None:
        self.runner, self.commit, self.share = runner, commit, share
        self.has_turn, self.is_complete = False, True

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[Any]) -> None:
        if self.share.step > 1:
            names = sorted({item.callspec.params["name"] for item in items})[self.share]
            items[:] = [item for item in items if item.callspec.params["name"] in names]

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_call(self) -> None:
        """By now the module's fixtures have done the preparing."""
        if not self.has_turn:
            self.runner.send(PREPARED)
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


def run_part(module: Path, raw: Path, commit: str, only: str, runner: Connection, share: slice) -> None:
    quiet = ["-q", "--tb=short", "--disable-warnings", "--benchmark-quiet", "-p", "no:cacheprovider"]
    pytest.main([str(module), "-k", only, f"--benchmark-json={raw}", *quiet], [Plugin(runner, commit, share)])
    sys.stdout.flush()
    with contextlib.suppress(EOFError, ConnectionError, KeyboardInterrupt):
        runner.send(ENDED)
        while True:  # until the wave is over, since a process takes seconds to end, and would disturb the next
            runner.recv()


def run_in_turns(
    parts: Sequence[str], results: Path, commit: str, only: str, timeout: float, folder: Path = FOLDER
) -> None:
    """Leaves `PART.json` in `results` for each part that measured something. One that crashes leaves none."""
    results.mkdir(parents=True, exist_ok=True)
    start, waves = time.monotonic(), [[part for part in wave if part in parts] for wave in WAVES]
    waves[0] += [part for part in parts if part not in PARTS]
    for part in parts:
        (results / f"{part}.json").unlink(missing_ok=True)
    for wave in filter(None, waves):
        has_ended = _run_wave(wave, results, commit, only, timeout, folder)
        for part in wave:
            _join_shares(results, part)
        if not has_ended:
            break
    print(f"\nThe benchmark took {time.monotonic() - start:.0f} s. Its raw results are in {results}.")


def _run_wave(parts: Sequence[str], results: Path, commit: str, only: str, timeout: float, folder: Path) -> bool:
    """False if it was interrupted."""
    spawn, started, start = multiprocessing.get_context("spawn"), {}, time.monotonic()
    try:
        for part in parts:
            count = PROCESSES.get(part, 1)
            for index in range(count):
                ours, theirs = spawn.Pipe()
                module, raw = folder / f"test_{part}.py", results / f"{part}.{index}.json"
                raw.unlink(missing_ok=True)
                arguments = module, raw, commit, only, theirs, slice(index, None, count)
                process = spawn.Process(target=run_part, args=arguments)
                process.start()
                theirs.close()
                started[part + f" {index + 1} of {count}" * (count > 1)] = process, ours

        for part, (process, pipe) in started.items():
            if not pipe.poll(max(0, start + timeout - time.monotonic())):  # a part's end wakes this too
                print(f"{part} was not prepared in {timeout:g} s", flush=True)
                process.kill()

        for part, (process, pipe) in started.items():
            print(f"\n{part}, from {time.monotonic() - start:.0f} s", flush=True)
            with contextlib.suppress(ConnectionError):  # the part has ended, and has said why
                pipe.send("your turn")
            if not _ends_within(pipe, timeout):
                print(f"{part} did not end in {timeout:g} s", flush=True)
                os.kill(cast(int, process.pid), signal.SIGINT)  # pytest then saves what it has measured
                _ends_within(pipe, SAVING_SECONDS)
                process.kill()
    except KeyboardInterrupt:  # which has reached the parts too
        deadline = time.monotonic() + SAVING_SECONDS
        for _, pipe in started.values():
            _ends_within(pipe, max(0, deadline - time.monotonic()))
        return False
    finally:
        for process, _ in started.values():
            process.kill()
        for process, _ in started.values():
            process.join()
    return True


def _ends_within(pipe: Connection, seconds: float) -> bool:
    with contextlib.suppress(EOFError, ConnectionError):  # a crash is an end too
        while pipe.poll(seconds):
            if pipe.recv() == ENDED:
                return True
        return False
    return True


def _join_shares(results: Path, part: str) -> None:
    paths = [results / f"{part}.{index}.json" for index in range(PROCESSES.get(part, 1))]
    shares = [json.loads(path.read_text()) for path in paths if path.exists() and path.stat().st_size]
    if shares:
        is_complete = len(shares) == len(paths) and all(share["is_complete"] for share in shares)
        benchmarks = [result for share in shares for result in share["benchmarks"]]
        joined = shares[0] | {"is_complete": is_complete, "benchmarks": benchmarks}
        (results / f"{part}.json").write_text(json.dumps(joined))
    for path in paths:
        path.unlink(missing_ok=True)
