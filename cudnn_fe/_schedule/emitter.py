"""Collects operations, in forms that cuDNN has engines for: by other views if it can, and else by copies."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import product
from math import prod
from typing import Any

from cudnn_fe._backend.data_types import BITS
from cudnn_fe._backend.enums import DataType, PointwiseMode, ReductionMode
from cudnn_fe._cudnn.faults.pointwise import LONGEST_ROW, takes_column
from cudnn_fe._graph.layout import Shape, channels_last, packed, row_major
from cudnn_fe._schedule.elementwise import forms
from cudnn_fe._schedule.parts import CudnnSupport, Op
from cudnn_fe._schedule.views import Memory, View, fresh, merged_axes, number, row_length

FLOAT = DataType.FLOAT
_PRODUCTS = ("MATMUL", "CONV_FPROP", "CONV_DGRAD", "CONV_WGRAD")


class Emitter:
    """Pointwise operations stay as they are written, since their form depends on what they are fused with."""

    def __init__(self, support: CudnnSupport) -> None:
        self.support, self.node = support, 0
        self.ops: list[Op] = []

    def pointwise(self, mode: str, *operands: View | float, out: View | None = None, **options: Any) -> View:
        """By default the result is a FLOAT intermediate like the first operand."""
        views = [x if isinstance(x, View) else number(x) for x in operands]
        out = out or fresh(FLOAT, views[0].dim, views[0].order)
        inputs = [(f"in_{index}", view) for index, view in enumerate(views)]
        options = {"mode": PointwiseMode[mode], "compute_data_type": FLOAT} | options
        self.elementwise(Op("POINTWISE", self.node, inputs, [("out_0", out)], options))
        return out

    def elementwise(self, op: Op) -> None:
        """cuDNN takes the result's dims from an operand, and reads what is broadcast only in some forms."""
        if not all(x.memory.is_plain for x in op.views):
            return self.ops.append(op)
        *inputs, out = op.views
        inner = next((axis for axis in out.order if out.dim[axis] > 1), None)
        for index, x in enumerate(inputs):
            if inner is not None and not _fills(x, out.dim):
                small = x.spread(out.dim).tidied(out.order)
                if not small.has_strides(packed(small.dim, out.order)):
                    inputs[index] = self.copy(small, fresh(x.data_type, small.dim, out.order))
                if small.dim[inner] == 1 and not takes_column(op.options["mode"], f"IN_{index}", small.dim):
                    inputs[index] = self._widened(inputs[index], op)
        if not any(_fills(x, out.dim) for x in inputs):
            inputs[0] = self._widened(inputs[0], op)
        op = op.on([*inputs, out])
        strangers = [x for x in inputs if _fills(x, out.dim) and not x.has_strides(out.stride)]
        if (
            len(inputs) > 1
            and strangers
            and not any(all(self.support.accepts([x]) for x in form) for form in forms(op))
        ):
            copies = {x: self.copy(x, fresh(x.data_type, out.dim, out.order)) for x in dict.fromkeys(strangers)}
            op = op.on([*(copies.get(x, x) for x in inputs), out])
        return self.ops.append(op)

    def _widened(self, x: View, op: Op) -> View:
        """An operand with the result's dims, by adding it to zeros."""
        unwritten, wide = (fresh(data_type, op.result.dim, op.result.order) for data_type in (FLOAT, x.data_type))
        zeros = self.pointwise("CMP_LT", unwritten, unwritten)  # whatever is there, NaN included
        return self.pointwise("ADD", zeros, x, out=wide, compute_data_type=op.options["compute_data_type"])

    def copy(self, x: View, out: View) -> View:
        exact = x.data_type if x.data_type in (DataType.INT32, DataType.INT64, DataType.DOUBLE) else FLOAT
        return self.pointwise("IDENTITY", x, out=out, compute_data_type=exact)

    def reduction(self, mode: str, x: View, out: View, **options: Any) -> View:
        """cuDNN reduces the rows or the columns of a packed matrix, into FLOAT."""
        result, dim = out, out.dim
        if len(dim) == 4 and 1 < dim[1] < x.dim[1]:  # groups of heads
            x, out = x.split(1, dim[1]), out.split(1, dim[1])
        kept = [axis for axis in x.order if out.dim[axis] > 1]
        gone = [axis for axis in x.order if out.dim[axis] < x.dim[axis]]
        if not gone and mode != "MUL_NO_ZEROS":
            self.pointwise("ABS" if mode == "AMAX" else "IDENTITY", x, out=out)
            return result
        rest = [axis for axis in x.order if x.dim[axis] == 1]
        by_columns = bool(kept) and x.has_strides(packed(x.dim, kept + gone))
        if not (by_columns or x.has_strides(packed(x.dim, gone + kept))) or x.memory.by_value:
            x = self.copy(x, fresh(x.data_type, x.dim, gone + kept + rest))
        sums = fresh(FLOAT, out.dim, kept + gone + rest)
        if out.data_type is FLOAT and out.has_strides(sums.stride) and out.alignment >= 16:
            sums = out
        count, length = prod(dim), prod(x.dim) // prod(dim)
        if not by_columns and length > LONGEST_ROW and (short := row_length(length)) > 1:
            rows = x.shaped((count * length // short, short), (short, 1))
            x, length = self.reduction(mode, rows, fresh(FLOAT, (rows.dim[0], 1), (1, 0)), **options), length // short
        layout = channels_last if by_columns else row_major
        shapes = ((1, count, length, 1), (1, count, 1, 1)) if by_columns else ((count, length), (count, 1))
        source, target = (view.shaped(shape, layout(shape)) for view, shape in zip((x, sums), shapes, strict=True))
        options = {"compute_data_type": FLOAT} | options | {"mode": ReductionMode[mode]}
        self.ops.append(Op("REDUCTION", self.node, [("x", source)], [("y", target)], options))
        if sums is not out:
            self.copy(sums, out)
        return result

    def matmul(self, op: Op) -> None:
        """cuDNN multiplies matrices by rows or by columns, with exactly one batch axis."""
        a, b, c = self._of_one_type(op).views
        rank = len(c.dim)
        a, b = (x.spread((1,) * (rank - len(x.dim)) + x.dim) for x in (a, b))
        if rank == 4 and 1 < b.dim[1] < a.dim[1]:  # groups of heads
            a, b, c = (x.split(1, b.dim[1]) for x in (a, b, c))
        rows = range(len(c.dim) - 1, -1, -1)
        a, b = (x if _is_matrix(x) else self.copy(x, fresh(x.data_type, x.dim, rows)) for x in (a, b))
        out = c if _is_matrix(c) else fresh(c.data_type, c.dim, rows)
        views = [x.spread(c.dim[:-2] + x.dim[-2:]) for x in (a, b, out)]
        batch = merged_axes(views, [axis for axis in out.order if axis in rows[2:]])
        if len(batch) > 1:
            views = [x if len(merged_axes([x], rows[2:])) == 1 else fresh(x.data_type, x.dim, rows) for x in views]
            for old, new in zip((a, b), views, strict=False):
                if new.memory is not old.memory:
                    self.copy(old, new)
            out, batch = views[2], merged_axes(views, rows[2:])
        size, steps = batch[0] if batch else (1, (0, 0, 0))
        matrices = []
        for x, step in zip(views, steps, strict=True):
            by_columns = x.stride[-1] > 1
            matrix = x.shaped((size, *x.dim[-2:]), (step, *x.stride[-2:]))
            matrices.append(matrix.tidied((1, 2, 0) if by_columns else (2, 1, 0)))
        self.other(op.on(matrices))
        if out.memory is not c.memory:
            self.copy(out, c)

    def other(self, op: Op) -> None:
        """The operation as it is, or else on copies in the first layout and type that have an engine.

        If none has, it may still run within a fusion.
        """
        # A convolution that changes the type needs an engine that fuses, and those misread any other layout.
        is_picky = op.tag == "CONV_FPROP" and op.result.data_type is not op.views[0].data_type
        if is_picky or not self.support.accepts([op]):
            op = self._of_one_type(op) if op.tag in _PRODUCTS else op
            layouts = (channels_last,) if is_picky else (None, channels_last, row_major)
            for result_type, layout in product((op.result.data_type, op.views[0].data_type), layouts):
                views = [_laid_out(x, layout and layout(x.dim), x.data_type) for x in op.views]
                views[len(op.inputs)] = _laid_out(op.result, layout and layout(op.result.dim), result_type)
                if self.support.accepts([op.on(views)]):
                    return self._between_copies(op, views)
        return self.ops.append(op)

    def _between_copies(self, op: Op, views: Sequence[View]) -> None:
        pairs = list(zip(op.views, views, strict=True))
        for old, new in pairs[: len(op.inputs)]:
            if new.memory is not old.memory:
                self.copy(old, new)
        self.ops.append(op.on(views))
        for old, new in pairs[len(op.inputs) :]:
            if new.memory is not old.memory:
                self.copy(new, old)

    def _of_one_type(self, op: Op) -> Op:
        """Widening changes no value."""
        factors = op.views[:2]
        narrow, wide = sorted((x.data_type for x in factors), key=BITS.__getitem__)
        if narrow is wide or BITS[wide] <= 8:
            return op
        wide = FLOAT if BITS[narrow] == BITS[wide] else wide
        cast = [x if x.data_type is wide else self.copy(x, fresh(wide, x.dim, x.order)) for x in factors]
        return op.on(cast + op.views[2:])


def _fills(x: View, dim: Shape) -> bool:
    return not x.memory.by_value and all(
        step or size == 1 for size, step in zip(dim, x.spread(dim).stride, strict=True)
    )


def _is_matrix(x: View) -> bool:
    steps = [step for size, step in zip(x.dim[-2:], x.stride[-2:], strict=True) if size > 1]
    return min(steps, default=1) == 1


def _laid_out(x: View, stride: Shape | None, data_type: DataType) -> View:
    """The view under these strides and type: itself if it can be, and else an intermediate."""
    if not x.memory.is_plain or x.memory.by_value or (stride is None and data_type is x.data_type):
        return x
    stride = stride or packed(x.dim, x.order)
    if x.has_strides(stride) and data_type is x.data_type and x.alignment >= 16:
        return x.shaped(x.dim, stride)
    return View(Memory(data_type, prod(x.dim)), x.dim, stride)
