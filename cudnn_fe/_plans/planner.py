"""Chooses among the engines for one lowered graph, and builds them into programs."""

from __future__ import annotations

from _thread import RLock

from cudnn_fe._backend.data_types import scalar_bytes
from cudnn_fe._backend.device import Device
from cudnn_fe._backend.enums import KnobType, TensorReordering
from cudnn_fe._backend.errors import ArgumentTypeError, Error, InvalidGraphError, NotSupportedError
from cudnn_fe._backend.library import cudnn_version
from cudnn_fe._graph.lowering import Lowering, Target, primitives
from cudnn_fe._plans.engines import OperationGraph
from cudnn_fe._plans.filters import Filters, natural
from cudnn_fe._plans.remedies import remedies
from cudnn_fe._runtime import program as sources
from cudnn_fe._runtime.program import Program
from cudnn_fe._runtime.replay import Template
from cudnn_fe._runtime.slots import Slot

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Mapping

    from cudnn_fe._backend.enums import HeurMode
    from cudnn_fe._backend.profile import DeviceProfile
    from cudnn_fe._graph.builder import Builder
    from cudnn_fe._graph.tensor import Tensor_attributes
    from cudnn_fe._plans.engines import EngineConfig

_MOST_REASONS = 40


def slot_of(tensor: Tensor_attributes, label: str, written: bool) -> Slot:
    return Slot(
        label,
        tensor.dim,
        tensor.stride,
        tensor.get_data_type(),
        tensor.get_alignment(),
        by_value=tensor.is_pass_by_value,
        written=written,
        ragged=tensor.get_ragged_offset() is not None,
        reordered=tensor.get_reordering_type() is not TensorReordering.NONE,
        vector_count=tensor.get_vector_count(),
    )


def source_of(tensor: Tensor_attributes, positions: Mapping[Tensor_attributes, int]) -> tuple[str, int | bytes, int]:
    """Where the pointer of a tensor comes from: (kind, datum, byte offset)."""
    base, value = tensor._base or tensor, tensor.get_pass_by_value()
    if value is not None:
        return sources.HOST_DATA, scalar_bytes(value, tensor.get_data_type()), 0
    if base._contents is not None:
        return sources.DEVICE_DATA, base._contents, tensor._byte_offset
    if tensor._workspace_size:
        return sources.WORKSPACE, tensor._workspace_size, 0
    return sources.ARGUMENT, positions[base], tensor._byte_offset


