"""The conditions that a user sets on engines."""

from __future__ import annotations

from cudnn_fe._backend.enums import BehaviorNote, KnobType, NumericalNote
from cudnn_fe._backend.errors import ArgumentTypeError, InvalidGraphError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping
    from typing import TypeVar

    from cudnn_fe._plans.engines import EngineConfig

    T = TypeVar("T")

Note = NumericalNote | BehaviorNote


def list_of(values: Iterable[T], kinds: tuple[type, ...], what: str) -> list[T]:
    wanted = " or ".join(kind.__name__ for kind in kinds)
    if isinstance(values, (str, bytes)) or not hasattr(values, "__iter__"):
        raise ArgumentTypeError(f"{what} must be a list of {wanted}, not {type(values).__name__} {values!r:.60}")
    listed = []
    for value in values:
        if not isinstance(value, kinds):
            raise ArgumentTypeError(f"{what} must hold {wanted}, not {type(value).__name__} {value!r:.60}")
        listed.append(value)
    return listed


def natural(value: object, what: str, least: int = 0, bits: int = 63) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise ArgumentTypeError(f"{what} must be an integer, not {type(value).__name__} {value!r:.60}")
    number = int(value.__index__())
    if not least <= number < 1 << bits:
        raise InvalidGraphError(f"{what} must lie between {least} and {(1 << bits) - 1}")
    return number


def checked_knobs(knobs: Mapping[KnobType | int, int] | None) -> dict[KnobType | int, int]:
    if knobs is not None and not hasattr(knobs, "items"):
        raise ArgumentTypeError(f"knobs must map KnobType to int, not be {knobs!r:.60}")
    checked = {}
    for knob, value in (knobs or {}).items():
        name = knob if isinstance(knob, KnobType) else natural(knob, "a knob that is no KnobType", bits=31)
        checked[name] = natural(value, f"the knob {knob}", least=-(1 << 63))
    return checked


class Filters:
    __slots__ = ("barred_names", "barred_notes", "max_shared_memory", "max_workspace", "required_notes")

    def __init__(self) -> None:
        self.required_notes: set[Note] = set()
        self.barred_notes: set[Note] = set()
        self.barred_names: set[str] = set()
        self.max_workspace: int | None = None
        self.max_shared_memory: int | None = None

    def key(self) -> str:
        """Equal for equal filters, in any process; empty for none."""
        notes = self.required_notes, self.barred_notes
        if not (any(notes) or self.barred_names) and self.max_workspace is self.max_shared_memory is None:
            return ""
        names = [sorted(note.name for note in group) for group in notes]
        return repr((names, sorted(self.barred_names), self.max_workspace, self.max_shared_memory))

    def objection(self, config: EngineConfig) -> str | None:
        """Why a configuration may not be used, if it may not."""
        if missing := self.required_notes - config.notes:
            return f"it lacks the selected note {min(note.name for note in missing)}"
        if barred := self.barred_notes & config.notes:
            return f"it has the deselected note {min(note.name for note in barred)}"
        for name in self.barred_names:
            # "eng1" names engine 1, and not engines 10 to 19.
            if name in config.name and (not name.removeprefix("eng").isdigit() or f"{name}_" in f"{config.name}_"):
                return f"{name!r} is deselected"
        if self.max_shared_memory is not None and (used := config.shared_memory() or 0) > self.max_shared_memory:
            return f"it needs {used} bytes of shared memory, and the limit is {self.max_shared_memory}"
        return None if self.max_workspace is None else self.workspace_objection(config.workspace_size() or 0)

    def workspace_objection(self, size: int) -> str | None:
        if self.max_workspace is not None and size > self.max_workspace:
            return f"it needs {size} bytes of workspace, and the limit is {self.max_workspace}"
        return None
