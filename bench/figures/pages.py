"""Writes the record's figures into the README and the manual, between `<!-- figures: NAME -->` and `<!-- end -->`."""

import re
from pathlib import Path

from figures import chart, record
from figures.blocks import BLOCKS, all_tables

MARKED = re.compile(r"(<!-- figures: (.*?) -->\n).*?(<!-- end -->)", re.DOTALL)
PAGES, CHARTS = ("README.md", "docs/performance.md"), {"docs/costs.svg": chart.calls, "docs/models.svg": chart.models}


def render(root: Path) -> dict[str, str]:
    """The text that each file should have."""
    recorded = record.load(root)

    def fill(marked: re.Match[str]) -> str:
        opening, name, closing = marked.groups()
        return f"{opening}\n{BLOCKS[name](recorded) or 'Not recorded yet.'}\n\n{closing}"

    texts = {page: MARKED.sub(fill, (root / page).read_text()) for page in PAGES}
    return texts | {name: "\n".join(draw(all_tables(recorded))) + "\n" for name, draw in CHARTS.items()}


def write(root: Path) -> None:
    for name, text in render(root).items():
        (root / name).write_text(text)
