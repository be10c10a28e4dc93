"""Kernels to test. Each case is a function that returns a Sketch, and the GPU size and slack to try it with."""

import math
import random
from fractions import Fraction
from functools import partial
from typing import NamedTuple

import numpy as np
from loop_sketch import FLOAT, HALF, Sketch, dense

from cudnn_fe._backend.enums import DataType, PointwiseMode, ReductionMode
from cudnn_fe._graph.loops import Index
from cudnn_fe._kernels import DATA_TYPES

BFLOAT16, DOUBLE, INT8, INT32, INT64 = (DataType[name] for name in "BFLOAT16 DOUBLE INT8 INT32 INT64".split())
BITS, BOOL = DataType.BOOLEAN, DataType.BYTE_BOOLEAN
TYPES = sorted(DATA_TYPES, key=lambda kind: kind.value)
NHWC = (0, 2, 3, 1)
BINARY = "ADD ADD_SQUARE ATAN2 DIV MAX MIN MOD MUL POW SUB LOGICAL_AND LOGICAL_OR".split()
POINTWISE = [mode.name for mode in PointwiseMode if mode.name not in ("NOT_SET", "GEN_INDEX")]
REDUCTIONS = [mode.name for mode in ReductionMode if mode.name != "NOT_SET"]
EXACT = "ABS ADD ADD_SQUARE BINARY_SELECT CEIL CMP_EQ CMP_LT DIV FLOOR MAX MIN MOD MUL NEG POW RELU_FWD SUB".split()
OPTIONS = {
    "RELU": {"relu_lower_clip": -0.5, "relu_upper_clip": 1.5, "relu_lower_clip_slope": 0.125},
    "ELU": {"elu_alpha": 0.7},
    "SOFTPLUS": {"softplus_beta": 2.5},
    "SWISH": {"swish_beta": 1.702},
}
SPECIAL = [0.0, 1.0, -1.0, 2.0, 0.5, -2.5, 12.0, -12.0, math.inf, -math.inf, math.nan]
LARGE = [0, 1, -1, 2, -3, 7, 63, 2**53 + 1, -(2**53) - 1, 2**62 + 3, 2**63 - 1, -(2**63)]


class Case(NamedTuple):
    sketch: object
    multiprocessors: int = 2
    sm: int = 90
    slack: float = 1.0


def arity(mode):
    return 3 if mode == "BINARY_SELECT" else 2 if mode in BINARY or mode[:3] == "CMP" or mode[-3:] == "BWD" else 1


def every_function(data_type, modes, values, compute=FLOAT):
    """Of every pair of the values."""
    s = Sketch([len(values)] * 2)
    x, y = (s.load(data_type, np.array(values), without=[axis]) for axis in (0, 1))
    inputs = x, y, s.load(BOOL)
    for mode in modes:
        options = OPTIONS.get(mode[:-4]) if compute is not INT64 else None
        for chosen in [{}, options] if options else [{}]:
            s.store(s.apply(mode, *inputs[: arity(mode)], to=data_type, compute=compute, **chosen), data_type)
    return s


def every_half(mode):
    s = Sketch([1 << 16])
    x = s.load(HALF, np.arange(1 << 16, dtype=np.uint16).view(np.float16))
    return s.store(s.apply(mode, x, to=HALF))


def every_cast(source):
    values = [*SPECIAL, *LARGE[:7], 1.5, 2.5, 127.5, -128.5, 300, 464, 500, 6e4, 7e4, 3e9, -3e9, 1e19, -1e19]
    values += [step * 2.0**power for power in (-18, -11, -4) for step in range(-3, 40)]
    s = Sketch([len(values)])
    x = s.load(source, np.array(values))
    for target in TYPES:
        s.store(x, target)
    return s


def numbers_and_indices():
    s = Sketch([3, 1, 10])
    scalars = [s.load(kind, np.array([3]), by_value=True, stride=[0] * 3) for kind in (HALF, DOUBLE, INT8, BITS)]
    total = s.add(Index((-7, 5, 2), 3))
    for scalar in scalars:
        total = s.apply("ADD", total, scalar)
    s.store(total, FLOAT).store(s.number(0.1, HALF), DOUBLE).store(s.number(-math.inf), HALF)
    large = s.apply("ADD", s.add(Index((2**40, 0, -1))), s.number(2**60 + 1, INT64), to=INT64)
    return s.store(large, INT64).store(s.number(-(2**63), INT64), INT64)


def bias(dim, order=None, without=(0, 2, 3), mode="ADD", data_type=HALF):
    s = Sketch(dim)
    y = s.apply(mode, s.load(data_type, order=order), s.load(data_type, order=order, without=without, is_constant=True))
    return s.store(y, data_type, order=order)


def activation(dim, mode, data_type=HALF):
    s = Sketch(dim)
    return s.store(s.apply(mode, s.load(data_type), to=data_type), data_type)


