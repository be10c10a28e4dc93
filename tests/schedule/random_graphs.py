"""Seeded graphs of any rank and layout, whose values stay near 1 so that one tolerance fits them all."""

import math
import random

from support import FLOAT, HALF, channels_last, row_major

import cudnn_fe as fe
from cudnn_fe._graph.builder import definition_of
from cudnn_fe._graph.layout import packed

SHAPES = [(24,), (16, 24), (5, 7), (2, 16, 8), (3, 5, 7), (2, 8, 4, 4), (2, 3, 5, 4), (2, 2, 3, 2, 8)]
REDUCTIONS = ("ADD", "AMAX", "AVG", "MAX", "MIN", "NORM1", "NORM2")


class Grower:
    def __init__(self, seed, device, data_type):
        self.rng = random.Random(seed)
        self.g = fe.Graph(f"seed {seed}", data_type, device=device)
        self.pool = [self.input(self.rng.choice(SHAPES))]

    def input(self, dim):
        axes = self.rng.sample(range(len(dim)), len(dim))
        return self.g.tensor(dim, self.rng.choice([row_major(dim)] * 3 + [channels_last(dim), packed(dim, axes)]))

    def some_axes(self, x):
        return tuple(self.rng.choice([1, size]) for size in x.dim)

    def unary(self, x):
        return getattr(self.g, self.rng.choice(["relu", "tanh", "gelu", "neg", "sigmoid"]))(x)

    def binary(self, x):
        twins = [y for y in self.pool if y.dim == x.dim]
        other = self.rng.choice([0.5, None, None, self.rng.choice(twins)]) or self.input(self.some_axes(x))
        operands = (x, other) if self.rng.random() < 0.7 else (other, x)
        return getattr(self.g, self.rng.choice(["add", "sub", "mul", "max"]))(*operands)

    def select(self, x):
        index = self.g.gen_index(x, axis=self.rng.randrange(len(x.dim)))
        return self.g.binary_select(x, 0.25, self.g.cmp_lt(index, 2.0).set_data_type(fe.DataType.BOOLEAN))

    def matmul(self, x):
        if len(x.dim) > 1:
            batch = self.rng.choice([(), x.dim[:-2], self.some_axes(x)[:-2]])
            w = self.input((*batch, x.dim[-1], self.rng.choice([8, 16, 7])))
            return self.g.mul(self.g.matmul(x, w), x.dim[-1] ** -0.5)

    def convolution(self, x):
        if len(x.dim) == 4:
            y = self.g.conv_fprop(x, self.input((8, x.dim[1], 3, 3)), padding=[1, 1])
            return self.g.mul(y, (9 * x.dim[1]) ** -0.5)

    def pooling(self, x):
        if len(x.dim) == 4 and min(x.dim[2:]) > 1:
            return self.g.resample(x, resampling_mode=fe.ResampleMode.MAXPOOL, window=[2, 2], stride=[1, 1])[0]

    def reduction(self, x):
        mode, dim = self.rng.choice(REDUCTIONS), self.some_axes(x)
        y = self.g.reduction(x, mode=fe.ReductionMode[mode]).set_dim(dim)
        count = math.prod(x.dim) // math.prod(dim)
        y = self.g.mul(y, {"ADD": 1 / count, "NORM1": 1 / count, "NORM2": count**-0.5}.get(mode, 1.0))
        return self.g.add(x, y)

    def softmax(self, x):
        return self.g.softmax(x) if len(x.dim) == 4 else None

    def layernorm(self, x):
        if len(x.dim) in (2, 3) and x.dim[-1] >= 8:
            scale, bias = (self.g.tensor((1,) * (len(x.dim) - 1) + x.dim[-1:]) for _ in range(2))
            return self.g.layernorm(x, scale, bias, 0.1)[0]

    def batchnorm(self, x):
        if len(x.dim) == 4:
            return self.g.batchnorm_inference(x, *(self.g.tensor((1, x.dim[1], 1, 1), None, FLOAT) for _ in range(4)))

    def slice(self, x):
        return self.g.slice(x, slices=[(self.rng.choice([0, 0, 1, size // 2]) % size, size) for size in x.dim])

    def transpose(self, x):
        axes = self.rng.sample(range(len(x.dim)), len(x.dim))
        return self.g.reshape(x, dim=[x.dim[axis] for axis in axes], stride=[x.stride[axis] for axis in axes])

    def flatten(self, x):
        if x.stride == row_major(x.dim):
            return self.g.reshape(x, dim=(math.prod(x.dim[:-1]), x.dim[-1]))

    def concatenate(self, x):
        axis = self.rng.randrange(len(x.dim))
        other = self.input(tuple(3 if index == axis else size for index, size in enumerate(x.dim)))
        return self.g.concatenate(self.rng.sample([x, other], 2), axis=axis)


STEPS = (
    "unary unary binary binary binary select matmul matmul matmul convolution convolution pooling reduction softmax "
    "layernorm batchnorm slice transpose flatten concatenate"
).split()


def random_graph(seed, device, steps=4):
    """A graph and its outputs. One in four is FLOAT throughout, and the others have HALF arguments."""
    grower = Grower(seed, device, HALF if seed % 4 else FLOAT)
    g, pool, rng = grower.g, grower.pool, grower.rng
    while len(pool) <= steps:
        if (y := getattr(grower, rng.choice(STEPS))(rng.choice(pool[-1:] * 3 + pool))) is not None:
            pool.append(y)
            definition_of(g).resolve()
    ends = dict.fromkeys([pool[-1], rng.choice(pool[1:])])
    outputs = [g.identity(x).set_stride(row_major(x.dim)).set_output(True) for x in ends]
    g.validate()
    return g, outputs
