"""Serves a text encoder on one GPU: embeddings in the format of OpenAI's API, or a cross-encoder's ranking.

Needs aiohttp, prometheus-client and what minilm.py needs; for any model but the default, sentence-transformers too.
Without a GPU it says so, and serves from the NumPy reference.
"""

from __future__ import annotations

import argparse
import asyncio
from pathlib import Path

from serving import options, plan_folder, standalone
from serving.embedder import application, serve
from serving.model import Device
from serving.protocol import MOST_INPUTS as MOST_TEXTS
from serving.protocol import Refusal
from serving.service import MOST_BYTES, MOST_WAITING

import cudnn_fe as fe

__all__ = ["MOST_BYTES", "MOST_TEXTS", "MOST_WAITING", "Refusal", "application", "main", "serve"]


def choose_device(doing: str) -> Device:
    try:
        print(f"{doing} plans for {fe.DeviceProfile.from_device(0).name}.", flush=True)
    except fe.BackendError as error:
        print(f"No GPU: {str(error).split('. ')[0]}. Serving from the NumPy reference, which is slow.", flush=True)
        return fe.DeviceProfile.named("h100")
    return 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    options.add_http_flags(parser)
    options.add_model_flags(parser)
    parser.add_argument("--plans", type=Path, help="a folder from embedding_plans.py, in the place of the last three")
    flags = parser.parse_args()
    if flags.plans and any(getattr(flags, x) != parser.get_default(x) for x in ("model", "batches", "lengths")):
        parser.error("a folder of plans has its own model, batches and lengths")
    device = choose_device("Loading" if flags.plans else "Building")
    with options.errors_in_one_line():
        if flags.plans:
            runner = plan_folder.load(flags.plans, on_gpu=isinstance(device, int))
        else:
            runner = options.load_model(flags.model, device).runner(flags.batches, flags.lengths)
        asyncio.run(standalone.serve(runner, flags.host, flags.port, flags.max_bytes))


if __name__ == "__main__":
    main()
