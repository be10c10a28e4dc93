"""The public `Graph`, and its whole lifecycle as one call."""

from __future__ import annotations

from cudnn_fe._backend.enums import BehaviorNote, HeurMode, NumericalNote
from cudnn_fe._backend.errors import InvalidGraphError
from cudnn_fe._graph.tensor import Tensor_attributes
from cudnn_fe._plans.filters import Filters, list_of, natural
from cudnn_fe._plans.plan import Plan, make_plan
from cudnn_fe._plans.planner import Planner
from cudnn_fe._staged import DEFAULT_HEURISTICS, StagedGraph

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping

    from cudnn_fe._backend.enums import KnobType
    from cudnn_fe._plans.filters import Note


class Graph(StagedGraph):
    """Tensors and operations, to be compiled into a plan. Each operation is a method."""

    def compile(
        self,
        inputs: Iterable[Tensor_attributes] | None = None,
        outputs: Iterable[Tensor_attributes] | None = None,
        *,
        heuristics: Iterable[HeurMode] = DEFAULT_HEURISTICS,
        select_notes: Iterable[Note] = (),
        deselect_notes: Iterable[Note] = (),
        deselect_engines: Iterable[str] = (),
        max_workspace: int | None = None,
        max_shared_memory: int | None = None,
        engine: int | None = None,
        knobs: Mapping[KnobType | int, int] | None = None,
        replay: bool | None = None,
    ) -> Plan:
        """Validate, lower and build the graph, and return the plan of the first engine that builds.

        `inputs` and `outputs` give the order of a call's arguments; by default they are the inputs as declared and
        the tensors marked with `set_output`. `engine` and `knobs` replace the heuristics. On success the graph can no
        longer change, and on failure it is as it was.
        """
        filters = Filters()
        filters.required_notes.update(list_of(select_notes, (NumericalNote, BehaviorNote), "select_notes"))
        filters.barred_notes.update(list_of(deselect_notes, (NumericalNote, BehaviorNote), "deselect_notes"))
        filters.barred_names.update(list_of(deselect_engines, (str,), "deselect_engines"))
        if max_workspace is not None:
            filters.max_workspace = natural(max_workspace, "max_workspace")
        if max_shared_memory is not None:
            filters.max_shared_memory = natural(max_shared_memory, "max_shared_memory")
        if engine is None and knobs is not None:
            raise InvalidGraphError("knobs belong to one engine, so they need engine= too")
        modes = list_of(heuristics, (HeurMode,), "heuristics")
        listed_inputs, listed_outputs = self._listed_tensors(inputs, "inputs"), self._listed_tensors(outputs, "outputs")

        made_real: list[Tensor_attributes] = []
        try:
            written = self._written()
            for tensor in listed_outputs or ():
                if tensor.is_virtual and tensor in written:
                    made_real.append(tensor.set_output(True))
            self.validate()
            arguments = self._structure()[1]
            needed_inputs, needed_outputs = self._sides(arguments)
            call_inputs = _ordered(needed_inputs, listed_inputs, "inputs")
            call_outputs = _ordered(needed_outputs, listed_outputs, "outputs")

            planner = Planner(self, arguments, self._where(), self._sm_count)
            planner.filters = filters
            if engine is None:
                planner.add_heuristics(modes)
            else:
                planner.add_engine(engine, {} if knobs is None else knobs)
            index = planner.build_best()
            plan = make_plan(planner.built(index), planner.config(index), arguments, call_inputs, call_outputs, replay)
        except BaseException:
            for tensor in made_real:
                tensor.set_output(False)
            raise
        self._freeze()
        return plan

    def _listed_tensors(self, tensors: Iterable[Tensor_attributes] | None, what: str) -> list[Tensor_attributes] | None:
        if tensors is None:
            return None
        listed = list_of(tensors, (Tensor_attributes,), what)
        for tensor in listed:
            if not self._owns(tensor):
                raise InvalidGraphError(f"{what} has {tensor!r}, which belongs to another graph")
        if len(set(listed)) < len(listed):
            raise InvalidGraphError(f"{what} has {max(listed, key=listed.count)!r} twice")
        return listed


def _ordered(
    needed: list[Tensor_attributes], listed: list[Tensor_attributes] | None, what: str
) -> list[Tensor_attributes]:
    if listed is None or set(listed) == set(needed):
        return needed if listed is None else listed
    for tensor in listed:
        if tensor not in needed:
            reason = "a constant, a result or unused" if what == "inputs" else "not the result of any operation"
            raise InvalidGraphError(f"{what} has {tensor!r}, which is {reason}")
    raise InvalidGraphError(f"{what} lacks {next(tensor for tensor in needed if tensor not in listed)!r}")
