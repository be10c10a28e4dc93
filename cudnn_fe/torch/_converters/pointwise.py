"""Operations on each element."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import torch

import cudnn_fe as fe
from cudnn_fe.torch._converters.registry import TYPES, Context, Tensor, Value, converts, require

aten = torch.ops.aten
Formula = Callable[..., Any]

# cuDNN can apply these to the result of a product before it is stored.
_EPILOGUES: dict[Any, Formula] = {
    aten.leaky_relu.default: lambda g, x, slope: g.relu(x, relu_lower_clip_slope=float(slope)),
    aten.sigmoid.default: lambda g, x: g.sigmoid(x),
    aten.silu.default: lambda g, x: g.silu(x),
    aten.tanh.default: lambda g, x: g.tanh(x),
}
_FUNCTIONS: dict[Any, Formula] = {
    aten.atan.default: lambda g, x: g.atan2(x, 1.0),
    aten.atan2.default: lambda g, y, x: g.atan2(y, x),
    aten.cos.default: lambda g, x: g.cos(x),
    aten.elu.default: lambda g, x, alpha, scale, rate: g.where(x > 0, x, g.elu(x * rate) * alpha) * scale,
    aten.erf.default: lambda g, x: g.erf(x),
    aten.exp.default: lambda g, x: g.exp(x),
    aten.exp2.default: lambda g, x: 2.0**x,
    aten.expm1.default: lambda g, x: g.tanh(x * 0.5) * (g.exp(x) + 1),  # exact near 0 too
    aten.hardsigmoid.default: lambda g, x: g.clamp(x * (1 / 6) + 0.5, 0.0, 1.0),
    aten.hardswish.default: lambda g, x: x * g.clamp(x * (1 / 6) + 0.5, 0.0, 1.0),
    aten.isinf.default: lambda g, x: g.abs(x) >= math.inf,
    aten.isnan.default: lambda g, x: ~(x >= x),
    aten.log.default: lambda g, x: g.log(x),
    aten.log10.default: lambda g, x: g.log(x) * (1 / math.log(10)),
    aten.log2.default: lambda g, x: g.log(x) * (1 / math.log(2)),
    aten.log1p.default: lambda g, x: g.where(g.abs(x) < 0.01, x * (1 - x * (0.5 - x * (1 / 3))), g.log(x + 1.0)),
    aten.neg.default: lambda g, x: -x,
    aten.reciprocal.default: lambda g, x: g.reciprocal(x),
    aten.rsqrt.default: lambda g, x: g.rsqrt(x),
    aten.sign.default: lambda g, x: g.where(x > 0, 1, g.where(x < 0, -1, 0)),
    aten.sin.default: lambda g, x: g.sin(x),
    aten.softplus.default: lambda g, x, beta, limit: g.where(x * beta > limit, x, g.softplus(x * beta) / beta),
    aten.sqrt.default: lambda g, x: g.sqrt(x),
    aten.tan.default: lambda g, x: g.tan(x),
}
# These leave integers as they are.
_ROUNDINGS: dict[Any, Formula] = {
    aten.ceil.default: lambda g, x: g.ceil(x),
    aten.floor.default: lambda g, x: g.floor(x),
    aten.round.default: lambda g, x: g.where(g.abs(x) < 2**23, g.identity(x).set_data_type("int32"), x),
    aten.trunc.default: lambda g, x: g.where(x < 0, g.ceil(x), g.floor(x)),
}
_COMPARISONS: dict[Any, Formula] = {
    aten.eq: lambda a, b: (a >= b) & (a <= b),
    aten.ne: lambda a, b: ~((a >= b) & (a <= b)),
    aten.ge: operator.ge,
    aten.gt: operator.gt,
    aten.le: operator.le,
    aten.lt: operator.lt,
}
_LOGIC: dict[tuple[Any, ...], Formula] = {
    (aten.logical_and.default, aten.bitwise_and.Tensor, aten.bitwise_and.Scalar): operator.and_,
    (aten.logical_or.default, aten.bitwise_or.Tensor, aten.bitwise_or.Scalar): operator.or_,
    (aten.logical_xor.default, aten.bitwise_xor.Tensor, aten.bitwise_xor.Scalar): lambda a, b: (a > b) | (a < b),
    (aten.logical_not.default, aten.bitwise_not.default): operator.invert,
}


def _function(formula: Formula) -> Formula:
    return lambda c, *operands: formula(c.g, *operands)


def _rounding(formula: Formula) -> Formula:
    return lambda c, x: formula(c.g, x) if c.dtype.is_floating_point else x


def _comparison(formula: Formula) -> Formula:
    def compare(c: Context, *operands: Value) -> Any:
        common = torch.result_type(c.argument(0), c.argument(1))
        return formula(*(_in_type(c, c.operand(x), common) for x in operands))

    return compare


def _in_type(c: Context, x: Value, dtype: torch.dtype) -> Any:
    if isinstance(x, Tensor):
        return c.cast(x, dtype)
    return torch.tensor(x, dtype=torch.float64).to(dtype).item() if dtype.is_floating_point else x


def _logic(formula: Formula) -> Formula:
    def combine(c: Context, *operands: Value) -> Any:
        require(c.dtype is torch.bool, "it works on the bits of integers")
        return formula(*(c.cast(x, torch.bool) if isinstance(x, Tensor) else bool(x) for x in operands))

    return combine


for _operation, _formula in (_EPILOGUES | _FUNCTIONS).items():
    converts(_operation, is_epilogue=_operation in _EPILOGUES)(_function(_formula))
for _operation, _formula in _ROUNDINGS.items():
    converts(_operation)(_rounding(_formula))
for _operation, _formula in _COMPARISONS.items():
    converts(_operation.Tensor, _operation.Scalar, takes_constants=True)(_comparison(_formula))
for _operations, _formula in _LOGIC.items():
    converts(*_operations)(_logic(_formula))


@converts(aten.gelu.default, is_epilogue=True)
def gelu(c: Context, x: Tensor, approximate: str) -> Tensor:
    """The exact one may get a kernel of its own, which then reads 16 bits."""
    return c.g.gelu_approx_tanh(x) if approximate == "tanh" else c.g.gelu(c.cast(x, c.dtype))


@converts(aten.add.Tensor, aten.add.Scalar, takes_constants=True, is_epilogue=True)
def add(c: Context, a: Value, b: Value, alpha: float) -> Any:
    return c.operand(a) + (c.operand(b) if alpha == 1 else c.operand(b) * alpha)


@converts(aten.sub.Tensor, aten.sub.Scalar, takes_constants=True, is_epilogue=True)
def sub(c: Context, a: Value, b: Value, alpha: float) -> Any:
    return c.operand(a) - (c.operand(b) if alpha == 1 else c.operand(b) * alpha)


@converts(aten.mul.Tensor, aten.mul.Scalar, takes_constants=True, is_epilogue=True)
def mul(c: Context, a: Value, b: Value) -> Any:
    return c.operand(a) * c.operand(b)


@converts(aten.div.Tensor, aten.div.Scalar, aten.div.Tensor_mode, aten.div.Scalar_mode, takes_constants=True)
def div(c: Context, a: Value, b: Value, rounding: str | None = None) -> Any:
    a, b = c.operand(a), c.operand(b)
    if rounding is None:
        return a / b
    exact = a - (_remainder if rounding == "floor" else _fmod)(c, a, b)
    if c.dtype.is_floating_point:
        return c.g.floor(exact / b + 0.5)
    return c.g.div(exact, b, compute_data_type=fe.DataType.INT64).set_data_type(TYPES[c.dtype])


@converts(aten.fmod.Tensor, aten.fmod.Scalar, takes_constants=True)
def _fmod(c: Context, a: Value, b: Value) -> Tensor:
    wide = fe.DataType.FLOAT if c.dtype.is_floating_point else fe.DataType.INT64
    return c.g.mod(c.operand(a), c.operand(b), compute_data_type=wide).set_data_type(wide)


@converts(aten.remainder.Tensor, aten.remainder.Scalar, takes_constants=True)
def _remainder(c: Context, a: Value, b: Value) -> Tensor:
    rest, b = _fmod(c, a, b), c.operand(b)
    return c.g.where(((rest < 0) & (b > 0)) | ((rest > 0) & (b < 0)), rest + b, rest)


@converts(aten.pow.Tensor_Scalar, aten.pow.Tensor_Tensor, aten.pow.Scalar, takes_constants=True)
def power(c: Context, x: Value, exponent: Value) -> Any:
    x, exponent = c.operand(x), c.operand(exponent)
    if exponent in (2, 3):
        x = c.cast(x, c.dtype)
        return x * x if exponent == 2 else x * x * x
    return x**exponent


@converts(aten.abs.default)
def absolute(c: Context, x: Tensor) -> Tensor:
    return c.g.abs(x) if c.dtype.is_floating_point else c.g.where(x < 0, -x, x)


@converts(aten.relu.default, is_epilogue=True)
def relu(c: Context, x: Tensor) -> Tensor:
    return c.g.relu(x) if c.dtype.is_floating_point else c.g.clamp(x, 0)


@converts(aten.clamp.default, aten.clamp.Tensor, aten.hardtanh.default, is_epilogue=True)
def clamp(c: Context, x: Tensor, low: Value, high: Value) -> Tensor:
    return c.g.clamp(x, low, high)


@converts(aten.maximum.default)
def maximum(c: Context, a: Tensor, b: Tensor) -> Tensor:
    return c.g.clamp(a, min=b)


@converts(aten.minimum.default)
def minimum(c: Context, a: Tensor, b: Tensor) -> Tensor:
    return c.g.clamp(a, max=b)


@converts(aten.where.self, takes_constants=True)
def where(c: Context, condition: Value, a: Value, b: Value) -> Tensor:
    return c.broadcast(c.g.where(c.tensor(condition), c.operand(a), c.operand(b)), c.shape)


@converts(aten._to_copy.default)
def to(c: Context, x: Tensor, *_: object) -> Tensor:
    require(c.argument(0).device == c.node.meta["val"].device, "it moves a tensor to another device")
    return x


@converts(torch.ops.prims.convert_element_type.default)
def convert_element_type(c: Context, x: Tensor, dtype: torch.dtype) -> Tensor:
    return x
