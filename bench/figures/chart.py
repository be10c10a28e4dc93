"""The README's chart."""

from collections.abc import Iterator
from statistics import geometric_mean

from figures.ratios import Tables

THEIRS, OURS, FLOOR = "#9aa4b1", "#2f7d32", "#d0d5dc"
# (label, table, way, colour)
BARS = [
    ("PyTorch's own operations", "host time", "PyTorch", THEIRS),
    ("nvidia-cudnn-frontend, its fastest call", "host time", "peer", THEIRS),
    ("that call on cudnn_fe.compat", "drop-in", "compat, tensor_uids", OURS),
    ("plan.execute, new arrays each call", "host time", "execute, rotating", OURS),
    ("plan.execute", "host time", "execute", OURS),
    ("bound.launch()", "host time", "launch", OURS),
    ("cuGraphLaunch from C, the floor", "host time", "cuGraphLaunch", FLOOR),
]
WIDTH, LEFT, LONGEST, ROW = 720, 280, 380, 26


def draw(tables: Tables) -> Iterator[str]:
    costs = [(label, geometric_mean(tables[table][way].values()), colour) for label, table, way, colour in BARS]
    scale, height = LONGEST / max(cost for _, cost, _ in costs), ROW * (len(costs) + 2)
    yield f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" font-family="sans-serif">'
    yield '<rect width="100%" height="100%" fill="white"/><g font-size="13">'
    yield '<text x="12" y="24" font-weight="bold">Host microseconds a call: geometric mean of six small graphs</text>'
    for row, (label, cost, colour) in enumerate(costs):
        y, length = ROW * row + 40, round(cost * scale)
        yield f'<text x="{LEFT - 8}" y="{y + 14}" text-anchor="end">{label}</text>'
        yield f'<rect x="{LEFT}" y="{y}" width="{length}" height="19" fill="{colour}"/>'
        yield f'<text x="{LEFT + length + 6}" y="{y + 14}">{cost:.1f}</text>'
    yield "</g></svg>"
