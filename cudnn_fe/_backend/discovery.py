"""Where NVIDIA's libraries may be, best place first."""

from __future__ import annotations

import os
import sys

from cudnn_fe._backend.errors import BackendError

CUDNN = "libcudnn.so.9"
DRIVER = "libcuda.so.1"
SETTING = "CUDNN_FE_LIBRARY"
INSTALL_ADVICE = (
    'Install cudnn_fe with its extra "cu12" or "cu13" to match your CUDA version '
    f'(in a checkout: pip install ".[cu12]"), or point {SETTING} at {CUDNN} or its folder.'
)


def in_wheels(file_name: str, *packages: str) -> list[str]:
    """The copies of a library that pip has installed."""
    paths = (os.path.join(root, "nvidia", package, "lib", file_name) for root in sys.path for package in packages)
    return [path for path in paths if os.path.isfile(path)]


def cudnn_candidates() -> list[tuple[str, str]]:
    """(path, origin) of each cuDNN to try when the process has none yet."""
    setting = os.environ.get(SETTING)
    if not setting:
        return [(path, "pip wheel") for path in in_wheels(CUDNN, "cudnn", "cudnn_jit")] + [(CUDNN, "system")]
    path = os.path.join(setting, CUDNN) if os.path.isdir(setting) else setting
    if not os.path.isfile(path):
        raise BackendError(f"{SETTING} is {setting!r}, but {path!r} is not a file")
    return [(os.path.abspath(path), SETTING)]


def companions(cuda_major: int) -> dict[str, list[str]]:
    """The libraries that cuDNN opens by name, each with its copies in wheels."""
    packages = {f"libnvrtc.so.{cuda_major}": "cuda_nvrtc", f"libcublasLt.so.{cuda_major}": "cublas"}
    return {name: in_wheels(name, package, f"cu{cuda_major}") for name, package in packages.items()}


def builtins_beside(nvrtc: str) -> list[str]:
    """NVRTC opens these by name, and its wheel for CUDA 13 does not look in its own folder."""
    folder = os.path.dirname(nvrtc)
    names = os.listdir(folder) if os.access(folder, os.R_OK) else []
    return [os.path.join(folder, name) for name in names if name.startswith("libnvrtc-builtins.so.")]
