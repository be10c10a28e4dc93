"""A folder with all that serving a model takes: a plan file for each shape, the tokenizer, and an index."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Sequence
from pathlib import Path

from tokenizers import Tokenizer

import cudnn_fe as fe
from serving.model import Model, Shape, by_plans, by_reference
from serving.runner import Card, Runner

_INDEX, _TOKENIZER, _PROFILE = "index.json", "tokenizer.json", "gpu.json"


def save(folder: Path, model: Model, batches: Sequence[int], lengths: Sequence[int]) -> None:
    """The index is written last, so a folder that has one is whole."""
    folder.mkdir(parents=True, exist_ok=True)
    plans = model.build(batches, lengths)
    (folder / _INDEX).unlink(missing_ok=True)
    for shape, plan in plans.items():
        plan.save(_plan_file(folder, shape))
    device = model.device
    (folder / _PROFILE).write_text(
        (fe.DeviceProfile.from_device(device) if isinstance(device, int) else device).to_json()
    )
    model.tokenizer.save(str(folder / _TOKENIZER))
    (folder / _INDEX).write_text(json.dumps({"card": dataclasses.asdict(model.card), "shapes": list(plans)}))


def read_index(folder: Path) -> tuple[Card, list[Shape]]:
    if not (folder / _INDEX).is_file():
        raise FileNotFoundError(f"{folder} has no {_INDEX}; embedding_plans.py makes a folder of plans")
    try:
        index = json.loads((folder / _INDEX).read_bytes())
        return Card(**index["card"]), [(batch, length) for batch, length in index["shapes"]]
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{folder / _INDEX} is malformed: {error!r}") from error


def load(folder: Path, *, on_gpu: bool) -> Runner:
    """Builds nothing. Without a GPU, the reference computes the graphs that the plan files hold."""
    card, shapes = read_index(folder)
    device = 0 if on_gpu else fe.DeviceProfile.from_json((folder / _PROFILE).read_bytes())
    plans = {shape: fe.Plan.load(_plan_file(folder, shape), device=device) for shape in shapes}
    forward = by_plans(plans) if on_gpu else by_reference(lambda *shape: plans[shape])
    batches, lengths = (sorted(set(sizes)) for sizes in zip(*shapes, strict=True))
    tokenizer = Tokenizer.from_buffer((folder / _TOKENIZER).read_bytes())
    return Runner(card, tokenizer, forward, batches, lengths, on_gpu=on_gpu)


def _plan_file(folder: Path, shape: Shape) -> Path:
    return folder / "{}x{}.plan".format(*shape)
