"""What each pointwise and reduction mode computes, as CUDA source."""

from __future__ import annotations

import math
from typing import NamedTuple

from cudnn_fe._backend.enums import PointwiseMode, ReductionMode
from cudnn_fe._graph.loops import Apply, Reduce
from cudnn_fe._kernels.elements import INTEGER, is_integer, literal, real_type


class Function(NamedTuple):
    """Expressions in the inputs x, y and z, the options, their type T, and the struct `Math`: Precise or Quick."""

    real: str
    integer: str | None = None  # if it is exact on integers
    jumps: bool = False  # so that a small error in an input may be a large one in the result


def _exact(expression: str, jumps: bool = False) -> Function:
    return Function(expression, expression, jumps)


_RELU = "relu({x}, {relu_lower_clip}, {relu_upper_clip}, {relu_lower_clip_slope})"
_RELU_SLOPE = "{y} <= {relu_lower_clip} ? {relu_lower_clip_slope} : {T}({y} < {relu_upper_clip})"

FUNCTIONS = {
    PointwiseMode.IDENTITY: _exact("{x}"),
    PointwiseMode.ADD: _exact("add({x}, {y})"),
    PointwiseMode.SUB: _exact("subtract({x}, {y})"),
    PointwiseMode.MUL: _exact("multiply({x}, {y})"),
    PointwiseMode.ADD_SQUARE: _exact("add({x}, multiply({y}, {y}))"),
    PointwiseMode.MIN: _exact("smaller({x}, {y})"),
    PointwiseMode.MAX: _exact("larger({x}, {y})"),
    PointwiseMode.ABS: _exact("magnitude({x})"),
    PointwiseMode.NEG: _exact("negate({x})"),
    PointwiseMode.DIV: Function("{Math}::divide({x}, {y})", "integer_divide({x}, {y})"),
    PointwiseMode.MOD: Function("fmod({x}, {y})", "integer_remainder({x}, {y})", jumps=True),
    PointwiseMode.POW: Function("{y} == 2 ? {x} * {x} : pow({x}, {y})", "integer_power({x}, {y})", jumps=True),
    PointwiseMode.CEIL: Function("ceil({x})", "{x}", jumps=True),
    PointwiseMode.FLOOR: Function("floor({x})", "{x}", jumps=True),
    PointwiseMode.RECIPROCAL: Function("{Math}::divide({T}(1), {x})"),
    PointwiseMode.SQRT: Function("sqrt({x})"),
    PointwiseMode.RSQRT: Function("rsqrt({x})"),
    PointwiseMode.EXP: Function("{Math}::exponential({x})"),
    PointwiseMode.LOG: Function("log({x})"),
    PointwiseMode.SIN: Function("sine({x})"),
    PointwiseMode.COS: Function("cosine({x})"),
    PointwiseMode.TAN: Function("tangent({x})"),
    PointwiseMode.ATAN2: Function("atan2({x}, {y})"),
    PointwiseMode.ERF: Function("erf({x})"),
    PointwiseMode.RELU_FWD: _exact(_RELU),
    PointwiseMode.TANH_FWD: Function("tanh({x})"),
    PointwiseMode.SIGMOID_FWD: Function("{Math}::sigmoid({x})"),
    PointwiseMode.ELU_FWD: Function("{x} > 0 ? {x} : {elu_alpha} * expm1({x})"),
    PointwiseMode.GELU_FWD: Function("{x} * {Math}::normal_cdf({x})"),
    PointwiseMode.GELU_APPROX_TANH_FWD: Function("{x} * {Math}::sigmoid(gelu_argument({x}))"),
    PointwiseMode.SOFTPLUS_FWD: Function("softplus({softplus_beta} * {x}) / {softplus_beta}"),
    PointwiseMode.SWISH_FWD: Function("{x} * {Math}::sigmoid({swish_beta} * {x})"),
    PointwiseMode.RELU_BWD: Function(f"{{x}} * ({_RELU_SLOPE})", jumps=True),
    PointwiseMode.TANH_BWD: Function("{x} * (4 * sigmoid_slope<{Math}>(2 * {y}))"),
    PointwiseMode.SIGMOID_BWD: Function("{x} * sigmoid_slope<{Math}>({y})"),
    PointwiseMode.ELU_BWD: Function("{x} * ({y} > 0 ? 1 : {elu_alpha} * {Math}::exponential({y}))"),
    PointwiseMode.GELU_BWD: Function("{x} * gelu_slope<{Math}>({y})"),
    PointwiseMode.GELU_APPROX_TANH_BWD: Function("{x} * gelu_tanh_slope<{Math}>({y})"),
    PointwiseMode.SOFTPLUS_BWD: Function("{x} * {Math}::sigmoid({softplus_beta} * {y})"),
    PointwiseMode.SWISH_BWD: Function("{x} * swish_slope<{Math}>({swish_beta} * {y})"),
    PointwiseMode.CMP_EQ: _exact("{x} == {y}", jumps=True),
    PointwiseMode.CMP_NEQ: _exact("{x} != {y}", jumps=True),
    PointwiseMode.CMP_GT: _exact("{x} > {y}", jumps=True),
    PointwiseMode.CMP_GE: _exact("{x} >= {y}", jumps=True),
    PointwiseMode.CMP_LT: _exact("{x} < {y}", jumps=True),
    PointwiseMode.CMP_LE: _exact("{x} <= {y}", jumps=True),
    PointwiseMode.LOGICAL_AND: _exact("{x} != 0 && {y} != 0", jumps=True),
    PointwiseMode.LOGICAL_OR: _exact("{x} != 0 || {y} != 0", jumps=True),
    PointwiseMode.LOGICAL_NOT: _exact("{x} == 0", jumps=True),
    PointwiseMode.BINARY_SELECT: _exact("{z} != 0 ? {x} : {y}"),
}
_DEFAULTS = {"relu_lower_clip": 0.0, "relu_upper_clip": math.inf, "relu_lower_clip_slope": 0.0}
_DEFAULTS |= {"elu_alpha": 1.0, "softplus_beta": 1.0, "swish_beta": 1.0}


