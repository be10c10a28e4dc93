"""Graphs with indices and state, named and random. Their values are small whole numbers, so results are exact."""

import random

import numpy as np
from support import BFLOAT16, FLOAT, HALF, INT32, from_gpu, profile, run, to_gpu

import cudnn_fe as fe
from cudnn_fe._graph.builder import definition_of
from cudnn_fe._graph.layout import packed
from cudnn_fe.reference._types import round_to

Type, MAX = fe.DataType, fe.ReductionMode.MAX
INT64 = Type.INT64


class Example:
    """A graph with values for its inputs. `latest` has the tensor that now stands for each state."""

    def __init__(self, device=None, seed=0):
        self.g = fe.Graph(f"seed {seed}", FLOAT, device=profile() if device is None else device)
        self.rng, self.is_on_gpu = np.random.default_rng(seed), isinstance(device, int)
        self.values, self.latest, self.arrays = {}, {}, {}

    def input(self, dim, data_type=FLOAT, order=None, values=None, high=4):
        x = self.g.tensor(dim, None if order is None else packed(tuple(dim), order), data_type)
        values = self.rng.integers(-high, high + 1, dim) if values is None else np.broadcast_to(values, dim)
        self.values[x] = round_to(values, data_type)
        return x

    def state(self, dim, data_type=FLOAT, order=None):
        model = self.input(dim, data_type, order)
        values = self.values.pop(model)
        array = np.ndarray(dim, values.dtype, bytearray(values.nbytes), 0, np.multiply(model.stride, values.itemsize))
        array[...] = values
        x = self.g.state(array := to_gpu(model, values) if self.is_on_gpu else array)
        self.values[x], self.latest[x], self.arrays[x] = values, x, array
        return x

    def indices(self, dim, size, distinct_on=None, data_type=INT64):
        """Some are negative, and some are out of range: just, or as far as the type allows."""
        if distinct_on is None:
            places = self.rng.integers(0, size, dim)
        else:
            longer = [max(size, n) if axis == distinct_on else n for axis, n in enumerate(dim)]
            places = self.rng.random(longer).argsort(distinct_on)[tuple(map(slice, dim))]
        places = np.where((places < size) & (self.rng.random(dim) < 0.3), places - size, places)
        far = self.rng.choice([size, -size - 1, 2**32, 2**63 - 1, -(2**63)], dim)
        return self.input(dim, data_type, values=np.where(self.rng.random(dim) < 0.15, far, places))

    def write(self, state, method, *arguments):
        self.latest[state] = method(self.latest[state], *arguments)
        return self.latest[state]

    def finish(self, outputs):
        self.outputs = [x.set_output(True) for x in (outputs if isinstance(outputs, list) else [outputs])]
        self.g.validate()
        return self

    def assert_right(self, actual):
        """`actual` has the outputs, and each written state as a call left it."""
        results = fe.reference.evaluate(self.g, self.values)
        expected = {x: results[x] for x in self.outputs}
        expected |= {x: results[last] for x, last in self.latest.items() if last is not x}
        for x, values in expected.items():
            wide = np.int64 if values.dtype.kind == "i" else np.float64
            np.testing.assert_array_equal(actual[x].astype(wide), values.astype(wide), f"{x!r} of {self.g!r}")

    def assert_right_on_gpu(self):
        plan = self.g.compile()
        outputs = run(plan, self.values)
        self.assert_right(outputs | {x: from_gpu(x, array) for x, array in self.arrays.items()})


def special(e, dim, axis):
    """Rows with ties, with NaNs, and with nothing but -inf."""
    values = np.moveaxis(e.rng.integers(-9, 9, dim).astype(float), axis, -1)
    values[0], values[1, 3::7], values[2, -1] = -np.inf, np.nan, np.inf
    return e.input(dim, HALF, values=np.moveaxis(values, -1, axis))