def transpose(dim, source, target, data_type=HALF):
    s = Sketch(dim)
    return s.store(s.load(data_type, order=source), data_type, order=target)


def both_layouts(dim):
    s = Sketch(dim)
    x = s.load(order=NHWC)
    y = s.apply("ADD", x, s.load(FLOAT))
    return s.store(y, FLOAT).store(y, HALF, order=NHWC).store(x, order=NHWC).store(s.apply("CMP_GT", x, y), BITS)


def concatenation(rows, widths, data_type=HALF):
    s = Sketch([rows, widths[0]])
    target = s.operand(data_type)
    for number, width in enumerate(widths):
        if number:
            s.loop([rows, width])
        s.store(s.load(data_type), operand=target, stride=[sum(widths), 1], first=sum(widths[:number]))
    return s


def reversal():
    s = Sketch([5, 24])
    return s.store(s.load(stride=[24, -1], first=23)).store(s.load(stride=[-24, 1], first=96))


def reduction(dim, reduced, modes=("AVG",), data_type=HALF, order=None, to=FLOAT, values=None):
    s = Sketch(dim, reduced)
    x = s.load(data_type, values, order=order)
    for mode in modes:
        s.store(s.reduce(mode, x, to, compute=to), to, order=order, without=reduced)
    return s


def softmax(dim, reduced, data_type=HALF, values=None):
    s = Sketch(dim, reduced)
    x = s.load(data_type, values)
    powers = s.apply("EXP", s.apply("SUB", x, s.reduce("MAX", x)))
    return s.store(s.apply("DIV", powers, s.reduce("ADD", powers), to=data_type), data_type)


def scaled_softmax():
    """If the product were not rounded before the maximum is taken from it, the power would overflow."""
    s = Sketch([4, 40], [1])
    x = s.apply("MUL", s.load(FLOAT, np.repeat([-1e30, -3e30, 7e29, 1.0], 40)), s.number(0.3))
    powers = s.apply("EXP", s.apply("SUB", x, s.reduce("MAX", x)))
    return s.store(s.apply("DIV", powers, s.reduce("ADD", powers)), FLOAT)


def norm_over_its_residual(dim):
    s = Sketch(dim, [1])
    x = s.apply("ADD", s.load(), s.load(), to=HALF)
    s.store(x, operand=0)
    return s.store(s.apply("SUB", x, s.reduce("AVG", x)))


def norm(dim, reduced, shared, order=None, centred=True, residual=False, then=None, statistics=False, values=None):
    """Its scale and bias are broadcast along the `shared` axes."""
    s = Sketch(dim, reduced)
    x = s.load(HALF, values, order=order)
    if residual:
        x = s.apply("ADD", x, s.load(order=order), to=HALF)
        s.store(x, order=order)
    mean = s.reduce("AVG", x)
    x = s.apply("SUB", x, mean) if centred else x
    scale = s.apply("RSQRT", s.apply("ADD", s.reduce("AVG", s.apply("MUL", x, x)), s.number(1e-5)))
    y = s.apply("MUL", s.apply("MUL", x, scale), s.load(order=order, without=shared, is_constant=True))
    y = s.apply("ADD", y, s.load(order=order, without=shared, is_constant=True)) if centred else y
    if statistics:
        s.store(mean, FLOAT, without=reduced).store(scale, FLOAT, without=reduced)
    return s.store(s.apply(then, y) if then else y, order=order)


def resampling(dim, *arguments, order=None, to=HALF, **options):
    s = Sketch(dim)
    return s.store(s.resample(*arguments, order=order, to=to, **options), to, order=order)


def pooled_mean():
    s = Sketch([2, 8, 5, 5], [2, 3])
    x = s.resample("MAXPOOL", [10, 10], 2, 2, 0, order=NHWC)
    return s.store(s.apply("SUB", x, s.reduce("AVG", x)), order=NHWC)


def near_one(rng, count):
    return np.where(rng.random(count) < 0.1, 0, rng.uniform(0.9, 1.1, count) * rng.choice([-1, 1], count))


def with_nan(rng, count):
    return np.where(np.arange(count) % 97 == 40, math.nan, rng.standard_normal(count))


def drifting(rng, count):
    """A mean far from 0, and other in each part of a row."""
    return 50 + np.linspace(-3, 3, count) + rng.standard_normal(count)


def masked(rng, count):
    return np.where(np.arange(count) < count * 0.3, -math.inf, 4 * rng.standard_normal(count))


