"""Unpacks NVIDIA's user-mode driver from conda-forge into a folder, unless the machine has a driver.

With it cuDNN compiles plans on a machine without a GPU. Put the folder on LD_LIBRARY_PATH.
"""

from __future__ import annotations

import ctypes
import hashlib
import io
import platform
import sys
import tarfile
import urllib.request
import zipfile
from pathlib import Path

import zstandard

URL = "https://conda.anaconda.org/conda-forge/linux-64/cuda-compat-impl-575.57.08-h9ab20c4_0.conda"
SHA256 = "50113c211c1d4e57b829d145260934e514cf4cde496796d82183caefe30a68a7"
LIBRARIES = {"libnvidia-nvvm.so": 4, "libnvidia-ptxjitcompiler.so": 1, "libcuda.so": 1}  # with their ABI versions


def fetch(folder: Path) -> None:
    if platform.machine() != "x86_64":
        raise OSError(f"it is fetched only for x86_64, and this is {platform.machine()}")
    with urllib.request.urlopen(URL, timeout=120) as response:
        package = response.read()
    if hashlib.sha256(package).hexdigest() != SHA256:
        raise OSError("the download has the wrong checksum")
    archive = zipfile.ZipFile(io.BytesIO(package))
    payload = archive.open(next(name for name in archive.namelist() if name.startswith("pkg-")))
    contents = {}
    with tarfile.open(fileobj=zstandard.ZstdDecompressor().stream_reader(payload), mode="r|") as files:
        for entry in files:
            if entry.isfile() and (file := files.extractfile(entry)):
                contents[Path(entry.name).name.split(".so")[0] + ".so"] = file.read()
    folder.mkdir(parents=True, exist_ok=True)
    for name, version in LIBRARIES.items():  # libcuda comes last, since it marks the folder as complete
        (folder / "partial").write_bytes(contents[name])
        (folder / "partial").rename(folder / f"{name}.{version}")


def main() -> None:
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        try:
            fetch(Path(sys.argv[1]))
        except OSError as error:
            print(f"The user-mode driver could not be fetched, so what needs it cannot run: {error}", file=sys.stderr)


if __name__ == "__main__":
    main()
