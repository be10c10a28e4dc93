from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from cudnn_fe.reference._evaluate import meaning
from cudnn_fe.reference._types import Array, is_integer

_TANH_SCALE, _TANH_CUBIC = math.sqrt(2 / math.pi), 0.044715


def _erf(x: Array) -> Array:
    return np.asarray(np.frompyfunc(math.erf, 1, 1)(x), np.float64)


def _sigmoid(x: Array) -> Array:
    return np.asarray(np.exp(-np.logaddexp(0, -x)))


def _normal_cdf(x: Array) -> Array:
    return np.asarray(0.5 * (1 + _erf(x / math.sqrt(2))))


def _gelu_tanh(x: Array) -> Array:
    return np.asarray(np.tanh(_TANH_SCALE * (x + _TANH_CUBIC * x**3)))


def _relu(a: Any, x: Array) -> Array:
    below = a.relu_lower_clip + (a.relu_lower_clip_slope * (x - a.relu_lower_clip) if a.relu_lower_clip_slope else 0)
    return np.asarray(np.where(x <= a.relu_lower_clip, below, np.minimum(x, a.relu_upper_clip)))


def _divide(a: Any, x: Array, y: Array) -> Array:
    return np.asarray(np.trunc(x / y) if is_integer(a.compute_data_type) else x / y)


_PLAIN: dict[str, Callable[..., Any]] = {
    "ABS": np.abs,
    "ADD": np.add,
    "ADD_SQUARE": lambda x, y: x + y * y,
    "ATAN2": np.arctan2,
    "BINARY_SELECT": lambda x, y, mask: np.where(mask != 0, x, y),
    "CEIL": np.ceil,
    "CMP_EQ": np.equal,
    "CMP_GE": np.greater_equal,
    "CMP_GT": np.greater,
    "CMP_LE": np.less_equal,
    "CMP_LT": np.less,
    "CMP_NEQ": np.not_equal,
    "COS": np.cos,
    "ERF": _erf,
    "EXP": np.exp,
    "FLOOR": np.floor,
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
    "POW": np.float_power,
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


@meaning("POINTWISE")
def pointwise(a: Any, **inputs: Array) -> Array:
    mode, operands = a.mode.name, list(inputs.values())
    if mode in _SLOPES:
        gradient, x = operands
        return np.asarray(gradient * _SLOPES[mode](a, x))
    return np.asarray(_PLAIN[mode](*operands) if mode in _PLAIN else _WITH_OPTIONS[mode](a, *operands))
