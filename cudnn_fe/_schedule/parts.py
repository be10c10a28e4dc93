"""What the scheduler gives: parts, each of which becomes one step."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from cudnn_fe._graph.builder import definition_of
from cudnn_fe._graph.loops import Kernel
from cudnn_fe._graph.placed import PlacedGraph
from cudnn_fe._graph.registry import OPERATIONS, Subgraph
from cudnn_fe._graph.tensor import Tensor_attributes
from cudnn_fe._schedule.operations import Op, readers_of, writers_of
from cudnn_fe._schedule.views import Memory, View


@dataclass(eq=False)
class KernelPart:
    """A kernel of ours. Its operands are what it reads, and then what it writes."""

    ops: Sequence[Op]
    kernel: Kernel
    reads: list[Memory]
    writes: list[Memory]

    @property
    def key(self) -> Hashable:
        return self.kernel

    @property
    def arguments(self) -> list[View]:
        """The kernel adds its offsets itself."""
        return [View(memory, (), ()) for memory in self.reads + self.writes]


class CudnnPart:
    """Operations as a graph of their own, in which the results that they pass to each other are virtual."""

    def __init__(self, whole: PlacedGraph, ops: Sequence[Op]) -> None:
        self.ops, self._unstored = ops, writers_of(ops).keys() & readers_of(ops).keys()
        self.graph = Subgraph().set_intermediate_data_type(whole.graph.get_intermediate_data_type())
        self._tensors: dict[View, Tensor_attributes] = {}
        for op in ops:
            operation, fields = OPERATIONS[op.tag], dict(op.options)
            for port, view in op.inputs + op.outputs:
                tensor = self._tensor(view)
                fields[port] = [*fields.get(port, ()), tensor] if operation.keywords[port].many else tensor
            definition_of(self.graph).add(operation.attributes_type(**fields))
        self.placed = PlacedGraph(self.graph, whole.where, whole.sm_count, checks=whole.checks)
        self.key: Hashable = self.placed.key
        views = {tensor: view for view, tensor in self._tensors.items()}
        self.arguments = [views[tensor] for tensor in self.placed.arguments]
        self.writes = [memory for op in ops for memory in op.writes if memory not in self._unstored]
        self.reads = [view.memory for view in self.arguments if view.memory not in self.writes]

    def _tensor(self, view: View) -> Tensor_attributes:
        if view not in self._tensors:
            memory, is_virtual = view.memory, view.memory in self._unstored
            tensor = self.graph.tensor(memory.tensor, view.stride, memory.data_type, is_virtual=is_virtual)
            self._tensors[view] = tensor.set_dim(view.dim).set_alignment(view.alignment).clear_uid()
            if memory.ragged_offset is not None:
                tensor.set_ragged_offset(self._tensor(memory.ragged_offset))
        return self._tensors[view]


Part = KernelPart | CudnnPart