def with_one_peak(e, dim, data_type):
    values = e.rng.integers(-9, 9, dim)
    values[..., dim[-1] * 5 // 7] = values[..., -1] = 10
    return e.input(dim, data_type, values=values)


def append(g, e):
    state, halves = e.state([2, 3, 9, 16], HALF), [g.neg(e.input([2, 3, 2, 8], HALF)) for _ in range(2)]
    e.write(state, g.index_copy, 2, e.input([2], INT64, values=[7, -9]), g.concatenate(halves, axis=3))
    return []


def scattered(g, e, data_type):
    return g.scatter(e.input([5, 19], data_type), 1, e.indices([4, 11], 19, 1), e.input([6, 12], data_type))


def picked_by_argmax(g, e):
    best = g.argmax(e.input([6, 40]), 1, True)
    return g.add(g.gather(e.input([6, 40], HALF), 1, best), e.input([6, 40]))


def centred_rows(g, e):
    x = g.add(g.embedding(e.input([50, 64], HALF), e.indices([2, 5], 50)), e.input([5, 64], HALF))
    return g.sub(x, g.reduction(x, mode=MAX).set_dim([2, 5, 1]))


def transposed_rows(g, e):
    rows = g.embedding(e.input([50, 70]), e.indices([45], 50))
    return g.add(rows, e.input([45, 70], order=(0, 1))).set_stride([70, 1])


NAMED = {
    "embedding": lambda g, e: g.embedding(e.input([50, 64], BFLOAT16), e.indices([3, 700], 50)),
    "embedding of odd rows": lambda g, e: g.embedding(e.input([7, 3, 5], HALF), e.indices([9], 7, None, INT32)),
    "embedding within a reduction": centred_rows,
    "embedding within a tile": transposed_rows,
    "gather": lambda g, e: g.gather(e.input([5, 33, 4], Type.INT8), 1, e.indices([4, 50, 3], 33)),
    "gather of bits": lambda g, e: g.gather(e.input([5, 33], Type.BOOLEAN), -1, e.indices([5, 16], 33)),
    "gather by argmax": picked_by_argmax,
    "scatter": lambda g, e: scattered(g, e, HALF),
    "scatter of bits": lambda g, e: scattered(g, e, Type.BOOLEAN),
    "scatter of a number": lambda g, e: g.scatter(e.input([9, 4], INT64), 0, e.indices([12, 4], 9), 7),
    "index_copy": lambda g, e: g.index_copy(e.input([900, 64]), 0, e.indices([800], 900, 0), e.input([800, 64])),
    "index_copy into a state": append,
    "arange": lambda g, e: [g.arange(2**60, 2**60 + 40, 3), g.arange(2, -1, -0.25), g.arange(5, data_type=HALF)],
    "pad": lambda g, e: g.pad(g.abs(e.input([2, 5, 7], HALF)), ((0, 0), (1, 2), (3, 0)), -np.inf),
    "argmax over a vocabulary": lambda g, e: g.argmax(with_one_peak(e, [1, 50257], BFLOAT16), -1),
    "argmax of rows": lambda g, e: g.argmax(special(e, [5, 1000], 1), 1),
    "argmax of columns": lambda g, e: g.argmax(special(e, [3000, 6], 0), 0, True),
    "argmax of bytes": lambda g, e: g.argmax(e.input([600, 256], Type.INT8, high=100), 0),
    "argmax of large integers": lambda g, e: g.argmax(e.input([70], INT64, values=2**60 + np.arange(70) % 43), 0),
    "cumsum of short rows": lambda g, e: g.cumsum(g.abs(e.input([37, 13], HALF)), 1),
    "cumsum of a long row": lambda g, e: g.cumsum(e.input([50257]), 0),
    "cumsum of rows in vectors": lambda g, e: g.cumsum(e.input([3, 6000], HALF, high=1), -1),
    "cumsum of columns": lambda g, e: g.cumsum(e.input([2, 700, 5], Type.DOUBLE), 1),
    "cumsum of a mask": lambda g, e: g.cumsum(e.input([4, 300], Type.BYTE_BOOLEAN, high=1), 1),
}


def named(name, device=None):
    e = Example(device)
    return e.finish(NAMED[name](e.g, e))


class Grower(Example):
    """Each step takes a tensor of rank 3, and gives another."""

    STEPS = "gather embedding scatter index_copy pad argmax cumsum add arange part transpose join peak product".split()
    STATE_STEPS = "read_state read_state copy_to_state scatter_to_state".split()

    def __init__(self, device, seed):
        super().__init__(device, seed)
        self.random = random.Random(seed)
        self.pool = [self.some(self.dims())]
        for _ in range(seed % 3):
            self.state(self.dims(), order=self.order())

    def dims(self):
        return [self.random.choice([1, 2, 3, 4, 8, 9, 16]) for _ in range(3)]

    def order(self):
        return self.random.choice([(2, 1, 0), self.random.sample(range(3), 3)])

    def some(self, dim):
        return self.input(dim, self.random.choice([FLOAT, HALF]), self.order())

    def small(self, x):
        return self.g.mod(x, 5.0)

    def fitted(self, x, dim):
        """Cut or padded to these dims."""
        widths = [(max(size - own, 0), 0) for own, size in zip(x.dim, dim, strict=True)]
        x = self.g.slice(x, slices=[(0, min(pair)) for pair in zip(x.dim, dim, strict=True)])
        return self.g.pad(x, widths, 1) if np.any(widths) else x

    def gather(self, x, axis):
        dim = [self.random.randint(1, 9 if other == axis else size) for other, size in enumerate(x.dim)]
        return self.g.gather(x, axis, self.indices(dim, x.dim[axis]))

    def embedding(self, x, axis):
        return self.g.embedding(x, self.indices([self.random.randint(1, 9)], x.dim[0], None, INT32))

    def scatter(self, x, axis, source=None):
        dim = [self.random.randint(1, size) for size in x.dim]
        source = self.fitted(source or self.random.choice(self.pool), dim)
        return self.g.scatter(x, axis - 3, self.indices(dim, x.dim[axis], axis), source)

    def index_copy(self, x, axis, source=None):
        dim = list(x.dim)
        dim[axis] = self.random.randint(1, dim[axis] + 1)
        source = self.fitted(source or self.random.choice(self.pool), dim)
        return self.g.index_copy(x, axis, self.indices([dim[axis]], x.dim[axis], 0), source)

    def pad(self, x, axis):
        return self.g.pad(x, [[self.random.choice([0, 0, 1, 2]) for _ in "ab"] for _ in x.dim], -2)

    def argmax(self, x, axis):
        best = self.g.argmax(x, axis, True)
        return self.g.gather(self.some(x.dim), axis, best) if self.random.random() < 0.5 else self.small(best)

    def cumsum(self, x, axis):
        return self.small(self.g.cumsum(x, axis))

    def add(self, x, axis):
        return self.small(self.g.add(x, self.fitted(self.random.choice(self.pool), x.dim)))

    def arange(self, x, axis):
        return self.small(self.g.add(x, self.g.arange(3, 3 - 2 * x.dim[2], -2)))

    def part(self, x, axis):
        return self.g.slice(x, slices=[(self.random.randrange(size) // 2, size) for size in x.dim])

    def transpose(self, x, axis):
        order, stride = self.random.sample(range(3), 3), packed(x.dim, self.order())
        laid_out = self.g.identity(x).set_stride(stride)
        return self.g.reshape(laid_out, dim=[x.dim[a] for a in order], stride=[stride[a] for a in order])

    def join(self, x, axis):
        return self.g.concatenate([x, self.some(x.dim)], axis=axis)

    def peak(self, x, axis):
        top = self.g.reduction(x, mode=MAX).set_dim([1 if a == axis else size for a, size in enumerate(x.dim)])
        return self.small(self.g.sub(x, top))

    def product(self, x, axis):
        y = self.g.matmul(x, self.input([1, x.dim[2], 8]))
        other = self.random.choice([self.input([x.dim[0], x.dim[1], 8]), self.random.choice(self.pool)])
        return self.small(self.g.add(y, self.fitted(other, [x.dim[0], x.dim[1], 8])))

    def read_state(self, x, axis):
        """Its values stay in the pool, to be used after later writes."""
        state = self.random.choice(list(self.latest.values()))
        return getattr(self, self.random.choice(["add", "gather", "cumsum", "peak", "product"]))(state, axis)

    def copy_to_state(self, x, axis, method="index_copy"):
        state = self.random.choice(list(self.latest))
        source = self.random.choice([x, x, self.latest[state]])
        self.write(state, getattr(self, method), axis, source)
        return x

    def scatter_to_state(self, x, axis):
        return self.copy_to_state(x, axis, "scatter")


def random_example(seed, device=None, steps=8):
    e = Grower(device, seed)
    for _ in range(steps):
        x, step = (
            e.random.choice(e.pool[-1:] * 4 + e.pool),
            e.random.choice(e.STEPS + e.STATE_STEPS * 3 * bool(e.latest)),
        )
        e.pool.append(getattr(e, step)(x, e.random.randrange(3)))
        definition_of(e.g).resolve()
    return e.finish(
        [e.g.identity(x).set_stride(packed(x.dim, e.order())) for x in dict.fromkeys(e.pool[2::3] + e.pool[-1:])]
    )
