"""The peer's `pygraph`: its settings and its lifecycle, over a native graph's staged methods."""

from __future__ import annotations

import json
from hashlib import blake2b
from operator import attrgetter
from typing import TYPE_CHECKING, Any

import cudnn_fe as fe
from cudnn_fe._api.dialect import (
    SET_BY_INIT,
    Number,
    check_attention,
    compile_after,
    list_of,
    natural,
    parse_json,
    shapeless,
    staged_plan,
    used_tensors,
)
from cudnn_fe.compat import _enums as enums
from cudnn_fe.compat import _handles, _resources
from cudnn_fe.compat._attention import Attention
from cudnn_fe.compat._declaring import NOT_SET
from cudnn_fe.compat._demands import keyed_call
from cudnn_fe.compat._errors import RefusedError, UsageError, absent, expect, refusals_as_runtime_errors, translated
from cudnn_fe.compat._introspection import Introspection
from cudnn_fe.compat._newer import Newer, needs_our_kernels
from cudnn_fe.compat._operations import Operations
from cudnn_fe.compat._pointwise import Pointwise
from cudnn_fe.compat.datatypes import _library_type

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Mapping, Sequence

    from typing_extensions import Self

    from cudnn_fe._api.dialect import KeyedCall
    from cudnn_fe.compat._roster import Roster
    from cudnn_fe.compat._tensor import tensor as Tensor

    Lists = Sequence[Sequence[int]] | None


def _members(values: Iterable[Any], kind: type[enums.Spelling]) -> list[Any]:
    return [enums.native(value, kind) for value in values]


