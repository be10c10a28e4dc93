"""A compiled graph as plain data and blobs, and back."""

from __future__ import annotations

from cudnn_fe._backend.errors import Error, FileFormatError
from cudnn_fe._backend.library import cudnn_cuda_major, cudnn_version, version_text
from cudnn_fe._compile.arguments import slots_of
from cudnn_fe._compile.compiled import CompiledGraph, Filling, KernelChoice
from cudnn_fe._compile.container import NATURAL, require_form
from cudnn_fe._cudnn import engines
from cudnn_fe._cudnn.choice import NOTES, EngineChoice
from cudnn_fe._runtime.modules import Module
from cudnn_fe._runtime.steps import ARGUMENT, DEVICE_DATA, FOLDED, HOST_DATA, WORKSPACE, Source, Step

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

    from cudnn_fe._graph.placed import PlacedGraph

_INT32, _INT64 = range(1 << 31), range(-(1 << 63), 1 << 63)
BUILT_FOR = {"gpu": str, "cudnn": _INT32}
CHOICE = {"engine": NATURAL, "knobs": [(_INT32, _INT64)], "notes": [set(NOTES)]}


def encode(
    compiled: CompiledGraph, placed: PlacedGraph, blobs: list[Any], names: Sequence[int] | None = None
) -> dict[str, Any]:
    """Plain data that refers to `blobs`, which this adds to. An argument goes by its entry in `names`."""
    codes: dict[object, dict[str, Any]] = {}

    def blob(data: bytes) -> int:
        blobs.append(data)
        return len(blobs) - 1

    def stored(kind: str, datum: Any) -> Any:
        return (
            blob(datum) if kind in (HOST_DATA, DEVICE_DATA) else names[datum] if names and kind == ARGUMENT else datum
        )

    def encoded(step: Step, choice: EngineChoice | KernelChoice) -> dict[str, Any]:
        code = step.code
        if code not in codes and isinstance(choice, KernelChoice):
            codes[code] = {"module": blob(code.image), "launches": code.launches, "text": blob(choice.source.encode())}
        elif code not in codes:
            codes[code] = {"plan": blob(engines.serialize(code))}
        plain = "workspace_offset", "after", "overrides", "is_fenced"
        data = {name: getattr(step, name) for name in plain} | codes[code]
        data["sources"] = [(uid, kind, stored(kind, datum), offset) for uid, kind, datum, offset in step.sources]
        return data if isinstance(choice, KernelChoice) else data | choice.to_dict()

    def steps_of(build: CompiledGraph) -> dict[str, Any]:
        steps = list(map(encoded, build.step_graph.steps, build.choices))
        return {"workspace_size": build.workspace_size, "steps": steps, "details": build.details}

    data = {"gpu": placed.gpu, "cudnn": cudnn_version(), "cuda": cudnn_cuda_major()} | steps_of(compiled)
    if compiled.filling:
        data["filling"] = encoded(compiled.filling.step, compiled.filling.choice)
    if compiled.setup:
        data["setup"] = steps_of(compiled.setup) | {"folded_size": compiled.folded_size}
    return data


def decode(
    placed: PlacedGraph, data: dict[str, Any], blobs: list[bytes], names: Sequence[int] | None = None
) -> CompiledGraph:
    """The reverse of `encode`. cuDNN and the driver see no byte unless the build is for this GPU and this version."""
    if problem := mismatch(placed, data):
        raise FileFormatError(f"the plan {problem}")
    setup = data.get("setup")
    _require_steps(data, len(placed.definition.nodes), len(blobs), "header")
    if setup is not None:
        require_form(setup, {"folded_size": NATURAL[1:]}, "header.setup")
        _require_steps(setup, len(placed.definition.nodes), len(blobs), "header.setup")
    decoder = _Decoder(placed, blobs, names, setup["folded_size"] if setup else 0)
    try:
        return decoder.compiled(data, decoder.compiled(setup, None) if setup else None)
    except FileFormatError:
        raise
    except Error as error:
        raise FileFormatError(f"cuDNN or the driver cannot load the plan: {error}") from error
    except (LookupError, ValueError, OverflowError) as error:
        raise FileFormatError(f"the plan's description is malformed: {error!r}") from error


