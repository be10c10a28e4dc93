"""`Graph`, and the `Plan` that it compiles to. Each makes the other, so they share a file."""

from __future__ import annotations

import io
import os
from functools import cache as memoize
from functools import partial

from cudnn_fe._api.arrays import constant, find_tensor, hold_constants, state, tensor_like
from cudnn_fe._api.staged import StagedMethods
from cudnn_fe._backend import limits
from cudnn_fe._backend.arguments import graph_name, list_of, multiprocessor_count, natural
from cudnn_fe._backend.enums import DataType
from cudnn_fe._backend.errors import ArgumentTypeError, InvalidGraphError
from cudnn_fe._backend.log import debug
from cudnn_fe._backend.profile import DeviceProfile
from cudnn_fe._backend.text import parse_json
from cudnn_fe._compile import container
from cudnn_fe._compile.arguments import call_order, own_tensors
from cudnn_fe._compile.compiled import PlanContents
from cudnn_fe._compile.explain import explanation, explanation_as_dot
from cudnn_fe._compile.options import CompileOptions, checked_options
from cudnn_fe._compile.pipeline import compile_graph
from cudnn_fe._compile.placing import UndoOnFailure, place
from cudnn_fe._compile.reshaping import with_shapes
from cudnn_fe._compile.states import hold_states, states_of
from cudnn_fe._compile.trial_memory import trial_memory
from cudnn_fe._cudnn.engines import KernelCache
from cudnn_fe._graph import display, document
from cudnn_fe._graph.builder import definition_of
from cudnn_fe._graph.key import logical_structure, structure
from cudnn_fe._graph.registry import Subgraph
from cudnn_fe._graph.storage import Storage
from cudnn_fe._graph.tensor import Tensor_attributes
from cudnn_fe._ops import attention  # noqa: F401  (it and its package register the graph's methods)
from cudnn_fe._runtime.captures import free_dropped
from cudnn_fe._runtime.launcher import Launcher

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Mapping, Sequence
    from concurrent.futures import Future, ThreadPoolExecutor
    from typing import Any

    from typing_extensions import Self

    from cudnn_fe._backend.data_types import DataTypeLike
    from cudnn_fe._backend.enums import KnobType
    from cudnn_fe._compile.plan_file import File
    from cudnn_fe._compile.states import StateArrays
    from cudnn_fe._cudnn.choice import EngineChoice
    from cudnn_fe._cudnn.filters import Note
    from cudnn_fe._graph.placed import PlacedGraph

    Tensors = list[Tensor_attributes]


_FLOAT = DataType.FLOAT
_LONGEST_BACKLOG = 32