def random_kernel(seed):
    """Small whole numbers make every type and order of summing exact, so any difference is a fault."""
    rng = random.Random(seed)
    dim = [rng.choice([1, 2, 3, 4, 5, 7, 8, 16, 24, 33, 64, 100, 1000, 4099]) for _ in range(rng.randint(1, 6))]
    while math.prod(dim) > 60000:
        axis = rng.randrange(len(dim))
        dim[axis] = dim[axis] // 4 or 1
    axes = range(len(dim))
    reduced = sorted(rng.sample(axes, rng.randint(1, len(dim)))) if seed % 2 else []
    s, usual_type, usual_order = Sketch(dim, reduced), rng.choice(TYPES), rng.sample(axes, len(dim))

    def layout(without):
        data_type = rng.choice([usual_type, usual_type, rng.choice(TYPES)])
        order = rng.choice([usual_order, usual_order, rng.sample(axes, len(dim))])
        stride = dense(dim, order, without, padding=rng.choice([0, 0, 0, 0, 1, 8]))
        alignment = rng.choice([16, 16, 16, 8])
        return {"data_type": data_type, "stride": stride, "first": rng.choice([0, 0, 0, 3, 8]), "alignment": alignment}

    def load(without):
        return s.load(values=lambda g, n: g.integers(-2, 3, n), is_constant=rng.random() < 0.3, **layout(without))

    x = load([])
    for _ in range(rng.randint(1, 3)):
        other = load([axis for axis in axes if rng.random() < 0.4])
        if rng.random() < 0.2:
            other = s.apply("MOD", s.add(Index(dense(dim))), s.number(3, INT32), to=INT32)
        x = s.apply(rng.choice(["ADD", "SUB", "MAX"]), x, other, to=rng.choice([FLOAT, HALF, INT32]))
        if rng.random() < 0.3:
            s.store(x, **layout([]))
        if reduced:
            total = s.reduce(rng.choice(["ADD", "MAX", "MIN", "AMAX", "NORM1"]), x)
            s.store(total, **layout(reduced))
            x = s.apply("SUB", x, s.apply("MOD", total, s.number(5.0)))
    return s if reduced and rng.random() < 0.3 else s.store(x, **layout([]))


def random_case(seed):
    rng = random.Random(-seed)
    return Case(partial(random_kernel, seed), rng.choice([1, 1, 4, 132]), rng.choice([80, 90]), slack=0)


def case(function, *arguments, multiprocessors=2, sm=90, slack=1.0, **options):
    return Case(partial(function, *arguments, **options), multiprocessors, sm, slack)


ORDINARY = [-6.5, -3.1, -1.2, -0.5, -0.01, 0.003, 0.4, 1.0, 1.5, 2.0, 4.7]
BATCH, GROUPS = {"reduced": [0, 2, 3], "shared": [0, 2, 3]}, {"reduced": [2, 3], "shared": [0, 3], "then": "SWISH_FWD"}
WIDE, HALVES = {"multiprocessors": 132}, (Fraction(1, 2), Fraction(1, 2), 0)

