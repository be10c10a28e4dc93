"""A graph's nodes as operations on views of memory. Slices and reshapes become views, and so cost nothing."""

from __future__ import annotations

from math import prod
from typing import Any

from cudnn_fe._backend.data_types import BITS
from cudnn_fe._backend.enums import PointwiseMode, ReshapeMode
from cudnn_fe._graph.attributes import Option, Port, given_fields
from cudnn_fe._graph.builder import Builder, definition_of
from cudnn_fe._graph.layout import Shape, order_of, overlapping_axes, reshaped_strides, row_major, span
from cudnn_fe._graph.node import Node
from cudnn_fe._graph.tags import WRITES
from cudnn_fe._graph.tensor import Tensor_attributes
from cudnn_fe._schedule.operations import Emitter, Op, Ports
from cudnn_fe._schedule.precision import ALIKE, is_cast, stored_types
from cudnn_fe._schedule.states import States
from cudnn_fe._schedule.views import Axis, Memory, View, coordinate, fresh, merged_axes

# Validation completes their options.
_READ_AS_VALIDATED = ("RESAMPLE", "CONCATENATE", "GATHER", "INDEX_COPY", "SCATTER", "ARANGE", "PAD", "ARGMAX", "CUMSUM")


def translate(graph: Builder) -> list[Op]:
    """In the order of their dataflow."""
    translator = _Translator(graph)
    return [op for index, node in enumerate(definition_of(graph).nodes) for op in translator.translate(index, node)]


