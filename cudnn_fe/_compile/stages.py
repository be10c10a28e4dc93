"""The build of one fusion, a stage at a time, for a user who picks among its engines."""

from __future__ import annotations

from cudnn_fe._backend.errors import Error, InvalidGraphError, NotSupportedError
from cudnn_fe._backend.log import debug
from cudnn_fe._compile.gate import build_engine, build_first, require_workspace, through_caches
from cudnn_fe._compile.options import CompileOptions
from cudnn_fe._compile.pipeline import compile_graph
from cudnn_fe._compile.store import store
from cudnn_fe._cudnn.candidates import EngineCandidates
from cudnn_fe._cudnn.tf32 import float_products

TYPE_CHECKING = False
if TYPE_CHECKING:
    from cudnn_fe._compile.compiled import CompiledGraph
    from cudnn_fe._cudnn.engines import EngineConfig
    from cudnn_fe._cudnn.filters import Filters
    from cudnn_fe._graph.placed import PlacedGraph


class StagedBuild:
    def __init__(self, placed: PlacedGraph) -> None:
        self.placed, self.candidates = placed, EngineCandidates(placed)
        self.chosen: CompiledGraph | None = None
        self._built: dict[str, CompiledGraph] = {}  # by the configuration's name

    def check_support(self, filters: Filters) -> None:
        """Raise unless a candidate passes the filters. A plan in the cache is proof enough."""
        if self._needs_our_product(filters):
            return
        request = CompileOptions(self.candidates.modes, filters).key()
        if self.candidates.has_own_engines or store.find(self.placed, request) is None:
            next(self.candidates.passing(filters))

    def build_best(self, every: bool) -> None:
        """Choose the first candidate that builds. With `every`, the others are built too."""
        if self._needs_our_product(self.candidates.filters):
            self.chosen = compile_graph(self.placed, CompileOptions(filters=self.candidates.filters))
            return
        for config in self.candidates.passing() if every else ():
            try:
                self._build(config)
            except Error as error:
                debug("%s did not build: %s", config.name, error)
        best = through_caches(self.placed, self._request_for_all(), lambda: build_first(self.candidates, self._built))
        self.chosen = self._built.setdefault(best.choices[0].name, best)

    def build_at(self, index: int) -> None:
        config = self.candidates.config(index)
        if objection := self.candidates.objection(config, self.candidates.filters):
            raise NotSupportedError(f"plan {index} ({config.name}) is filtered out: {objection}")
        self.chosen = self._build(config)

    def built_at(self, index: int) -> CompiledGraph:
        name = self.candidates.config(index).name
        if name not in self._built:
            raise InvalidGraphError(f"plan {index} ({name}) has not been built")
        return self._built[name]

    def _needs_our_product(self, filters: Filters) -> bool:
        """No engine multiplies FLOAT matrices without TF32, so such a graph is scheduled after all."""
        if filters.allows_tf32 or self.placed.dynamic_shapes:
            return False
        return any(node.operation.tag == "MATMUL" for node in float_products(self.placed.definition.nodes))

    def _request_for_all(self) -> str:
        """A list with the user's own engines is known by its entries."""
        if not self.candidates.has_own_engines:
            return CompileOptions(self.candidates.modes, self.candidates.filters).key()
        return " or ".join(map(_request_for, self.candidates)) + self.candidates.filters.key()

    def _build(self, config: EngineConfig) -> CompiledGraph:
        if config.name not in self._built:
            fusion = self.candidates.fusion
            self._built[config.name] = through_caches(
                self.placed, _request_for(config), lambda: build_engine(fusion, config)
            )
        require_workspace(self._built[config.name], self.candidates.filters)
        return self._built[config.name]


def _request_for(config: EngineConfig) -> str:
    return CompileOptions(engine=config.engine, knobs=config.knobs).key()
