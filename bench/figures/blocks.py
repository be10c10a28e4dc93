"""Each block of figures in the README and the manual, as a function of the record. It is empty if that lacks them."""

from collections.abc import Callable, Iterable

from figures import ratios
from figures.markdown import number, table, target
from figures.ratios import RATIOS, Row, Tables, row
from figures.record import Record

Block = Callable[[Record], str]
Line = tuple[str, str, str]  # a label, a table and a way
MILLISECONDS = 1e3


def all_tables(record: Record) -> Tables:
    return {name: ways for part in record.values() for name, ways in part.tables.items()}


def all_ratios(record: Record) -> dict[str, float]:
    return {name: value for part in record.values() for name, value in part.ratios.items()}


def ways(name: str, labels: dict[str, str]) -> list[Line]:
    return [(label, name, way) for way, label in labels.items()]


def grid(corner: str, *sides: list[Line], unit: float = 1) -> Block:
    """A row for each line, and a column for each workload. Several sides share their cells, as "first / second"."""

    def block(record: Record) -> str:
        tables = all_tables(record)
        rows = {lines[0][0]: [row(tables, name, way) for _, name, way in lines] for lines in zip(*sides, strict=True)}
        workloads = list(dict.fromkeys(workload for sides in rows.values() for workload in sides[0]))
        cells = [
            [label, *(" / ".join(number(side[x] / unit) for side in sides if x in side) for x in workloads)]
            for label, sides in rows.items()
            if any(sides)
        ]
        return table([corner, *workloads], cells) if cells else ""

    return block


def ratio_table(names: Iterable[str]) -> Block:
    def block(record: Record) -> str:
        values = all_ratios(record)
        rows = [[name, number(values[name]), target(RATIOS[name], values[name])] for name in names if name in values]
        return table(["Ratio", "Measured", "Target"], rows) if rows else ""

    return block


def together(*blocks: Block) -> Block:
    return lambda record: "\n\n".join(text for block in blocks if (text := block(record)))


def origins(record: Record) -> str:
    """Parts that were measured together share a row."""
    groups: dict[tuple[str, ...], list[str]] = {}
    for name, part in record.items():
        facts = dict(part.origin)
        cells = [facts.pop(fact) for fact in ("commit", "date", "GPU")]
        note = facts.pop("note", "") if part.is_complete else "Some of its tests failed or were left out."
        rest = ", ".join(f"{fact} {value}" for fact, value in facts.items())
        groups.setdefault((*cells, f"{rest}. {note}".strip()), []).append(name)
    rows = [[", ".join(names), *cells] for cells, names in groups.items()]
    return table(["Parts", "Commit", "Date", "GPU", "Measured with"], rows)


HEADLINES = {
    "PyTorch models, against the better of a CUDA graph and Inductor": ["modules against the better rival"],
    "a language model's step, against the same": [f"a step of {x} against the better rival" for x in ("135M", "1B")],
    "the host's time for `call.launch()`, against the peer": ["bound.launch() against the peer"],
    "for `plan.execute`, with new arrays or the same ones": [
        "plan.execute, rotating, against the peer",
        "plan.execute against the peer",
    ],
    "for the peer's own calls, unchanged": [name for name in ratios.COMPAT if name.startswith("compat")],
    "building a graph again in a new process, against the peer": ["building in a new process against the peer"],
    "ResNet-18 and MiniLM, against PyTorch with a CUDA graph": [x for x in ratios.WHOLE_MODELS if "graph" in x],
    "the GPU's time for our own kernels, against `torch.compile`": ["our kernels against torch.compile's"],
}


def headlines(record: Record) -> str:
    values, rows = all_ratios(record), []
    for label, names in HEADLINES.items():
        if ordered := sorted(values[name] for name in names if name in values):
            ends = dict.fromkeys(f"{value:.1f}x" for value in (ordered[0], ordered[-1]))
            rows.append([label, " to ".join(ends)])
    return table([f"On an {record['calls'].origin['GPU']}", "Faster by"], rows)