class Graph(StagedMethods, Subgraph):
    """Tensors and operations, to be compiled into a plan. Each operation is a method."""

    def __init__(
        self,
        name: str = "",
        io_data_type: DataTypeLike | None = None,
        intermediate_data_type: DataTypeLike | None = _FLOAT,
        compute_data_type: DataTypeLike | None = _FLOAT,
        *,
        device: int | DeviceProfile | None = None,
        sm_count: int | None = None,
        dynamic_shapes: bool = False,
        kernel_cache: KernelCache | None = None,
    ) -> None:
        """`device` defaults to that of the first GPU array given to the graph, or else the current one.

        `dynamic_shapes` asks for kernels that serve other shapes too: through `Plan.with_shapes`, or for other graphs
        that share a `kernel_cache`, which implies it.
        """
        self.set_io_data_type(io_data_type)
        if name != "":
            self.set_name(name)
        if intermediate_data_type is not _FLOAT:
            self.set_intermediate_data_type(intermediate_data_type)
        if compute_data_type is not _FLOAT:
            self.set_compute_data_type(compute_data_type)
        if device is not None:
            definition_of(self).device = (
                device if isinstance(device, DeviceProfile) else natural(device, "device", bits=31)
            )
        if sm_count is not None:
            self.set_sm_count(sm_count)
        if dynamic_shapes or kernel_cache is not None:
            if not isinstance(kernel_cache, KernelCache | None):
                raise ArgumentTypeError(f"kernel_cache must be a KernelCache, not {kernel_cache!r:.60}")
            definition_of(self).dynamic_shapes = True
            definition_of(self).kernel_cache = kernel_cache

    def get_name(self) -> str:
        return definition_of(self).name

    def set_name(self, value: str) -> Self:
        definition_of(self).name = graph_name(value)
        return self

    def set_sm_count(self, value: int | None) -> Self:
        """Ask for engines that keep to so many multiprocessors, leaving the rest to other streams."""
        count = multiprocessor_count(value)
        definition_of(self).change()
        definition_of(self).sm_count = count
        return self

    def tensor_like(self, array: Any, name: str = "", **overrides: Any) -> Tensor_attributes:
        """Declare a tensor with the dims, strides and type of an array or another tensor.

        A number, or one value in host memory, makes a tensor that is passed by value. `overrides` are as for `tensor`.
        """
        return tensor_like(self, array, name, overrides)

    def constant(self, value: Any, name: str = "", *, frozen: bool = False, **overrides: Any) -> Tensor_attributes:
        """Declare a tensor that keeps one value or array, such as a weight, so that calls need not pass it.

        The plan keeps a GPU array alive and reads it in place. It copies a host array when it is built.
        Work on such copies alone is done once. So is work on a GPU array that is `frozen`, and so must never change.
        """
        return constant(self, value, name, frozen, overrides)

    def state(self, array: Any, name: str = "", **overrides: Any) -> Tensor_attributes:
        """Declare a tensor for a GPU array that calls read and write in place, such as a KV cache.

        `index_copy` and `scatter` write it, and their result stands for it from then on. The plan keeps the array.
        """
        return state(self, array, name, overrides)

    def validate(self) -> None:
        """Check the graph and infer the dims, strides and types that are unset. This needs no cuDNN."""
        definition_of(self).validate()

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
        - `check`: run each of cuDNN's parts once, compare it with the reference, and drop an engine that is wrong.
          It is on unless CUDNN_FE_CHECK is 0.
        - `allow_tf32`: if False, products and convolutions of FLOAT data keep its full precision, and are slower.
        - `single_fusion`: give cuDNN the graph as it is written, and raise NotSupportedError if it has no engine.
        """
        checked = checked_options(**options) if options else CompileOptions()
        outputs = own_tensors(definition_of(self), outputs, "outputs")
        with UndoOnFailure(self, outputs):
            placed, inputs, outputs = self._prepare(inputs, outputs, checked)
            plan = Plan(PlanContents(placed, compile_graph(placed, checked), inputs, outputs, replay, checked))
        placed.definition.freeze()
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
        checked, outputs = checked_options(**options), own_tensors(definition_of(self), outputs, "outputs")
        with UndoOnFailure(self, outputs):
            placed, call_inputs, call_outputs = self._prepare(inputs, outputs, checked)
        placed.definition.freeze()

        def build() -> Plan:
            compiled = compile_graph(placed, checked)
            return Plan(PlanContents(placed, compiled, call_inputs, call_outputs, replay, checked))

        return _in_background(build)

    def key(self) -> bytes:
        """All that can change a result or a kernel, without names, uids or the arrays of constants."""
        return structure(self, (definition_of(self).sm_count, definition_of(self).dynamic_shapes))[0]

    def strictly_equals(self, other: object) -> bool:
        """Whether both are declared alike, names and uids included: whether their JSON is the same."""
        return isinstance(other, Graph) and self.to_json() == other.to_json()

    def logically_equals(self, other: object) -> bool:
        """Whether two valid graphs compute the same. Names, uids, memory layout and constants' arrays do not count."""
        return isinstance(other, Graph) and logical_structure(self) == logical_structure(other)

    @property
    def tensors(self) -> tuple[Tensor_attributes, ...]:
        """Every tensor, in the order of their indices in the JSON."""
        return tuple(definition_of(self).tensors())

    def get_tensor(self, name: str | None = None, *, uid: int | None = None) -> Tensor_attributes:
        """The one tensor that has this name, or this uid."""
        if (name is None) == (uid is None):
            raise ArgumentTypeError("get_tensor takes either a name or a uid")
        return find_tensor(self, name, uid)

    def to_json(self) -> str:
        """All that was declared, but for the device and the arrays of constants."""
        return document.to_text(document.to_dict(self))

    @classmethod
    def from_json(
        cls,
        text: str | bytes,
        *,
        constants: Mapping[str | int, Any] | None = None,
        state: StateArrays | None = None,
        device: int | DeviceProfile | None = None,
    ) -> Self:
        """Load a graph. Its constants become inputs, unless `constants` maps their names or indices to arrays.

        So do its states, unless `state` has their arrays, as `Plan.state` does.
        """
        if constants is not None and not hasattr(constants, "items"):
            raise ArgumentTypeError(f"constants must map names or indices to arrays, not be {constants!r:.60}")
        data, graph = parse_json(text, "the graph", limits.JSON_BYTES), cls(device=device)
        document.from_dict(graph, data)
        hold_constants(graph, constants or {})
        hold_states(graph, state)
        return graph

    def to_dot(self) -> str:
        """The graph in Graphviz's language. Call `validate` first to see the dims that are inferred."""
        return display.to_dot(definition_of(self))

    def __repr__(self) -> str:
        own = definition_of(self)
        heading = f"Graph({own.name!r}, io_data_type={self.get_io_data_type().name}, nodes={len(own.nodes)})"
        return "\n  ".join([heading, *display.listing(own)])

    def __reduce__(self) -> tuple[Any, ...]:
        from cudnn_fe._compile.plan_file import graph_from_bytes, graph_to_bytes

        return graph_from_bytes, (type(self), graph_to_bytes(self), definition_of(self).device)

    def _repr_svg_(self) -> str | None:
        return display.to_svg(definition_of(self))

    def _prepare(
        self, inputs: Iterable[Tensor_attributes] | None, outputs: Tensors | None, options: CompileOptions
    ) -> tuple[PlacedGraph, Tensors, Tensors]:
        own_tensors(definition_of(self), options.samples, "samples")
        self.validate()
        placed = place(self, options.check)
        return placed, *call_order(placed, own_tensors(placed.definition, inputs, "inputs"), outputs)

    def _new_plan(self, contents: PlanContents) -> Plan:
        return Plan(contents)


