"""The machine and the software that a result comes from."""

import contextlib
import datetime
import importlib.metadata
import os
import platform

import pynvml

import cudnn_fe as fe

PACKAGES = {
    "nvidia-cuda-nvrtc-cu12": "NVRTC",
    "nvidia-cuda-nvrtc": "NVRTC",
    "torch": "PyTorch",
    "triton": "Triton",
    "cupy-cuda12x": "CuPy",
    "cupy-cuda13x": "CuPy",
    "nvidia-cudnn-frontend": "peer",
}


def origin(commit: str) -> dict[str, str]:
    facts = {"commit": commit, "date": datetime.date.today().isoformat(), "GPU": "none"}
    with contextlib.suppress(pynvml.NVMLError):  # some parts need no GPU
        pynvml.nvmlInit()
        facts["GPU"] = pynvml.nvmlDeviceGetName(pynvml.nvmlDeviceGetHandleByIndex(0))
        facts["driver"] = pynvml.nvmlSystemGetDriverVersion()
    facts["cores"] = str(len(os.sched_getaffinity(0)))
    facts["cuDNN"] = fe.compat.backend_version_string()
    facts["Python"] = platform.python_version()
    for package, name in PACKAGES.items():
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            facts[name] = importlib.metadata.version(package)
    return facts