def kernels(record: Record) -> str:
    tables = all_tables(record)
    columns = {
        "Megabytes": row(tables, "kernels", "megabytes"),
        "Our kernels": row(tables, "kernels", "our kernels"),
        "Ours": row(tables, "kernels", "ours"),
        "PyTorch": row(tables, "kernels", "PyTorch"),
        "`torch.compile`": row(tables, "kernels", "torch.compile"),
        "Against the better": ratios.speedups(tables, "kernels", ratios.RIVALS, "ours"),
        "Against a copy": ratios.speedups(tables, "kernels", ratios.COPIES, "ours"),
    }
    return _by_columns("Workload", columns, columns["Ours"])


def _by_columns(corner: str, columns: dict[str, Row], workloads: Iterable[str]) -> str:
    rows = [[name, *(number(column.get(name)) for column in columns.values())] for name in workloads]
    return table([corner, *columns], rows) if rows else ""


def by_workload(corner: str, lines: list[Line]) -> Block:
    """A row for each workload, and a column for each line that was measured."""

    def block(record: Record) -> str:
        columns = {label: found for label, name, way in lines if (found := row(all_tables(record), name, way))}
        return _by_columns(corner, columns, dict.fromkeys(name for column in columns.values() for name in column))

    return block


HOST_TIME = {
    "PyTorch": "PyTorch's operations",
    "peer": "peer",
    "peer, rotating": "peer, rotating",
    "cudnnBackendExecute": "`cudnnBackendExecute`, from C",
    "cuGraphLaunch": "`cuGraphLaunch`, from C",
    "launch": "`launch`",
    "execute": "`execute`",
    "execute, rotating": "`execute`, rotating",
    "execute, addresses": "`execute`, integer addresses",
    "execute, rotating addresses": "`execute`, rotating addresses",
    "execute, CuPy": "`execute`, CuPy arrays",
    "allocation": "PyTorch's allocation of the output",
    "call": "calling the plan, which allocates",
    "jit": "a `jit` function",
}
FORMS = {"dict": "`execute(dict)`", "tensor_uids": "`tensor_uids=`", "tensor_uids, rotating": "the same, rotating"}
DEFINING = {"peer": "peer", "ours": "cudnn_fe", "ours, with operators": "cudnn_fe, with operators"}
NEW_LENGTH = {"compile": "`compile`", "with_shapes": "`with_shapes`", "jit": "`jit`"}
IMPORTS = {"peer": "peer", "ours": "cudnn_fe", "ours, and a first Graph": "cudnn_fe, and a first `Graph`"}
MODEL_WAYS = {
    "ours": "cudnn_fe",
    "PyTorch": "PyTorch, eager",
    "PyTorch, CUDA graph": "PyTorch, with a CUDA graph",
    "torch.compile": "`torch.compile`, reduce-overhead",
}
MODEL_HOST_TIME = {"execute": "host time of `execute`", "execute, new arrays": "host time of `execute`, new arrays"}
MODULE_WAYS = {"ours": "cudnn_fe", ratios.BACK_END: "as a back end", "CUDA graph": "CUDA graph", "Inductor": "Inductor"}
MODULE_WAYS |= {"our error": "Our error, over PyTorch's"}
MODULE_COSTS = ways("cold compile, seconds", {"ours": "Our cold compile, s", "Inductor": "Inductor's, s"})
MODULE_COSTS += ways("a module's costs", {"load": "`load`, microseconds", "host time": "A call's host time"})
WRITERS = {"ours": "cudnn_fe", "transformers": "transformers' `generate`"}
LAYERS = {x: x for x in ("100 layers", "1,000 layers")}
NODES = {x: x for x in ("10 nodes", "100 nodes", "1,000 nodes", "10,000 nodes")}
COLD_BUILDS = {x: x for x in ("cuDNN", "ours", "ours, with a reduction", "ours, 16 of those in one graph")}
SERVER = ("median, ms", "99th percentile, ms", "requests a second", "start, s")


