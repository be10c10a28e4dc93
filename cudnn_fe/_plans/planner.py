"""Chooses among the engines for one fusion, and builds them through the cache."""

from __future__ import annotations

from _thread import RLock
from functools import cached_property

from cudnn_fe._backend.errors import Error, InvalidGraphError, NotSupportedError
from cudnn_fe._backend.log import debug
from cudnn_fe._plans.cache import cache
from cudnn_fe._plans.filters import Filters, natural
from cudnn_fe._plans.job import Request
from cudnn_fe._plans.lowered import Lowered
from cudnn_fe._plans.remedies import remedies

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence

    from cudnn_fe._backend.enums import HeurMode, KnobType
    from cudnn_fe._plans.build import Build
    from cudnn_fe._plans.engines import EngineConfig
    from cudnn_fe._plans.job import Job

_MOST_REASONS = 40


def build_fusion(job: Job, request: Request) -> Build:
    """The job's graph as one fusion. On a hit in the cache, nothing is lowered."""

    def make() -> Build:
        planner = Planner(job, request.filters)
        if request.engine is not None:
            planner.add_engine(request.engine, request.knobs)
        else:
            planner.add_heuristics(request.modes)
        if request.autotune:
            from cudnn_fe._plans.autotune import fastest

            return fastest(job, planner.passing(), request)
        return planner.first_that_builds()

    return cache._get(job, request.key(), make)


class Planner:
    """The candidates for a graph, best first. An index, once given, never shifts.

    Heuristics are asked only when a candidate is needed: first for one answer, and for the rest if that fails.
    """

    def __init__(self, job: Job, filters: Filters | None = None) -> None:
        self.job, self.filters, self.lowered = job, filters or Filters(), Lowered(job)
        self.operations = self.lowered.operation_graph()
        self._modes: list[HeurMode] = []
        self._has_own_engines = False
        self._configs: list[EngineConfig] = []
        self._questions: list[tuple[HeurMode, int]] = []  # still to ask: a mode, and how many answers (0: all)
        self._reasons: list[str] = []
        self._built: dict[str, Build] = {}  # by the configuration's name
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
        self._modes += modes

    @cached_property
    def _pinned(self) -> tuple[int, dict[KnobType | int, int]] | None:
        """A node may know the only engine that keeps its promises, such as determinism, which no note tells."""
        nodes = self.job.graph._nodes
        return next(
            filter(None, (x.pinned_engine(self.job.target) for x in nodes if hasattr(x, "pinned_engine"))), None
        )

    def add_engine(self, engine: int, knobs: dict[KnobType | int, int]) -> int:
        config = self._configure(engine, knobs)
        with self._lock:
            index, self._has_own_engines = self.count(), True
            self._configs.append(config)
        return index

    def check_engine(self, engine: int) -> int:
        if natural(engine, "an engine's index") >= self.operations.engine_count():
            raise InvalidGraphError(f"there is no engine {engine}: the graph has {self.operations.engine_count()}")
        return int(engine)

    def count(self) -> int:
        return sum(1 for _ in self._candidates())

    def config(self, index: int) -> EngineConfig:
        natural(index, "a plan's index")
        for position, config in enumerate(self._candidates()):
            if position == index:
                return config
        raise InvalidGraphError(f"there is no plan {index}: the graph has {len(self._configs)}")

    def check_support(self, filters: Filters) -> None:
        """Raise unless a candidate passes the filters. A plan in the cache is proof enough."""
        if self._has_own_engines or cache._find(self.job, Request(self._modes, filters).key()) is None:
            next(self.passing(filters))

    def passing(self, filters: Filters | None = None) -> Iterator[EngineConfig]:
        """The candidates that pass the filters. It raises if there are none."""
        failures, has_any = [], False
        for config in self._candidates():
            if (objection := self._objection(config, filters or self.filters)) is None:
                has_any = True
                yield config
            else:
                failures.append(f"{config.name}: {objection}")
        if not has_any:
            raise self._unsupported("every engine for this graph is filtered out", failures)

    def first_that_builds(self) -> Build:
        failures = []
        for config in self.passing():
            try:
                return self._within_limits(self._built.get(config.name) or self.lowered.build(config))
            except Error as error:
                failures.append(f"{config.name}: {error}")
                debug("%s did not build, so the next engine is tried: %s", config.name, error)
        raise self._unsupported("no engine for this graph could be built", failures)

    def build_best(self, every: bool = False) -> Build:
        """The first candidate that builds. With `every`, the others are built too."""
        for config in self.passing() if every else ():
            try:
                self._build(config)
            except Error as error:
                debug("%s did not build: %s", config.name, error)
        if self._has_own_engines:
            return self._keep(self._first_of_own())
        return self._keep(cache._get(self.job, Request(self._modes, self.filters).key(), self.first_that_builds))

    def build(self, index: int) -> Build:
        config = self.config(index)
        if objection := self._objection(config, self.filters):
            raise NotSupportedError(f"plan {index} ({config.name}) is filtered out: {objection}")
        return self._build(config)

    def built(self, index: int) -> Build:
        name = self.config(index).name
        if name not in self._built:
            raise InvalidGraphError(f"plan {index} ({name}) has not been built")
        return self._built[name]

    def _objection(self, config: EngineConfig, filters: Filters) -> str | None:
        return filters.objection(config) or self.lowered.objection(config)

    def _first_of_own(self) -> Build:
        """A list with the user's own engines has no key as a whole, but each of its entries has."""
        key = " or ".join(Request(engine=config.engine, knobs=config.knobs).key() for config in self._candidates())
        return cache._get(self.job, key + self.filters.key(), self.first_that_builds)

    def _build(self, config: EngineConfig) -> Build:
        if config.name not in self._built:
            key = Request(engine=config.engine, knobs=config.knobs).key()
            self._built[config.name] = cache._get(self.job, key, lambda: self.lowered.build(config))
        return self._within_limits(self._built[config.name])

    def _keep(self, build: Build) -> Build:
        return self._built.setdefault(build.choices[0].name, build)

    def _within_limits(self, build: Build) -> Build:
        if objection := self.filters.workspace_objection(build.program.workspace_size):
            raise NotSupportedError(objection)
        debug(
            "built %s for %r, with %d bytes of workspace",
            build.choices[0].name,
            self.job.where,
            build.program.workspace_size,
        )
        return build

    def _configure(self, engine: int, knobs: dict[KnobType | int, int]) -> EngineConfig:
        engine = self.check_engine(engine)
        try:
            return self.operations.configure(engine, knobs)
        except Error as error:
            raise NotSupportedError(f"engine {engine} cannot run this graph with these knobs: {error}") from None

    def _candidates(self) -> Iterator[EngineConfig]:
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

    def _unsupported(self, summary: str, failures: list[str]) -> NotSupportedError:
        lines = list(dict.fromkeys(line.strip() for line in failures or self._reasons))
        if len(lines) > _MOST_REASONS:
            lines[_MOST_REASONS:] = [f"and {len(lines) - _MOST_REASONS} more"]
        details = "".join(f"\n  {line}" for line in lines)
        if self._configs:
            return NotSupportedError(f"{summary} on {self.job.where!r}:{details}")
        advice = remedies(self.lowered.nodes)
        return NotSupportedError(f"cuDNN has no engine for this graph on {self.job.where!r}:{details}{advice}")
