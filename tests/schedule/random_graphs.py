"""Seeded graphs of any rank, layout and type.

The values of a smooth graph stay near 1, so that one tolerance fits them all. Those of an exact graph are small whole
numbers, so that it may cast, compare and round, and must still equal the reference.
"""

import math
import random
import sys

import numpy as np
from support import BFLOAT16, FLOAT, HALF, INT32, assert_close, channels_last, random_values, row_major, run

import cudnn_fe as fe
from cudnn_fe._graph.builder import definition_of
from cudnn_fe._graph.layout import packed

DOUBLE, BOOLEAN, Resample = fe.DataType.DOUBLE, fe.DataType.BOOLEAN, fe.ResampleMode
SHAPES = [(1,), (24,), (1031,), (16, 24), (5, 7), (1, 33), (130, 1), (67, 264), (2, 16, 8), (3, 5, 7), (1, 1, 64)]
SHAPES += [(2, 8, 4, 4), (2, 3, 5, 4), (1, 16, 9, 7), (3, 1, 1, 5), (2, 32, 12, 12), (2, 2, 3, 2, 8)]
SHAPES += [(2, 1, 3, 2, 1, 2, 3, 4)]
TYPES = [HALF, BFLOAT16, FLOAT, DOUBLE, INT32, BOOLEAN]
TYPES += [fe.DataType[name] for name in "FP8_E4M3 FP8_E5M2 INT8 UINT8 INT64 BYTE_BOOLEAN".split()]
# Relative to an output's largest value. A cut rounds to 16 bits where the reference does not, and FLOAT may use TF32.
TOLERANCES = {HALF: 6e-3, FLOAT: 6e-3, BFLOAT16: 4e-2, DOUBLE: 1e-6}


