"""A graph's nodes as operations on views of memory. Slices and reshapes become views, and so cost nothing."""

from __future__ import annotations

from cudnn_fe._backend.data_types import scalar_bytes
from cudnn_fe._backend.enums import PointwiseMode
from cudnn_fe._graph.attributes import Option, Port, given_fields
from cudnn_fe._graph.builder import definition_of
from cudnn_fe._graph.layout import order_of, span
from cudnn_fe._graph.node import Node
from cudnn_fe._graph.tensor import Tensor_attributes
from cudnn_fe._schedule.emitter import Emitter
from cudnn_fe._schedule.parts import CudnnSupport, Op
from cudnn_fe._schedule.precision import stored_types
from cudnn_fe._schedule.rewrites import REWRITES
from cudnn_fe._schedule.views import Memory, View


def normalise(support: CudnnSupport) -> list[Op]:
    """The operations that the graph's outputs need, in the order of their dataflow."""
    translator = _Translator(support)
    for translator.node, node in enumerate(definition_of(support.placed.graph).nodes):
        translator.translate(node)
    live: list[Op] = []
    read: set[Memory] = set()
    for op in reversed(translator.ops):
        if any(view.memory in read or not view.memory.is_intermediate for _, view in op.outputs):
            live.append(op)
            read.update(op.reads)
    return live[::-1]


class _Translator(Emitter):
    def __init__(self, support: CudnnSupport) -> None:
        super().__init__(support)
        self.types = stored_types(support.placed.graph)
        self.views: dict[Tensor_attributes, View] = {}

    def translate(self, node: Node) -> None:
        tag, a = node.operation.tag, node.declared
        if tag == "SLICE":
            x = self.view(a.X)
            skip = sum(start * step for (start, _), step in zip(node.attributes.slices, x.stride, strict=True))
            self.alias(a.Y, x.shaped(a.Y.dim, x.stride, skip))
        elif tag == "RESHAPE":
            self.reshape(node, a.X, a.Y)
        elif tag == "POINTWISE" and a.mode is PointwiseMode.GEN_INDEX:
            self.index(a.OUT_0, node.attributes.axis)
        else:
            options = {x.keyword: value for x, value in given_fields(a) if isinstance(x, Option) and x.name != "name"}
            options["compute_data_type"] = node.attributes.compute_data_type
            inputs, outputs = self.ports(node, node.operation.inputs), self.ports(node, node.operation.outputs)
            REWRITES.get(tag, Emitter.other)(self, Op(tag, self.node, inputs, outputs, options))

    def ports(self, node: Node, ports: tuple[Port, ...]) -> list[tuple[str, View]]:
        return [(port.keyword, self.view(x)) for port in ports for x in port.tensors(getattr(node.declared, port.name))]

    def view(self, x: Tensor_attributes) -> View:
        if x not in self.views:
            offset = x.get_ragged_offset()
            memory = Memory(self.types.get(x) or x.get_data_type(), 0, x, None, self.view(offset) if offset else None)
            # A result inherits the strides of a slice, gaps and all.
            stride = order_of(x.dim, x.dim, x.stride) if x.is_virtual and offset is None else x.stride
            stride = x.stride if View(memory, x.dim, x.stride).has_strides(stride) else stride
            memory.elements = span(x.dim, stride)
            self.views[x] = View(memory, x.dim, stride)
        return self.views[x]

    def alias(self, y: Tensor_attributes, view: View) -> None:
        if y.is_virtual and self.types.get(y, y.data_type) is view.data_type:
            self.views[y] = view
        else:
            self.copy(view, self.view(y))

    def reshape(self, node: Node, x: Tensor_attributes, y: Tensor_attributes) -> None:
        source, reach = self.view(x), span(x.dim, x.stride)
        if not source.memory.is_plain or span(y.dim, y.stride) > reach:
            node.refuse(f"{y!r} is no view of the memory of {x!r}")
        if not source.has_strides(x.stride):  # Y's strides count in X's layout
            source = self.copy(source, View(Memory(source.data_type, reach), x.dim, x.stride))
        self.alias(y, source.shaped(y.dim, y.stride))

    def index(self, y: Tensor_attributes, axis: int) -> None:
        """A table, unlike GEN_INDEX, keeps its meaning under other axes."""
        data_type, size = self.types.get(y) or y.get_data_type(), y.dim[axis]
        table = Memory(data_type, size, contents=b"".join(scalar_bytes(index, data_type) for index in range(size)))
        self.alias(y, View(table, y.dim, tuple(int(other == axis) for other in range(len(y.dim)))))