class pygraph(Pointwise, Operations, Newer, Attention, Introspection):
    """Tensors and operations that cuDNN runs as one fusion. A graph that needs our kernels is compiled instead."""

    _is_lowered = _is_compiled = _has_plans = _owes_plans = False
    _sole_plan: fe.Plan | None = None  # one that was compiled or deserialized, in place of a list of cuDNN's
    _retention = enums.cuda_graph_retention.PER_GRAPH
    _profile: fe.DeviceProfile | None = None
    _filters: list[tuple[str, Any]] = SET_BY_INIT
    _is_dynamic: bool = SET_BY_INIT
    _takes_shapes: bool = SET_BY_INIT

    def __init__(
        self,
        name: str = "test_graph",
        io_data_type: Any = NOT_SET,
        intermediate_data_type: Any = NOT_SET,
        compute_data_type: Any = NOT_SET,
        handle: int | None = None,
        sm_count: int | None = None,
        sm_version: int | None = None,
        kernel_cache: _resources.kernel_cache | None = None,
        device_property: _resources.device_properties | None = None,
        is_dynamic_shape_enabled: bool = False,
        is_override_shape_enabled: bool = False,
        cuda_graph_retention: enums.cuda_graph_retention | None = None,
        *,
        is_cuda_graph_replay_expected: bool = False,
    ) -> None:
        """`sm_version` and the two settings for CUDA graphs change nothing: the device tells its own version, and a
        CUDA graph always keeps its plan alive."""
        self._handle = None if handle is None else _handles.find(handle)
        if device_property is not None:
            self._profile = _resources.profile_of(device_property)
        self._filters, self._retention = [], cuda_graph_retention or self._retention
        self._is_dynamic = bool(is_dynamic_shape_enabled) or kernel_cache is not None
        options: dict[str, Any] = {"sm_count": sm_count if sm_count is not None and sm_count > 0 else None}
        self._takes_shapes = self._is_dynamic or bool(is_override_shape_enabled)
        if self._takes_shapes:
            options["dynamic_shapes"] = True
        if kernel_cache is not None:
            options["kernel_cache"] = _resources.kernels_of(kernel_cache)
        types = (enums.NATIVE[_library_type(x)] for x in (io_data_type, intermediate_data_type, compute_data_type))
        self._start(fe.Graph(name, *types, device=self._device(), **options))

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            raise absent("pygraph", name)

    def get_cuda_graph_retention(self) -> enums.cuda_graph_retention:
        return self._retention

    def __repr__(self) -> str:
        return self._core.to_json()

    @translated
    def key(self) -> int:
        """A hash of the graph, with its uids, names and GPU; without dims and strides if shapes are dynamic."""
        self._settle()
        if self._is_dynamic:
            text = json.dumps(shapeless(self._core)).encode()
        else:
            text = self._core.key() + repr([(x.name, x.get_uid()) for x in used_tensors(self._core)]).encode()
        return int.from_bytes(blake2b(text + repr(self._device()).encode(), digest_size=8).digest(), "little")

    @translated
    def validate(self) -> None:
        """Check the graph, infer what is unset, and apply attention's rules of support, as programs expect here.

        Outputs may still be marked afterwards.
        """
        self._settle()
        if not self._is_lowered:
            check_attention(self._core, self._takes_shapes)

    @translated
    def build_operation_graph(self) -> None:
        self._settle()
        if not self._is_lowered and needs_our_kernels(self._core):
            return self._compile()
        with refusals_as_runtime_errors():
            self._core.build_operation_graph()
        self._is_lowered = self._is_final = True
        while self._filters:
            self._filter(*self._filters.pop(0))

    @translated
    def create_execution_plans(self, heuristics: Iterable[enums.heur_mode] | None = None) -> None:
        wanted = (enums.heur_mode.A, enums.heur_mode.FALLBACK) if heuristics is None else heuristics
        modes = _members(wanted, enums.heur_mode)
        if modes and not any(modes):
            raise fe.NotSupportedError("OPENSOURCE asks for nvidia-cudnn-frontend's own kernels; add heur_mode.A")
        self.build_operation_graph()
        if not self._is_compiled:
            self._core.create_execution_plans(filter(None, modes))
        self._has_plans, self._owes_plans = True, False

    @translated
    def create_execution_plan(self, engine_id: int, knobs: Mapping[enums.knob_type, int] | None = None) -> Self:
        choices = {enums.native(kind, enums.knob_type): value for kind, value in dict(knobs or {}).items()}
        self.build_operation_graph()
        if self._is_compiled:
            raise RefusedError("the graph needs kernels of cudnn_fe's, so no one engine of cuDNN can be chosen for it")
        with refusals_as_runtime_errors():
            self._core.create_execution_plan(engine_id, choices)
        self._has_plans, self._owes_plans = True, False
        return self

    @translated
    def check_support(self) -> None:
        if self._owes_plans:
            self.create_execution_plans()
        if self._sole_plan is None:
            self._core.check_support()

    @translated
    def build_plans(self, policy: enums.build_plan_policy = enums.build_plan_policy.HEURISTICS_CHOICE) -> None:
        if self._owes_plans:
            self.create_execution_plans()
        wanted = enums.native(policy, enums.build_plan_policy)
        if not self._is_compiled:
            self._core.build_plans(wanted)
        self._forget_plans()

    @translated
    def build_plan_at_index(self, index: int) -> Self:
        if self._is_compiled:
            self._plan(index)
            return self
        self._core.build_plan_at_index(index)
        self._forget_plans()
        return self

    select_plan = build_plan_at_index

    def build(self, heuristics: Iterable[enums.heur_mode] | None = None) -> None:
        """All five steps. Without heuristics, the last three wait until a plan is needed, or you take them."""
        self.validate()
        self.build_operation_graph()
        self._owes_plans = not self._has_plans
        if heuristics is not None:
            self.create_execution_plans(heuristics)
            self.build_plans()

    def compile(
        self, inputs: Iterable[Tensor] | None = None, outputs: Iterable[Tensor] | None = None, **options: Any
    ) -> fe.Plan:
        """The native `Graph.compile`, whose plan has the fast calls. Options may use the peer's enums."""
        sides = [None if side is None else map(self._native, side) for side in (inputs, outputs)]
        if isinstance(options.get("knobs"), dict):
            options["knobs"] = {self._native(kind): value for kind, value in options["knobs"].items()}
        options = {name: self._native(value) for name, value in options.items()}
        plan = compile_after(self._settle, self._core, sides[0], sides[1], options)
        self._is_final = True
        return plan

    def get_execution_plan_count(self) -> int:
        return self._core.get_execution_plan_count() if self._sole_plan is None else 1

    @translated
    def get_engine_count(self) -> int:
        return 0 if self._is_compiled else self._core.get_engine_count()

    @translated
    def get_knobs_for_engine(self, engine_id: int) -> list[_resources.knob]:
        with refusals_as_runtime_errors():
            knobs = self._core.get_knobs_for_engine(engine_id)
        return [_resources.knob(enums.spelled(x.type), x.max_value, x.min_value, x.stride) for x in knobs]

    @translated
    def get_plan_name_at_index(self, index: int) -> str:
        return self._core.get_plan_name_at_index(index) if self._sole_plan is None else self._plan(index).name

    @translated
    def get_engine_and_knobs_at_index(self, index: int) -> tuple[int, dict[enums.knob_type, int]]:
        engine: int | None
        if self._sole_plan is None:
            engine, knobs = self._core.get_engine_and_knobs_at_index(index)
        else:
            engine, knobs = self._plan(index).engine, self._plan(index).knobs
        if engine is None:
            raise UsageError("the plan has kernels of cudnn_fe's, and so no one engine")
        return engine, {enums.spelled(kind): value for kind, value in knobs.items()}

    def get_workspace_size(
        self,
        handle: int | None = None,
        override_uids: Sequence[int] | None = None,
        override_shapes: Lists = None,
        override_strides: Lists = None,
    ) -> int:
        return self._plan(None, handle, override_uids, override_shapes, override_strides).workspace_size

    def get_workspace_size_plan_at_index(
        self,
        index: int,
        handle: int | None = None,
        override_uids: Sequence[int] | None = None,
        override_shapes: Lists = None,
        override_strides: Lists = None,
    ) -> int:
        return self._plan(index, handle, override_uids, override_shapes, override_strides).workspace_size

    def get_behavior_notes(self) -> list[enums.behavior_note]:
        return [enums.spelled(note) for note in fe.BehaviorNote if note in self._plan(None).notes]

    @translated
    def get_behavior_notes_for_plan_at_index(self, index: int) -> list[enums.behavior_note]:
        if self._sole_plan is not None and self._plan(index):
            return self.get_behavior_notes()
        return [enums.spelled(note) for note in self._core.get_behavior_notes_for_plan_at_index(index)]

    def select_numeric_notes(self, notes: Iterable[enums.numerical_note]) -> Self:
        return self._filter("select_numeric_notes", _members(notes, enums.numerical_note))

    def deselect_numeric_notes(self, notes: Iterable[enums.numerical_note]) -> Self:
        return self._filter("deselect_numeric_notes", _members(notes, enums.numerical_note))

    def select_behavior_notes(self, notes: Iterable[enums.behavior_note]) -> Self:
        return self._filter("select_behavior_notes", _members(notes, enums.behavior_note))

    def deselect_behavior_notes(self, notes: Iterable[enums.behavior_note]) -> Self:
        return self._filter("deselect_behavior_notes", _members(notes, enums.behavior_note))

    def deselect_engines(self, engine_names: Iterable[str]) -> Self:
        return self._filter("deselect_engines", list_of(engine_names, (str,), "engine_names"))

    def deselect_workspace_greater_than(self, workspace_limit: int) -> Self:
        return self._filter("deselect_workspace_greater_than", natural(workspace_limit, "workspace_limit"))

    def serialize(self, *, as_bytes: bool = False, include_kernels: bool = True) -> list[int] | bytes:
        """The chosen plan in our own format, after a line with the values of its `tensor_scalar`s.

        It always has its kernels.
        """
        defaults = self._roster.defaults
        numbers = {x.get_uid(): value.value for x, value in defaults.items() if isinstance(value, Number)}
        data = json.dumps(numbers).encode() + b"\n" + self._plan(None).to_bytes()
        return data if as_bytes else list(data)

    @translated
    def deserialize(
        self, handle_: Any = None, pyobj: Any = None, enforce_precompiled: bool = False, run_warmup: bool = True
    ) -> None:
        """Become the graph of some JSON, unbuilt, or the plan that `serialize` gave. The handle may be left out.

        `enforce_precompiled` refuses JSON. Loading never runs the plan, whatever `run_warmup` says.
        """
        if isinstance(pyobj, bool):  # without a handle, by position
            pyobj, enforce_precompiled = None, pyobj
        if pyobj is None:
            handle_, pyobj = None, handle_
        if enforce_precompiled and isinstance(pyobj, str):
            raise RefusedError("enforce_precompiled is set, but JSON holds no plan; give what serialize returned")
        if handle_ is not None:
            self._handle, self._profile = _handles.find(handle_), None
        if isinstance(pyobj, str):
            self._start(fe.Graph.from_json(pyobj, device=self._device()))
            self._sole_plan, self._has_plans = None, False
        else:
            self._load(pyobj)
        self._is_lowered = self._is_compiled = self._owes_plans = False
        self._forget_plans()

    def _load(self, data: Any) -> None:
        if isinstance(data, int):
            raise TypeError("deserialize takes JSON or a sequence of bytes, not an int")
        line, _, stored = bytes(data).partition(b"\n")
        plan = fe.Plan.from_bytes(stored, device=self._device())
        try:
            values = expect(parse_json(line, "their line"), dict, "their line")
            numbers = {plan.graph.get_tensor(uid=int(uid)): Number(value) for uid, value in values.items()}
        except ValueError as error:
            raise fe.FileFormatError(f"the values before the plan are damaged: {error}") from None
        self._start(plan.graph)
        self._roster.defaults = {self._roster.spelled(core): number for core, number in numbers.items()}
        self._sole_plan, self._has_plans, self._is_final = plan, True, True

    def _compile(self) -> None:
        """With the filters so far."""
        options: dict[str, Any] = {}
        for method, argument in self._filters:
            if method == "deselect_workspace_greater_than":
                options["max_workspace"] = argument
            else:
                options.setdefault(method.replace("numeric_", "").replace("behavior_", ""), []).extend(argument)
        self._sole_plan = None  # if this fails, no plan passes them
        self._forget_plans()
        self._sole_plan = self._core.compile(**options)
        self._is_compiled = self._is_final = True

    def _device(self) -> fe.DeviceProfile | int | None:
        return self._profile or (None if self._handle is None else self._handle.device)

    def _filter(self, method: str, argument: Any) -> Self:
        """The peer takes a filter at any time; the native graph once it is lowered."""
        if self._is_lowered:
            getattr(self._core, method)(argument)
        else:
            self._filters.append((method, argument))
            self._owes_plans |= self._is_compiled
        return self

    @translated
    def _call_for(self, index: int | None, device: int | None, overrides: tuple[Any, Any, Any] | None) -> KeyedCall:
        if self._owes_plans:
            self.build_plans()
        plan = self._sole_plan
        if plan is None:
            plan = staged_plan(self._core, index)
        elif index:
            raise UsageError(f"there is no plan {index}: a graph that was compiled or deserialized has one")
        if device is not None and plan.path is None:  # it was built for device properties
            plan = fe.Plan.from_bytes(plan.to_bytes(), device=device)
        promised = plan.workspace_size  # which is all that the caller may have allocated
        if overrides is not None and any(overrides):
            plan = _with_shapes(plan, *overrides)
        return keyed_call(plan, self._roster, plan.workspace_size <= promised)

    def _build_once(self, heuristics: Iterable[enums.heur_mode]) -> None:
        if not self._has_plans:
            try:
                self.build(heuristics)
            except BaseException:
                self._has_plans = False  # a cache may hand the graph out again, and it must fail again
                raise


