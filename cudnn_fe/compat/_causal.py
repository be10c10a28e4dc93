"""The peer's functions for causal convolutions, which take addresses. Each set of sizes is compiled on first use.

x, y and their gradients are (batch, dim, length), and weight is (dim, width). In the "nwh" forms the last two axes of
each are swapped. A type is cuDNN's own number for it, and the activation is 0 for none or 1 for SiLU.
"""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

import cudnn_fe as fe
from cudnn_fe._api.dialect import get_device
from cudnn_fe.compat._errors import UsageError

_TYPES = {x.value: x for x in (fe.DataType.FLOAT, fe.DataType.DOUBLE, fe.DataType.HALF, fe.DataType.BFLOAT16)}
_NONE, _SILU = 0, 1


class Layer(NamedTuple):
    is_channels_last: bool
    batch: int
    dim: int
    length: int
    width: int
    data_type: int
    activation: int


def causal_conv1d_forward(*arguments: int) -> None:
    """Takes stream, x, weight, bias, y, batch, dim, length, width, type and activation."""
    _forward(False, *arguments)


def causal_conv1d_nwh_forward(*arguments: int) -> None:
    """As `causal_conv1d_forward`, with channels last."""
    _forward(True, *arguments)


def causal_conv1d_backward(*arguments: int) -> None:
    """Takes stream, x, weight, bias, dy, dx, dweight, dbias, batch, dim, length, width, two types and activation.

    The second type is that of dweight and dbias, which are added to: FLOAT, or DOUBLE as the first is.
    """
    _backward(False, *arguments)


def causal_conv1d_nwh_backward(*arguments: int) -> None:
    """As `causal_conv1d_backward`, with channels last."""
    _backward(True, *arguments)


def _forward(is_channels_last: bool, *arguments: int) -> None:
    stream, *addresses = _counted(arguments, 11)[:5]
    forward_plan(get_device().index, Layer(is_channels_last, *arguments[5:])).execute(*addresses, stream=stream)


def _backward(is_channels_last: bool, *arguments: int) -> None:
    stream, x, weight, bias, dy, dx, dweight, dbias, *sizes, sum_type, activation = _counted(arguments, 15)
    plan = backward_plan(get_device().index, Layer(is_channels_last, *(*sizes, activation)), sum_type)
    given = [x, weight, dy, dweight, dbias] + [bias] * (activation == _SILU)
    plan.execute(*given, dx, dweight, dbias, stream=stream)


def _counted(arguments: tuple[int, ...], count: int) -> tuple[int, ...]:
    if len(arguments) != count:
        raise TypeError(f"this causal convolution takes {count} arguments, not {len(arguments)}")
    return arguments


def _declared(device: int | fe.DeviceProfile, layer: Layer) -> tuple[fe.Graph, list[fe.Tensor_attributes]]:
    """A graph with x, weight and bias."""
    is_channels_last, batch, dim, length, width, data_type, activation = layer
    if data_type not in _TYPES or activation not in (_NONE, _SILU):
        raise UsageError(f"there is no type {data_type} or no activation {activation}; the types are {_TYPES}")
    kind = _TYPES[data_type]
    wide = kind if kind is fe.DataType.DOUBLE else fe.DataType.FLOAT
    g = fe.Graph("causal_conv1d", kind, wide, wide, device=device)
    x = g.tensor([batch, dim, length], [length * dim, 1, dim] if is_channels_last else None)
    return g, [x, g.tensor([dim, width], [1, dim] if is_channels_last else None), g.tensor([dim])]


@lru_cache(maxsize=256)
def forward_plan(device: int | fe.DeviceProfile, layer: Layer) -> fe.Plan:
    g, inputs = _declared(device, layer)
    y = g.causal_conv1d(*inputs)
    return g.compile(inputs, [(g.swish(y) if layer.activation == _SILU else y).set_stride(inputs[0].stride)])


@lru_cache(maxsize=256)
def backward_plan(device: int | fe.DeviceProfile, layer: Layer, sum_type: int) -> fe.Plan:
    """Its inputs are x, weight, dy, the two sums so far, and the bias if the activation needs it."""
    g, (x, weight, bias) = _declared(device, layer)
    wide = g.get_compute_data_type()
    if sum_type != wide.value:
        raise UsageError(f"dweight and dbias must have the type {wide.value}, which is {wide.name}, not {sum_type}")
    gradient = dy = g.tensor(x.dim, x.stride)
    sums = [g.tensor(like.dim, like.stride, wide) for like in (weight, bias)]
    if layer.activation == _SILU:
        gradient = g.swish_backward(dy, g.causal_conv1d(x, weight, bias).set_data_type(wide))
    dx, *terms = g.causal_conv1d_backward(gradient, x, weight)
    totals = [(old + new).set_data_type(wide).set_stride(old.stride) for old, new in zip(sums, terms, strict=True)]
    return g.compile([x, weight, dy, *sums] + [bias] * (layer.activation == _SILU), [dx.set_stride(x.stride), *totals])
