"""A finished build: a program, and the engine of each of its steps. It can be written down and read back."""

from __future__ import annotations

from cudnn_fe._backend.enums import BehaviorNote, KnobType, NumericalNote
from cudnn_fe._backend.errors import Error, FileFormatError
from cudnn_fe._backend.library import cudnn_version, version_text
from cudnn_fe._plans import engines
from cudnn_fe._plans.container import NATURAL, require_form
from cudnn_fe._runtime.program import ARGUMENT, DEVICE_DATA, HOST_DATA, WORKSPACE, Program, Step
from cudnn_fe._runtime.replay import Template

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

    from cudnn_fe._plans.filters import Note
    from cudnn_fe._plans.job import Job

_NOTES: dict[str, Note] = {**NumericalNote.__members__, **BehaviorNote.__members__}
_INT32, _INT64 = range(1 << 31), range(-(1 << 63), 1 << 63)
BUILT_FOR = {"gpu": str, "cudnn": _INT32}
CHOICE = {"engine": NATURAL, "knobs": [(_INT32, _INT64)], "notes": [set(_NOTES)]}


class Choice:
    """An engine and its knobs, apart from the descriptors that found them."""

    __slots__ = ("engine", "knobs", "notes")

    def __init__(self, engine: int, knobs: dict[KnobType | int, int], notes: frozenset[Note]) -> None:
        self.engine, self.knobs, self.notes = engine, knobs, notes

    @property
    def name(self) -> str:
        return f"eng{self.engine}" + "".join(f"_k{number}={value}" for number, value in self._numbered())

    def _numbered(self) -> list[tuple[int, int]]:
        return [(knob if isinstance(knob, int) else knob.value, value) for knob, value in self.knobs.items()]

    def to_dict(self) -> dict[str, Any]:
        return {"engine": self.engine, "knobs": self._numbered(), "notes": sorted(note.name for note in self.notes)}

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Choice:
        knobs = {engines.knob_type(number): value for number, value in data["knobs"]}
        return cls(data["engine"], knobs, frozenset(_NOTES[name] for name in data["notes"]))


class Build:
    """What the caches hold. It has no names and no constants' arrays, so any graph with its key may use it.

    `details` is plain data about how it came to be, which is stored with it. `kernels`, which is not, lets it
    serve other shapes.
    """

    __slots__ = ("choices", "details", "kernels", "program", "template")

    def __init__(
        self,
        job: Job,
        steps: Sequence[Step],
        workspace_size: int,
        choices: Sequence[Choice],
        details: dict[str, Any] | None = None,
        kernels: engines.KernelCache | None = None,
    ) -> None:
        self.kernels = kernels
        self.program = Program(job.device, job.slots(), tuple(steps), workspace_size)
        self.template = Template(self.program)
        self.choices, self.details = tuple(choices), details or {}

    def encode(self, job: Job, blobs: list[bytes], names: Sequence[int] | None = None) -> dict[str, Any]:
        """Plain data that refers to `blobs`, which this adds to. An argument goes by its entry in `names`."""

        def blob(data: bytes) -> int:
            blobs.append(data)
            return len(blobs) - 1

        def stored(kind: str, datum: Any) -> Any:
            return (
                blob(datum)
                if kind in (HOST_DATA, DEVICE_DATA)
                else names[datum]
                if names and kind == ARGUMENT
                else datum
            )

        plans = {
            plan: blob(engines.serialize(plan)) for plan in dict.fromkeys(step.plan for step in self.program.steps)
        }
        steps = [
            step._asdict()
            | choice.to_dict()
            | {"plan": plans[step.plan], "sources": [(u, kind, stored(kind, x), at) for u, kind, x, at in step.sources]}
            for step, choice in zip(self.program.steps, self.choices, strict=True)
        ]
        built_for = {"gpu": job.gpu, "cudnn": cudnn_version()}
        return built_for | {"workspace_size": self.program.workspace_size, "steps": steps, "details": self.details}

    @classmethod
    def decode(cls, job: Job, data: dict[str, Any], blobs: list[bytes], names: Sequence[int] | None = None) -> Build:
        """The reverse of `encode`. cuDNN sees no byte unless the build is for this GPU and this version."""
        if problem := mismatch(job, data):
            raise FileFormatError(f"the plan {problem}")
        positions = {name: index for index, name in enumerate(names or range(len(job.arguments)))}
        _require_build(data, len(job.graph._nodes), len(blobs))
        slots, workspace_size = job.slots(), data["workspace_size"]

        def source(uid: int, kind: str, datum: Any, offset: int) -> tuple[int, str, Any, int]:
            size = workspace_size
            if kind == ARGUMENT:
                size = slots[datum := positions[datum]].size
            elif kind != WORKSPACE:
                size = len(datum := blobs[datum])
            if offset > size:
                raise ValueError(f"uid {uid} starts {offset} bytes into {kind} of {size}")
            return uid, kind, datum, offset

        try:
            plans = {x: engines.deserialize(blobs[x], job.where) for x in {step["plan"] for step in data["steps"]}}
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
            needed = max([workspace_size, *(x.workspace_offset + engines.workspace_size(x.plan) for x in steps)])
            return cls(job, steps, needed, [Choice.from_dict(step) for step in data["steps"]], data["details"])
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


def mismatch(job: Job, data: dict[str, Any]) -> str | None:
    """Why a stored build cannot serve here, if it cannot."""
    if data.get("gpu") != job.gpu:
        return f"was built for {data.get('gpu')}, but this is {job.gpu}"
    if (version := data.get("cudnn")) != cudnn_version():
        built_with = version_text(version) if isinstance(version, int) and 0 < version < 1 << 30 else repr(version)
        return f"was built with cuDNN {built_with}, but this is {version_text(cudnn_version())}"
    return None
