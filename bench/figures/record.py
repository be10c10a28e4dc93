"""The record, bench/recorded.json, and the raw results of pytest-benchmark that go into it."""

import json
from collections import defaultdict
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import median

from figures.ratios import Tables, ratios_of

FILE = "bench/recorded.json"


@dataclass
class Part:
    """What one run of one part measured. Times are in microseconds."""

    origin: dict[str, str]
    is_complete: bool
    ratios: dict[str, float]
    tables: Tables


Record = dict[str, Part]


def load(root: Path) -> Record:
    return {name: Part(**part) for name, part in json.loads((root / FILE).read_text()).items()}


def save(root: Path, record: Record) -> None:
    (root / FILE).write_text(json.dumps({name: asdict(part) for name, part in record.items()}, indent=1) + "\n")


def read_raw(path: Path) -> Part | None:
    """Each figure is the median of its turns. None if the part ended before it saved anything."""
    if not path.exists() or not path.stat().st_size:
        return None
    raw = json.loads(path.read_text())
    samples = defaultdict(list)
    for result in raw["benchmarks"]:
        labels = result["extra_info"]
        microseconds = result["stats"]["median"] * 1e6 / labels["calls"]
        samples[labels["table"], labels["way"], labels["workload"]].append(microseconds)
        for table, way, workload, value in labels.get("notes", []):
            samples[table, way, workload].append(value)

    tables: Tables = {}
    for (table, way, workload), values in samples.items():
        tables.setdefault(table, {}).setdefault(way, {})[workload] = float(f"{median(values):.5g}")
    return Part(raw["machine_info"], raw["is_complete"], ratios_of(tables), tables)