class Grower:
    """Each step takes a tensor and gives another, or None if it does not apply."""

    SHAPE_STEPS = "slice transpose flatten unflatten broadcast concatenate concatenate".split()

    def __init__(self, seed, g):
        self.rng, self.values, self.g = random.Random(seed), np.random.default_rng(seed), g
        self.pool = [self.input(self.rng.choice(SHAPES))]

    def layout(self, dim):
        axes = self.rng.sample(range(len(dim)), len(dim))
        return self.rng.choice([row_major(dim)] * 3 + [channels_last(dim), packed(dim, axes)])

    def input(self, dim, data_type=None):
        return self.g.tensor(dim, self.layout(dim), data_type)

    def weight(self, dim, data_type=None):
        """An input or, as often, a constant to fold."""
        x = self.input(dim, data_type or self.g.get_io_data_type())
        if self.rng.random() < 0.5 or x.get_data_type() is BOOLEAN:
            return x
        values, order = self.drawn(x), sorted(range(len(dim)), key=lambda axis: -x.stride[axis])
        return self.g.constant(np.ascontiguousarray(values.transpose(order)).transpose(np.argsort(order)))

    def drawn(self, x):
        return random_values(x, self.values)

    def some_axes(self, x):
        return tuple(self.rng.choice([1, size]) for size in x.dim)

    def twin(self, x):
        return self.rng.choice([y for y in self.pool if y.dim == x.dim])

    def product(self, x, data_type=None):
        batch = self.rng.choice([(), x.dim[:-2], self.some_axes(x)[:-2]])
        dim = self.rng.choice([(*batch, x.dim[-1], columns) for columns in (8, 16, 32, 7, 1)] + [x.dim[-1:]])
        return self.g.matmul(x, self.weight(dim, data_type))

    def convolved(self, x, data_type=None):
        window = self.rng.choice([1, 3])
        w = self.weight((self.rng.choice([8, 16, 5]), x.dim[1], window, window), data_type)
        return self.g.conv_fprop(x, w, padding=[window // 2] * 2)

    def pooled(self, x, modes):
        if not 3 <= len(x.dim) <= 5:
            return None
        mode, count = self.rng.choice(modes), len(x.dim) - 2
        if mode in (Resample.NEAREST, Resample.BILINEAR):
            geometry = {"window": [2] * count, "stride": [(1, 2)] * count, "padding": [(3, 4)] * count}
        elif self.rng.random() < 0.25:
            geometry = {"window": x.dim[2:], "stride": [1] * count}
        else:
            geometry = {"window": [3] * count, "stride": [self.rng.choice([1, 2])] * count, "padding": [1] * count}
        return self.g.resample(x, resampling_mode=mode, **geometry)[0]

    def slice(self, x):
        if x.data_type is not BOOLEAN:
            return self.g.slice(x, slices=[(self.rng.choice([0, 0, 1, size // 2]) % size, size) for size in x.dim])

    def transpose(self, x):
        axes = self.rng.sample(range(len(x.dim)), len(x.dim))
        return self.g.reshape(x, dim=[x.dim[axis] for axis in axes], stride=[x.stride[axis] for axis in axes])

    def flatten(self, x):
        if x.stride == row_major(x.dim):
            cut = self.rng.randrange(len(x.dim))
            return self.g.reshape(x, dim=(math.prod(x.dim[:cut]), math.prod(x.dim[cut:])))

    def unflatten(self, x):
        count = math.prod(x.dim)
        if x.stride in (row_major(x.dim), channels_last(x.dim)):
            first = self.rng.choice([size for size in range(1, 13) if count % size == 0])
            last = self.rng.choice([size for size in range(1, 33) if count // first % size == 0])
            return self.g.reshape(x, dim=(first, count // first // last, last))

    def broadcast(self, x):
        return self.g.max(x, self.input(tuple(size if size > 1 else self.rng.choice([1, 3]) for size in x.dim)))

    def concatenate(self, x):
        axis = self.rng.randrange(len(x.dim))
        other = self.weight(tuple(3 if index == axis else size for index, size in enumerate(x.dim)))
        pieces = [x, other, self.twin(x)][: self.rng.choice([2, 3])]
        return self.g.concatenate(self.rng.sample(pieces, len(pieces)), axis=axis)


class SmoothGrower(Grower):
    CORES = "matmul matmul convolution convolution".split()
    STEPS = "unary unary binary binary binary select pooling reduction softmax norm norm batchnorm".split()

    def unary(self, x):
        return getattr(self.g, self.rng.choice(["relu", "tanh", "gelu", "neg", "sigmoid", "swish", "sin", "elu"]))(x)

    def binary(self, x):
        other = self.rng.choice([0.5, None, None, self.twin(x)]) or self.weight(self.some_axes(x))
        operands = (x, other) if self.rng.random() < 0.7 else (other, x)
        return getattr(self.g, self.rng.choice(["add", "sub", "mul", "max"]))(*operands)

    def select(self, x):
        index = self.g.gen_index(x, axis=self.rng.randrange(len(x.dim)))
        return self.g.binary_select(x, 0.25, self.g.cmp_lt(index, 2.0).set_data_type(BOOLEAN))

    def matmul(self, x):
        return self.g.mul(self.product(x), x.dim[-1] ** -0.5)

    def convolution(self, x):
        if len(x.dim) == 4:
            y = self.convolved(x)
            definition_of(self.g).resolve()
            y = self.g.mul(self.batchnorm(y) if self.rng.random() < 0.5 else y, (9 * x.dim[1]) ** -0.5)
            return self.rng.choice([y, self.unary(y)])

    def pooling(self, x):
        return self.pooled(x, [mode for mode in Resample if mode is not Resample.NOT_SET])

    def reduction(self, x):
        mode, dim = self.rng.choice(["ADD", "AMAX", "AVG", "MAX", "MIN", "NORM1", "NORM2"]), self.some_axes(x)
        y = self.g.reduction(x, mode=fe.ReductionMode[mode]).set_dim(dim)
        count = math.prod(x.dim) // math.prod(dim)
        y = self.g.mul(y, {"ADD": 1 / count, "NORM1": 1 / count, "NORM2": count**-0.5}.get(mode, 1.0))
        return self.g.add(self.rng.choice([x, x, 1.0]), y)

    def softmax(self, x):
        return self.g.softmax(x)

    def norm(self, x):
        if len(x.dim) < 2:
            return None
        name = self.rng.choice(["layernorm", "rmsnorm", "instancenorm", "batchnorm"])
        if name in ("layernorm", "rmsnorm"):
            dim, data_type = self.rng.choice([(1,) * (len(x.dim) - 1) + x.dim[-1:], self.some_axes(x)]), None
        else:
            dim, data_type = (1, x.dim[1]) + (1,) * (len(x.dim) - 2), self.g.get_intermediate_data_type()
        scale, bias = (self.weight(dim, data_type) for _ in range(2))
        return getattr(self.g, name)(x, scale, bias=bias, epsilon=0.5)[0]

    def batchnorm(self, x):
        if len(x.dim) == 4:
            make = self.rng.choice([self.input, lambda dim, _: self.g.constant(self.values.random(dim, np.float32))])
            return self.g.batchnorm_inference(x, *(make((1, x.dim[1], 1, 1), FLOAT) for _ in range(4)))


class ExactGrower(Grower):
    CORES = "matmul matmul convolution".split()
    STEPS = "cast cast unary binary binary binary compare select pooling reduction reduction".split()

    def input(self, dim, data_type=None):
        return super().input(dim, data_type or self.rng.choice(TYPES))

    def weight(self, dim, data_type=None):
        return super().weight(dim, data_type or self.rng.choice(TYPES))

    def drawn(self, x):
        return whole_values(x, self.values)

    def typed(self, x):
        return x and x.set_data_type(self.rng.choice(TYPES))

    def small(self, x):
        return self.typed(self.g.mod(x, 11))

    def cast(self, x):
        return self.typed(self.g.identity(x))

    def unary(self, x):
        return self.typed(getattr(self.g, self.rng.choice(["relu", "neg", "abs", "floor", "logical_not"]))(x))

    def binary(self, x):
        other = self.rng.choice([1, None, None, self.twin(x)]) or self.weight(self.some_axes(x))
        name = self.rng.choice(["add", "sub", "mul", "min", "max", "logical_and"])
        return self.small(getattr(self.g, name)(*self.rng.sample([x, other], 2)))

    def compare(self, x):
        name = self.rng.choice(["cmp_eq", "cmp_neq", "cmp_gt", "cmp_ge", "cmp_lt", "cmp_le"])
        return self.typed(getattr(self.g, name)(x, self.input(self.some_axes(x))))

    def select(self, x):
        index = self.g.gen_index(x, axis=self.rng.randrange(len(x.dim))).set_data_type(INT32)
        return self.typed(self.g.binary_select(x, self.small(index), self.input(self.some_axes(x))))

    def matmul(self, x):
        y = self.product(x, self.rng.choice([x.data_type, x.data_type, None]))
        return self.small(self.rng.choice([y, self.g.relu(self.g.add(y, 1.0))]))

    def convolution(self, x):
        if len(x.dim) == 4:
            return self.small(
                self.convolved(self.g.identity(x).set_dim(x.dim).set_data_type(HALF), HALF).set_data_type(FLOAT)
            )

    def pooling(self, x):
        return self.typed(self.pooled(x, [Resample.MAXPOOL, Resample.NEAREST]))

    def reduction(self, x):
        mode = self.rng.choice(["ADD", "AMAX", "MAX", "MIN", "NORM1", "MUL", "MUL_NO_ZEROS"])
        terms = self.g.mod(x, 2).set_data_type(INT32) if mode.startswith("MUL") else x
        y = self.g.reduction(terms, mode=fe.ReductionMode[mode]).set_dim(self.some_axes(x))
        return self.small(self.rng.choice([y, self.g.sub(x, y)]))


def whole_values(x, rng):
    values = random_values(x, rng, -3, 3)
    return np.rint(values.astype(np.float64)).astype(values.dtype)


def random_graph(seed, device, steps=4):
    """A graph, its outputs, a function from a seed to values for inputs, and its tolerance.

    Odd seeds are exact. One graph in three has at least two cores, and one in three has none.
    """
    is_exact = seed % 2
    data_type = FLOAT if is_exact else [HALF, HALF, FLOAT, HALF, BFLOAT16, FLOAT, DOUBLE][seed // 2 % 7]
    wide = DOUBLE if data_type is DOUBLE else FLOAT
    g = fe.Graph(f"seed {seed}", data_type, wide, wide, device=device)
    grower = (ExactGrower if is_exact else SmoothGrower)(seed, g)
    pool, rng = grower.pool, grower.rng
    others = grower.STEPS + grower.SHAPE_STEPS
    kinds = [others + grower.CORES * (seed % 3 == 1)] * steps + [grower.CORES] * 2 * (seed % 3 == 2)
    for names in rng.sample(kinds, len(kinds)):
        while (y := getattr(grower, rng.choice(names))(rng.choice(pool[-1:] * 6 + pool))) is None:
            pass
        pool.append(y)
        definition_of(g).resolve()
    outputs = []
    for x in dict.fromkeys([pool[-1], rng.choice(pool[1:]), rng.choice(pool[-3:])]):
        y = g.identity(x).set_stride(grower.layout(x.dim))
        outputs.append(y.set_data_type(x.data_type if is_exact else data_type).set_output(True))
    g.validate()

    def values(inputs, seed):
        draw = whole_values if is_exact else random_values
        return {x: draw(x, np.random.default_rng([seed, index])) for index, x in enumerate(inputs)}

    return g, outputs, values, 0 if is_exact else TOLERANCES[data_type]


def verify_on_gpu(seed):
    g, _, draw, tolerance = random_graph(seed, 0)
    plan = g.compile()
    print(g, plan.explain(), sep="\n")
    for call in (0, 1):
        values = draw(plan.inputs, call)
        expected = fe.reference.evaluate(g, values)
        for x, actual in run(plan, values).items():
            # A few values may all be sums that cancel, of terms near 1.
            floor = [0.25] * (tolerance > 0 and actual.size < 4)
            actual, wanted = (np.append(array.astype(float), floor) for array in (actual, expected[x]))
            assert_close(actual, wanted, x.data_type, tolerance, repr(x))
    return plan


if __name__ == "__main__":
    import cupy

    # Without a pool, each array has bounds of its own for a sanitizer. Single bits are written within whole words.
    cupy.cuda.set_allocator(lambda size: cupy.cuda.MemoryPointer(cupy.cuda.Memory(size + -size % 4), 0))
    for argument in sys.argv[1:]:
        verify_on_gpu(int(argument))
