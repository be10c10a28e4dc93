"""Decides which operations are cuDNN's, and gives those a form with an engine: by other views, or else by copies."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product
from math import prod

from cudnn_fe._backend.data_types import BITS, REALS
from cudnn_fe._backend.enums import DataType
from cudnn_fe._graph.layout import Shape, channels_last, packed, row_major
from cudnn_fe._schedule.attention import add_attention
from cudnn_fe._schedule.channels import with_full_channels
from cudnn_fe._schedule.decompose import decomposed, has_meaning, rows_of_groups
from cudnn_fe._schedule.depthwise import add_depthwise
from cudnn_fe._schedule.dots import add_dots
from cudnn_fe._schedule.operations import Emitter, Op, writers_of
from cudnn_fe._schedule.support import Support
from cudnn_fe._schedule.views import Memory, View, coordinate, fresh, merged_axes

_PRODUCTS = ("MATMUL", "CONV_FPROP", "CONV_DGRAD", "CONV_WGRAD")
# cuDNN has no product of these.
_NEVER_FACTORS = (DataType.INT32, DataType.UINT32, DataType.INT64, DataType.BOOLEAN, DataType.BYTE_BOOLEAN)
_INTEGERS = (DataType.INT8, DataType.UINT8, *_NEVER_FACTORS)


def assign(ops: Sequence[Op], support: Support) -> list[Op]:
    """Afterwards, each operation is one that we generate or one for cuDNN."""
    assigned: list[Op] = []
    writers: dict[Memory, Op] = {}
    for op in ops:
        prefers_cudnn = op.tag == "BATCHNORM" or op.tag.endswith("NORM_BACKWARD")
        core = _Core(op, support, writers)
        if has_meaning(op) and support.is_readable(op) and not (prefers_cudnn and support.accepts(op)):
            core.ops += decomposed(op)
        elif op.tag == "MATMUL" and support.is_readable(op):
            core.matmul(op)
        elif op.tag == "MOE_GROUPED_MATMUL_BACKWARD" and support.is_readable(op) and not support.accepts(op):
            core.multiply_groups(*op.views)
        elif not core.add_own(op):
            core.add_for_cudnn(op)
        assigned += core.ops
        writers |= writers_of(core.ops)
    return assigned


class _Core(Emitter):
    def __init__(self, origin: Op, support: Support, writers: Mapping[Memory, Op]) -> None:
        super().__init__(origin)
        self.support, self.writers = support, writers

    def add_own(self, op: Op) -> bool:
        """As a kernel of ours, where that is quicker than cuDNN's."""
        if not self.support.allows_own_cores or not self.support.is_readable(op):
            return False
        if op.options["compute_data_type"] is not DataType.FLOAT:
            return False
        if op.tag == "SDPA":
            return add_attention(self, self.support.placed)
        return op.tag == "CONV_FPROP" and add_depthwise(self, self.support.placed)

    def add_for_cudnn(self, op: Op) -> None:
        if op.tag == "CONV_FPROP" and self.support.is_readable(op):
            op = with_full_channels(self, self.support.placed)
        if not self.add_with_engine(op):
            self.ops.append(op)  # it may still run within a fusion

    def matmul(self, op: Op) -> None:
        """Overrides become masks, since cuDNN honours them only within attention."""
        ports = dict(op.inputs)
        a, b, c = _as_matrices(ports["a"], ports["b"], op.result)
        if depth := ports.get("k_override"):
            a, b = self.masked(a, -1, depth, 0.0), self.masked(b, -2, depth, 0.0)
        limits = [(axis, ports[port]) for axis, port in ((-2, "m_override"), (-1, "n_override")) if port in ports]
        result = fresh(self.real, c.dim, c.order) if limits else c
        self.multiply(a, b, result)
        for axis, length in limits:
            result = self.masked(result, axis, length, op.options.get("padding", 0.0))
        if limits:
            self.copy(result, c)

    def multiply_groups(self, gradient: View, tokens: View, starts: View, c: View) -> None:
        """A batch of products over all rows. Both factors are masked, so that a NaN stays within its group."""
        is_inside = rows_of_groups(self, starts, c.dim[0], tokens.dim[1])
        a, b = (fresh(x.data_type, (c.dim[0], *x.dim[1:]), (2, 1, 0)) for x in (tokens, gradient))
        for x, masked in ((tokens, a), (gradient, b)):
            self.pointwise("BINARY_SELECT", x, 0.0, is_inside, out=masked)
        self.origin = replace(self.origin, tag="MATMUL", inputs=[("a", a), ("b", b)], outputs=[("c", c)])
        self.multiply(a.shaped((*c.dim[:2], a.dim[1]), (a.stride[0], a.stride[2], a.stride[1])), b, c)

    def masked(self, x: View, axis: int, length: View, padding: float) -> View:
        dim, rank = tuple(map(max, length.at_rank(len(x.dim)).dim, x.dim)), len(x.dim)
        inside = self.pointwise("CMP_LT", coordinate(dim, axis % rank), length)
        return self.pointwise("BINARY_SELECT", x, padding, inside, out=fresh(x.data_type, dim, range(rank)[::-1]))

    def multiply(self, a: View, b: View, c: View) -> None:
        if len(c.dim) == 4 and 1 < b.dim[1] < a.dim[1]:  # groups of heads
            a, b, c = (x.split(1, b.dim[1]) for x in (a, b, c))
        if a.data_type in _NEVER_FACTORS or b.data_type in _NEVER_FACTORS:
            return self.multiply_and_sum(a, b, c)
        sums_in_float = self.origin.options["compute_data_type"] is DataType.FLOAT
        if self.support.allows_own_cores and sums_in_float and add_dots(self, a, b, c, self.writers):
            return None
        if DataType.FLOAT in (a.data_type, b.data_type) and not self.support.allows_tf32:
            return self.multiply_and_sum(a, b, c)
        factors, out = self.with_one_batch_axis(*self.of_one_type(a, b), c)
        options = {"compute_data_type": self.origin.options["compute_data_type"]}
        op = replace(self.origin, inputs=self.origin.inputs[:2], options=options).on(factors)
        if not self.add_with_engine(op):
            if a.data_type not in REALS or b.data_type not in REALS:
                return self.multiply_and_sum(a, b, c)
            self.ops.append(op)
        if out.memory is not c.memory:
            self.copy(out, c)
        return None

    def multiply_and_sum(self, a: View, b: View, c: View) -> None:
        """For types that no engine multiplies in full. The terms are never stored."""
        rank = len(c.dim)
        exact = DataType.INT64 if a.data_type in _INTEGERS and b.data_type in _INTEGERS else self.real
        terms = fresh(exact, (*c.dim[:-1], a.dim[-1], c.dim[-1]), range(rank + 1)[::-1])
        self.pointwise("MUL", a.with_axis(rank), b.with_axis(rank - 2), out=terms)
        self.reduce_into("ADD", terms, c.with_axis(rank - 1))

    def with_one_batch_axis(self, a: View, b: View, c: View) -> tuple[list[View], View]:
        """cuDNN multiplies matrices by rows or by columns. Returns them, and the result under the axes of `c`."""
        rows = range(len(c.dim))[::-1]
        a, b = (x if _is_matrix(x) else self.copy(x, fresh(x.data_type, x.dim, rows)) for x in (a, b))
        out = c if _is_matrix(c) else fresh(c.data_type, c.dim, rows)
        views = [x.spread(c.dim[:-2] + x.dim[-2:]) for x in (a, b, out)]
        if set(views[0].repeated_axes) & set(views[1].repeated_axes):  # only a factor can give the result its batch
            views[0] = a = self.copy(a, fresh(a.data_type, views[0].dim, rows))
        batch = merged_axes(views, [axis for axis in out.order if axis in rows[2:]])
        if len(batch) > 1:
            views = [x if len(merged_axes([x], rows[2:])) == 1 else fresh(x.data_type, x.dim, rows) for x in views]
            for old, new in zip((a, b), views, strict=False):
                if new.memory is not old.memory:
                    self.copy(old, new)
            out, batch = views[2], merged_axes(views, rows[2:])
        size, steps = batch[0] if batch else (1, (0, 0, 0))
        matrices = [x.shaped((size, *x.dim[-2:]), (step, *x.stride[-2:])) for x, step in zip(views, steps, strict=True)]
        return [x.tidied((1, 2, 0) if x.stride[-1] > 1 else (2, 1, 0)) for x in _as_one_product(*matrices)], out

    def add_with_engine(self, op: Op) -> bool:
        """The operation as it is, or else on copies in the first layout and type that have an engine, if any has."""
        # A convolution that changes the type needs an engine that fuses, and those misread any other layout.
        is_picky = op.tag == "CONV_FPROP" and op.result.data_type is not op.operands[0].data_type
        if not is_picky and self.support.accepts(op):
            self.ops.append(op)
            return True
        if not op.inputs:
            return False
        if op.tag in _PRODUCTS:
            op = op.on([*self.of_one_type(*op.operands[:2]), *op.views[2:]])
        layouts = (channels_last,) if is_picky else (None, channels_last, row_major)
        for result_type, layout in product(_result_types(op), layouts):
            views = [_laid_out(x, layout and layout(x.dim), x.data_type) for x in op.views]
            views[len(op.inputs)] = _laid_out(op.result, layout and layout(op.result.dim), result_type)
            if self.support.accepts(op.on(views)):
                self.add_between_copies(op, views)
                return True
        return False

    def add_between_copies(self, op: Op, views: Sequence[View]) -> None:
        pairs = list(zip(op.views, views, strict=True))
        for old, new in pairs[: len(op.inputs)]:
            if new.memory is not old.memory:
                self.copy(old, new)
        self.ops.append(op.on(views))
        for old, new in pairs[len(op.inputs) :]:
            if new.memory is not old.memory:
                self.copy(new, old)

    def of_one_type(self, left: View, right: View) -> tuple[View, View]:
        """Widening changes no value."""
        narrow, wide = sorted((left.data_type, right.data_type), key=BITS.__getitem__)
        if narrow is wide or BITS[wide] <= 8:
            return left, right
        if wide in _INTEGERS or BITS[narrow] == BITS[wide]:
            wide = self.real
        left, right = (x if x.data_type is wide else self.copy(x, fresh(wide, x.dim, x.order)) for x in (left, right))
        return left, right


