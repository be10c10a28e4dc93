"""The command line: python -m cudnn_fe."""

from __future__ import annotations

import argparse
import sys

import cudnn_fe
from cudnn_fe._backend import discovery, library
from cudnn_fe._backend.device import NO_GPU_ADVICE, device_count, get_device
from cudnn_fe._backend.errors import BackendError, Error


def info(options: argparse.Namespace) -> int:
    """Say which libraries and GPUs there are, or what to install."""
    print(f"cudnn_fe {cudnn_fe.__version__}, Python {sys.version.split()[0]}")
    status = 0
    try:
        version, cuda = library.version_text(library.cudnn_version()), library.cudnn_cuda_major()
        print(f"cuDNN {version} for CUDA {cuda}: {_place('cuDNN')}")
        for name in discovery.companions(cuda):
            print(f"{name}: {_place(name)}")
    except BackendError as error:
        print(error)
        status = 1
    try:
        driver = library.driver_version()
        print(f"driver for CUDA {driver // 1000}.{driver % 1000 // 10}: {_place('driver')}")
        for device in map(get_device, range(device_count())):
            print(f"{device!r}: sm{device.sm}")
    except BackendError as error:
        print(f"No GPU: {error}. {NO_GPU_ADVICE}")
    return status


def _place(name: str) -> str:
    found = library.locate(name)
    return f"{found[0]} ({found[1]})" if found else 'not found; the extras "cu12" and "cu13" install it'


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m cudnn_fe")
    commands = parser.add_subparsers(required=True, metavar="command")
    commands.add_parser("info", help=info.__doc__).set_defaults(run=info)
    options = parser.parse_args()
    try:
        return int(options.run(options))
    except (Error, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1


if __name__ == "__main__":
    sys.exit(main())
