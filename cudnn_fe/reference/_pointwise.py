from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from cudnn_fe._backend.enums import DataType
from cudnn_fe.reference._evaluate import meaning
from cudnn_fe.reference._types import Array, is_integer, round_to

_TANH_SCALE, _TANH_CUBIC = math.sqrt(2 / math.pi), 0.044715


def _erf(x: Array) -> Array:
    return np.asarray(np.frompyfunc(math.erf, 1, 1)(x), np.float64)


def _sigmoid(x: Array) -> Array:
    return np.asarray(np.exp(-np.logaddexp(0, -x)))


def _normal_cdf(x: Array) -> Array:
    return np.asarray(0.5 * (1 + _erf(x / math.sqrt(2))))


def _gelu_tanh(x: Array) -> Array:
    return np.asarray(np.tanh(_TANH_SCALE * (x + _TANH_CUBIC * x**3)))


def _are_integers(*operands: Array) -> bool:
    return all(x.dtype.kind == "i" for x in operands)


def _relu(a: Any, x: Array) -> Array:
    clips = np.array([a.relu_lower_clip, a.relu_upper_clip])
    if _are_integers(x) and not a.relu_lower_clip_slope and np.array_equal(clips, np.floor(clips)):
        lower, upper = round_to(clips, DataType.INT64)
        return np.asarray(np.where(x <= lower, lower, np.minimum(x, upper)))
    below = a.relu_lower_clip + (a.relu_lower_clip_slope * (x - a.relu_lower_clip) if a.relu_lower_clip_slope else 0)
    return np.asarray(np.where(x <= a.relu_lower_clip, below, np.minimum(x, a.relu_upper_clip)))


def _divide(a: Any, x: Array, y: Array) -> Array:
    """In an integer type the quotient is rounded towards zero, and a division by zero saturates."""
    if not is_integer(a.compute_data_type):
        return np.asarray(x / y)
    if not _are_integers(x, y):
        return np.asarray(np.trunc(x / y))
    return np.asarray(np.where(y == 0, round_to(x / y, DataType.INT64), (x - np.fmod(x, y)) // y))


def _power(a: Any, x: Array, y: Array) -> Array:
    """In an integer type a negative power is 1 divided by the positive one."""
    if not (is_integer(a.compute_data_type) and _are_integers(x, y)):
        return np.asarray(np.float_power(x, y))
    inverse = _divide(a, np.ones_like(x), x)
    return np.asarray(np.where(y >= 0, x ** np.maximum(y, 0), np.where(x == -1, x ** (y & 1), inverse)))


_PLAIN: dict[str, Callable[..., Any]] = {
    "ABS": np.abs,
    "ADD": np.add,
    "ADD_SQUARE": lambda x, y: x + y * y,
    "ATAN2": np.arctan2,
    "BINARY_SELECT": lambda x, y, mask: np.where(mask != 0, x, y),
    "CEIL": lambda x: x if _are_integers(x) else np.ceil(x),
    "CMP_EQ": np.equal,
    "CMP_GE": np.greater_equal,
    "CMP_GT": np.greater,
    "CMP_LE": np.less_equal,
    "CMP_LT": np.less,
    "CMP_NEQ": np.not_equal,
    "COS": np.cos,
    "ERF": _erf,
    "EXP": np.exp,
    "FLOOR": lambda x: x if _are_integers(x) else np.floor(x),
    "GELU_APPROX_TANH_FWD": lambda x: 0.5 * x * (1 + _gelu_tanh(x)),
    "GELU_FWD": lambda x: x * _normal_cdf(x),
    "IDENTITY": np.positive,
    "LOG": np.log,
    "LOGICAL_AND": np.logical_and,
    "LOGICAL_NOT": np.logical_not,
    "LOGICAL_OR": np.logical_or,
    "MAX": np.maximum,
    "MIN": np.minimum,
    "MOD": np.fmod,
    "MUL": np.multiply,
    "NEG": np.negative,
    "RECIPROCAL": lambda x: 1 / x,
    "RSQRT": lambda x: 1 / np.sqrt(x),
    "SIGMOID_FWD": _sigmoid,
    "SIN": np.sin,
    "SQRT": np.sqrt,
    "SUB": np.subtract,
    "TAN": np.tan,
    "TANH_FWD": np.tanh,
}

_WITH_OPTIONS: dict[str, Callable[..., Any]] = {
    "DIV": _divide,
    "ELU_FWD": lambda a, x: np.where(x > 0, x, a.elu_alpha * np.expm1(x)),
    "GEN_INDEX": lambda a, x: np.indices(x.shape, sparse=True)[a.axis],
    "POW": _power,
    "RELU_FWD": _relu,
    "SOFTPLUS_FWD": lambda a, x: np.logaddexp(0, a.softplus_beta * x) / a.softplus_beta,
    "SWISH_FWD": lambda a, x: x * _sigmoid(a.swish_beta * x),
}

# The derivative of each activation at its forward input.
_SLOPES: dict[str, Callable[..., Any]] = {
    "ELU_BWD": lambda a, x: np.where(x > 0, 1, a.elu_alpha * np.exp(x)),
    "GELU_APPROX_TANH_BWD": lambda a, x: (
        0.5 * (1 + _gelu_tanh(x)) + 0.5 * x * (1 - _gelu_tanh(x) ** 2) * _TANH_SCALE * (1 + 3 * _TANH_CUBIC * x * x)
    ),
    "GELU_BWD": lambda a, x: _normal_cdf(x) + x * np.exp(-x * x / 2) / math.sqrt(2 * math.pi),
    "RELU_BWD": lambda a, x: np.where(x <= a.relu_lower_clip, a.relu_lower_clip_slope, x < a.relu_upper_clip),
    "SIGMOID_BWD": lambda a, x: _sigmoid(x) * _sigmoid(-x),
    "SOFTPLUS_BWD": lambda a, x: _sigmoid(a.softplus_beta * x),
    "SWISH_BWD": lambda a, x: _sigmoid(a.swish_beta * x) * (1 + a.swish_beta * x * _sigmoid(-a.swish_beta * x)),
    "TANH_BWD": lambda a, x: 1 - np.tanh(x) ** 2,
}

# These compute on integers in 64 bits, and wrap beyond them.
_EXACT = frozenset(
    "ABS ADD ADD_SQUARE BINARY_SELECT CEIL CMP_EQ CMP_GE CMP_GT CMP_LE CMP_LT CMP_NEQ DIV FLOOR IDENTITY MAX MIN MOD "
    "MUL NEG POW RELU_FWD SUB".split()
)


@meaning("POINTWISE")
def pointwise(a: Any, **inputs: Array) -> Array:
    mode, operands = a.mode.name, list(inputs.values())
    if mode not in _EXACT:
        operands = [x.astype(np.float64) for x in operands]
    if mode in _SLOPES:
        gradient, x = operands
        return np.asarray(gradient * _SLOPES[mode](a, x))
    return np.asarray(_PLAIN[mode](*operands) if mode in _PLAIN else _WITH_OPTIONS[mode](a, *operands))
