"""`jit`, which finds a plan from the arrays of each call."""

from __future__ import annotations

import sys
from functools import partial, update_wrapper

from cudnn_fe._api.graph import Graph, Plan
from cudnn_fe._backend.arguments import list_of
from cudnn_fe._backend.enums import DataType
from cudnn_fe._backend.errors import SET_BY_INIT, ArgumentTypeError, BindingError, InvalidGraphError, NotSupportedError
from cudnn_fe._backend.log import debug
from cudnn_fe._compile.arguments import call_order
from cudnn_fe._compile.compiled import PlanContents
from cudnn_fe._compile.fusions import build_fusion
from cudnn_fe._compile.options import checked_options
from cudnn_fe._compile.placing import place
from cudnn_fe._compile.ragged import Room, as_ragged, bucket_of
from cudnn_fe._compile.reshaping import may_adapt, reshaped
from cudnn_fe._graph.builder import definition_of
from cudnn_fe._graph.layout import order_of
from cudnn_fe._graph.tensor import Tensor_attributes
from cudnn_fe._runtime.dispatch import Dispatcher

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from inspect import Signature
    from typing import Any

    from cudnn_fe._compile.compiled import CompiledGraph
    from cudnn_fe._graph.placed import PlacedGraph

    Traced = tuple[Graph, list[Tensor_attributes], list[Tensor_attributes]]

_GRAPH_SETTINGS = ("io_data_type", "intermediate_data_type", "compute_data_type", "device", "sm_count")


def jit(
    function: Callable[..., Any] | None = None, /, *, varying: Mapping[str, Any] | None = None, **options: Any
) -> Any:
    """Turn `function(g, *tensors)`, which returns one tensor or several, into a function of arrays.

    Each new combination of shapes, strides and types gets a plan. `varying` maps a parameter's name to the axis, or
    axes, whose size changes between calls; sizes up to the next power of two then share one build. `options` are
    those of `Graph` and `Graph.compile`. Outputs take the type of the first array unless `io_data_type` is given.
    """
    return (
        partial(jit, varying=varying, **options) if function is None else Function(function, varying or {}, **options)
    )


