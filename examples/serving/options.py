"""What the commands share: their flags, the choice of a model and a device, and how they report an error."""

from __future__ import annotations

import argparse
import contextlib
import sys
from collections.abc import Iterator

from minilm import MODEL

import cudnn_fe as fe
from serving import hand_written
from serving.model import BATCHES, Device, Model
from serving.service import MOST_BYTES


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def add_model_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", default=MODEL, help="a sentence-transformers model on Hugging Face, or its folder")
    parser.add_argument("--batches", type=positive, nargs="+", default=BATCHES, help="numbers of texts to build for")
    parser.add_argument("--lengths", type=positive, nargs="+", default=(), help="numbers of tokens to build for")


def add_http_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--host", default="127.0.0.1", help="the address to listen on (default: loopback)")
    parser.add_argument("--port", type=int, default=8000, help="for one GPU, 0 takes a free one")
    parser.add_argument("--max-bytes", type=positive, default=MOST_BYTES, help="of a request's body (default: 1 MiB)")


def load_model(source: str, device: Device) -> Model:
    if hand_written.is_default(source):
        return hand_written.load(source, device)
    try:
        from serving import converted
    except ModuleNotFoundError as error:
        raise ValueError(f"any model but {MODEL} needs `pip install sentence-transformers`: {error}") from error
    return converted.load(source, device)


@contextlib.contextmanager
def errors_in_one_line() -> Iterator[None]:
    try:
        with contextlib.suppress(KeyboardInterrupt):
            yield
    except KeyError as error:
        sys.exit(f"error: the model lacks {error}")
    except (OSError, OverflowError, ValueError, fe.Error) as error:
        sys.exit(f"error: {error}")
