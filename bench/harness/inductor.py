"""Fills torch.compile's caches from worker processes, so that the process that is timed only loads its kernels."""

import contextlib
import multiprocessing
import traceback
from concurrent.futures import ProcessPoolExecutor

import torch
import torch._inductor.config


def configure():
    """Alike in every process, since the settings are part of the caches' key."""
    # Inductor times a few forms of a kernel at its first call. A worker's GPU is busy, so its choice is not kept.
    torch._inductor.config.autotune_local_cache = False
    torch._inductor.config.compile_threads = 1  # the workers already fill the cores


@contextlib.contextmanager
def warming(first_call, names, workers):
    """Runs `first_call(name)` for each name in the workers, while the body prepares something else."""
    configure()
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), initializer=configure) as pool:
        futures = [pool.submit(first_call, name) for name in names]
        torch.compile(lambda x: x + 1)(torch.ones(8, device="cuda"))  # loads the compiler, which takes seconds
        yield
    for future in futures:
        if error := future.exception():  # the test that needs this kernel compiles it again, and fails alone
            traceback.print_exception(error)
