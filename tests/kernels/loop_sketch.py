"""Writes kernels by hand, with data for them, and judges their results."""

import math
from fractions import Fraction

import loop_oracle
import ml_dtypes
import numpy as np

from cudnn_fe._backend.data_types import BITS
from cudnn_fe._backend.enums import DataType, PaddingMode, PointwiseMode, ReductionMode, ResampleMode
from cudnn_fe._graph import loops
from cudnn_fe.reference._types import is_boolean, is_integer, numpy_type, round_to

FLOAT, HALF = DataType.FLOAT, DataType.HALF


def dense(dim, order=None, without=(), padding=0):
    """Strides for axes in an order from slowest to fastest. Those left `without` are broadcast."""
    stride, step = [0] * len(dim), 1
    for axis in reversed(order or range(len(dim))):
        if axis not in without:
            stride[axis], step, padding = step, step * dim[axis] + padding, 0
    return tuple(stride)


class Sketch:
    """A kernel under construction. Values are their places in the current loop."""

    def __init__(self, dim, reduced=()):
        self.operands, self.sizes, self.contents, self.loops = [], [], {}, []
        self.loop(dim, reduced)

    def loop(self, dim, reduced=()):
        self.dim, self.reduced, self.values, self.stores = tuple(dim), tuple(reduced), [], []
        self.loops.append((self.dim, self.reduced, self.values, self.stores))

    def kernel(self):
        return loops.Kernel(tuple(self.operands), tuple(loops.Loop(*map(tuple, loop)) for loop in self.loops))

    def operand(self, data_type, **options):
        self.operands.append(loops.Operand(data_type, **options))
        self.sizes.append(0)
        return len(self.operands) - 1

    def index(self, operand, stride=None, first=0, beyond=0, **layout):
        stride = dense(self.dim, **layout) if stride is None else tuple(stride)
        last = first + beyond + sum(max(step, 0) * (size - 1) for size, step in zip(self.dim, stride, strict=True))
        self.sizes[operand] = max(self.sizes[operand], last + 1)
        return loops.Index(stride, first)

    def add(self, value):
        self.values.append(value)
        return len(self.values) - 1

    def load(self, data_type=HALF, values=None, alignment=16, by_value=False, is_constant=False, **layout):
        """`values` is an array, or a function of a generator and a count. By default they are standard normal."""
        operand = self.operand(data_type, alignment=alignment, by_value=by_value, is_constant=is_constant)
        self.contents[operand] = values
        return self.add(loops.Load(operand, self.index(operand, **layout)))

    def number(self, value, data_type=FLOAT):
        return self.add(loops.Number(value, data_type))

    def apply(self, mode, *inputs, to=FLOAT, compute=FLOAT, **options):
        return self.add(loops.Apply(PointwiseMode[mode], inputs, compute, to, tuple(options.items())))

    def reduce(self, mode, x, to=FLOAT, compute=FLOAT):
        return self.add(loops.Reduce(ReductionMode[mode], x, compute, to))

    def resample(self, mode, size, window, stride, before, padding="ZERO_PAD", data_type=HALF, order=None, **options):
        """The loop's axes from the third on are spatial, and `size` has the input's."""
        rank, operand = len(self.dim), self.operand(data_type)
        steps = dense((*self.dim[:2], *size), order)
        beyond = sum(step * (length - 1) for step, length in zip(steps[2:], size, strict=True))
        image = self.index(operand, [*steps[:2], *[0] * len(size)], beyond=beyond)
        ratios = [Fraction(x).as_integer_ratio() for x in (window, stride, before)]
        positions = [loops.Index(tuple(int(axis == other) for other in range(rank))) for axis in range(rank)]
        axes = tuple(loops.WindowAxis(positions[a], size[a - 2], steps[a], *ratios) for a in range(2, rank))
        self.contents[operand] = options.pop("values", None)
        modes, to = (ResampleMode[mode], PaddingMode[padding]), options.pop("to", data_type)
        return self.add(loops.Resample(*modes, operand, image, axes, FLOAT, to, **options))

    def store(self, value, data_type=HALF, alignment=16, operand=None, **layout):
        operand = self.operand(data_type, alignment=alignment) if operand is None else operand
        self.stores.append(loops.Store(operand, self.index(operand, **layout), value))
        return self

    def byte_counts(self):
        return [math.ceil(size * BITS[x.data_type] / 8) for x, size in zip(self.operands, self.sizes, strict=True)]

    def buffers(self):
        """Seeded inputs, and outputs full of a poison that has both kinds of bit."""
        rng, buffers = np.random.default_rng(0), [np.full(count, 0x7D, np.uint8) for count in self.byte_counts()]
        for number, values in self.contents.items():
            data_type, size = self.operands[number].data_type, self.sizes[number]
            if values is None and is_boolean(data_type):
                values = rng.integers(0, 2, size)
            elif values is None:
                values = rng.standard_normal(size) * (5 if is_integer(data_type) else 1)
            values = np.resize(values(rng, size) if callable(values) else values, size)
            with np.errstate(all="ignore"):
                loop_oracle.write(buffers[number], data_type, np.arange(size), round_to(values, data_type))
        return buffers


def assert_like_oracle(sketch, results, slack=1.0):
    """Floats may be one place off, and a little more near zero. With no slack they are exact, like integers."""
    expected = sketch.buffers()
    loop_oracle.run(sketch.kernel(), expected)
    for number, operand in enumerate(sketch.operands):
        data_type = operand.data_type
        got, wanted = (loop_oracle.elements(buffers[number], data_type) for buffers in (results, expected))
        if is_integer(data_type) or is_boolean(data_type):
            np.testing.assert_array_equal(got, wanted, f"operand {number}")
            continue
        noise = slack * (1e-12 if data_type is DataType.DOUBLE else 4e-6)
        place = float(ml_dtypes.finfo(numpy_type(data_type)).eps) * bool(slack)
        with np.errstate(all="ignore"):
            got, wanted = got.astype(np.float64), wanted.astype(np.float64)
            np.testing.assert_allclose(got, wanted, place + noise, noise, err_msg=f"operand {number}")
