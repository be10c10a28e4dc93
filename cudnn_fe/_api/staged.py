"""The methods of `Graph` that build it one stage at a time, as one fusion."""

from __future__ import annotations

from enum import Enum

from cudnn_fe._backend.arguments import list_of, natural
from cudnn_fe._backend.enums import BehaviorNote, HeurMode, NumericalNote
from cudnn_fe._backend.errors import ArgumentTypeError, BindingError, InvalidGraphError
from cudnn_fe._compile.arguments import call_order
from cudnn_fe._compile.compiled import PlanContents
from cudnn_fe._compile.options import DEFAULT_HEURISTICS, CompileOptions
from cudnn_fe._compile.placing import UndoOnFailure, place
from cudnn_fe._compile.stages import StagedBuild
from cudnn_fe._cudnn.filters import Filters, checked_knobs
from cudnn_fe._graph.builder import Builder, definition_of
from cudnn_fe._graph.tensor import Tensor_attributes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping
    from typing import Any

    from typing_extensions import Self

    from cudnn_fe._backend.enums import KnobType
    from cudnn_fe._compile.compiled import CompiledGraph
    from cudnn_fe._cudnn.candidates import EngineCandidates
    from cudnn_fe._cudnn.engines import Knob


class BuildPlanPolicy(Enum):
    """Whether `build_plans` stops at the first plan that builds."""

    HEURISTICS_CHOICE = 0
    ALL = 1