class Plan(Launcher):
    """What `Graph.compile` returns. Any thread may call it, on any stream."""

    __slots__ = ("_contents",)

    _contents: PlanContents

    def __new__(cls, contents: PlanContents | None = None, /) -> Self:
        if not isinstance(contents, PlanContents):
            raise InvalidGraphError("a plan comes from Graph.compile")
        plan = super().__new__(cls)
        plan._link(contents)
        return plan

    @property
    def graph(self) -> Graph:
        return self._contents.placed.graph  # type: ignore[return-value]

    @property
    def inputs(self) -> tuple[Tensor_attributes, ...]:
        """The tensors that a call takes, in order."""
        return self._contents.inputs

    @property
    def outputs(self) -> tuple[Tensor_attributes, ...]:
        return self._contents.outputs

    @property
    def state(self) -> dict[str | int, Any]:
        """The array of each state, by its name or, if it has none, by its place among the states."""
        held = {key: Storage(tensor).array for key, tensor in states_of(self.graph).items()}
        return {key: array for key, array in held.items() if array is not None}

    @property
    def workspace_size(self) -> int:
        return self._contents.compiled.workspace_size

    @property
    def name(self) -> str:
        """The engine and its knobs as cuDNN numbers them, such as "eng7_k24=4", or "kernel"; for each part."""
        return "+".join(choice.name for choice in self._contents.compiled.choices)

    @property
    def engine(self) -> int | None:
        """The index of the only engine. None if the plan has kernels of ours, since no engine alone would repeat it."""
        choice = self._only_choice()
        return choice.engine if choice else None

    @property
    def knobs(self) -> dict[KnobType | int, int]:
        choice = self._only_choice()
        return dict(choice.knobs) if choice else {}

    @property
    def notes(self) -> frozenset[Note]:
        """The numerical and behaviour notes of its engines."""
        return frozenset(note for choice in self._contents.compiled.choices for note in choice.notes)

    @property
    def checked(self) -> bool:
        """Whether each of cuDNN's parts has been run on this model of GPU and this release, and was found right."""
        return self._contents.placed.device is not None and self._contents.compiled.details.get("checked") is True

    @property
    def path(self) -> str | None:
        """How calls are launched: "replay", "recapture" or "direct". None if built for a device profile."""
        if self._contents.placed.device is None:
            return None
        return self._contents.compiled.recipe_for_calls.verdict() if self._contents.replays else "direct"

    @property
    def path_reason(self) -> str:
        """Why the path is not "replay"; empty if it is."""
        if self.path is None:
            return "it was built for a device profile"
        contents = self._contents
        return contents.compiled.recipe_for_calls.reason if contents.replays else "replay is switched off"

    def with_shapes(self, shapes: Mapping[Tensor_attributes, tuple[Sequence[int], Sequence[int] | None]]) -> Plan:
        """A plan that runs the same kernels on other (dims, strides), for a graph made with `dynamic_shapes`.

        Nothing is compiled unless those kernels cannot serve. What is not given is inferred again, and strides of
        None are packed in the tensor's order.
        """
        placed = self._contents.placed
        return Plan(with_shapes(self._contents, shapes, Graph(device=placed.placement)))

    def explain(self, *, source: bool = False) -> str:
        """Each part's engine and operations, the parts that it waits for, and what it keeps in the workspace.

        With `source`, each kernel of ours is followed by its CUDA source.
        """
        return explanation(self._contents, source)

    def to_dot(self) -> str:
        """What `explain` says, in Graphviz's language."""
        return explanation_as_dot(self._contents)

    def save(self, file: File) -> None:
        """Write a plan file, with the compiled kernels, the graph, constants and state, to a path or a binary file."""
        from cudnn_fe._compile import plan_file

        plan_file.save(self._contents, file)

    @staticmethod
    def load(
        file: File,
        *,
        device: int | DeviceProfile | None = None,
        rebuild: bool = False,
        state: StateArrays | None = None,
    ) -> Plan:
        """Read a plan file from a path or a binary file, without building.

        One for another GPU or cuDNN version raises FileFormatError, unless `rebuild` lets its graph be compiled again.
        `state` gives states their arrays, as `Plan.state` lists them. The others start from the values that were saved.
        """
        from cudnn_fe._compile import plan_file

        return Plan(plan_file.load(file, Graph(device=device), rebuild, state))

    def to_bytes(self) -> bytes:
        """What `save` writes."""
        self.save(file := io.BytesIO())
        return file.getvalue()

    @staticmethod
    def from_bytes(
        data: bytes,
        *,
        device: int | DeviceProfile | None = None,
        rebuild: bool = False,
        state: StateArrays | None = None,
    ) -> Plan:
        """`load` from memory."""
        return Plan.load(container.as_file(data), device=device, rebuild=rebuild, state=state)

    def __reduce__(self) -> tuple[Any, ...]:
        placed = self._contents.placed
        return partial(Plan.from_bytes, device=None if placed.device else placed.placement), (self.to_bytes(),)

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(repr(tensor.name) for tensor in side) for side in (self.inputs, self.outputs))
        count = len(self._contents.compiled.step_graph.steps)
        engines = self.name if count == 1 else f"{count} parts"
        return f"Plan(({inputs}) -> ({outputs}), {engines}, workspace_size={self.workspace_size}, path={self.path!r})"

    def _link(self, contents: PlanContents) -> None:
        self._contents, placed, compiled = contents, contents.placed, contents.compiled
        recipe = compiled.recipe_for_calls
        positions = {tensor: index for index, tensor in enumerate(placed.arguments)}
        slots, order, constants = list(compiled.step_graph.slots), [], {}

        def label(tensor: Tensor_attributes, role: str) -> int:
            position = positions.pop(tensor)
            slots[position] = slots[position].labelled(f"{role} {tensor.name!r}" if tensor.name else role)
            return position

        for side, tensors in (("input", contents.inputs), ("output", contents.outputs)):
            order += [label(tensor, f"{side} {index}") for index, tensor in enumerate(tensors)]
        for tensor in list(positions):
            constants[label(tensor, "state" if Storage(tensor).is_state else "constant")] = Storage(tensor).array
        setup = compiled.setup.step_graph if compiled.setup else None
        may_share = partial(_may_share, contents)
        self._attach(recipe, tuple(slots), order, len(contents.inputs), constants, contents.replays, may_share, setup)
        if placed.device is None:
            return
        # Calls free what has been dropped, but a program may go on building without making any.
        if trial_memory(placed.device).shrink() or placed.device.backlog() > _LONGEST_BACKLOG:
            free_dropped(placed.device)
        # The proof loads the kernels, which the first call should not have to wait for.
        if recipe.verdict() != "replay":
            debug("%s takes the %s path: %s", self.name, recipe.verdict(), recipe.reason)

    def _only_choice(self) -> EngineChoice | None:
        compiled = self._contents.compiled
        if len(compiled.engines) > 1:
            raise InvalidGraphError(f"this plan has {len(compiled.engines)} fusions, each with its own engine")
        return compiled.engines[0] if len(compiled.engines) == len(compiled.choices) else None


