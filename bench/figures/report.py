"""What a run prints: all that a part measured, and its ratios beside the recorded ones."""

from figures import blocks
from figures.markdown import number, table, target
from figures.ratios import RATIOS, Row, fallen
from figures.record import Part


def of_table(name: str, ways: dict[str, Row]) -> str:
    """With the longer side running down the page."""
    workloads = list(dict.fromkeys(workload for row in ways.values() for workload in row))
    lines = [[name, *workloads], *([way, *(number(row.get(x)) for x in workloads)] for way, row in ways.items())]
    header, *rows = zip(*lines, strict=True) if len(workloads) > len(ways) else lines
    return table(header, rows)


def of_ratios(old: dict[str, float], new: dict[str, float]) -> str:
    worse = fallen(old, new)
    rows = [
        [name, number(old.get(name)), number(new.get(name)), target(ratio, new.get(name)), "FALLEN" * (name in worse)]
        for name, ratio in RATIOS.items()
        if name in old or name in new
    ]
    return table(["Ratio", "Recorded", "Measured", "Target", ""], rows)


def of_part(name: str, part: Part, old: dict[str, float]) -> str:
    heading = f"\n## {name}: {', '.join(f'{fact} {value}' for fact, value in part.origin.items())}"
    tables = [of_table(*item) for item in part.tables.items()]
    if compared := blocks.kernels({name: part}):
        tables.append(compared)
    return "\n\n".join([heading, "Times are in microseconds.", *tables, of_ratios(old, part.ratios)])
