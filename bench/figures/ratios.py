"""The ratios that the project is held to, each computed from one run's tables."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import fmean, geometric_mean

Row = dict[str, float]  # by workload
Tables = dict[str, dict[str, Row]]  # by table, and then by way
Formula = Callable[[Tables], float | None]  # None if the tables lack what it needs

SLACK = 0.85
SMALL = ("matmul", "gelu", "rmsnorm", "conv", "prefill", "decode")
LARGE = ("large matmul", "large conv", "large prefill", "large decode")
MODELS = ("ResNet-18", "MiniLM, 32 tokens", "MiniLM, 128 tokens")


@dataclass(frozen=True)
class Ratio:
    formula: Formula
    target: float | None = None
    is_cost: bool = False  # so that less is better

    def meets_target(self, value: float) -> bool:
        return self.target is not None and (value <= self.target if self.is_cost else value >= self.target)

    def has_fallen(self, old: float, new: float) -> bool:
        if self.is_cost:  # one near zero is mostly noise, so it may move freely within its target
            return new > old / SLACK and not self.meets_target(new)
        return new < old * SLACK


def row(tables: Tables, table: str, way: str) -> Row:
    return tables.get(table, {}).get(way, {})


def speedups(tables: Tables, table: str, rivals: Sequence[str], ours: str) -> Row:
    """For each workload that all of them ran, the time of the best rival over ours."""
    theirs = [row(tables, table, rival) for rival in rivals]
    return {
        workload: min(times[workload] for times in theirs) / time
        for workload, time in row(tables, table, ours).items()
        if all(workload in times for times in theirs)
    }


def against(
    table: str,
    rivals: str | Sequence[str],
    ours: str,
    workloads: Sequence[str] | None = None,
    summary: Callable[[Iterable[float]], float] = geometric_mean,
) -> Formula:
    def formula(tables: Tables) -> float | None:
        each = speedups(tables, table, [rivals] if isinstance(rivals, str) else rivals, ours)
        chosen = [ratio for workload, ratio in each.items() if workloads is None or workload in workloads]
        return summary(chosen) if chosen else None

    return formula


def largest(table: str, way: str, workloads: Sequence[str]) -> Formula:
    def formula(tables: Tables) -> float | None:
        return max((value for name, value in row(tables, table, way).items() if name in workloads), default=None)

    return formula


def beyond_its_parts(tables: Tables) -> float | None:
    """The mean of what calling a plan takes beyond `execute` and the allocation."""
    whole, *parts = (row(tables, "host time", way) for way in ("call", "execute", "allocation"))
    rests = [time - sum(x[name] for x in parts) for name, time in whole.items() if all(name in x for x in parts)]
    return max(fmean(rests), 0) if rests else None


def new_length(way: str) -> Formula:
    def formula(tables: Tables) -> float | None:
        build, ready = (
            row(tables, *where).get("prefill") for where in (("first build", "ours"), ("a new length", way))
        )
        return build / ready if build and ready else None

    return formula


def narrow_step(tables: Tables) -> float | None:
    ours, gain = row(tables, "decode steps", "ours"), steps(["1B"])(tables)
    return gain * ours["1B"] / ours["1B, 8-bit weights"] if gain and "1B, 8-bit weights" in ours else None


CALLS = {
    "bound.launch() against the peer": Ratio(against("host time", "peer", "launch"), 7),
    "bound.launch() against cuGraphLaunch": Ratio(against("host time", "cuGraphLaunch", "launch"), 0.91),
    "plan.execute against the peer": Ratio(against("host time", "peer", "execute"), 7),
    "plan.execute, rotating, against the peer": Ratio(against("host time", "peer, rotating", "execute, rotating"), 4.5),
    "plan.execute, CuPy, against the peer": Ratio(against("host time", "peer", "execute, CuPy"), 6),
    "microseconds of plan(x) beyond execute and the allocation": Ratio(beyond_its_parts, 0.3, is_cost=True),
}
WITH_GPU_TIME = {"with GPU time, against the peer": Ratio(against("with GPU time", "peer", "execute", SMALL))} | {
    f"with GPU time, against the peer: {name}": Ratio(against("with GPU time", "peer", "execute", [name]), 0.97)
    for name in LARGE
}
COMPAT = {
    "compat execute(dict) against the peer": Ratio(against("drop-in", "peer, dict", "compat, dict"), 4),
    "compat tensor_uids against the peer": Ratio(against("drop-in", "peer, tensor_uids", "compat, tensor_uids"), 4),
    "compat rotating against the peer": Ratio(
        against("drop-in", "peer, tensor_uids, rotating", "compat, tensor_uids, rotating"), 3
    ),
    "FlashInfer's decode against the peer": Ratio(against("FlashInfer's decode", "peer", "compat")),
}
BUILDS = {
    "defining and validating against the peer": Ratio(against("defining and validating", "peer", "ours"), 8),
    "defining with operators against the peer": Ratio(
        against("defining and validating", "peer", "ours, with operators"), 8
    ),
    "a first build against the peer": Ratio(against("first build", "peer", "ours"), 1),
    "building again against the peer": Ratio(against("build again", "peer", "ours"), 100),
    "building in a new process against the peer": Ratio(against("build in a new process", "peer", "ours"), 5),
    "32 builds against the peer": Ratio(against("32 builds", "peer", "ours"), 5),
    "a new length in jit against a first build": Ratio(new_length("jit"), 100),
    "a new length by with_shapes against a first build": Ratio(new_length("with_shapes")),
    "autotuning against the first engine": Ratio(against("autotuning", "default", "autotuned")),
    "import against the peer": Ratio(against("import", "peer", "ours"), 5),
}
WHOLE_MODELS = {
    f"{model} against {name}": Ratio(against("call and wait", way, "ours", [model]), target)
    for model in MODELS
    for name, way, target in [("PyTorch", "PyTorch", 5), ("PyTorch's CUDA graph", "PyTorch, CUDA graph", 1.1)]
}
NETWORKS: tuple[str, ...] = ("MiniLM, 32 tokens", "BERT base, 128 tokens", "GPT-2, 128 tokens", "SmolLM2, 128 tokens")
NETWORKS += ("ResNet-50", "MobileNetV3", "ConvNeXt tiny", "ViT base")
GRAPH_OR_INDUCTOR, BACK_END = ("CUDA graph", "Inductor"), "ours, as a back end"
modules, steps = partial(against, "PyTorch models"), partial(against, "decode steps", GRAPH_OR_INDUCTOR, "ours")
PYTORCH = {
    "modules against the better rival": Ratio(modules(GRAPH_OR_INDUCTOR, "ours", NETWORKS), 1.5),
    "the worst module against the better rival": Ratio(modules(GRAPH_OR_INDUCTOR, "ours", NETWORKS, min), 1.1),
    "modules against a CUDA graph": Ratio(modules("CUDA graph", "ours", NETWORKS)),
    "the worst module at batch 32 against the better rival": Ratio(
        modules(GRAPH_OR_INDUCTOR, "ours", [f"{name}, batch 32" for name in NETWORKS], min), 0.95
    ),
    "the back end against Inductor": Ratio(modules("Inductor", BACK_END), 1.25),
    "the back end against Inductor, at worst": Ratio(modules("Inductor", BACK_END, summary=min), 1),
    "a cold compile against Inductor's": Ratio(against("cold compile, seconds", "Inductor", "ours"), 2),
    "a module's longest host time": Ratio(largest("a module's costs", "host time", NETWORKS), 15, is_cost=True),
    "the largest error, over PyTorch's": Ratio(largest("PyTorch models", "our error", NETWORKS), 2, is_cost=True),
}
STEP_TARGETS = {"135M": 2.5, "1B": 1.4} | {f"{size}, batch {n}": 1.35 for size in ("135M", "1B") for n in (4, 8)}
DECODE = {f"a step of {name} against the better rival": Ratio(steps([name]), x) for name, x in STEP_TARGETS.items()}
DECODE["a step of 1B with 8-bit weights against that rival in HALF"] = Ratio(narrow_step, 2)
EAGER_OR_COMPILED = ("PyTorch", "torch.compile")
SERVER = {
    "the server's median with one client, against the better rival": Ratio(
        against("server's median, ms", EAGER_OR_COMPILED, "ours", ["1"]), 1.3
    ),
    "the server's throughput with 32 clients, against the better rival": Ratio(
        against("server's time a request", EAGER_OR_COMPILED, "ours", ["32"]), 1
    ),
}
GROWTH = {
    "compiling 1,000 layers against 100": Ratio(against("compiling", "1,000 layers", "100 layers"), 12, is_cost=True),
    "describing a node among 10,000 against 100": Ratio(
        against("describing", "10,000 nodes", "100 nodes"), 2, is_cost=True
    ),
    "memory of plan.save, in constants": Ratio(largest("extra memory", "save", ["constants"]), 1.2, is_cost=True),
    "memory of Plan.load, in constants": Ratio(largest("extra memory", "load", ["constants"]), 1.2, is_cost=True),
    "memory of plan.to_bytes, in constants": Ratio(largest("extra memory", "to_bytes", ["constants"]), is_cost=True),
}
RIVALS, COPIES = EAGER_OR_COMPILED, ("copy", "copy by a kernel")
SIMPLEST = (
    "to channels-last",
    "mean of each channel",
    "GELU",
    "bias",
    "inference batch norm",
    "scaling by position",
    "GroupNorm and SiLU",
)
KERNELS = {
    "our kernels against torch.compile's": Ratio(against("kernels", "torch.compile", "ours"), 1.1),
    "our kernels against PyTorch's": Ratio(against("kernels", "PyTorch", "ours")),
    "our worst kernel against the better rival": Ratio(against("kernels", RIVALS, "ours", summary=min), 0.85),
    "our large kernels against a copy": Ratio(against("kernels", COPIES, "ours"), 0.85),
    "our worst large kernel against a copy": Ratio(against("kernels", COPIES, "ours", summary=min), 0.85),
    "most kernels in the first seven workloads": Ratio(largest("kernels", "our kernels", SIMPLEST), 2, is_cost=True),
    "a kernel's cold build against cuDNN's": Ratio(against("cold build", "cuDNN", "ours"), 3),
    "16 kernels in one graph against one at a time": Ratio(
        against("cold build", "ours, with a reduction", "ours, 16 of those in one graph")
    ),
}
CHECK = {
    "a cold build with the check, over one without": Ratio(against("the check", "checked", "unchecked"), 1.2, True),
    "the check's worst case": Ratio(against("the check", "checked", "unchecked", summary=max), 1.2, True),
}
RATIOS = CALLS | WITH_GPU_TIME | COMPAT | BUILDS | WHOLE_MODELS | PYTORCH | DECODE | SERVER | GROWTH | KERNELS | CHECK


def ratios_of(tables: Tables) -> dict[str, float]:
    values = {name: ratio.formula(tables) for name, ratio in RATIOS.items()}
    return {name: round(value, 2) for name, value in values.items() if value is not None}


def fallen(old: dict[str, float], new: dict[str, float]) -> list[str]:
    """The recorded ratios that are now much worse, or were not measured."""
    kept = [name for name in old if name in RATIOS]
    return [name for name in kept if name not in new or RATIOS[name].has_fallen(old[name], new[name])]
