"""Walks a graph, computing each node in double precision and rounding each result to its tensor's type."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np

from cudnn_fe._backend.data_types import BITS, require_storage
from cudnn_fe._backend.errors import ArgumentTypeError, BindingError, Error, NotSupportedError
from cudnn_fe._graph.builder import Builder, definition_of
from cudnn_fe._graph.expansion import Target, expansion
from cudnn_fe._graph.layout import span
from cudnn_fe._graph.node import Node
from cudnn_fe._graph.storage import Storage
from cudnn_fe._graph.tags import WRITES
from cudnn_fe._graph.tensor import Tensor_attributes
from cudnn_fe.reference._types import Array, numpy_type, round_to, widen

Meaning = Callable[..., Array | dict[str, Array]]
_M = TypeVar("_M", bound=Meaning)

MEANINGS: dict[str, Meaning] = {}
TARGET = Target(sm=90, cudnn_version=91900)  # expansions differ in form between targets, never in meaning


def meaning(*tags: str) -> Callable[[_M], _M]:
    """Register what operations compute.

    The function gets the validated attributes, and each input that is present under its port's name in lower case.
    It returns the first output, or a dict of outputs by port.
    """

    def register(function: _M) -> _M:
        MEANINGS.update(dict.fromkeys(tags, function))
        return function

    return register


def evaluate(graph: Builder, arrays: Mapping[Tensor_attributes, Any] | None = None) -> dict[Tensor_attributes, Array]:
    """The value of every tensor that the graph's operations produce, given arrays for its inputs.

    Arrays have the tensors' dims, in any layout, and are rounded to the tensors' types. Constants need no entry.
    Vectorised and reordered tensors take their values in plain order, one to an element. A state that the graph
    writes has an entry too, with what a call would leave in it.
    """
    if not isinstance(graph, Builder) or not isinstance(arrays, Mapping | None):
        raise ArgumentTypeError("evaluate takes a graph, and a mapping from its tensors to arrays")
    definition_of(graph).resolve()
    written = definition_of(graph).written()
    for tensor in arrays or ():
        if not isinstance(tensor, Tensor_attributes) or not definition_of(graph).owns(tensor):
            raise BindingError(f"{tensor!r} is not a tensor of this graph")
        if tensor in written:
            raise BindingError(f"{tensor!r} is a result of the graph, so it takes no array")
    evaluation = Evaluation(arrays or {})
    with np.errstate(all="ignore"):
        evaluation.run(graph)
    results = {tensor: evaluation.value(tensor) for tensor in definition_of(graph).used if tensor in written}
    return results | {state: results[write] for write, state in _written_states(graph).items()}


def _written_states(graph: Builder) -> dict[Tensor_attributes, Tensor_attributes]:
    """The state that each write in place changes, by the write's result and in order."""
    states: dict[Tensor_attributes, Tensor_attributes] = {}
    for node in definition_of(graph).nodes:
        if node.operation.tag in WRITES:
            before = states.get(node.declared.X, node.declared.X)
            if Storage(before).is_state:
                states[node.declared.Y] = before
    return states


class Evaluation:
    def __init__(self, given: Mapping[Tensor_attributes, Any], meanings: Mapping[str, Meaning] = MEANINGS) -> None:
        self.given, self.meanings = given, meanings
        self.values: dict[Tensor_attributes, Array] = {}

    def run(self, graph: Builder) -> None:
        for node in definition_of(graph).nodes:
            if node.operation.tag not in self.meanings:
                self.run(expansion(node, TARGET))
                continue
            try:
                self.compute(node)
            except IndexError as error:  # validation knows the shapes, but not the values
                raise BindingError(f"{node!r}: a table, an offset or a length leads outside its tensor") from error
            except ValueError as error:
                tensors = [x for port in node.operation.inputs + node.operation.outputs for x in node.tensors(port)]
                if isinstance(error, Error) or all(shape_of(x) == x.dim for x in tensors):
                    raise
                raise NotSupportedError(f"{node!r}: its shapes disagree once its vectors are laid out") from error

    def compute(self, node: Node) -> None:
        inputs: dict[str, Array | list[Array]] = {}
        for port in node.operation.inputs:
            if values := [widen(self.value(tensor), tensor.get_data_type()) for tensor in node.tensors(port)]:
                inputs[port.name.lower()] = values if port.many else values[0]
        results = self.meanings[node.operation.tag](node.attributes, **inputs)
        if not isinstance(results, dict):
            results = {node.operation.outputs[0].name: results}
        for output in node.operation.outputs:
            for tensor in node.tensors(output):
                result = np.broadcast_to(results[output.name], shape_of(tensor))
                self.values[tensor] = round_to(result, tensor.get_data_type())

    def value(self, tensor: Tensor_attributes) -> Array:
        if tensor in self.values:
            return self.values[tensor]
        if (base := Storage(tensor).base) is None:
            self.values[tensor] = self._input(tensor)
        else:
            first = Storage(tensor).byte_offset * 8 // BITS[tensor.get_data_type()]
            self.values[tensor] = view(self.value(base), base, tensor, first)
        return self.values[tensor]

    def _input(self, tensor: Tensor_attributes) -> Array:
        data_type = tensor.get_data_type()
        if (contents := Storage(tensor).contents) is not None:
            return np.frombuffer(contents, numpy_type(data_type)).reshape(tensor.dim)
        given = self.given.get(
            tensor, tensor.get_pass_by_value() if Storage(tensor).array is None else Storage(tensor).array
        )
        if given is None:
            raise BindingError(f"there is no array for {tensor!r}")
        try:
            require_storage(given, "it cannot be read")
            values = _on_host(given)
            if values.dtype != numpy_type(data_type):
                values = round_to(values if values.dtype.kind in "iub" else values.astype(np.float64), data_type)
        except (TypeError, ValueError, OverflowError, RuntimeError) as error:
            raise BindingError(f"the array for {tensor!r} does not hold numbers: {error}") from None
        shape = shape_of(tensor)
        if values.shape != shape and not values.size == max(shape) == 1:
            raise BindingError(f"the array for {tensor!r} has shape {values.shape}, not {shape}")
        return values.reshape(shape)


def shape_of(tensor: Tensor_attributes) -> tuple[int, ...]:
    """The shape of a tensor's values. The dims of a vectorised tensor count vectors instead."""
    lanes, vectorised = tensor.get_vector_count(), tensor.get_vector_dimension()
    return tuple(size * lanes if axis == vectorised else size for axis, size in enumerate(tensor.dim))


def view(values: Array, base: Tensor_attributes, tensor: Tensor_attributes, first: int = 0) -> Array:
    """Lay the base's values out in memory as its strides say, and read them with the tensor's."""
    memory = np.zeros(max(span(base.dim, base.stride), first + span(tensor.dim, tensor.stride)), values.dtype)
    memory[_offsets(base)] = values
    return np.asarray(memory[first + _offsets(tensor)])


def _offsets(tensor: Tensor_attributes) -> Array:
    indices = np.indices(tensor.dim, sparse=True)
    return np.asarray(sum(index * step for index, step in zip(indices, tensor.stride, strict=True)))


def _on_host(array: Any) -> Array:
    if hasattr(array, "detach"):  # PyTorch, whose narrow types NumPy lacks
        array = array.detach().cpu()
        return np.asarray(array.double() if array.is_floating_point() else array)
    return np.asarray(array.get() if hasattr(array, "__cuda_array_interface__") and hasattr(array, "get") else array)
