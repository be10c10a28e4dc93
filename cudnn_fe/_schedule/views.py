"""Memory, views of it, and the same elements under other axes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod

from cudnn_fe._backend.data_types import BITS
from cudnn_fe._backend.enums import DataType, TensorReordering
from cudnn_fe._graph.layout import Shape, axis_order, packed, strides_agree
from cudnn_fe._graph.tensor import Tensor_attributes

Axis = tuple[int, Shape]  # a size, and the stride of each of some views


@dataclass(eq=False)
class Memory:
    """An argument, a scalar, a table that the plan keeps, or else an intermediate. No element is written twice."""

    data_type: DataType
    elements: int
    tensor: Tensor_attributes | None = None  # the graph's own, which may have more to it than dims and strides
    contents: bytes | None = None
    ragged_offset: View | None = None

    @property
    def is_intermediate(self) -> bool:
        return self.contents is None and (self.tensor is None or self.tensor.is_virtual)

    @property
    def by_value(self) -> bool:
        return self.tensor is not None and self.tensor.is_pass_by_value

    @property
    def is_plain(self) -> bool:
        """Whether dims and strides alone say at which byte each element is."""
        x = self.tensor
        is_packed = x is not None and (x.get_vector_count() > 1 or x.get_reordering_type() is not TensorReordering.NONE)
        return not is_packed and self.ragged_offset is None and BITS[self.data_type] >= 8

    @property
    def size(self) -> int:
        lanes = self.tensor.get_vector_count() if self.tensor else 1
        return (self.elements * lanes * BITS[self.data_type] + 7) // 8


@dataclass(frozen=True)
class View:
    memory: Memory
    dim: Shape
    stride: Shape
    first: int = 0  # elements from the start of the memory

    @property
    def data_type(self) -> DataType:
        return self.memory.data_type

    @property
    def byte_offset(self) -> int:
        return self.first * BITS[self.data_type] // 8

    @property
    def alignment(self) -> int:
        own = 16 if self.memory.tensor is None or self.memory.is_intermediate else self.memory.tensor.get_alignment()
        return min(own, self.byte_offset & -self.byte_offset or own)

    @property
    def order(self) -> list[int]:
        return axis_order(self.dim, self.stride)

    def has_strides(self, stride: Shape) -> bool:
        return strides_agree(self.dim, self.stride, stride)

    def shaped(self, dim: Sequence[int], stride: Sequence[int], skip: int = 0) -> View:
        return View(self.memory, tuple(dim), tuple(stride), self.first + skip)

    def spread(self, dim: Shape) -> View:
        """Broadcast to these dims, with a stride of 0 where elements repeat."""
        own = [step * (size > 1) for size, step in zip(self.dim, self.stride, strict=True)]
        return self.shaped(dim, ([0] * len(dim) + own)[-len(dim) :])

    def split(self, axis: int, outer: int) -> View:
        """One axis as two."""
        inner, step = self.dim[axis] // outer, self.stride[axis]
        dim, stride = list(self.dim), list(self.stride)
        dim[axis : axis + 1], stride[axis : axis + 1] = (outer, inner), (inner * step, step)
        return self.shaped(dim, stride)

    def tidied(self, order: Sequence[int]) -> View:
        """As cuDNN wants it: a repeated axis has size 1, and the stride of its place in `order`."""
        dim, stride, reach = list(self.dim), list(self.stride), 1
        for axis in order:
            if dim[axis] == 1 or stride[axis] == 0:
                dim[axis], stride[axis] = 1, 1 if self.memory.by_value else reach
            reach = max(reach, dim[axis] * stride[axis])
        return replace(self, dim=tuple(dim), stride=tuple(stride))


def fresh(data_type: DataType, dim: Shape, order: Sequence[int]) -> View:
    """A packed intermediate, with its axes in this order from the fastest."""
    return View(Memory(data_type, prod(dim)), dim, packed(dim, list(order)))


def number(value: float) -> View:
    return View(Memory(DataType.FLOAT, 1, Tensor_attributes(value)), (1,), (1,))


def row_length(size: int) -> int:
    """The longest rows, within reason, that a vector can be folded into."""
    return next(length for length in range(4096, 0, -1) if size % length == 0)


def merged_axes(views: Sequence[View], order: Sequence[int]) -> list[Axis]:
    """The fewest axes that walk views of equal dims together, fastest first. Only the axes in `order` count."""
    axes: list[Axis] = []
    for axis in order:
        size, steps = views[0].dim[axis], tuple(view.stride[axis] for view in views)
        if size > 1 and axes and steps == tuple(axes[-1][0] * step for step in axes[-1][1]):
            axes[-1] = axes[-1][0] * size, axes[-1][1]
        elif size > 1:
            axes.append((size, steps))
    return axes


def carried(view: View, old: View, new: View) -> View | None:
    """`view`, whose elements pair off with those of `old`, paired off with `new` instead, if strides can say that.

    It takes `old` and `new` to be the same elements under other axes.
    """
    if (old.first, merged_axes([old], old.order)) != (new.first, merged_axes([new], new.order)):
        return None
    axes, stride = merged_axes([view.spread(old.dim)], old.order), [0] * len(new.dim)
    for axis in new.order:
        if (size := new.dim[axis]) > 1:
            left, (stride[axis],) = axes.pop(0)
            if left % size:
                return None
            axes[:0] = [(left // size, (stride[axis] * size,))] * (left > size)
    return view.shaped(new.dim, stride).tidied(new.order)
