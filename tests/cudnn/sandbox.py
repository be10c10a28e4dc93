"""Calls functions in another process, which cuDNN may crash, or leave with a GPU context that no longer works."""

import multiprocessing
import os
import sys
import threading
import traceback
from pathlib import Path
from typing import NamedTuple

import cudnn_fe as fe

PATIENCE = 60  # seconds
CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(["torch", "cupy", "pytest"])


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
    sys.path.append(str(Path(__file__).parents[1]))  # for `support`
    os.environ["CUDNN_FE_CHECK"] = "0"  # it would hide the faults, and the table is to do without it
    fe.cache.configure(disk=False)  # a faulty plan must not outlive the process
    while True:
        try:
            function, arguments = pipe.recv()
        except EOFError:
            return
        fe.cache.clear()
        try:
            pipe.send(function(*arguments))
        except Exception as error:
            pipe.send(_outcome_of(error))


def _outcome_of(error):
    """An error that is neither cuDNN's nor the GPU's is the test's own, and must not pass for the fault."""
    text = repr(error)
    if isinstance(error, fe.NotSupportedError) or "COMPILATION_FAILED" in text:
        return Outcome("refused", text)
    if isinstance(error, fe.BackendError) or any(word in text for word in ("CUDA error", "cudaError", "CUDA_ERROR")):
        return Outcome("crashed", text)
    return RuntimeError(traceback.format_exc())
