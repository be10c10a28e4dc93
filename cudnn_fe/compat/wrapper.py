"""The peer's `Graph`: defined in a `with` block from PyTorch tensors, and then called like a function."""

from __future__ import annotations

import functools
import threading
from typing import TYPE_CHECKING, Any

from cudnn_fe._api.dialect import SET_BY_INIT, destination
from cudnn_fe.compat._attention import Attention
from cudnn_fe.compat._declaring import is_array
from cudnn_fe.compat._enums import heur_mode
from cudnn_fe.compat._handles import create_handle, destroy_handle, set_stream
from cudnn_fe.compat._newer import Newer
from cudnn_fe.compat._operations import Operations
from cudnn_fe.compat._pointwise import Pointwise
from cudnn_fe.compat._pygraph import plan_at, pygraph, roster_of
from cudnn_fe.compat._tensor import tensor
from cudnn_fe.compat.datatypes import _cudnn_to_torch_data_type, is_torch_available

if TYPE_CHECKING:
    from typing_extensions import Self

_OPERATIONS = {name for kind in (Pointwise, Operations, Newer, Attention) for name in vars(kind) if name[0] != "_"}
_PASSED_ON = {
    *("tensor", "tensor_like", "tensor_scalar", "get_workspace_size", "get_workspace_size_plan_at_index"),
    *("serialize", "deserialize", "query_tensor_attributes_of_uid"),
}
_thread = threading.local()


def get_default_handle(stream: Any = None) -> int:
    """This thread's handle for PyTorch's current GPU, pointed at `stream` or else at the current one."""
    import torch

    handles, device = vars(_thread), str(torch.cuda.current_device())
    if device not in handles:
        handles[device] = create_handle()
    set_stream(handles[device], torch.cuda.current_stream() if stream is None else stream)
    return int(handles[device])


def destroy_default_handle() -> None:
    while vars(_thread):
        destroy_handle(vars(_thread).popitem()[1])


