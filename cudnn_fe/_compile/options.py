"""The user's wishes about how a graph is compiled."""

from __future__ import annotations

from cudnn_fe._backend.arguments import list_of, natural
from cudnn_fe._backend.enums import BehaviorNote, HeurMode, NumericalNote
from cudnn_fe._backend.errors import ArgumentTypeError, InvalidGraphError
from cudnn_fe._cudnn.filters import Filters, checked_knobs

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping, Sequence
    from typing import Any

    from cudnn_fe._backend.enums import KnobType
    from cudnn_fe._cudnn.filters import Note
    from cudnn_fe._graph.tensor import Tensor_attributes


DEFAULT_HEURISTICS = (HeurMode.A, HeurMode.FALLBACK)


class CompileOptions:
    """How an engine is chosen: by heuristics and filters, by name, or by measuring."""

    def __init__(
        self,
        modes: Sequence[HeurMode] = DEFAULT_HEURISTICS,
        filters: Filters | None = None,
        engine: int | None = None,
        knobs: dict[KnobType | int, int] | None = None,
        autotune: bool = False,
        samples: Mapping[Tensor_attributes, Any] | None = None,
        single_fusion: bool = False,
        check: bool | None = None,
    ) -> None:
        self.modes, self.filters, self.engine, self.knobs = modes, filters or Filters(), engine, knobs or {}
        self.autotune, self.samples, self.single_fusion = autotune, samples or {}, single_fusion
        self.check = check

    def key(self) -> str:
        if self.engine is None:
            choice = " ".join([mode._name_ for mode in self.modes]) + " autotune" * self.autotune
        else:
            choice = f"{self.engine} {sorted((getattr(knob, 'value', knob), x) for knob, x in self.knobs.items())}"
        return choice + self.filters.key()


def checked_options(
    heuristics: Iterable[HeurMode] = DEFAULT_HEURISTICS,
    select_notes: Iterable[Note] = (),
    deselect_notes: Iterable[Note] = (),
    deselect_engines: Iterable[str] = (),
    max_workspace: int | None = None,
    max_shared_memory: int | None = None,
    engine: int | None = None,
    knobs: Mapping[KnobType | int, int] | None = None,
    autotune: bool = False,
    samples: Mapping[Tensor_attributes, Any] | None = None,
    single_fusion: bool = False,
    check: bool | None = None,
    allow_tf32: bool = True,
    **unknown: object,
) -> CompileOptions:
    if unknown:
        raise ArgumentTypeError(f"compile has no option {min(unknown)!r}")
    filters = Filters()
    filters.bars_tf32 = not allow_tf32
    filters.required_notes.update(list_of(select_notes, (NumericalNote, BehaviorNote), "select_notes"))
    filters.barred_notes.update(list_of(deselect_notes, (NumericalNote, BehaviorNote), "deselect_notes"))
    filters.barred_names.update(list_of(deselect_engines, (str,), "deselect_engines"))
    if max_workspace is not None:
        filters.max_workspace = natural(max_workspace, "max_workspace")
    if max_shared_memory is not None:
        filters.max_shared_memory = natural(max_shared_memory, "max_shared_memory")
    if engine is None and checked_knobs(knobs):
        raise InvalidGraphError("knobs belong to one engine, so they need engine= too")
    if engine is not None and autotune:
        raise InvalidGraphError("engine= leaves autotune nothing to choose")
    if samples is not None and not hasattr(samples, "items"):
        raise ArgumentTypeError(f"samples must map tensors to arrays, not be {samples!r:.60}")
    engine = None if engine is None else natural(engine, "an engine's index")
    modes = list_of(heuristics, (HeurMode,), "heuristics")
    knobs, check = checked_knobs(knobs), None if check is None else bool(check)
    return CompileOptions(modes, filters, engine, knobs, bool(autotune), samples, bool(single_fusion), check)