class _Decoder:
    def __init__(self, placed: PlacedGraph, blobs: list[bytes], names: Sequence[int] | None, folded_size: int) -> None:
        self.placed, self.blobs, self.slots, self.folded_size = placed, blobs, slots_of(placed), folded_size
        self.positions = {name: index for index, name in enumerate(names or range(len(placed.arguments)))}
        self.codes: dict[str, Any] = {}

    def compiled(self, data: dict[str, Any], setup: CompiledGraph | None) -> CompiledGraph:
        size = needed = data["workspace_size"]
        steps: list[Step] = []
        choices: list[EngineChoice | KernelChoice] = []
        for entry in data["steps"]:
            steps.append(self.step(entry, size))
            if "module" in entry:
                choices.append(self.kernel_choice(entry))
            else:
                choices.append(EngineChoice.from_dict(entry))
                # Whatever the header says, no step may reach beyond the workspace.
                needed = max(needed, entry["workspace_offset"] + engines.workspace_size(steps[-1].code))
        compiled = CompiledGraph(self.placed, steps, needed, choices, data["details"], None, self.folded_size, setup)
        last = data.get("filling")
        return compiled.ending_with(last and Filling(self.step(last, size), self.kernel_choice(last)))

    def step(self, entry: dict[str, Any], workspace_size: int) -> Step:
        sources = [self.source(workspace_size, *source) for source in entry["sources"]]
        order = entry["after"], entry["overrides"], bool(entry.get("is_fenced"))  # version 1 does not say
        return Step(self.code(entry), sources, entry["workspace_offset"], *order)

    def kernel_choice(self, entry: dict[str, Any]) -> KernelChoice:
        return KernelChoice(self.blobs[entry["text"]].decode())

    def code(self, entry: dict[str, Any]) -> Any:
        key = repr([entry.get(name) for name in ("plan", "module", "launches")])
        if key not in self.codes and "module" in entry:
            self.codes[key] = Module(self.placed.device, self.blobs[entry["module"]], tuple(entry["launches"]))
        elif key not in self.codes:
            self.codes[key] = engines.deserialize(self.blobs[entry["plan"]], self.placed.where)
        return self.codes[key]

    def source(self, size: int, uid: int, kind: str, datum: Any, offset: int) -> Source:
        """`size` is that of the workspace."""
        if kind == ARGUMENT:
            size = self.slots[datum := self.positions[datum]].size
        elif kind == FOLDED:
            size = self.folded_size - 1
        elif kind != WORKSPACE:
            size = len(datum := self.blobs[datum])
        if offset > size:
            raise ValueError(f"uid {uid} starts {offset} bytes into {kind} of {size}")
        return Source(uid, kind, datum, offset)


def _require_steps(data: dict[str, Any], node_count: int, blob_count: int, place: str) -> None:
    step = {
        "sources": [(NATURAL, {ARGUMENT, HOST_DATA, DEVICE_DATA, WORKSPACE, FOLDED}, NATURAL, NATURAL)],
        "workspace_offset": NATURAL,
        "after": [NATURAL],
        "overrides": [(NATURAL, [NATURAL], [NATURAL])],
    }
    launch = (str, (_INT32,) * 3, (_INT32,) * 3, _INT32, _INT32)
    of_ours = {"module": range(blob_count), "launches": [launch], "text": range(blob_count)}
    require_form(data, {"workspace_size": NATURAL, "steps": [step], "details": dict}, place)
    if not data["steps"]:
        raise FileFormatError("the plan file is malformed: it has no steps")
    for index, entry in enumerate(data["steps"]):
        form = of_ours if "module" in entry else CHOICE | {"plan": range(blob_count)}
        require_form(entry, form, f"{place}.steps[{index}]")
    if "filling" in data:
        require_form(data, {"filling": step | of_ours}, place)
    if len(data["steps"]) != 1 or "parts" in data["details"]:
        part = {"operations": [(range(node_count), str)], "stored": [(str, NATURAL, NATURAL)], "scratch": NATURAL}
        require_form(data, {"details": {"parts": (part,) * len(data["steps"])}}, place)


def mismatch(placed: PlacedGraph, data: dict[str, Any]) -> str | None:
    """Why a stored build cannot serve here, if it cannot."""
    if data.get("gpu") != placed.gpu:
        return f"was built for {data.get('gpu')}, but this is {placed.gpu}"
    if (version := data.get("cudnn")) != cudnn_version():
        built_with = version_text(version) if isinstance(version, int) and 0 < version < 1 << 30 else repr(version)
        return f"was built with cuDNN {built_with}, but this is {version_text(cudnn_version())}"
    if (cuda := data.get("cuda", cudnn_cuda_major())) != cudnn_cuda_major():  # version 1 does not say
        return f"was built with CUDA {cuda!r:.20}, but this cuDNN is for CUDA {cudnn_cuda_major()}"
    return None
