"""Runs seeded cases in a child process, so that a crash or a hang is reported with its seed and its last step."""

import faulthandler
import mmap
import os
import random
import resource
import signal
import sys
import tempfile
import traceback
from collections import Counter
from multiprocessing import get_context
from pathlib import Path

from support import TESTS, python

import cudnn_fe as fe

SECONDS_A_CASE = 30
SPARE_MEMORY = 6 << 30
_step = mmap.mmap(-1, 4096)  # shared with the child, and so outlives its crash
counts = Counter()


def note(step):
    _step[:] = step.encode(errors="replace")[: len(_step)].ljust(len(_step))


def accepts(function, *arguments, refusals=fe.Error, **keywords):
    """Whether a call succeeds. It may fail only with one of the `refusals`."""
    try:
        function(*arguments, **keywords)
    except refusals:
        return False
    return True


def cap_memory(spare):
    used = int(Path("/proc/self/statm").read_text().split()[0]) * mmap.PAGESIZE
    resource.setrlimit(resource.RLIMIT_AS, (used + spare, resource.getrlimit(resource.RLIMIT_AS)[1]))


def _work(case, seeds, reached, failures):
    faulthandler.enable()
    cap_memory(SPARE_MEMORY)
    seen = set()
    for seed in seeds:
        reached.value = seed
        signal.alarm(SECONDS_A_CASE)
        try:
            case(seed, random.Random(seed))
        except Exception as error:
            failures.value += 1
            frames = traceback.extract_tb(error.__traceback__)
            place = ([x for x in frames if "cudnn_fe/" in x.filename] or frames)[-1]
            where = f"{type(error).__name__} at {place.filename}:{place.lineno}"
            if where not in seen or type(error) is AssertionError:
                print(
                    f"seed {seed}: {_step[:].decode(errors='replace').strip()}\n  {where}: {error!r:.300}", flush=True
                )
            seen.add(where)
    print(*(f"{name}={count}" for name, count in sorted(counts.items())), flush=True)


def main(case, first, count):
    """Run `case(seed, rng)` for some seeds, in a folder of its own. The status is 1 if any failed."""
    context, end = get_context("fork"), first + count
    reached, failures = context.RawValue("q"), context.RawValue("q")
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        fe.cache.configure(folder=folder, disk=False)
        while first < end:
            child = context.Process(target=_work, args=(case, range(first, end), reached, failures))
            child.start()
            child.join()
            if child.exitcode:
                failures.value += 1
                step = _step[:].decode(errors="replace").strip()
                print(f"seed {reached.value}: {step}\n  died with status {child.exitcode}", flush=True)
            first = reached.value + 1
    sys.exit(bool(failures.value))


def run(script, *arguments):
    """Run a script of this folder, which must succeed, and return what it counted.

    It sees no GPU, since a launch on a random integer address is misuse that nothing can catch.
    """
    here, path = Path(__file__).parent, [TESTS, TESTS / "ops" / "attention"]
    result = python(here, script, *arguments, path=path, CUDA_VISIBLE_DEVICES="", CUDNN_FE_CACHE="0")
    assert result.returncode == 0, result.stdout[-6000:] + result.stderr[-3000:]
    return {name: int(count) for name, count in (entry.split("=") for entry in result.stdout.split())}
