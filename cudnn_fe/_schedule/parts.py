"""Operations on views, the graph that some of them make together, and cuDNN's verdict on it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

from cudnn_fe._backend.errors import Error, InvalidGraphError
from cudnn_fe._graph.builder import definition_of
from cudnn_fe._graph.placed import PlacedGraph
from cudnn_fe._graph.registry import OPERATIONS, Subgraph
from cudnn_fe._graph.tensor import Tensor_attributes
from cudnn_fe._schedule.views import Memory, View


@dataclass(eq=False)
class Op:
    """`node` is the index of the node that it comes from. Ports and options go by their keywords."""

    tag: str
    node: int
    inputs: list[tuple[str, View]]
    outputs: list[tuple[str, View]]
    options: dict[str, Any]

    @property
    def label(self) -> str:
        name = self.options["mode"].name.removesuffix("_FWD") if self.tag == "POINTWISE" else self.tag
        return str(name.lower())

    @property
    def views(self) -> list[View]:
        return [view for _, view in self.inputs + self.outputs]

    @property
    def result(self) -> View:
        return self.outputs[0][1]

    @property
    def reads(self) -> list[Memory]:
        offsets = [x.memory.ragged_offset.memory for x in self.views if x.memory.ragged_offset]
        return [view.memory for _, view in self.inputs] + offsets

    def on(self, views: Sequence[View]) -> Op:
        """The same operation on other views."""
        ports = [(port, view) for (port, _), view in zip(self.inputs + self.outputs, views, strict=True)]
        return Op(self.tag, self.node, ports[: len(self.inputs)], ports[len(self.inputs) :], self.options)


class Part:
    """Operations as a graph of their own, in which the `unstored` results are virtual."""

    def __init__(self, whole: PlacedGraph, ops: Sequence[Op], unstored: Collection[Memory] = ()) -> None:
        self.ops, self._unstored = ops, unstored
        self.graph = Subgraph().set_intermediate_data_type(whole.graph.get_intermediate_data_type())
        self._tensors: dict[View, Tensor_attributes] = {}
        for op in ops:
            operation, fields = OPERATIONS[op.tag], dict(op.options)
            for port, view in op.inputs + op.outputs:
                tensor = self._tensor(view)
                fields[port] = [*fields.get(port, ()), tensor] if operation.keywords[port].many else tensor
            definition_of(self.graph).add(operation.attributes_type(**fields))
        self.placed = PlacedGraph(self.graph, whole.where, whole.sm_count)
        views = {tensor: view for view, tensor in self._tensors.items()}
        self.arguments = [views[tensor] for tensor in self.placed.arguments]
        self.writes = [view.memory for op in ops for _, view in op.outputs if view.memory not in unstored]
        self.reads = [view.memory for view in self.arguments if view.memory not in self.writes]

    def _tensor(self, view: View) -> Tensor_attributes:
        if view not in self._tensors:
            memory, is_virtual = view.memory, view.memory in self._unstored
            tensor = self.graph.tensor(memory.tensor, view.stride, memory.data_type, is_virtual=is_virtual)
            self._tensors[view] = tensor.set_dim(view.dim).set_alignment(view.alignment).clear_uid()
            if memory.ragged_offset is not None:
                tensor.set_ragged_offset(self._tensor(memory.ragged_offset))
        return self._tensors[view]


class CudnnSupport:
    """Asks cuDNN's heuristics, once for each distinct part."""

    def __init__(self, placed: PlacedGraph, ask: Callable[[PlacedGraph], Error | None]) -> None:
        self.placed, self._ask = placed, ask
        self.refusals: dict[bytes, Error | None] = {}

    def accepts(self, ops: Sequence[Op], unstored: Collection[Memory] = ()) -> bool:
        return self.refusal(ops, unstored) is None

    def refusal(self, ops: Sequence[Op], unstored: Collection[Memory] = ()) -> Error | None:
        try:
            placed = Part(self.placed, ops, unstored).placed
        except InvalidGraphError as error:  # a form that the operation itself does not take
            return error
        if placed.key not in self.refusals:
            self.refusals[placed.key] = self._ask(placed)
        return self.refusals[placed.key]