def _as_matrices(a: View, b: View, c: View) -> tuple[View, View, View]:
    """At one rank. As in NumPy, a vector is a row on the left and a column on the right."""
    if len(a.dim) == len(b.dim) == 1:
        return a.with_axis(0), b.with_axis(1), c.with_axis(0)
    if len(b.dim) == 1:
        b, c = b.with_axis(1), c.with_axis(len(c.dim))
    if len(a.dim) == 1:
        c = c.with_axis(len(c.dim) - 1)
    return a.at_rank(len(c.dim)), b.at_rank(len(c.dim)), c


def _as_one_product(a: View, b: View, c: View) -> list[View]:
    """A batch that shares its right factor becomes more rows of the left one, which fill larger tiles."""
    rows = merged_axes([a, c], (1, 0))
    if c.dim[0] == 1 or b.stride[0] or len(rows) > 1 or not a.stride[2] == c.stride[2] == 1:
        return [a, b, c]
    ((size, steps),) = rows
    if steps[0] < a.dim[2]:  # the rows would overlap
        return [a, b, c]
    a, c = (x.shaped((1, size, x.dim[2]), (0, step, x.stride[2])) for x, step in zip((a, c), steps, strict=True))
    return [a, b.sliced(0, 0, 1), c]


def _is_matrix(x: View) -> bool:
    steps = [step for size, step in zip(x.dim[-2:], x.stride[-2:], strict=True) if size > 1]
    return min(steps, default=1) == 1 and not x.memory.by_value


def _result_types(op: Op) -> list[DataType]:
    """Its own, and those that it could be stored in first, without saturating."""
    source = op.operands[0].data_type
    others = (
        [DataType.FLOAT, source] if source in REALS else [DataType.INT32 if source in _INTEGERS else DataType.FLOAT]
    )
    return list(dict.fromkeys([op.result.data_type, *([source] if source is DataType.DOUBLE else others)]))


def _laid_out(x: View, stride: Shape | None, data_type: DataType) -> View:
    """The view under these strides and type: itself if it can be, and else an intermediate."""
    if data_type is x.data_type and (stride is None or not x.memory.is_plain):
        return x
    if not x.memory.is_strided or x.memory.by_value:
        return x
    stride = stride or packed(x.dim, x.order)
    if x.has_strides(stride) and data_type is x.data_type and x.alignment >= 16:
        return x.shaped(x.dim, stride)
    return View(Memory(data_type, prod(x.dim)), x.dim, stride)
