"""An engine and its knobs, apart from the descriptors that found them."""

from __future__ import annotations

from cudnn_fe._backend.enums import BehaviorNote, KnobType, NumericalNote
from cudnn_fe._cudnn import engines

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from cudnn_fe._cudnn.filters import Note


NOTES: dict[str, Note] = {**NumericalNote.__members__, **BehaviorNote.__members__}


class EngineChoice:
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
    def from_dict(cls, data: dict[str, Any]) -> EngineChoice:
        knobs = {engines.knob_type(number): value for number, value in data["knobs"]}
        return cls(data["engine"], knobs, frozenset(NOTES[name] for name in data["notes"]))