def _may_share(contents: PlanContents, position: int, written: int, distance: int) -> bool:
    from cudnn_fe._compile.sharing import may_share  # it needs NumPy

    return may_share(contents, position, written, distance)


def compile_all(graphs: Iterable[Graph], **options: Any) -> list[Future[Plan]]:
    """Compile graphs in parallel, one on each core, and return at once. Their outputs must be marked."""
    return [graph.compile_async(**options) for graph in list_of(graphs, (Graph,), "graphs")]


def _in_background(build: Callable[[], Plan]) -> Future[Plan]:
    """Once the main thread has returned, Python's pools take no more work, and the caller's thread does it."""
    from concurrent.futures import Future

    try:
        return _builders(os.getpid()).submit(build)
    except RuntimeError:
        future: Future[Plan] = Future()
    try:
        future.set_result(build())
    except Exception as error:
        future.set_exception(error)
    return future


@memoize
def _builders(process: int) -> ThreadPoolExecutor:
    """Threads suffice, since cuDNN compiles distinct graphs side by side. A forked child needs its own."""
    import threading
    from concurrent.futures import ThreadPoolExecutor

    pool = ThreadPoolExecutor(len(os.sched_getaffinity(0)), "cudnn_fe build")
    # Exit would wait for every build in the queue, and does so before it runs the functions of `atexit`.
    threading._register_atexit(pool.shutdown, wait=False, cancel_futures=True)  # type: ignore[attr-defined]  # noqa: SLF001
    return pool
