"""Memory, views of it, and the same elements under other axes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import NamedTuple

from cudnn_fe._backend.data_types import BITS
from cudnn_fe._backend.enums import DataType, TensorReordering
from cudnn_fe._graph.layout import Shape, axis_order, packed, strides_agree
from cudnn_fe._graph.storage import Storage
from cudnn_fe._graph.tensor import Tensor_attributes

Axis = tuple[int, Shape]  # a size, and the stride of each of some views


@dataclass(eq=False)
class Memory:
    """An argument, a number, a folded constant, or else an intermediate. At most one operation writes it.

    What is written in place is a new memory in the bytes of the `previous` one, whose readers must all be done first.
    """

    data_type: DataType
    elements: int
    tensor: Tensor_attributes | None = None  # the graph's own, which may have more to it than dims and strides
    ragged_offset: View | None = None
    is_folded: bool = False  # computed when the plan is made, and kept by it
    previous: Memory | None = None
    is_overwritten: bool = False

    def overwrite(self, previous: Memory) -> None:
        self.previous, previous.is_overwritten = previous, True

    @property
    def is_intermediate(self) -> bool:
        return not self.is_folded and self is not COUNTER and (self.tensor is None or self.tensor.is_virtual)

    @property
    def is_frozen(self) -> bool:
        return self.tensor is not None and Storage(self.tensor).is_frozen

    @property
    def is_constant(self) -> bool:
        return self.is_frozen or self.is_folded

    @property
    def by_value(self) -> bool:
        return self.tensor is not None and self.tensor.is_pass_by_value

    @property
    def number(self) -> float | None:
        """The value, if the graph fixes it."""
        return None if self.tensor is None else self.tensor.get_pass_by_value()

    @property
    def is_strided(self) -> bool:
        """Whether dims and strides alone say where each element is."""
        x = self.tensor
        is_packed = x is not None and (x.get_vector_count() > 1 or x.get_reordering_type() is not TensorReordering.NONE)
        return not is_packed and self.ragged_offset is None

    @property
    def is_plain(self) -> bool:
        """Whether they say at which byte."""
        return self.is_strided and BITS[self.data_type] >= 8

    @property
    def alignment(self) -> int:
        return 16 if self.tensor is None or self.tensor.is_virtual else self.tensor.get_alignment()

    @property
    def size(self) -> int:
        lanes = 1 if self.tensor is None else self.tensor.get_vector_count()
        return (self.elements * lanes * BITS[self.data_type] + 7) // 8


COUNTER = Memory(DataType.INT64, 0)  # holds 0, 1, 2 and so on, without taking any room


class View(NamedTuple):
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
        own = self.memory.alignment
        return min(own, self.byte_offset & -self.byte_offset or own)

    @property
    def order(self) -> list[int]:
        return axis_order(self.dim, self.stride)

    @property
    def repeated_axes(self) -> tuple[int, ...]:
        return tuple(axis for axis, size in enumerate(self.dim) if size > 1 and not self.stride[axis])

    @property
    def elements(self) -> int:
        """How many it visits, repeats aside."""
        return prod(size for size, step in zip(self.dim, self.stride, strict=True) if step)

    def has_strides(self, stride: Shape) -> bool:
        return strides_agree(self.dim, self.stride, stride)

    def shaped(self, dim: Sequence[int], stride: Sequence[int], skip: int = 0) -> View:
        return View(self.memory, tuple(dim), tuple(stride), self.first + skip)

    def spread(self, dim: Shape) -> View:
        """Broadcast to these dims, with a stride of 0 where elements repeat."""
        own = [step * (size > 1) for size, step in zip(self.dim, self.stride, strict=True)]
        return self.shaped(dim, ([0] * len(dim) + own)[len(own) :])

    def at_rank(self, rank: int) -> View:
        return self.spread(((1,) * rank + self.dim)[len(self.dim) :])

    def with_axis(self, axis: int) -> View:
        """With one more axis, of size 1."""
        return self.shaped((*self.dim[:axis], 1, *self.dim[axis:]), (*self.stride[:axis], 0, *self.stride[axis:]))

    def squeezed(self) -> View:
        """Without its axes of size 1, but for one if it has no other."""
        axes = [axis for axis, size in enumerate(self.dim) if size > 1]
        return self.shaped([self.dim[x] for x in axes] or [1], [self.stride[x] for x in axes] or [0])

    def split(self, axis: int, outer: int) -> View:
        """One axis as two."""
        inner, step = self.dim[axis] // outer, self.stride[axis]
        dim, stride = list(self.dim), list(self.stride)
        dim[axis : axis + 1], stride[axis : axis + 1] = (outer, inner), (inner * step, step)
        return self.shaped(dim, stride)

    def sliced(self, axis: int, start: int, stop: int, step: int = 1) -> View:
        dim = (*self.dim[:axis], -((start - stop) // step), *self.dim[axis + 1 :])
        stride = (*self.stride[:axis], self.stride[axis] * step, *self.stride[axis + 1 :])
        return self.shaped(dim, stride, start * self.stride[axis])

    def tidied(self, order: Sequence[int]) -> View:
        """As cuDNN wants it: a repeated axis has size 1, and the stride of its place in `order`."""
        dim, stride, reach = list(self.dim), list(self.stride), 1
        for axis in order:
            if dim[axis] == 1 or stride[axis] == 0:
                dim[axis], stride[axis] = 1, 1 if self.memory.by_value else reach
            reach = max(reach, dim[axis] * stride[axis])
        return self.shaped(dim, stride)


def fresh(data_type: DataType, dim: Shape, order: Sequence[int]) -> View:
    """A packed intermediate, with its axes in this order from the fastest."""
    return View(Memory(data_type, prod(dim)), dim, packed(dim, list(order)))


def number(value: float, data_type: DataType = DataType.FLOAT) -> View:
    return View(Memory(data_type, 1, Tensor_attributes(value).set_data_type(data_type)), (1,), (1,))


def coordinate(dim: Shape, axis: int) -> View:
    """Each position's index along an axis."""
    return View(COUNTER, dim, tuple(int(other == axis) for other in range(len(dim))))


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
