"""The engine configurations that could run one fusion."""

from __future__ import annotations

from _thread import RLock
from functools import cached_property

from cudnn_fe._backend.arguments import natural
from cudnn_fe._backend.errors import Error, InvalidGraphError, NotSupportedError
from cudnn_fe._backend.log import debug
from cudnn_fe._cudnn import tf32
from cudnn_fe._cudnn.filters import Filters
from cudnn_fe._cudnn.fusion import LoweredFusion
from cudnn_fe._cudnn.remedies import remedies

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence

    from cudnn_fe._backend.enums import HeurMode, KnobType
    from cudnn_fe._cudnn.engines import EngineConfig
    from cudnn_fe._graph.placed import PlacedGraph

_MOST_REASONS = 40


class EngineCandidates:
    """Best first. An index, once given, never shifts.

    Heuristics are asked only when a candidate is needed: first for one answer, and for the rest if that fails.
    """

    def __init__(self, placed: PlacedGraph, filters: Filters | None = None) -> None:
        self.placed, self.filters, self.fusion = placed, filters or Filters(), LoweredFusion(placed)
        self.operations = self.fusion.operation_graph()
        self.modes: list[HeurMode] = []
        self.has_own_engines = False
        self._configs: list[EngineConfig] = []
        self._questions: list[tuple[HeurMode, int]] = []  # still to ask: a mode, and how many answers (0: all)
        self._reasons: list[str] = []
        self._lock = RLock()

    @property
    def is_empty(self) -> bool:
        return not self._configs and not self._questions

    def add_heuristics(self, modes: Sequence[HeurMode]) -> None:
        if not modes:
            raise InvalidGraphError("no heuristics mode was given")
        if self._pinned is None:
            self._questions += [(mode, most) for mode in modes for most in (1, 0)]
        elif self.is_empty:
            self._configs.append(self._configure(*self._pinned))
        self.modes += modes

    @cached_property
    def _pinned(self) -> tuple[int, dict[KnobType | int, int]] | None:
        """A node may know the only engine that keeps its promises, such as determinism, which no note tells."""
        nodes = self.placed.definition.nodes
        return next(
            filter(None, (x.pinned_engine(self.placed.target) for x in nodes if hasattr(x, "pinned_engine"))), None
        )

    def add_engine(self, engine: int, knobs: dict[KnobType | int, int]) -> int:
        config = self._configure(engine, knobs)
        with self._lock:
            index, self.has_own_engines = self.count(), True
            self._configs.append(config)
        return index

    def check_engine(self, engine: int) -> int:
        if natural(engine, "an engine's index") >= self.operations.engine_count():
            raise InvalidGraphError(f"there is no engine {engine}: the graph has {self.operations.engine_count()}")
        return int(engine)

    def count(self) -> int:
        return sum(1 for _ in self)

    def config(self, index: int) -> EngineConfig:
        natural(index, "a plan's index")
        for position, config in enumerate(self):
            if position == index:
                return config
        raise InvalidGraphError(f"there is no plan {index}: the graph has {len(self._configs)}")

    def passing(self, filters: Filters | None = None) -> Iterator[EngineConfig]:
        """The candidates that pass the filters. It raises if there are none."""
        failures, has_any = [], False
        for config in self:
            if (objection := self.objection(config, filters or self.filters)) is None:
                has_any = True
                yield config
            else:
                failures.append(f"{config.name}: {objection}")
        if not has_any:
            raise self.unsupported("every engine for this graph is filtered out", failures)

    def objection(self, config: EngineConfig, filters: Filters) -> str | None:
        exact = () if filters.allows_tf32 else tf32.float_products(self.placed.definition.nodes)
        return filters.objection(config) or tf32.objection(exact, config) or self.fusion.objection(config)

    def _configure(self, engine: int, knobs: dict[KnobType | int, int]) -> EngineConfig:
        engine = self.check_engine(engine)
        try:
            return self.operations.configure(engine, knobs)
        except Error as error:
            raise NotSupportedError(f"engine {engine} cannot run this graph with these knobs: {error}") from None

    def __iter__(self) -> Iterator[EngineConfig]:
        index = 0
        while True:
            with self._lock:
                while index == len(self._configs) and self._questions:
                    self._ask()
            if index == len(self._configs):
                return
            yield self._configs[index]
            index += 1

    def _ask(self) -> None:
        mode, most = self._questions[0]
        answers, reasons = self.operations.ask(mode, most)
        debug("heuristics %s gave %d of %s answers", mode.name, len(answers), most or "all")
        del self._questions[: 2 if most and not answers else 1]
        known = {config.name for config in self._configs}
        self._configs += {config.name: config for config in answers if config.name not in known}.values()
        self._reasons += reasons.splitlines()

    def unsupported(self, summary: str, failures: list[str]) -> NotSupportedError:
        lines = list(dict.fromkeys(line.strip() for line in failures or self._reasons))
        if len(lines) > _MOST_REASONS:
            lines[_MOST_REASONS:] = [f"and {len(lines) - _MOST_REASONS} more"]
        details = "".join(f"\n  {line}" for line in lines)
        if self._configs:
            return NotSupportedError(f"{summary} on {self.placed.where!r}:{details}")
        advice = remedies(self.fusion.nodes)
        return NotSupportedError(f"cuDNN has no engine for this graph on {self.placed.where!r}:{details}{advice}")
