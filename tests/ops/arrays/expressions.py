"""Seeded random expressions, each drawn on NumPy arrays and on tensors side by side."""

import math
import operator
import random
from typing import NamedTuple

import numpy as np

import cudnn_fe as fe

TYPES = ("float16", "float16", "float16", "float32", "int32", "int64", "int8", "uint8", "bool")
LARGEST = 100  # so that no integer overflows, where NumPy wraps and tensors saturate
MOST_ELEMENTS, MOST_AXES = 2000, 5


class Value(NamedTuple):
    """`error` bounds the rounding so far. It is 0 while all values fit a HALF, so that jumps land alike."""

    array: np.ndarray
    tensor: fe.Tensor_attributes
    error: float = 0.0


class Unsuitable(Exception):
    pass


class Expression:
    """`inputs` has each input's array, `results` each step's value, and `outputs` some of those."""

    def __init__(self, seed, device=None, steps=8):
        self.random, self.rng = random.Random(seed), np.random.default_rng(seed)
        self.g = fe.Graph(io_data_type="float16", device=device)
        self.inputs, self.results = {}, []
        x = self.input([self.random.choice((1, 2, 3, 4, 6, 8)) for _ in range(self.random.randint(1, 4))])
        while len(self.results) < steps:
            try:
                x = self.random.choice(STEPS)(self, x)
            except Unsuitable:
                continue
            self.results.append(x)
        self.outputs = [self.results[index] for index in sorted({self.random.randrange(steps), steps - 1})]

    def input(self, shape, dtype=None, values=None):
        """In a random layout, and sometimes a constant."""
        dtype = np.dtype(dtype or self.random.choice(TYPES))
        if values is None:
            values = self.rng.integers(0 if dtype.kind in "ub" else -6, 2 if dtype.kind == "b" else 7, shape)
            values = values / 2 if dtype.kind == "f" else values
        order = self.random.sample(range(len(shape)), len(shape))
        array = np.ascontiguousarray(values.transpose(order), dtype).transpose(np.argsort(order))
        if self.random.random() < 0.2:
            tensor = self.g.constant(array)
        else:
            tensor = self.g.tensor(shape, [step // array.itemsize for step in array.strides], dtype)
            self.inputs[tensor] = array
        return Value(array.astype(np.float64) if dtype.kind == "f" else array, tensor)

    def beside(self, x, dtype=None):
        """An earlier value, a number or a new input, that broadcasts with x."""
        fitting = [y for y in self.results if y.array.shape == x.array.shape and not dtype]
        if fitting and self.random.random() < 0.4:
            return self.random.choice(fitting)
        if not dtype and self.random.random() < 0.3:
            number = self.random.choice((2, 3, 0.5, -1.5, True))
            return Value(number, number)
        shape = [
            self.random.choice((size, size, 1)) if size > 1 else self.random.choice((1, 3)) for size in x.array.shape
        ]
        return self.input(shape[self.random.randrange(len(shape)) :], dtype)

    def axis(self, x, extra=0):
        return self.random.randrange(-x.array.ndim - extra, x.array.ndim + extra)

    def apply(self, on_arrays, on_tensors, *operands, gain=1.0, jumps=False):
        """`gain` is how much the function can magnify an error of its operands."""
        error = sum(x.error for x in operands)
        if jumps and error:
            raise Unsuitable
        arrays = [x.array for x in operands]
        try:
            with np.errstate(all="raise"):
                array = np.atleast_1d(on_arrays(*arrays))
                wide = np.atleast_1d(on_arrays(*map(_widened, arrays)))
        except (TypeError, FloatingPointError, ValueError) as refusal:
            raise Unsuitable from refusal
        if not 0 < array.size <= MOST_ELEMENTS or array.ndim > MOST_AXES or (gain > 1 and error * gain > 0.05):
            raise Unsuitable
        if np.abs(wide.astype(np.float64)).max() > LARGEST or not np.array_equal(array, wide):
            raise Unsuitable
        if array.dtype.kind == "f":
            array = array.astype(np.float64)
            is_exact = not error and np.array_equal(array, array.astype(np.float16))
            error = 0.0 if is_exact else error * gain + 1e-3 * np.abs(array).max() + 1e-6
        elif array.dtype.name in ("int16", "uint64"):  # which no tensor has
            array = array.astype(np.int32 if array.itemsize == 2 else np.int64)
        return Value(array, on_tensors(*(x.tensor for x in operands)), error)

    def both(self, function, *operands, **rules):
        return self.apply(function, function, *operands, **rules)


def _widened(x):
    return x.astype(np.int64) if isinstance(x, np.ndarray) and x.dtype.kind in "iu" else x


def _largest(*values):
    return max(1.0, *(np.abs(np.asarray(x.array, np.float64)).max() for x in values))


def arithmetic(e, x):
    pair = e.random.sample([x, e.beside(x)], 2)
    function = e.random.choice((operator.add, operator.sub, operator.mul, operator.truediv))
    if function is operator.truediv and np.abs(np.asarray(pair[1].array, np.float64)).min() < 0.5:
        raise Unsuitable
    return e.both(function, *pair, gain=1 if function in (operator.add, operator.sub) else 4 * _largest(*pair))


def unary(e, x):
    y = e.both(e.random.choice((operator.neg, lambda x: x**3, lambda x: 1.5**x)), x, jumps=True)
    return y._replace(error=y.error + 1e-4) if y.array.dtype.kind == "f" else y  # a GPU's powers are not exact


def comparison(e, x):
    function = e.random.choice((operator.lt, operator.le, operator.gt, operator.ge))
    return e.both(function, *e.random.sample([x, e.beside(x)], 2), jumps=True)


def logic(e, x):
    if x.array.dtype != bool:
        raise Unsuitable
    return e.both(e.random.choice((operator.and_, operator.or_, lambda x, y: ~x | y)), x, e.beside(x, "bool"))


def where(e, x):
    return e.apply(np.where, e.g.where, e.beside(x, "bool"), *e.random.sample([x, e.beside(x)], 2))


def clamp(e, x):
    low, high = e.random.choice([(0, 2), (-0.5, 1.5), (1, None), (None, 0.5), (2, 1)])
    return e.apply(lambda x: np.clip(x, low, high), lambda x: e.g.clamp(x, low, high), x)


def astype(e, x):
    dtype = e.random.choice(TYPES)
    if dtype == "uint8" and x.array.min() < 0:
        raise Unsuitable
    return e.both(lambda x: x.astype(dtype), x, jumps=True)


def product(e, x):
    shape, dtype = x.array.shape, "float16" if x.array.dtype.kind == "f" else e.random.choice(("int32", "float16"))
    batch = [e.random.choice((size, 1)) for size in shape[e.random.randint(0, 2) : -2]]
    if e.random.random() < 0.5:
        pair = x, e.input(e.random.choice(([*batch, shape[-1], 8], [shape[-1], 3], [shape[-1]])), dtype)
    else:
        depth = shape[-2:][0]
        pair = e.input(e.random.choice(([*batch, 4, depth], [depth])), dtype), x
    return e.both(operator.matmul, *pair, gain=3 * max(shape))


def convolution(e, x):
    """Its result is channels-last, and the scheduler may lay out what follows so too."""
    if x.array.ndim != 4 or x.array.dtype.kind != "f":
        raise Unsuitable
    w = e.input([e.random.choice((2, 8)), x.array.shape[1], 1, 1], "float16")
    gain = 3 * x.array.shape[1]
    return e.apply(lambda x, w: np.einsum("nchw,kc->nkhw", x, w[..., 0, 0]), e.g.conv_fprop, x, w, gain=gain)


def reduction(e, x):
    name, keepdims = e.random.choice(("sum", "mean", "max", "min")), e.random.random() < 0.5
    axis = e.random.choice((None, e.axis(x), e.axis(x), tuple({e.axis(x) % x.array.ndim for _ in range(2)})))
    return e.both(lambda x: getattr(x, name)(axis, keepdims=keepdims), x, gain=x.array.size if name == "sum" else 1)


def scan(e, x):
    axis, keepdims = e.random.choice((None, e.axis(x), e.axis(x))), e.random.random() < 0.5
    function = e.random.choice((lambda x: x.argmax(axis, keepdims=keepdims), lambda x: x.cumsum(axis)))
    return e.both(function, x, jumps=True)


def softmax(e, x):
    axis = e.axis(x)

    def on_array(x):
        powers = np.exp(x.astype(np.float64))
        return powers / powers.sum(axis, keepdims=True)

    return e.apply(on_array, lambda x: x.softmax(axis), x)


def reshape(e, x):
    shape, left = [], x.array.size
    for _ in range(e.random.randint(0, 3)):
        shape.append(e.random.choice([size for size in range(1, left + 1) if left % size == 0]))
        left //= shape[-1]
    shape.insert(e.random.randint(0, len(shape)), e.random.choice((left, -1)))
    return e.both(lambda x: x.reshape(shape), x)


def rearrange(e, x):
    shape, rank = x.array.shape, x.array.ndim
    axes, one, other, new = e.random.sample(range(rank), rank), e.axis(x), e.axis(x), e.axis(x, 1)
    first, last = sorted((one % rank, other % rank))
    wide = [2] * (rank < 3) + [3 if size == 1 else size for size in shape]
    flat = (*shape[:first], math.prod(shape[first : last + 1]), *shape[last + 1 :])
    size = e.random.randint(1, shape[one])
    forms = [
        (lambda x: x.transpose(axes), lambda x: x.permute(*axes)),
        (lambda x: x.swapaxes(one, other),) * 2,
        (lambda x: x.T,) * 2,
        (lambda x: x.squeeze(),) * 2,
        (lambda x: np.expand_dims(x, new), lambda x: x.unsqueeze(new)),
        (lambda x: np.broadcast_to(x, wide), lambda x: x.expand(wide)),
        (lambda x: x.reshape(flat), lambda x: x.flatten(first, last)),
        (lambda x: np.split(x, range(size, shape[one], size), one)[-1], lambda x: x.split(size, one)[-1]),
    ]
    return e.apply(*e.random.choice(forms), x)


def _key(e, x):
    def bound(size):
        return e.random.choice((None, None, e.random.randint(-size - 1, size + 1)))

    return [
        e.random.randrange(-size, size)
        if e.random.random() < 0.25
        else slice(bound(size), bound(size), e.random.choice((None, 1, 1, 2, 3, -1, -2)))
        for size in x.array.shape
    ]


def _shortened(e, key):
    start = e.random.randint(0, len(key))
    stop = e.random.randint(start, len(key))
    if e.random.random() < 0.5 and not any(isinstance(item, str) for item in key[start:stop]):
        key[start:stop] = [...]
    if e.random.random() < 0.3:
        key.insert(e.random.randint(0, len(key)), None)
    return key


def subscript(e, x):
    key = tuple(_shortened(e, _key(e, x)))
    return e.both(lambda x: x[key], x)


def look_up(e, x):
    key, axis, shape = _key(e, x), e.axis(x), e.random.choice(([1], [3], [2, 3]))
    size, key[axis] = x.array.shape[axis], "index"
    index, key = (
        e.input(shape, e.random.choice(("int32", "int64")), e.rng.integers(-size, size, shape)),
        _shortened(e, key),
    )
    return e.both(lambda x, index: x[tuple(index if item == "index" else item for item in key)], x, index)


STEPS = [unary, comparison, logic, logic, where, clamp, astype, scan, softmax, look_up]
STEPS += [product, reduction, reshape, subscript] * 2 + [arithmetic, convolution, rearrange] * 4


def assert_agrees(actual, value, what=""):
    """In shape, in type unless that is real, and within the value's error."""
    assert actual.shape == value.array.shape, what
    assert actual.dtype.kind == "f" if value.array.dtype.kind == "f" else actual.dtype == value.array.dtype, what
    np.testing.assert_allclose(actual.astype(np.float64), value.array, rtol=1e-6, atol=2 * value.error, err_msg=what)
