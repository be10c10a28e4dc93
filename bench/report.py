"""Prints the tables and ratios of a benchmark run, and fails if a ratio is 15% below the recorded one.

Usage: python bench/report.py RESULTS.json [--record]
"""

import json
import sys
from collections import defaultdict
from pathlib import Path
from statistics import geometric_mean, median

RECORDED = Path(__file__).with_name("recorded.json")
SLACK = 0.85
# name: (table, the rival's way, our way, target). More is better.
RATIOS = {
    "bound.launch() against the peer": ("host time", "peer", "launch", 7),
    "bound.launch() against cuGraphLaunch": ("host time", "cuGraphLaunch", "launch", 1 / 1.1),
    "plan.execute against the peer": ("host time", "peer", "execute", 7),
    "plan.execute, rotating, against the peer": ("host time", "peer, rotating", "execute, rotating", 4.5),
    "plan.execute, CuPy, against the peer": ("host time", "peer", "execute, CuPy", None),
    "with GPU time, against the peer": ("with GPU time", "peer", "execute", None),
    "defining and validating against the peer": ("defining and validating", "peer", "ours", 10),
    "a first build against the peer": ("first build", "peer", "ours", 1),
    "building again against the peer": ("build again", "peer", "ours", 100),
    "building in a new process against the peer": ("build in a new process", "peer", "ours", 5),
    "32 builds against the peer": ("32 builds", "peer", "ours", 5),
    "autotuning against the first engine": ("GPU time", "default", "autotuned", None),
    "compat execute(dict) against the peer": ("drop-in", "peer, dict", "compat, dict", 4),
    "compat tensor_uids against the peer": ("drop-in", "peer, tensor_uids", "compat, tensor_uids", 4),
    "compat rotating against the peer": ("drop-in", "peer, tensor_uids, rotating", "compat, tensor_uids, rotating", 3),
    "FlashInfer's decode against the peer": ("FlashInfer's decode", "peer", "compat", None),
    "import against the peer": ("import", "peer", "ours", 5),
}
for model in ("ResNet-18", "MiniLM, 32 tokens", "MiniLM, 128 tokens"):
    RATIOS[f"{model} against PyTorch"] = (model, "PyTorch", "ours", 5)
    RATIOS[f"{model} against PyTorch's CUDA graph"] = (model, "PyTorch, CUDA graph", "ours", 1.1)


def read(path):
    """table -> way -> workload -> microseconds a call, as the median of the turns' medians."""
    samples = defaultdict(list)
    for result in json.loads(Path(path).read_text())["benchmarks"]:
        if "table" in (info := result["extra_info"]):
            samples[info["table"], info["way"], info["workload"]].append(result["stats"]["median"] / info["calls"])
            for row, seconds in info.get("rows", {}).items():
                samples[info["table"], row, info["workload"]].append(seconds)
    tables = defaultdict(lambda: defaultdict(dict))
    for (table, way, workload), values in samples.items():
        baseline = median(samples.get((table, "nothing", workload), [0]))
        if way != "nothing":
            tables[table][way][workload] = (median(values) - baseline) * 1e6
    return tables


def ratios(tables):
    """Geometric means over the small workloads; each large one stands alone."""
    for name, (table, rival, ours, target) in RATIOS.items():
        theirs, mine = tables[table][rival], tables[table][ours]
        each = {workload: theirs[workload] / time for workload, time in mine.items() if workload in theirs}
        if small := [ratio for workload, ratio in each.items() if not workload.startswith("large")]:
            yield name, geometric_mean(small), target
        yield from ((f"{name}: {load}", ratio, 1 / 1.03) for load, ratio in each.items() if load.startswith("large"))


def main(path, record=False):
    tables = read(path)
    for table, ways in tables.items():
        workloads = list({workload: None for times in ways.values() for workload in times})
        print(f"\n| {table}, microseconds | {' | '.join(workloads)} |\n|{'---|' * (len(workloads) + 1)}")
        for way, times in ways.items():
            print(f"| {way} | {' | '.join(f'{times[load]:.2f}' if load in times else '' for load in workloads)} |")
    recorded, measured = json.loads(RECORDED.read_text()), {}
    print("\n| Ratio | Measured | Target | Recorded |\n|---|---|---|---|")
    for name, ratio, target in ratios(tables):
        measured[name] = round(ratio, 2)
        print(f"| {name} | {ratio:.2f} | {f'{target:.2f}' if target else ''} | {recorded.get(name, '')} |")
    if record:
        RECORDED.write_text(json.dumps(recorded | measured, indent=2) + "\n")
        return 0
    fallen = [name for name, ratio in recorded.items() if measured.get(name, 0) < ratio * SLACK]
    for name in fallen:
        print(f"FALLEN: {name}: {measured.get(name, 'not measured')}, recorded {recorded[name]}")
    return 1 if fallen else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], "--record" in sys.argv[2:]))
