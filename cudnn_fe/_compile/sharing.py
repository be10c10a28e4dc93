"""Whether a plan is still right when an output shares memory with another argument."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import dropwhile
from math import prod
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

from cudnn_fe._backend.data_types import BITS
from cudnn_fe._compile.arguments import slot_of
from cudnn_fe._compile.compiled import CompiledGraph, PlanContents
from cudnn_fe._graph.layout import Shape, row_major, strides_agree
from cudnn_fe._graph.node import Node
from cudnn_fe._graph.storage import Storage
from cudnn_fe._graph.tags import VIEWS
from cudnn_fe._graph.tensor import Tensor_attributes as Tensor
from cudnn_fe._runtime.steps import ARGUMENT, Step

# These, and the norms, write an element only when they are done with the input's element in the same place.
_IN_PLACE = ("POINTWISE", "REDUCTION", "SOFTMAX", "GENSTATS", "BN_FINALIZE", "DBN_WEIGHT")
_MOST_WORK = 100_000  # to decide whether two strided arrays meet


class _Region(NamedTuple):
    offset: int  # in bytes
    dim: Shape
    stride: Shape
    bits: int

    @classmethod
    def of(cls, x: Tensor, offset: int) -> _Region:
        slot = slot_of(x, "", False)
        if slot.packed:
            return cls(offset, (slot.size,), (1,), 8)
        return cls(offset, x.dim, x.stride, BITS[x.get_data_type()])

    def meets(self, other: _Region) -> bool:
        try:
            return np.shares_memory(self._imagined(), other._imagined(), max_work=_MOST_WORK)  # type: ignore[arg-type]
        except RuntimeError:  # too hard to tell
            return True

    def coincides(self, other: _Region) -> bool:
        """Whether they have the same elements, in the same logical order."""
        if (self.offset, self.bits, prod(self.dim)) != (other.offset, other.bits, prod(other.dim)):
            return False
        is_alike = self.dim == other.dim and strides_agree(self.dim, self.stride, other.stride)
        return is_alike or (_is_row_major(self) and _is_row_major(other))

    def _imagined(self) -> np.ndarray:
        size = self.bits // 8
        layout = {"shape": self.dim, "strides": tuple(step * size for step in self.stride), "typestr": f"|V{size}"}
        return np.asarray(SimpleNamespace(__array_interface__=layout | {"data": ((1 << 61) + self.offset, True)}))


def may_share(plan: PlanContents, position: int, written: int, distance: int) -> bool:
    """The argument at `position` begins `distance` bytes beyond the output at `written`."""
    placed, compiled = plan.placed, plan.compiled
    if max(position, written) >= len(placed.arguments):  # the workspace
        return False
    x, y, nodes = placed.arguments[position], placed.arguments[written], placed.definition.nodes
    output, whole = _Region.of(y, 0), _Region.of(x, distance)
    if not whole.meets(output) or _is_in_its_place(nodes, x, y, distance) or _is_in_its_place(nodes, y, x, -distance):
        return True
    if x in placed.definition.written() or Storage(x).is_state or Storage(y).is_state:
        return False
    all_reads = list(_reads(nodes, x, whole))  # none if only a score modifier reads it
    reads = [(node, region) for node, region in all_reads if region.meets(output)]
    if all_reads and not reads:
        return True
    steps = compiled.step_graph.steps
    readers = _users(steps, position)
    for writer in _users(steps, written):
        unfinished = readers - _earlier(steps, writer)
        if unfinished - {writer}:
            return False
        if unfinished:
            own = _nodes_of(nodes, compiled, writer, y)
            first = [(node, region) for node, region in reads if node in own]
            if not all(region.coincides(output) for _, region in first):
                return False
            if not _works_in_place(own, {node for node, _ in first}, x, y):
                return False
    return True


def _is_in_its_place(nodes: Sequence[Node], x: Tensor, y: Tensor, distance: int) -> bool:
    """Whether `y` is a concatenation, and `x` a piece of it that lies where it belongs."""
    for node in nodes:
        if node.operation.tag == "CONCATENATE" and node.port("Y") is y:
            start, axis = 0, node.attributes.axis
            for piece in node.attributes.X:
                if piece is x and start == 8 * distance and x.data_type is y.data_type:
                    return strides_agree(x.dim, x.stride, y.stride)
                start += piece.dim[axis] * y.stride[axis] * BITS[y.get_data_type()]
    return False


def _reads(nodes: Sequence[Node], x: Tensor, whole: _Region) -> Iterator[tuple[Node, _Region]]:
    for node in nodes:
        inputs = _inputs_of(node)
        if node.operation.tag == "SLICE" and inputs == [x] and whole.dim == x.dim:
            a = node.attributes
            stride = tuple(step * range(*bounds).step for step, bounds in zip(x.stride, a.slices, strict=True))
            yield node, _Region(whole.offset + a.get_offset(), a.Y.dim, stride, whole.bits)
        elif x in inputs or any(other.get_ragged_offset() is x for other in inputs + _outputs_of(node)):
            yield node, whole


def _users(steps: Sequence[Step], position: int) -> set[int]:
    return {index for index, step in enumerate(steps) if (ARGUMENT, position) in (x[1:3] for x in step.sources)}


def _earlier(steps: Sequence[Step], index: int) -> set[int]:
    """The steps that have finished when this one begins."""
    found = set(steps[index].after)
    for earlier in reversed(range(index)):
        if earlier in found:
            found.update(steps[earlier].after)
    return found


def _nodes_of(nodes: Sequence[Node], compiled: CompiledGraph, step: int, y: Tensor) -> dict[Node, None]:
    """Those of a step, in order. A view belongs to no step, and so is counted to each that reads it or writes `y`."""
    parts = compiled.details.get("parts")
    listed = {index for index, _ in parts[step]["operations"]} if parts else range(len(nodes))
    own, needed = [], {y}
    for index, node in reversed(list(enumerate(nodes))):
        if index in listed or (node.operation.tag in VIEWS and node.port("Y") in needed):
            own.append(node)
            needed.update(_inputs_of(node))
    return dict.fromkeys(reversed(own))


def _works_in_place(nodes: dict[Node, None], first: set[Node], x: Tensor, y: Tensor) -> bool:
    """Whether one step needs each element of `x`, which the `first` nodes read, only where it writes that of `y`."""
    # What follows from x. Each has the only dims to which it may be broadcast: its own, or those it was reduced from.
    reached: dict[Tensor, Shape | None] = {}
    beside = {x}  # what is read together with that
    for node in nodes:
        if not (read := [z for z in _inputs_of(node) if z in reached or (z is x and node in first)]):
            continue
        if not _keeps_places(node, read, x, y):
            return False
        origins = {reached.get(z, _significant(z.dim)) for z in read}
        origin = origins.pop() if len(origins) == 1 and node.operation.tag not in VIEWS else None
        for z in _outputs_of(node):
            if z.get_volume() < y.get_volume():
                reached[z] = origin
            elif z.get_volume() == y.get_volume():
                reached[z] = _significant(z.dim)
                if reached[z] != origin and any(other.get_volume() < y.get_volume() for other in read):
                    return False
        beside.update(_inputs_of(node))
    behind = {y}
    for node in reversed(nodes):
        if not behind.isdisjoint(_outputs_of(node)):
            if node.operation.tag == "REDUCTION" and node.port("Y") is y:  # it may be cleared first
                return False
            behind.update(_inputs_of(node))
    return not behind.isdisjoint(beside)  # or else the two need not be in one loop


def _keeps_places(node: Node, read: Sequence[Tensor], x: Tensor, y: Tensor) -> bool:
    tag, outputs = node.operation.tag, _outputs_of(node)
    if tag == "SLICE":  # one of a result is computed anew, by a loop of its own
        return read[0] is x
    if tag == "RESHAPE":
        return _is_row_major(read[0]) and _is_row_major(outputs[0])
    if tag == "VIEW":  # it must only reshape
        view, before = node.attributes, read[0].dim
        order = [axis for axis in view.axes or () if before[axis] > 1]
        return order == sorted(order) and prod(before) == prod(view.dim) == prod(view.expanded)
    if tag == "REDUCTION" and node.attributes.Group_offset:
        return False
    if tag == "SDPA":  # a tile of queries is loaded before its results are stored
        return read == [node.port("Q")] and y is node.port("O")
    if tag != "BATCHNORM" and outputs[0].get_volume() > y.get_volume():  # a broadcast, unlike a running mean
        return False
    return tag in _IN_PLACE or "NORM" in tag


def _inputs_of(node: Node) -> list[Tensor]:
    """As they were given: validation puts another tensor in the place of one whose rank it raises."""
    return [x for port in node.operation.inputs for x in port.tensors(getattr(node.declared, port.name))]


def _significant(dim: Shape) -> Shape:
    """Without the leading axes of size 1, which broadcasting adds freely."""
    return tuple(dropwhile(lambda size: size == 1, dim))


def _outputs_of(node: Node) -> list[Tensor]:
    return [x for port in node.operation.outputs for x in node.tensors(port)]


def _is_row_major(x: Tensor | _Region) -> bool:
    return strides_agree(x.dim, x.stride, row_major(x.dim))