class _Translator:
    def __init__(self, graph: Builder) -> None:
        self.types = stored_types(graph)
        self.views: dict[Tensor_attributes, View] = {}
        self.from_cores: set[Memory] = set()
        self.states = States(self.view)

    def translate(self, index: int, node: Node) -> list[Op]:
        tag, a = node.operation.tag, node.declared
        label = (a.mode.name.removesuffix("_FWD") if tag == "POINTWISE" else tag).lower()
        e = Emitter(Op(tag, index, label, [], [], {}))
        if tag == "SLICE":
            x = self.view(a.X)
            for axis, bounds in enumerate(node.attributes.slices):
                x = x.sliced(axis, *bounds)
            self.alias(e, a.Y, x)
        elif tag == "TRANSPOSE":
            x = self.view(a.X)
            self.alias(e, a.Y, x.shaped(a.Y.dim, [x.stride[axis] for axis in a.permutation]))
        elif tag == "RESHAPE" and a.reshape_mode is ReshapeMode.LOGICAL:
            self.alias(e, a.Y, _in_logical_order(e, self.view(a.X), a.Y.dim))
        elif tag == "VIEW":
            self.logical_view(e, node)
        elif tag == "RESHAPE":
            self.reshape(e, node, a.X, a.Y)
        elif is_cast(node) and self.is_already_cast(a.IN_0, a.OUT_0):
            self.alias(e, a.OUT_0, self.view(a.IN_0))
        elif tag == "POINTWISE" and a.mode is PointwiseMode.GEN_INDEX:
            e.pointwise("IDENTITY", coordinate(a.OUT_0.dim, node.attributes.axis), out=self.view(a.OUT_0))
        else:
            fields = given_fields(node.attributes if tag in _READ_AS_VALIDATED else a)
            options = {x.keyword: value for x, value in fields if isinstance(x, Option) and x.name != "name"}
            options["compute_data_type"] = node.attributes.compute_data_type
            inputs = self.ports(node, node.operation.inputs)
            if tag in WRITES and (new := self.states.after(node)):
                self.alias(e, a.Y, e.add(tag, inputs, [("y", new)], **options))
            else:
                e.add(tag, inputs, self.ports(node, node.operation.outputs), **options)
                self.from_cores.update(e.ops[-1].writes if tag in ALIKE else ())
        self.states.record(node, e.ops)
        return e.ops

    def ports(self, node: Node, ports: tuple[Port, ...]) -> Ports:
        return [(port.keyword, self.view(x)) for port in ports for x in port.tensors(getattr(node.declared, port.name))]

    def view(self, x: Tensor_attributes) -> View:
        if x not in self.views:
            offset = x.get_ragged_offset()
            memory = Memory(self.types.get(x) or x.get_data_type(), 0, x, self.view(offset) if offset else None)
            # A result inherits the strides of a slice, gaps and all.
            stride = order_of(x.dim, x.dim, x.stride) if x.is_virtual and offset is None else x.stride
            stride = x.stride if View(memory, x.dim, x.stride).has_strides(stride) else stride
            memory.elements = span(x.dim, stride)
            self.views[x] = View(memory, x.dim, stride)
        return self.views[x]

    def alias(self, e: Emitter, y: Tensor_attributes, view: View) -> None:
        if y.is_virtual and self.types.get(y, y.data_type) is view.data_type:
            self.views[y] = view
        else:
            e.pointwise("IDENTITY", view, out=self.view(y))

    def is_already_cast(self, x: Tensor_attributes, y: Tensor_attributes) -> bool:
        is_stored_so = self.types.get(x) is y.data_type and self.view(x).memory.is_intermediate
        return is_stored_so and self.view(x).memory.is_strided and self.view(y).memory.is_strided

    def logical_view(self, e: Emitter, node: Any) -> None:
        a, x = node.attributes, self.view(node.declared.X)
        x = x.shaped(*node.select(x.dim, x.stride))
        if BITS[x.data_type] == 4 and x.first % 2:
            node.refuse(f"it starts within a byte of {a.X!r}")
        x = _in_logical_order(e, x, a.dim)
        if a.expanded != a.dim:
            x = x.spread(a.expanded)
        elif self.can_be_written_as(x, a.Y):
            x.memory.tensor = a.Y
            self.views[a.Y] = x
            return
        self.alias(e, a.Y, x)

    def can_be_written_as(self, x: View, y: Tensor_attributes) -> bool:
        """Whether an output is all of a core's result as that lies in memory, so that the core can write it."""
        is_free = x.memory in self.from_cores and x.memory.is_intermediate and x.memory.is_plain
        is_whole = not x.first and prod(x.dim) == x.memory.elements and x.has_strides(y.stride)
        return is_free and is_whole and not y.is_virtual and y.data_type is x.data_type and y.get_alignment() >= 16

    def reshape(self, e: Emitter, node: Node, x: Tensor_attributes, y: Tensor_attributes) -> None:
        source, reach = self.view(x), span(x.dim, x.stride)
        if not source.memory.is_strided or span(y.dim, y.stride) > reach:
            node.refuse(f"{y!r} is no view of the memory of {x!r}")
        if not source.has_strides(x.stride):  # Y's strides count in X's layout
            if overlapping_axes(x.dim, x.stride) or _places(source, x) != _places(source, y):
                node.fail(f"{x!r} has gaps or overlaps itself, so Y's strides miss its values; give X packed strides")
            source = e.copy(source, View(Memory(source.data_type, reach), x.dim, x.stride))
        self.alias(e, y, source.shaped(y.dim, y.stride))


def _in_logical_order(e: Emitter, x: View, dim: Shape) -> View:
    """A copy, where strides cannot say it, costs a kernel only between two of cuDNN's parts."""
    stride = reshaped_strides(x.dim, x.stride, dim)
    if stride is None or x.memory.by_value or x.first * BITS[x.data_type] % 8:
        x, stride = e.copy(x, fresh(x.data_type, x.dim, range(len(x.dim))[::-1])), row_major(dim)
    return x.shaped(dim, stride)


def _places(source: View, x: Tensor_attributes) -> list[Axis]:
    """Equal for tensors that lie at the same places, under whatever axes."""
    view = source.shaped(x.dim, x.stride)
    return merged_axes([view], view.order)
