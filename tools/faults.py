"""Writes the list in docs/faults.md from the table of faults. With --check, fails if the page is out of date."""

from __future__ import annotations

import sys
from pathlib import Path

from cudnn_fe._backend.library import version_text
from cudnn_fe._cudnn.faults import SECTIONS
from cudnn_fe._cudnn.faults.row import END, EVERY, Fault

PAGE = Path(__file__).resolve().parents[1] / "docs" / "faults.md"
MARK = "<!-- The rest is written by tools/faults.py. -->\n"


def gpus_text(gpus: range) -> str:
    return f"sm{gpus.start} to sm{gpus.stop - 1}" if gpus.start else f"before sm{gpus.stop}"


def releases_text(releases: range) -> str:
    if len(releases) == 1:
        return version_text(releases.start)
    since = [f"from {version_text(releases.start)}"] if releases.start else []
    before = [f"before {version_text(releases.stop)}"] if releases.stop < END else []
    return " and ".join(since + before)


def minor_releases(releases: tuple[int, ...]) -> str:
    return " and ".join(f"{release // 100}.{release % 100}" for release in releases)


def scope(fault: Fault) -> str:
    limits = [
        f"engines: {fault.engines.text}" if fault.engines else "",
        ", or ".join(gpus_text(gpus) for gpus in fault.gpus if gpus != EVERY),
        ", or ".join(releases_text(releases) for releases in fault.releases if releases != EVERY),
    ]
    return "; ".join(filter(None, limits))


def evidence(fault: Fault) -> str:
    seen = f"wrong with {minor_releases(fault.seen)}" if fault.seen else ""
    mended = f"right with {minor_releases(fault.mended)}" if fault.mended else ""
    return "; ".join(filter(None, [seen, mended, fault.source]))


def line(fault: Fault) -> str:
    remedy = f"automatic: {fault.remedy}" if fault.is_worked_around else fault.remedy
    return f"| `{fault.name}` | {fault.graph} | {fault.harm} | {remedy} | {scope(fault)} | {evidence(fault)} |\n"


def page() -> str:
    text = PAGE.read_text().partition(MARK)[0] + MARK
    for title, faults in SECTIONS.items():
        text += f"\n## {title}\n\n| Fault | With | cuDNN | Remedy | Only for | Evidence |\n|---|---|---|---|---|---|\n"
        text += "".join(map(line, faults))
    return text


if __name__ == "__main__":
    if "--check" not in sys.argv:
        PAGE.write_text(page())
    elif PAGE.read_text() != page():
        sys.exit("docs/faults.md is out of date; run `make generate`")