class Graph:
    """Within `with`, it has `pygraph`'s operations, which take arrays too. Leaving the block builds it."""

    _graph: pygraph | None = SET_BY_INIT
    _is_built: bool = SET_BY_INIT

    def __init__(
        self,
        *,
        handle: int | str | None = None,
        inputs: list[Any] | None = None,
        outputs: list[Any] | None = None,
        heuristics: list[heur_mode] | None = None,
        workspace_alloc: bool = True,
        **kwargs: Any,
    ) -> None:
        """Without `workspace=`, a call uses the workspace of its stream, so `workspace_alloc` changes nothing."""
        if not is_torch_available():
            raise RuntimeError("Graph needs PyTorch; pygraph does not")
        for name, value in (("inputs", inputs), ("outputs", outputs), ("heuristics", heuristics)):
            if value is not None and not isinstance(value, (list, tuple)):
                raise ValueError(f"{name} must be a list, not {type(value).__name__}")
        self._handle, self._options, self._heuristics = handle, kwargs, heuristics or [heur_mode.A, heur_mode.FALLBACK]
        self._wanted = (inputs or [], outputs or []) if inputs or outputs else None
        self._sides: tuple[list[tensor], list[tensor]] | None = None
        self._graph = None
        self._is_built = False

    def __enter__(self) -> Self:
        if self._graph is not None:
            raise RuntimeError("a Graph can be entered only once")
        self._graph = pygraph(handle=self._handle_for(None), **self._options)
        self._methods: dict[str, str] = {}  # by the name of the node that each added
        self._names: dict[str, tensor] = {}
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        graph, self._graph = self._entered(), None
        if error is not None:
            return
        graph.build(self._heuristics)
        plan, roster = plan_at(graph, None), roster_of(graph)
        self._inputs, self._outputs = ([roster.spelled(x) for x in side] for side in (plan.inputs, plan.outputs))
        self._names = graph.tensors | self._names
        self._graph, self._is_built = graph, True
        if self._wanted is not None:
            self.set_io_tuples(*self._wanted)

    def __getattr__(self, name: str) -> Any:
        if name in _OPERATIONS:
            return functools.partial(self._add, name)
        if name in _PASSED_ON:
            return getattr(self._entered(), name)
        if name[0] != "_" and hasattr(pygraph, name):
            raise RuntimeError(f"a Graph takes the step {name} itself; use a pygraph to take it yourself")
        raise AttributeError(f"Graph has no attribute {name!r}")

    def set_io_tuples(self, inputs: list[Any], outputs: list[Any]) -> None:
        """Give the order of a positional call's arguments and results, by names, uids, tensors or arrays."""
        for name, side in (("inputs", inputs), ("outputs", outputs)):
            if not isinstance(side, (list, tuple)):
                raise ValueError(f"{name} must be a list, not {type(side).__name__}")
        if not self._is_built:
            self._wanted = inputs, outputs
            return
        sides = [self._find(key) for key in inputs], [self._find(key) for key in outputs]
        optional = self._numbers()
        for name, given, needed in zip(("inputs", "outputs"), sides, (self._inputs, self._outputs), strict=True):
            for x in given:
                if x not in needed or given.count(x) > 1:
                    raise ValueError(f"{name} has {x!r} twice, or it is not one of the graph's real {name}")
            for x in needed:
                if x not in given and x not in optional:
                    raise ValueError(f"{name} lacks {x!r}")
        self._sides = sides

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Run on one buffer for each input and return new outputs, or on a dict, to which missing outputs are added.

        Both forms take `handle=` and `workspace=`.
        """
        if not self._is_built:
            raise RuntimeError("a Graph can be called only after its with block has ended")
        handle, workspace = self._handle_for(kwargs.pop("handle", None)), kwargs.pop("workspace", None)
        if kwargs:
            raise TypeError(f"a Graph's call takes handle= and workspace=, not {min(kwargs)}=")
        if handle is None:
            raise RuntimeError('a call needs a handle: give one to it or to the Graph, where "auto" will do')
        if len(args) == 1 and isinstance(args[0], dict):
            return self._call_with_dict(args[0], handle, workspace)
        if self._sides is None or len(args) != len(self._sides[0]):
            wanted = "a dict, until set_io_tuples" if self._sides is None else f"{len(self._sides[0])} inputs"
            raise ValueError(f"the Graph takes {wanted}, not {len(args)} arguments")
        inputs, outputs = self._sides
        results = [self._allocate(x) for x in outputs]
        self._entered().execute(dict(zip(inputs + outputs, (*args, *results), strict=True)), workspace, handle)
        return results[0] if len(results) == 1 else results

    def _call_with_dict(self, given: dict[Any, Any], handle: int, workspace: Any) -> dict[Any, Any]:
        graph, buffers = self._entered(), {}
        for key, value in given.items():
            if not is_array(value):
                raise RuntimeError(f"{key!r:.60} is bound to a {type(value).__name__}, which is no array")
            buffers[self._find(key)] = value
        for x in self._inputs:
            if x not in buffers and x not in self._numbers():
                raise RuntimeError(f"the dict has no input for {self._name_of(x)}")
        for x in self._outputs:
            if x not in buffers:
                buffers[x] = given[self._name_of(x)] = self._allocate(x)
        graph.execute(buffers, workspace, handle)
        return given

    def _add(self, method: str, /, *arguments: Any, **keywords: Any) -> Any:
        graph = self._entered()
        name = keywords.setdefault("name", f"{method}.{[*self._methods.values()].count(method)}")
        if name in self._methods:
            raise ValueError(f"two nodes are named {name!r}")
        results = getattr(graph, method)(*arguments, **keywords)
        self._methods[name] = method
        for label, value in (*enumerate(arguments), *keywords.items()):
            if isinstance(value, tensor) or is_array(value):
                declared = value if isinstance(value, tensor) else roster_of(graph).operand(value, graph.tensor_like)
                self._names[f"{name}::{label}"] = declared
        self._names |= {x.name: x for x in (results if isinstance(results, list) else [results]) if x is not None}
        return results

    def _entered(self) -> pygraph:
        if self._graph is None:
            raise RuntimeError("a Graph is defined within a with block")
        return self._graph

    def _numbers(self) -> set[tensor]:
        """The inputs that a call may leave out. An array that was an operand only described its tensor."""
        roster = roster_of(self._entered())
        return roster.defaults.keys() - roster.operands.values()

    def _handle_for(self, given: Any) -> Any:
        handle = self._handle if given is None else given
        return get_default_handle() if handle == "auto" else handle

    def _find(self, key: Any) -> tensor:
        graph, found = self._entered(), key
        if isinstance(key, str):
            found = self._names.get(key)
        elif not isinstance(key, tensor):
            found = graph.find_tensor(key) if isinstance(key, int) else roster_of(graph).operands.get(id(key))
        if not isinstance(found, tensor):
            raise ValueError(f"{key!r:.60} stands for no tensor of the graph")
        return found

    def _name_of(self, x: tensor) -> str:
        return next(name for name, found in reversed(self._names.items()) if found is x)

    def _allocate(self, x: tensor) -> Any:
        import torch

        device = torch.device("cuda", destination(roster_of(self._entered()).graph).index)  # type: ignore[union-attr]
        return torch.empty_strided(x.dim, x.stride, dtype=_cudnn_to_torch_data_type(x.data_type), device=device)
