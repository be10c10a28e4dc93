"""The conditions that a user sets on engines."""

from __future__ import annotations

from cudnn_fe._backend.arguments import natural
from cudnn_fe._backend.enums import BehaviorNote, KnobType, NumericalNote
from cudnn_fe._backend.errors import ArgumentTypeError
from cudnn_fe._cudnn import tf32

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

    from cudnn_fe._cudnn.engines import EngineConfig

Note = NumericalNote | BehaviorNote


def checked_knobs(knobs: Mapping[KnobType | int, int] | None) -> dict[KnobType | int, int]:
    if knobs is not None and not hasattr(knobs, "items"):
        raise ArgumentTypeError(f"knobs must map KnobType to int, not be {knobs!r:.60}")
    checked = {}
    for knob, value in (knobs or {}).items():
        name = knob if isinstance(knob, KnobType) else natural(knob, "a knob that is no KnobType", bits=31)
        checked[name] = natural(value, f"the knob {knob}", least=-(1 << 63))
    return checked


class Filters:
    __slots__ = ("barred_names", "barred_notes", "bars_tf32", "max_shared_memory", "max_workspace", "required_notes")

    def __init__(self) -> None:
        self.required_notes: set[Note] = set()
        self.barred_notes: set[Note] = set()
        self.barred_names: set[str] = set()
        self.max_workspace: int | None = None
        self.max_shared_memory: int | None = None
        self.bars_tf32 = False

    @property
    def allows_tf32(self) -> bool:
        return not self.bars_tf32 and tf32.NOTES.isdisjoint(self.barred_notes)

    def key(self) -> str:
        """Equal for equal filters, in any process; empty for none."""
        notes = self.required_notes, self.barred_notes
        if not (any(notes) or self.barred_names) and self.max_workspace is self.max_shared_memory is None:
            return " no TF32" * self.bars_tf32
        names = [sorted(note.name for note in group) for group in notes]
        return repr((names, sorted(self.barred_names), self.max_workspace, self.max_shared_memory, self.bars_tf32))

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
