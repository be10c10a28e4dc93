"""The public `Graph`, and its whole lifecycle as one call."""

from __future__ import annotations

import os
from functools import cache as memoize

from cudnn_fe._backend.enums import BehaviorNote, HeurMode, NumericalNote
from cudnn_fe._backend.errors import ArgumentTypeError, InvalidGraphError
from cudnn_fe._backend.profile import DeviceProfile
from cudnn_fe._declaring import Attempt
from cudnn_fe._graph.tensor import Tensor_attributes
from cudnn_fe._plan import Plan, make_plan
from cudnn_fe._plans.filters import Filters, checked_knobs, list_of, natural
from cudnn_fe._plans.job import DEFAULT_HEURISTICS, Request
from cudnn_fe._plans.partition import build_graph
from cudnn_fe._staged import StagedGraph

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping
    from concurrent.futures import Future, ThreadPoolExecutor
    from typing import Any

    from cudnn_fe._backend.enums import KnobType
    from cudnn_fe._plans.filters import Note
    from cudnn_fe._plans.job import Job

    Tensors = list[Tensor_attributes]


class Graph(StagedGraph):
    """Tensors and operations, to be compiled into a plan. Each operation is a method."""

    def compile(
        self,
        inputs: Iterable[Tensor_attributes] | None = None,
        outputs: Iterable[Tensor_attributes] | None = None,
        *,
        replay: bool | None = None,
        **options: Any,
    ) -> Plan:
        """Validate, lower and build the graph, through the caches, and return its plan.

        `inputs` and `outputs` give the order of a call's arguments; by default they are the inputs as declared and
        the tensors marked with `set_output`. On success the graph can no longer change, and on failure it is as it
        was. The `options` choose the engine:

        - `heuristics`: the modes to ask, in order. The first engine that builds is used.
        - `select_notes`, `deselect_notes`, `deselect_engines`, `max_workspace`, `max_shared_memory`: filters.
        - `engine` and `knobs`: a configuration to use in place of the heuristics'.
        - `autotune`: run the candidates and take the fastest. `samples` maps inputs to arrays to run them on, which
          integer inputs need.
        - `single_fusion`: raise NotSupportedError for a graph that cuDNN does not take whole, rather than split it.
        """
        request, outputs = self._request(**options), self._own(outputs, "outputs")
        with Attempt(self, outputs):
            job, inputs, outputs = self._prepare(inputs, outputs, request)
            plan = make_plan(job, build_graph(job, request), inputs, outputs, replay)
        self._freeze()
        return plan

    def compile_async(
        self,
        inputs: Iterable[Tensor_attributes] | None = None,
        outputs: Iterable[Tensor_attributes] | None = None,
        *,
        replay: bool | None = None,
        **options: Any,
    ) -> Future[Plan]:
        """`compile` on a background thread.

        The graph is validated at once. If that raises, it is as it was; after that it can no longer change.
        """
        request, outputs = self._request(**options), self._own(outputs, "outputs")
        with Attempt(self, outputs):
            job, call_inputs, call_outputs = self._prepare(inputs, outputs, request)
        self._freeze()
        pool = _builders(os.getpid())
        return pool.submit(lambda: make_plan(job, build_graph(job, request), call_inputs, call_outputs, replay))

    def __reduce__(self) -> tuple[Any, ...]:
        from cudnn_fe._storing import graph_from_bytes, graph_to_bytes

        device = self._device if isinstance(self._device, (int, DeviceProfile)) else None
        return graph_from_bytes, (type(self), graph_to_bytes(self), device)

    @staticmethod
    def _request(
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
        **unknown: object,
    ) -> Request:
        if unknown:
            raise ArgumentTypeError(f"compile has no option {min(unknown)!r}")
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
        if engine is not None and autotune:
            raise InvalidGraphError("engine= leaves autotune nothing to choose")
        if samples is not None and not hasattr(samples, "items"):
            raise ArgumentTypeError(f"samples must map tensors to arrays, not be {samples!r:.60}")
        engine = None if engine is None else natural(engine, "an engine's index")
        modes = list_of(heuristics, (HeurMode,), "heuristics")
        return Request(modes, filters, engine, checked_knobs(knobs), bool(autotune), samples, bool(single_fusion))

    def _prepare(
        self, inputs: Iterable[Tensor_attributes] | None, outputs: Tensors | None, request: Request
    ) -> tuple[Job, Tensors, Tensors]:
        self._own(request.samples, "samples")
        self.validate()
        job = self._job()
        job.request = request
        return job, *self._call_order(job, self._own(inputs, "inputs"), outputs)

    def _call_order(self, job: Job, inputs: Tensors | None, outputs: Tensors | None) -> tuple[Tensors, Tensors]:
        needed_inputs, needed_outputs = self._sides(job)
        return _ordered(needed_inputs, inputs, "inputs"), _ordered(needed_outputs, outputs, "outputs")

    def _own(self, tensors: Iterable[Tensor_attributes] | None, what: str) -> Tensors | None:
        if tensors is None:
            return None
        listed = list_of(tensors, (Tensor_attributes,), what)
        for tensor in listed:
            if not self._owns(tensor):
                raise InvalidGraphError(f"{what} has {tensor!r}, which belongs to another graph")
        if len(set(listed)) < len(listed):
            raise InvalidGraphError(f"{what} has {max(listed, key=listed.count)!r} twice")
        return listed


def compile_all(graphs: Iterable[Graph], **options: Any) -> list[Future[Plan]]:
    """Compile graphs in parallel, one on each core, and return at once. Their outputs must be marked."""
    return [graph.compile_async(**options) for graph in list_of(graphs, (Graph,), "graphs")]


@memoize
def _builders(process: int) -> ThreadPoolExecutor:
    """Threads suffice, since cuDNN compiles distinct graphs side by side. A forked child needs its own."""
    import threading
    from concurrent.futures import ThreadPoolExecutor

    pool = ThreadPoolExecutor(len(os.sched_getaffinity(0)), "cudnn_fe build")
    # Exit would wait for every build in the queue, and does so before it runs the functions of `atexit`.
    threading._register_atexit(pool.shutdown, wait=False, cancel_futures=True)  # type: ignore[attr-defined]
    return pool


def _ordered(needed: Tensors, listed: Tensors | None, what: str) -> Tensors:
    if listed is None or set(listed) == set(needed):
        return needed if listed is None else listed
    for tensor in listed:
        if tensor not in needed:
            reason = "a constant, a result or unused" if what == "inputs" else "not the result of any operation"
            raise InvalidGraphError(f"{what} has {tensor!r}, which is {reason}")
    raise InvalidGraphError(f"{what} lacks {next(tensor for tensor in needed if tensor not in listed)!r}")
