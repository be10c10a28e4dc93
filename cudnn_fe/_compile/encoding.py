"""A compiled graph as plain data and blobs, and back."""

from __future__ import annotations

from cudnn_fe._backend.errors import Error, FileFormatError
from cudnn_fe._backend.library import cudnn_version, version_text
from cudnn_fe._compile.arguments import slots_of
from cudnn_fe._compile.compiled import CompiledGraph
from cudnn_fe._compile.container import NATURAL, require_form
from cudnn_fe._cudnn import engines
from cudnn_fe._cudnn.choice import NOTES, EngineChoice
from cudnn_fe._runtime.steps import ARGUMENT, DEVICE_DATA, HOST_DATA, WORKSPACE, Source, Step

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

    def blob(data: bytes) -> int:
        blobs.append(data)
        return len(blobs) - 1

    def stored(kind: str, datum: Any) -> Any:
        return (
            blob(datum) if kind in (HOST_DATA, DEVICE_DATA) else names[datum] if names and kind == ARGUMENT else datum
        )

    plans = {
        plan: blob(engines.serialize(plan)) for plan in dict.fromkeys(step.code for step in compiled.step_graph.steps)
    }
    steps = [
        {name: getattr(step, name) for name in ("workspace_offset", "after", "overrides")}
        | choice.to_dict()
        | {"plan": plans[step.code], "sources": [(u, kind, stored(kind, x), at) for u, kind, x, at in step.sources]}
        for step, choice in zip(compiled.step_graph.steps, compiled.choices, strict=True)
    ]
    built_for = {"gpu": placed.gpu, "cudnn": cudnn_version()}
    return built_for | {
        "workspace_size": compiled.step_graph.workspace_size,
        "steps": steps,
        "details": compiled.details,
    }


def decode(
    placed: PlacedGraph, data: dict[str, Any], blobs: list[bytes], names: Sequence[int] | None = None
) -> CompiledGraph:
    """The reverse of `encode`. cuDNN sees no byte unless the build is for this GPU and this version."""
    if problem := mismatch(placed, data):
        raise FileFormatError(f"the plan {problem}")
    positions = {name: index for index, name in enumerate(names or range(len(placed.arguments)))}
    _require_build(data, len(placed.definition.nodes), len(blobs))
    slots, workspace_size = slots_of(placed), data["workspace_size"]

    def source(uid: int, kind: str, datum: Any, offset: int) -> Source:
        size = workspace_size
        if kind == ARGUMENT:
            size = slots[datum := positions[datum]].size
        elif kind != WORKSPACE:
            size = len(datum := blobs[datum])
        if offset > size:
            raise ValueError(f"uid {uid} starts {offset} bytes into {kind} of {size}")
        return Source(uid, kind, datum, offset)

    try:
        plans = {x: engines.deserialize(blobs[x], placed.where) for x in {step["plan"] for step in data["steps"]}}
        steps = [
            Step(
                plans[step["plan"]],
                [source(*entry) for entry in step["sources"]],
                step["workspace_offset"],
                step["after"],
                step["overrides"],
            )
            for step in data["steps"]
        ]
        # Whatever the header says, no step may reach beyond the workspace.
        needed = max([workspace_size, *(x.workspace_offset + engines.workspace_size(x.code) for x in steps)])
        return CompiledGraph(
            placed, steps, needed, [EngineChoice.from_dict(step) for step in data["steps"]], data["details"]
        )
    except Error as error:
        raise FileFormatError(f"cuDNN cannot load the plan: {error}") from error
    except (LookupError, ValueError, OverflowError) as error:
        raise FileFormatError(f"the plan's description is malformed: {error!r}") from error


def _require_build(data: dict[str, Any], node_count: int, blob_count: int) -> None:
    step = CHOICE | {
        "plan": range(blob_count),
        "sources": [(NATURAL, {ARGUMENT, HOST_DATA, DEVICE_DATA, WORKSPACE}, NATURAL, NATURAL)],
        "workspace_offset": NATURAL,
        "after": [NATURAL],
        "overrides": [(NATURAL, [NATURAL], [NATURAL])],
    }
    require_form(data, {"workspace_size": NATURAL, "steps": [step], "details": dict})
    if not data["steps"]:
        raise FileFormatError("the plan file is malformed: it has no steps")
    if len(data["steps"]) != 1 or "parts" in data["details"]:
        part = {"operations": [(range(node_count), str)], "stored": [(str, NATURAL, NATURAL)], "scratch": NATURAL}
        require_form(data, {"details": {"parts": (part,) * len(data["steps"])}})


def mismatch(placed: PlacedGraph, data: dict[str, Any]) -> str | None:
    """Why a stored build cannot serve here, if it cannot."""
    if data.get("gpu") != placed.gpu:
        return f"was built for {data.get('gpu')}, but this is {placed.gpu}"
    if (version := data.get("cudnn")) != cudnn_version():
        built_with = version_text(version) if isinstance(version, int) and 0 < version < 1 << 30 else repr(version)
        return f"was built with cuDNN {built_with}, but this is {version_text(cudnn_version())}"
    return None
