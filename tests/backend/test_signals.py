"""The patch that keeps NVRTC from taking signals, on a small library that stands where NVRTC would."""

import subprocess

import pytest
from support import python

from cudnn_fe._backend.library import cudnn_cuda_major

SOURCE = """
#include <signal.h>
void ignore_sigusr1(void) { signal(SIGUSR1, SIG_IGN); }
"""
PROGRAM = """
import ctypes, os, signal, sys

def pages():
    return [line.split()[:2] for line in open("/proc/self/maps") if "stand_in.so" in line]

library = ctypes.CDLL("./stand_in.so")
before, received = pages(), []
from cudnn_fe._backend.library import cudnn_version
cudnn_version()
signal.signal(signal.SIGUSR1, lambda *_: received.append(1))
library.ignore_sigusr1()
signal.raise_signal(signal.SIGUSR1)
print(len(received), pages() == before)
"""


@pytest.mark.cudnn
@pytest.mark.parametrize(("binding", "setting"), [("now", "1"), ("lazy", "1"), ("now", "0")])
def test_it_can_be_switched_off_and_leaves_each_page_as_it_was(tmp_path, binding, setting):
    flags = f"-Wl,-z,relro,-z,{binding},-soname,libnvrtc.so.{cudnn_cuda_major()}"
    command = ["cc", "-shared", "-fPIC", flags, "-o", tmp_path / "stand_in.so", "-xc", "-"]
    subprocess.run(command, input=SOURCE, text=True, check=True)
    result = python(tmp_path, "-c", PROGRAM, CUDNN_FE_KEEP_SIGNALS=setting)
    assert result.stdout.split() == [setting, "True"], result.stderr