class StagedMethods(Builder):
    _stages: StagedBuild | None = None
    _plans: dict[CompiledGraph, Any]

    def build_operation_graph(self) -> None:
        """Validate the graph and lower it to cuDNN. From here on it cannot change."""
        if self._stages is None:
            definition_of(self).validate()
            with UndoOnFailure(self):
                self._stages = StagedBuild(place(self))
            self._plans = {}
            definition_of(self).freeze()

    def create_execution_plans(self, modes: Iterable[HeurMode] = DEFAULT_HEURISTICS) -> None:
        """List the engine configurations that these heuristics suggest, without repeats. Nothing is compiled."""
        self._lowered().add_heuristics(list_of(modes, (HeurMode,), "modes"))
        self._started().check_support(Filters())

    def create_execution_plan(self, engine: int, knobs: Mapping[KnobType | int, int] | None = None) -> int:
        """Add a configuration of your choice to the list, and return its index."""
        return self._lowered().add_engine(engine, checked_knobs(knobs))

    def check_support(self) -> None:
        """Raise NotSupportedError unless a listed configuration passes the filters. It may still fail to build."""
        self._listed().check_support(self._lowered().filters)

    def build_plans(self, policy: BuildPlanPolicy = BuildPlanPolicy.HEURISTICS_CHOICE) -> None:
        """Build configurations in order. The first that builds becomes the plan that `execute` runs."""
        if not isinstance(policy, BuildPlanPolicy):
            raise ArgumentTypeError(f"policy must be a BuildPlanPolicy, not {policy!r:.60}")
        self._listed().build_best(every=policy is BuildPlanPolicy.ALL)

    def build_plan_at_index(self, index: int) -> None:
        """Build one configuration, which becomes the plan that `execute` runs."""
        self._listed().build_at(index)

    def build(self, modes: Iterable[HeurMode] = DEFAULT_HEURISTICS) -> None:
        """All the stages up to `build_plans`."""
        modes = list_of(modes, (HeurMode,), "modes")
        self.build_operation_graph()
        self.create_execution_plans(modes)
        self.build_plans()

    def execute(self, arrays: Mapping[Any, Any], workspace: Any = None, *, stream: Any = None) -> None:
        """Run the chosen plan on a mapping from tensors, or their uids, to arrays."""
        self._run(self._plan_of(self._chosen_build()), arrays, workspace, stream)

    def execute_plan_at_index(
        self, arrays: Mapping[Any, Any], workspace: Any, index: int, *, stream: Any = None
    ) -> None:
        self._run(self._plan_of(self._listed().built_at(index)), arrays, workspace, stream)

    def get_workspace_size(self) -> int:
        return self._chosen_build().workspace_size

    def get_workspace_size_plan_at_index(self, index: int) -> int:
        return self._listed().built_at(index).workspace_size

    def get_execution_plan_count(self) -> int:
        """The number of listed configurations, built or not. This makes the heuristics give every answer."""
        return 0 if self._stages is None else self._stages.candidates.count()

    def get_plan_name(self) -> str:
        return self._chosen_build().choices[0].name

    def get_plan_name_at_index(self, index: int) -> str:
        return self._listed().candidates.config(index).name

    def get_engine_and_knobs_at_index(self, index: int) -> tuple[int, dict[KnobType | int, int]]:
        config = self._listed().candidates.config(index)
        return config.engine, dict(config.knobs)

    def get_behavior_notes(self) -> list[BehaviorNote]:
        return [note for note in BehaviorNote if note in self._chosen_build().choices[0].notes]

    def get_behavior_notes_for_plan_at_index(self, index: int) -> list[BehaviorNote]:
        return [note for note in BehaviorNote if note in self._listed().candidates.config(index).notes]

    def get_numerical_notes_for_plan_at_index(self, index: int) -> list[NumericalNote]:
        return [note for note in NumericalNote if note in self._listed().candidates.config(index).notes]

    def get_engine_count(self) -> int:
        return self._lowered().operations.engine_count()

    def get_knobs_for_engine(self, engine: int) -> list[Knob]:
        candidates = self._lowered()
        return candidates.operations.knobs(candidates.check_engine(engine))

    def select_numeric_notes(self, notes: Iterable[NumericalNote]) -> Self:
        """Keep only engines that have all of these notes."""
        self._lowered().filters.required_notes.update(list_of(notes, (NumericalNote,), "notes"))
        return self

    def select_behavior_notes(self, notes: Iterable[BehaviorNote]) -> Self:
        self._lowered().filters.required_notes.update(list_of(notes, (BehaviorNote,), "notes"))
        return self

    def deselect_numeric_notes(self, notes: Iterable[NumericalNote]) -> Self:
        """Drop engines that have any of these notes."""
        self._lowered().filters.barred_notes.update(list_of(notes, (NumericalNote,), "notes"))
        return self

    def deselect_behavior_notes(self, notes: Iterable[BehaviorNote]) -> Self:
        self._lowered().filters.barred_notes.update(list_of(notes, (BehaviorNote,), "notes"))
        return self

    def deselect_engines(self, names: Iterable[str]) -> Self:
        """Drop the engines named, such as "eng4", and configurations whose name contains any other text given."""
        self._lowered().filters.barred_names.update(list_of(names, (str,), "names"))
        return self

    def deselect_workspace_greater_than(self, size: int) -> Self:
        self._lowered().filters.max_workspace = natural(size, "the workspace limit")
        return self

    def deselect_shared_mem_greater_than(self, size: int) -> Self:
        self._lowered().filters.max_shared_memory = natural(size, "the shared memory limit")
        return self

    def _new_plan(self, contents: PlanContents) -> Any:
        raise NotImplementedError

    def _started(self) -> StagedBuild:
        if self._stages is None:
            raise InvalidGraphError("call build_operation_graph first")
        return self._stages

    def _lowered(self) -> EngineCandidates:
        return self._started().candidates

    def _listed(self) -> StagedBuild:
        if self._lowered().is_empty:
            raise InvalidGraphError("call create_execution_plans first")
        return self._started()

    def _chosen_build(self) -> CompiledGraph:
        if self._stages is None or self._stages.chosen is None:
            raise InvalidGraphError("call build_plans first")
        return self._stages.chosen

    def _plan_of(self, compiled: CompiledGraph) -> Any:
        if compiled not in self._plans:
            placed, options = self._started().placed, CompileOptions(filters=self._lowered().filters)
            self._plans[compiled] = self._new_plan(PlanContents(placed, compiled, *call_order(placed), None, options))
        return self._plans[compiled]

    def _run(self, plan: Any, arrays: Mapping[Any, Any], workspace: Any, stream: Any) -> None:
        if not hasattr(arrays, "items"):
            raise BindingError(f"execute takes a mapping from tensors to arrays, not {type(arrays).__name__}")
        definition, by_uid = definition_of(self), {}
        for key, array in arrays.items():
            if isinstance(key, Tensor_attributes) and not definition.owns(key):
                raise BindingError(f"{key!r} belongs to another graph")
            if not isinstance(key, Tensor_attributes) and not hasattr(key, "__index__"):
                raise BindingError(f"the keys of the mapping are tensors or uids, not {key!r:.60}")
            if not isinstance(key, Tensor_attributes) or key in definition.used:
                by_uid[key.get_uid() if isinstance(key, Tensor_attributes) else key] = array
        tensors = plan.inputs + plan.outputs
        for tensor in tensors:
            if tensor.get_uid() not in by_uid:
                raise BindingError(f"the mapping has no array for {tensor!r}")
        if len(by_uid) > len(tensors):
            for tensor in definition.used:
                if tensor.get_uid() in by_uid and tensor not in tensors:
                    raise BindingError(f"{tensor!r} is virtual or a constant, so it takes no array")
        plan.execute(*[by_uid[tensor.get_uid()] for tensor in tensors], stream=stream, workspace=workspace)


def staged_plan(graph: StagedMethods, index: int | None) -> Any:
    """The `Plan` that `execute` runs, or that at an index."""
    compiled = graph._chosen_build() if index is None else graph._listed().built_at(index)  # noqa: SLF001
    return graph._plan_of(compiled)  # noqa: SLF001
