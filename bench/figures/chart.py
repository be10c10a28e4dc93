"""The README's charts."""

from collections.abc import Iterator, Sequence
from statistics import geometric_mean
from typing import NamedTuple

from figures.ratios import GRAPH_OR_INDUCTOR, NETWORKS, Tables

THEIRS, OURS, FLOOR = "#9aa4b1", "#2f7d32", "#d0d5dc"
WIDTH, LEFT, LONGEST, ROW = 720, 280, 380, 26
# (label, table, way, colour)
CALLS = [
    ("PyTorch's own operations", "host time", "PyTorch", THEIRS),
    ("nvidia-cudnn-frontend, its fastest call", "host time", "peer", THEIRS),
    ("that call on cudnn_fe.compat", "drop-in", "compat, tensor_uids", OURS),
    ("plan.execute, new arrays each call", "host time", "execute, rotating", OURS),
    ("plan.execute", "host time", "execute", OURS),
    ("bound.launch()", "host time", "launch", OURS),
    ("cuGraphLaunch from C, the floor", "host time", "cuGraphLaunch", FLOOR),
]
MODEL_WAYS = {"Inductor": "torch.compile", "CUDA graph": "CUDA graph", "ours": "cudnn_fe"}


class Bar(NamedTuple):
    label: str
    cost: float
    colour: str


def calls(tables: Tables) -> Iterator[str]:
    bars = [Bar(label, geometric_mean(tables[table][way].values()), colour) for label, table, way, colour in CALLS]
    return _drawn("Host microseconds a call: geometric mean of six small graphs", bars, decimals=1)


def models(tables: Tables) -> Iterator[str]:
    """Each model's rival is the better of the two. A model is left out unless both were timed."""
    times, bars = tables["PyTorch models"], []
    for model in (x for x in NETWORKS if all(x in times[way] for way in GRAPH_OR_INDUCTOR)):
        rival = min(GRAPH_OR_INDUCTOR, key=lambda way: times[way][model])
        bars.append(Bar(f"{model}: {MODEL_WAYS[rival]}", times[rival][model], THEIRS))
        bars.append(Bar(MODEL_WAYS["ours"], times["ours"][model], OURS))
    return _drawn("Microseconds for a call and its wait, at batch 1 in half precision", bars, decimals=0)


def _drawn(title: str, bars: Sequence[Bar], decimals: int) -> Iterator[str]:
    scale, height = LONGEST / max(bar.cost for bar in bars), ROW * (len(bars) + 2)
    yield f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" font-family="sans-serif">'
    yield '<rect width="100%" height="100%" fill="white"/><g font-size="13">'
    yield f'<text x="12" y="24" font-weight="bold">{title}</text>'
    for row, (label, cost, colour) in enumerate(bars):
        y, length = ROW * row + 40, round(cost * scale)
        yield f'<text x="{LEFT - 8}" y="{y + 14}" text-anchor="end">{label}</text>'
        yield f'<rect x="{LEFT}" y="{y}" width="{length}" height="19" fill="{colour}"/>'
        yield f'<text x="{LEFT + length + 6}" y="{y + 14}">{cost:.{decimals}f}</text>'
    yield "</g></svg>"