class Planner:
    """The candidates for a graph, best first. An index, once given, never shifts.

    Heuristics are asked only when a candidate is needed: first for one answer, and for the rest if that fails.
    """

    def __init__(
        self, graph: Builder, arguments: list[Tensor_attributes], where: Device | DeviceProfile, sm_count: int
    ) -> None:
        self.where, self.filters = where, Filters()
        self._target = Target(where.sm, cudnn_version())
        self._nodes = primitives(graph, self._target)
        if not self._nodes:
            raise NotSupportedError("the graph only views its inputs, so there is nothing for cuDNN to run")
        pins = (node.pinned_engine(self._target) for node in graph._nodes if hasattr(node, "pinned_engine"))
        self._pinned = next(filter(None, pins), None)
        lowering = Lowering(self._nodes, self._target)
        try:
            self.operations = OperationGraph(lowering.operations, where, sm_count)
        except NotSupportedError as error:
            error.args = (f"{error}{remedies(self._nodes)}",)
            raise
        positions, written = {tensor: index for index, tensor in enumerate(arguments)}, graph._written()
        self._slots = tuple(slot_of(tensor, "", tensor in written) for tensor in arguments)
        self._sources = [(uid, *source_of(tensor, positions)) for uid, tensor in lowering.tensors.items()]
        self._configs: list[EngineConfig] = []
        self._questions: list[tuple[HeurMode, int]] = []  # still to ask: a mode, and how many answers (0: all)
        self._reasons: list[str] = []
        self._built: dict[int, Template] = {}
        self._lock = RLock()

    @property
    def is_empty(self) -> bool:
        return not self._configs and not self._questions

    def add_heuristics(self, modes: list[HeurMode]) -> None:
        if not modes:
            raise InvalidGraphError("no heuristics mode was given")
        if self.is_empty and self._add_pinned():
            return
        self._questions += [(mode, most) for mode in modes for most in (1, 0)]
        if next(self._candidates(), None) is None:
            raise self._unsupported("cuDNN has no engine for this graph", [])

    def _add_pinned(self) -> bool:
        """A node may know the only engine that keeps its promises, such as determinism, which no note tells."""
        if self._pinned is not None:
            self.add_engine(*self._pinned)
        return self._pinned is not None

    def add_engine(self, engine: int, knobs: Mapping[KnobType | int, int]) -> int:
        if not hasattr(knobs, "items") or not all(type(knob) in (KnobType, int) for knob in knobs):
            raise ArgumentTypeError(f"knobs must map KnobType to int, not {knobs!r:.60}")
        choices = {
            knob if isinstance(knob, KnobType) else natural(knob, "a knob's number", bits=31): natural(
                value, f"the knob {knob}", least=-(1 << 63)
            )
            for knob, value in knobs.items()
        }
        engine = self.check_engine(engine)
        try:
            config = self.operations.configure(engine, choices)
        except Error as error:
            raise NotSupportedError(f"engine {engine} cannot run this graph with these knobs: {error}") from None
        with self._lock:
            index = self.count()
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
        for position, config in self._candidates():
            if position == index:
                return config
        raise InvalidGraphError(f"there is no plan {index}: the graph has {len(self._configs)}")

    def check_support(self) -> None:
        failures = []
        for _, config in self._candidates():
            if (objection := self.filters.objection(config)) is None:
                return
            failures.append(f"{config.name}: {objection}")
        raise self._unsupported("every engine for this graph is filtered out", failures)

    def build(self, index: int) -> Template:
        config = self.config(index)
        objection = self.filters.objection(config)
        if objection is None:
            if index not in self._built:
                device = self.where if isinstance(self.where, Device) else None
                self._built.setdefault(index, Template(Program(device, self._slots, config.build(), self._sources)))
            objection = self.filters.workspace_objection(self._built[index].program.workspace_size)
        if objection is not None:
            raise NotSupportedError(objection)
        return self._built[index]

    def built(self, index: int) -> Template:
        if natural(index, "a plan's index") not in self._built:
            raise InvalidGraphError(f"plan {index} ({self.config(index).name}) has not been built")
        return self._built[index]

    def build_best(self, every: bool = False) -> int:
        """The index of the first candidate that builds. With `every`, the others are built too."""
        successes, failures = [], []
        for index, config in self._candidates():
            try:
                self.build(index)
            except Error as error:
                failures.append(f"{config.name}: {error}")
                continue
            successes.append(index)
            if not every:
                break
        if not successes:
            raise self._unsupported("no engine for this graph could be built", failures)
        return successes[0]

    def _candidates(self) -> Iterator[tuple[int, EngineConfig]]:
        index = 0
        while True:
            with self._lock:
                while index == len(self._configs) and self._questions:
                    self._ask()
            if index == len(self._configs):
                return
            yield index, self._configs[index]
            index += 1

    def _ask(self) -> None:
        mode, most = self._questions[0]
        answers, reasons = self.operations.ask(mode, most)
        del self._questions[: 2 if most and not answers else 1]
        known = {config.name for config in self._configs}
        self._configs += {config.name: config for config in answers if config.name not in known}.values()
        self._reasons += reasons.splitlines()

    def _unsupported(self, summary: str, failures: list[str]) -> NotSupportedError:
        lines = list(dict.fromkeys(line.strip() for line in failures or self._reasons))
        if len(lines) > _MOST_REASONS:
            lines[_MOST_REASONS:] = [f"and {len(lines) - _MOST_REASONS} more"]
        details = "".join(f"\n  {line}" for line in lines)
        advice = "" if self._configs else remedies(self._nodes)
        return NotSupportedError(f"{summary} on {self.where!r}:{details}{advice}")