class Function(Dispatcher):
    """What `jit` returns."""

    _signature: Signature = SET_BY_INIT
    _names: list[str] = SET_BY_INIT
    _settings: dict[str, Any] = SET_BY_INIT

    def __init__(self, function: Callable[..., Any], varying: Mapping[str, Any], /, **options: Any) -> None:
        from inspect import signature

        if not callable(function) or not hasattr(varying, "items"):
            raise ArgumentTypeError("jit takes a function, and varying= maps its parameters' names to axes")
        parameters = list(signature(function).parameters.values())[1:]
        self._names = [x.name for x in parameters if x.kind in (x.POSITIONAL_ONLY, x.POSITIONAL_OR_KEYWORD)]
        self._signature, self._function = signature(function), function
        self._varying = {
            name: list_of([axes] if isinstance(axes, int) else axes, (int,), f"varying[{name!r}]")
            for name, axes in varying.items()
        }
        for name in self._varying.keys() - self._names:
            raise InvalidGraphError(f"varying has {name!r}, but the parameters are {', '.join(self._names)}")
        self._settings = {name: options.pop(name) for name in _GRAPH_SETTINGS if name in options}
        self._options = options
        self._checked = checked_options(**{name: value for name, value in options.items() if name != "replay"})
        update_wrapper(self, function)

    def __reduce__(self) -> str | tuple[Any, ...]:
        """By name if it was made by a decorator, and else as its function and options. Its plans stay behind."""
        name = getattr(self, "__qualname__", "")
        found: object = sys.modules.get(self.__module__)
        for part in name.split("."):
            found = getattr(found, part, None)
        if found is self:
            return name
        return partial(type(self), **self._settings, **self._options), (self._function, self._varying)

    def _in_order(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[Any, ...]:
        names = self._names[len(arguments) : len(arguments) + len(keywords)]
        if keywords.keys() != set(names):
            raise BindingError(
                f"the function takes {', '.join(self._names)}, each once and with none skipped, "
                f"but got {len(arguments)} by position and then {', '.join(keywords)}"
            )
        return (*arguments, *map(keywords.get, names))

    def _miss(self, arguments: tuple[Any, ...]) -> Plan:
        try:
            self._signature.bind(None, *arguments)
        except TypeError as error:
            raise BindingError(f"the arguments do not fit the function: {error}") from None
        if self._varying:
            try:
                return self._shared_plan(arguments)
            except NotSupportedError as error:
                debug("%r gets a build for these very shapes: %s", self._function, error)
        g, inputs, outputs = self._trace(arguments)
        return g.compile(inputs, outputs, **self._options)

    def _shared_plan(self, arguments: tuple[Any, ...]) -> Plan:
        g, inputs, outputs = self._trace(arguments, dynamic_shapes=True)
        wanted = place(g, self._checked.check)
        batches = [x.dim[0] for x in inputs if any(not axis % len(x.dim) for axis in self._varying.get(x.name, ()))]
        room = Room(bucket_of(max(batches, default=1)))
        compiled = as_ragged(wanted, self._checked, room) or self._from_bucket(arguments, wanted)
        inputs, outputs = call_order(wanted, inputs, outputs)
        definition_of(g).freeze()
        return Plan(PlanContents(wanted, compiled, inputs, outputs, self._options.get("replay"), self._checked))

    def _from_bucket(self, arguments: tuple[Any, ...], wanted: PlacedGraph) -> CompiledGraph:
        if not may_adapt(wanted):
            raise NotSupportedError("only plain attention and fusions around one matmul share kernels between sizes")
        try:
            bucket = place(self._trace(arguments, dynamic_shapes=True, in_bucket=True)[0], wanted.checks)
        except InvalidGraphError as error:
            raise NotSupportedError(f"the function does not hold for the bucket's sizes: {error}") from None
        compiled = reshaped(build_fusion(bucket, self._checked), bucket, wanted)
        if compiled is None:
            raise NotSupportedError("they need another kernel than their bucket's")
        return compiled

    def _trace(self, arguments: tuple[Any, ...], dynamic_shapes: bool = False, in_bucket: bool = False) -> Traced:
        g = Graph(getattr(self._function, "__name__", ""), dynamic_shapes=dynamic_shapes, **self._settings)
        names = [*self._names, *(f"argument {index}" for index in range(len(self._names), len(arguments)))]
        inputs = [g.tensor_like(argument, name) for argument, name in zip(arguments, names, strict=False)]
        for tensor, argument in zip(inputs, arguments, strict=True):
            if type(argument) is int:
                tensor.set_data_type(DataType.INT64)  # the next call's may be larger
            elif type(argument) is float and g.get_compute_data_type() is DataType.DOUBLE:
                tensor.set_data_type(DataType.DOUBLE)
            axes = self._varying.get(tensor.name, ())
            if not all(-len(tensor.dim) <= axis < len(tensor.dim) for axis in axes):
                raise InvalidGraphError(f"varying has the axes {axes}, but {tensor!r} has rank {len(tensor.dim)}")
            if in_bucket and axes:
                marked = {axis % len(tensor.dim) for axis in axes}
                dim = tuple(bucket_of(size) if axis in marked else size for axis, size in enumerate(tensor.dim))
                tensor.set_stride(order_of(dim, tensor.dim, tensor.stride)).set_dim(dim)
        if "io_data_type" not in self._settings:
            g.set_io_data_type(next((x.data_type for x in inputs if not x.is_pass_by_value), None))
        results = self._function(g, *inputs)
        results = [x for x in results if x is not None] if isinstance(results, (tuple, list)) else [results]
        outputs = [x.set_output(True) for x in list_of(results, (Tensor_attributes,), "what the function returns")]
        g.validate()
        return g, inputs, outputs