CASES = {
    **{f"functions of {x.name}": case(every_function, x, POINTWISE, ORDINARY) for x in (HALF, BFLOAT16, FLOAT)},
    "functions of DOUBLE": case(every_function, DOUBLE, POINTWISE, ORDINARY, DOUBLE),
    **{f"special {x.name}": case(every_function, x, POINTWISE, SPECIAL) for x in (HALF, FLOAT)},
    **{f"functions of {x.name}": case(every_function, x, EXACT, LARGE, INT64) for x in (INT8, INT64)},
    **{f"every HALF's {x}": case(every_half, x, slack=0.02) for x in ("GELU_FWD", "GELU_APPROX_TANH_FWD", "SWISH_FWD")},
    **{f"casts of {x.name}": case(every_cast, x, slack=0) for x in TYPES if x.name != "FAST_FLOAT_FOR_FP8"},
    "numbers and indices": case(numbers_and_indices, slack=0),
    "one element": case(activation, [1, 1], "EXP"),
    "no axes": case(activation, [], "EXP"),
    "odd GELU": case(activation, [3, 197, 197], "GELU_FWD"),
    "bias": case(bias, [2, 16, 28, 28]),
    "odd bias": case(bias, [3, 5, 7, 7]),
    "channels-last bias": case(bias, [2, 24, 7, 7], NHWC),
    "sixteen axes": case(bias, [2] * 16, without=range(0, 16, 2)),
    "reversal": case(reversal, slack=0),
    "to channels-last": case(transpose, [2, 72, 12, 14], None, NHWC, slack=0),
    "odd, from channels-last": case(transpose, [2, 131, 13, 11], NHWC, None, FLOAT, slack=0),
    "3 channels to last": case(transpose, [2, 3, 40, 60], None, NHWC, slack=0),
    "3 channels to first": case(transpose, [2, 3, 40, 60], NHWC, None, DataType.UINT8),
    "transposed bits": case(transpose, [70, 88], (1, 0), None, BITS),
    "both layouts": case(both_layouts, [2, 40, 9, 8]),
    "concatenation": case(concatenation, 37, [16, 3, 40, 1, 4], slack=0),
    "concatenated bits": case(concatenation, 37, [16, 3, 41, 1], BITS),
    "every reduction": case(reduction, [5, 120], [1], REDUCTIONS, values=near_one),
    "every reduction of columns": case(reduction, [120, 24], [0], REDUCTIONS, DOUBLE, to=DOUBLE, values=near_one),
    "every reduction of NaN": case(reduction, [9, 50], [1], REDUCTIONS, values=with_nan),
    "exact reductions": case(
        reduction, [4, 5], [1], sorted({*REDUCTIONS} - {"AVG", "NORM2"}), INT64, to=INT64, values=np.array(LARGE)
    ),
    "count of bits": case(reduction, [3, 1001], [1], ["ADD"], BITS, to=INT32),
    "rows of one": case(reduction, [7, 1], [1], ["AVG", "NORM2"]),
    "odd sum in two launches": case(reduction, [70001], [0], ["AVG", "MAX"], **WIDE),
    "sum in two launches": case(reduction, [200000], [0], ["AVG", "MAX"], sm=80, **WIDE),
    "bias gradient": case(reduction, [3000, 72], [0], **WIDE),
    "softmax": case(softmax, [3, 11, 197], [2]),
    "softmax of columns": case(softmax, [3, 50, 20], [1], FLOAT),
    "softmax beyond registers": case(softmax, [8, 40001], [1], FLOAT, multiprocessors=1, sm=80),
    "masked softmax in a cluster": case(softmax, [2, 50257], [1], FLOAT, masked, slack=0.5),
    "columns in a cluster": case(softmax, [3000, 40], [0], FLOAT),
    "masked softmax in two launches": case(softmax, [2, 50257], [1], FLOAT, masked, sm=80, slack=0.5, **WIDE),
    "scaled softmax": case(scaled_softmax),
    "layer norm": case(norm, [13, 768], [1], [0], residual=True, statistics=True),
    "in place": case(norm_over_its_residual, [5, 768]),
    "in place, with long rows": case(norm_over_its_residual, [2, 40000], sm=80, multiprocessors=1),
    "in place, in two launches": case(norm_over_its_residual, [1, 40000], sm=80, multiprocessors=8),
    "narrow layer norm": case(norm, [3, 384], [1], [0], **WIDE),
    "RMS norm": case(norm, [3, 4096], [1], [0], centred=False, **WIDE),
    "group norm": case(norm, [1, 2, 10, 4096], **GROUPS, values=drifting, slack=8, **WIDE),
    "group norm in a cluster": case(norm, [1, 2, 4, 40000], **GROUPS),
    "channels-last group norm": case(norm, [2, 4, 10, 300], **GROUPS, order=(0, 3, 1, 2)),
    "batch norm": case(norm, [8, 3, 30, 31], **BATCH, statistics=True, values=drifting, sm=80, slack=8, **WIDE),
    "channels-last batch norm": case(norm, [4, 40, 20, 21], **BATCH, order=NHWC, statistics=True, sm=80, **WIDE),
    "batch norm of 35 channels": case(norm, [4, 35, 20, 21], **BATCH, order=NHWC, statistics=True, **WIDE),
    **{
        f"{mode} with {padding}": case(resampling, [2, 16, 6, 5], mode, [11, 9], 3, 2, 1, padding, order=order)
        for mode in ("MAXPOOL", "AVGPOOL_INCLUDE_PADDING", "AVGPOOL_EXCLUDE_PADDING")
        for padding, order in (("ZERO_PAD", NHWC), ("NEG_INF_PAD", None), ("EDGE_VAL_PAD", NHWC))
    },
    "position of the maximum": case(
        resampling, [2, 8, 9, 9], "MAXPOOL", [9, 9], 3, 1, 1, order=NHWC, to=INT8, gives_position=True, values=with_nan
    ),
    "exact maximum": case(
        resampling, [1, 3, 7], "MAXPOOL", [12], 2, 2, 1, "NEG_INF_PAD", INT64, to=INT64, values=np.array(LARGE)
    ),
    "large window": case(resampling, [1, 3, 2, 2, 2], "AVGPOOL_EXCLUDE_PADDING", [8, 8, 8], 7, 3, 1),
    "pooled mean": case(pooled_mean),
    "nearest": case(resampling, [2, 3, 14, 16], "NEAREST", [7, 8], *HALVES, slack=0),
    "bilinear": case(resampling, [2, 16, 14, 10], "BILINEAR", [7, 5], *HALVES, order=NHWC),
    "bilinear by thirds": case(resampling, [1, 3, 9, 8], "BILINEAR", [12, 11], 2, Fraction(4, 3), Fraction(1, 2)),
    **{f"random {seed}": random_case(seed) for seed in range(40)},
}