def single_calls(statistic: str) -> list[Line]:
    return [
        (HOST_TIME[way] + suffix, f"single calls, {company}", f"{way}, {statistic}")
        for company, suffix in [("alone", ""), ("beside a busy thread", "; busy")]
        for way in ("peer", "launch", "execute", "execute, rotating")
    ]


def server(way: str) -> list[Line]:
    return [(figure, f"server's {figure}", way) for figure in SERVER]


def drop_in(library: str) -> list[Line]:
    return [(label, "drop-in", f"{library}, {form}") for form, label in FORMS.items()]


def builds(way: str) -> list[Line]:
    return [
        ("a first build", "first build", way),
        ("another thread's longest stall meanwhile", "first build", f"{way}, longest stall of another thread"),
        ("in a new process", "build in a new process", way),
        ("again, in the same process", "build again", way),
    ]


BLOCKS: dict[str, Block] = {
    "headlines": headlines,
    "origins": origins,
    "host time": together(grid("Microseconds", ways("host time", HOST_TIME)), ratio_table(ratios.CALLS)),
    "single calls": grid("Median / 99th percentile", single_calls("median"), single_calls("99th percentile")),
    "with GPU time": together(
        grid("Microseconds", ways("with GPU time", {"PyTorch": "PyTorch", "peer": "peer", "execute": "`execute`"})),
        ratio_table(ratios.WITH_GPU_TIME),
    ),
    "compat": together(
        grid("Peer / compat, microseconds", drop_in("peer"), drop_in("compat")),
        grid("FlashInfer's decode, microseconds", ways("FlashInfer's decode", {"peer": "peer", "compat": "compat"})),
        ratio_table(ratios.COMPAT),
    ),
    "builds": together(
        grid("Defining and validating, microseconds", ways("defining and validating", DEFINING)),
        grid("Peer / cudnn_fe, milliseconds", builds("peer"), builds("ours"), unit=MILLISECONDS),
        grid("A new length, milliseconds", ways("a new length", NEW_LENGTH), unit=MILLISECONDS),
        grid("Milliseconds", ways("import", IMPORTS), unit=MILLISECONDS),
        ratio_table(ratios.BUILDS),
    ),
    "check": together(
        grid("Milliseconds", ways("the check", {x: x for x in ("unchecked", "checked")}), unit=MILLISECONDS),
        ratio_table(ratios.CHECK),
    ),
    "models": together(
        grid("Microseconds", ways("call and wait", MODEL_WAYS) + ways("a model's host time", MODEL_HOST_TIME)),
        ratio_table(ratios.WHOLE_MODELS),
    ),
    "pytorch": together(
        by_workload("Microseconds", ways("PyTorch models", MODULE_WAYS)),
        by_workload("Costs", MODULE_COSTS),
        ratio_table(ratios.PYTORCH),
    ),
    "decode": together(by_workload("Microseconds", ways("decode steps", MODULE_WAYS)), ratio_table(ratios.DECODE)),
    "generating": together(
        grid("Microseconds", ways("generating", WRITERS)), grid("", ways("tokens a second", WRITERS))
    ),
    "server": together(
        grid("Ours / PyTorch / `torch.compile`, by clients", *map(server, ("ours", "PyTorch", "torch.compile"))),
        ratio_table(ratios.SERVER),
    ),
    "cluster": grid("A request, milliseconds", ways("a request, ms", {x: x for x in ("alone", "through Ray")})),
    "growth": together(
        grid("Compiling, milliseconds", ways("compiling", LAYERS), unit=MILLISECONDS),
        grid("Describing, microseconds", ways("describing", NODES)),
        ratio_table(ratios.GROWTH),
    ),
    "kernels": together(
        kernels,
        grid("A cold build, milliseconds", ways("cold build", COLD_BUILDS), unit=MILLISECONDS),
        ratio_table(ratios.KERNELS),
    ),
}