def applied(value: Apply, inputs: list[str], numbers: list[str], is_quick: bool) -> str:
    """The result before it is rounded, given the inputs' expressions and types."""
    function, options = FUNCTIONS[value.mode], _DEFAULTS | dict(value.options)
    numbers = numbers[:2]  # a third input is a mask, which keeps its type
    if function.integer and set(numbers) == {INTEGER} and _stays_whole(value, options):
        number, expression = INTEGER, function.integer
    else:
        number, expression = real_type(value.compute_type, numbers), function.real
    if value.mode is PointwiseMode.DIV and number != INTEGER and is_integer(value.compute_type):
        expression = f"trunc({expression})"
    names = {name: literal(option, number) for name, option in options.items()}
    names |= {name: x if name == "z" else f"{number}({x})" for name, x in zip("xyz", inputs, strict=False)}
    functions = "Quick" if is_quick and number == "float" else "Precise"
    return f"{number}({expression.format(T=number, Math=functions, **names)})"


def _stays_whole(value: Apply, options: dict[str, float]) -> bool:
    if value.mode in (PointwiseMode.DIV, PointwiseMode.POW):
        return is_integer(value.compute_type)
    return not options["relu_lower_clip_slope"] and all(math.isinf(x) or x % 1 == 0 for x in options.values())


class Combination(NamedTuple):
    """Each element x becomes `term`, a struct in teams.cuh combines the terms, and `result` follows from the total."""

    combiner: str
    term: str = "{x}"
    result: str = "{total}"


COMBINATIONS = {
    ReductionMode.ADD: Combination("Sum"),
    ReductionMode.AVG: Combination("Sum", result="mean({total}, {count})"),
    ReductionMode.NORM1: Combination("Sum", "magnitude({x})"),
    ReductionMode.NORM2: Combination("Sum", "{x} * {x}", "sqrt({total})"),
    ReductionMode.MUL: Combination("Product"),
    ReductionMode.MUL_NO_ZEROS: Combination("Product", "{x} == 0 ? 1 : {x}"),
    ReductionMode.MIN: Combination("Smallest"),
    ReductionMode.MAX: Combination("Largest"),
    ReductionMode.AMAX: Combination("Largest", "magnitude({x})"),
}
FIRST_LARGEST = Combination("FirstLargest", result="i64({total}.position)")


def total_type(value: Reduce, number: str, count: int) -> str:
    """The type in which a reduction combines so many numbers of the given type."""
    if value.position is not None:
        return f"Placed<{number}, {'u32' if count < 2**32 else 'u64'}>"
    if number == INTEGER and value.mode not in (ReductionMode.AVG, ReductionMode.NORM2):
        return INTEGER
    return real_type(value.compute_type, [number])