# For the decorators and the wrapper. A method without an underscore would be one that the peer lacks.
build_once = pygraph._build_once  # noqa: SLF001
plan_at = pygraph._plan  # noqa: SLF001
roster_of: Callable[[pygraph], Roster] = attrgetter("_roster")


def _with_shapes(plan: fe.Plan, uids: Sequence[int], dims: Sequence[Any], strides: Sequence[Any]) -> fe.Plan:
    if not len(uids) == len(dims) == len(strides):
        raise UsageError(f"there are {len(uids)} override_uids, {len(dims)} shapes and {len(strides)} strides")
    by_uid = {tensor.get_uid(): tensor for tensor in plan.inputs + plan.outputs}
    shapes = zip(uids, dims, strides, strict=True)
    return plan.with_shapes(
        {by_uid[uid]: (dim, _strides_for(by_uid[uid], dim, stride)) for uid, dim, stride in shapes if uid in by_uid}
    )


def _strides_for(tensor: fe.Tensor_attributes, dim: Sequence[int], stride: Sequence[int]) -> Sequence[int]:
    """A ragged tensor may come with the strides of its array, which is (tokens, heads, size)."""
    if tensor.get_ragged_offset() is None or (len(dim), len(stride)) != (4, 3):
        return stride
    token, head, element = stride
    return (dim[2] * token, head, token, element)
