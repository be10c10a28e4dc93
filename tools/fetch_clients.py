"""Unpacks the Python files of the programs that the compatible API is tested with, each into a folder of its own.

Usage: python tools/fetch_clients.py FOLDER. Their wheels require NVIDIA's frontend and gigabytes of kernels, so they
are not installed; requirements/test.txt has what importing them needs.
"""

from __future__ import annotations

import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

CLIENTS = {
    "flashinfer-old": "flashinfer-python==0.6.13",
    "flashinfer-new": "flashinfer-python==0.7.8",
    "thunder": "lightning-thunder==0.2.6",
}


def fetch(requirement: str, folder: Path) -> None:
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        download = ["pip", "download", "--quiet", "--no-deps", "--only-binary=:all:", "--dest", scratch, requirement]
        subprocess.run([sys.executable, "-m", *download], check=True)
        with zipfile.ZipFile(next(Path(scratch).glob("*.whl"))) as wheel:
            names = [name for name in wheel.namelist() if name.endswith((".py", "/METADATA")) and "/data/" not in name]
            wheel.extractall(Path(scratch, "files"), names)
        Path(scratch, "files").rename(folder)  # last, since the folder marks the client as complete


def main() -> None:
    root = Path(sys.argv[1])
    root.mkdir(parents=True, exist_ok=True)
    for name, requirement in CLIENTS.items():
        if not (root / name).exists():
            fetch(requirement, root / name)


if __name__ == "__main__":
    main()
