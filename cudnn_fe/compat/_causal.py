"""The peer's functions for causal convolutions, which take addresses. Each set of sizes is compiled on first use."""

from __future__ import annotations

from functools import lru_cache

import cudnn_fe as fe
from cudnn_fe._api.dialect import get_device
from cudnn_fe.compat._errors import UsageError

_TYPES = {x.value: x for x in (fe.DataType.FLOAT, fe.DataType.DOUBLE, fe.DataType.HALF, fe.DataType.BFLOAT16)}
_NONE, _SILU = 0, 1


def causal_conv1d_forward(
    stream: int,
    x: int,
    weight: int,
    bias: int,
    y: int,
    batch: int,
    dim: int,
    length: int,
    width: int,
    data_type: int,
    activation: int,
    /,
) -> None:
    """x and y are (batch, dim, length), and weight is (dim, width). `data_type` is cuDNN's own number for the type."""
    plan = _plan(get_device().index, False, batch, dim, length, width, data_type, activation)
    plan.execute(x, weight, bias, y, stream=stream)


def causal_conv1d_nwh_forward(
    stream: int,
    x: int,
    weight: int,
    bias: int,
    y: int,
    batch: int,
    dim: int,
    length: int,
    width: int,
    data_type: int,
    activation: int,
    /,
) -> None:
    """As `causal_conv1d_forward`, but x and y are (batch, length, dim), and weight is (width, dim)."""
    plan = _plan(get_device().index, True, batch, dim, length, width, data_type, activation)
    plan.execute(x, weight, bias, y, stream=stream)


@lru_cache(maxsize=256)
def _plan(
    device: int | fe.DeviceProfile,
    is_channels_last: bool,
    batch: int,
    dim: int,
    length: int,
    width: int,
    data_type: int,
    activation: int,
) -> fe.Plan:
    if data_type not in _TYPES or activation not in (_NONE, _SILU):
        raise UsageError(f"there is no type {data_type} or no activation {activation}; the types are {_TYPES}")
    kind = _TYPES[data_type]
    wide = kind if kind is fe.DataType.DOUBLE else fe.DataType.FLOAT
    g = fe.Graph("causal_conv1d", kind, wide, wide, device=device)
    x = g.tensor([batch, dim, length], [length * dim, 1, dim] if is_channels_last else None)
    weight, bias = g.tensor([dim, width], [1, dim] if is_channels_last else None), g.tensor([dim])
    y = g.causal_conv1d(x, weight, bias)
    y = (g.swish(y) if activation == _SILU else y).set_stride(x.stride)
    return g.compile([x, weight, bias], [y])
