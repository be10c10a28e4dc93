"""How a converter is declared, and what it is given."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import torch
from torch.fx import Node

import cudnn_fe as fe
from cudnn_fe.torch._constants import SharedArrays, without_repeats
from cudnn_fe.torch._nodes import arguments, example

Tensor = fe.Tensor_attributes
Value = Any  # a tensor of the graph, a constant as a tensor of PyTorch, or a number
_F = TypeVar("_F", bound=Callable[..., Any])

TYPES = {
    torch.float32: fe.DataType.FLOAT,
    torch.float16: fe.DataType.HALF,
    torch.bfloat16: fe.DataType.BFLOAT16,
    torch.int64: fe.DataType.INT64,
    torch.int32: fe.DataType.INT32,
    torch.int8: fe.DataType.INT8,
    torch.uint8: fe.DataType.UINT8,
    torch.bool: fe.DataType.BYTE_BOOLEAN,
}


class Converter(NamedTuple):
    function: Callable[..., Any]
    takes_constants: bool
    is_epilogue: bool


CONVERTERS: dict[Any, Converter] = {}


def converts(*operations: Any, takes_constants: bool = False, is_epilogue: bool = False) -> Callable[[_F], _F]:
    """Register `function(context, *arguments)`, which gets all the arguments of the operation's schema in order.

    Constants arrive as tensors of the graph, or with `takes_constants` as PyTorch's. An operation that `is_epilogue`
    may get an operand that is still FLOAT. The result may have any type, and any shape of the right size.
    """

    def register(function: _F) -> _F:
        CONVERTERS.update(dict.fromkeys(operations, Converter(function, takes_constants, is_epilogue)))
        return function

    return register


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise fe.NotSupportedError(otherwise)


def per_axis(values: Sequence[int], count: int) -> list[int]:
    return list(values) * count if len(values) == 1 else list(values)


class Context:
    """The graph that is being built, and the node that is being converted."""

    node: Node

    def __init__(self, g: fe.Graph, arrays: SharedArrays, device: int | fe.DeviceProfile) -> None:
        self.g, self._arrays, self._device = g, arrays, device
        self.float_cores: set[str] = set()  # "matmul" and "conv", if the graph has one of FLOAT data
        self._made: dict[Hashable, Any] = {}

    @property
    def dtype(self) -> torch.dtype:
        """Of the node's result in PyTorch, as `shape` is."""
        return example(self.node).dtype  # type: ignore[no-any-return]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(example(self.node).shape)

    @cached_property
    def sm(self) -> int:
        return (fe.DeviceProfile.from_device(self._device) if isinstance(self._device, int) else self._device).sm

    def argument(self, index: int) -> Any:
        """The example of one of the node's arguments, which knows its type and rank in PyTorch."""
        return example(arguments(self.node)[index])

    def once(self, key: Hashable, make: Callable[[], Tensor]) -> Tensor:
        if key not in self._made:
            self._made[key] = make()
        return self._made[key]  # type: ignore[no-any-return]

    def tensor(self, x: Value) -> Tensor:
        if isinstance(x, Tensor):
            return x
        require(x.numel(), "an operand is empty")
        require(x.dtype in TYPES, f"an operand has the type {x.dtype}")
        array = self._arrays.array_for(without_repeats(torch.atleast_1d(x)))
        constant = self.once(array, lambda: self.g.constant(array, frozen=True))
        return self.broadcast(constant, x.shape)

    def operand(self, x: Value) -> Any:
        """For a pointwise operation, which takes numbers and broadcasts by itself."""
        if not isinstance(x, torch.Tensor):
            return x
        return x.item() if x.numel() == 1 else self.tensor(x)

    def cast(self, x: Tensor, dtype: torch.dtype) -> Tensor:
        return x if x.dtype is TYPES[dtype] else x.astype(dtype)

    def broadcast(self, x: Tensor, shape: Any) -> Tensor:
        return x if x.shape == (tuple(shape) or (1,)) else x.expand(*shape)

    def note_core(self, kind: str) -> None:
        if self.dtype is torch.float32:
            self.float_cores.add(kind)
