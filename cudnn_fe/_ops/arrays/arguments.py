"""Checks of the shapes and axes that the methods of tensors take."""

from __future__ import annotations

from cudnn_fe._backend import limits
from cudnn_fe._backend.errors import ArgumentTypeError, InvalidGraphError, OutOfRangeError
from cudnn_fe._graph.tensor import Tensor_attributes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from cudnn_fe._graph.layout import Shape


def shape_of(x: object, what: str = "x") -> Shape:
    if not isinstance(x, Tensor_attributes):
        raise ArgumentTypeError(
            f"{what} must be a tensor, not {type(x).__name__} {x!r:.60}; see Graph.tensor_like and Graph.constant"
        )
    if min(shape := x.shape, default=0) < 1:
        raise InvalidGraphError(f"{x!r} has {'a size below 1' if shape else 'no dims yet'}")
    return shape


def integer(value: Any, what: str) -> int:
    if type(value) is int:
        return value
    try:
        if not isinstance(value, bool):
            return int(value.__index__())
    except (AttributeError, TypeError):
        pass
    raise ArgumentTypeError(f"{what} must be an integer, not {type(value).__name__} {value!r:.60}")


def is_sequence(value: Any) -> bool:
    if isinstance(value, (tuple, list)):
        return True
    is_vector = type(value).__name__ == "ndarray" and value.ndim == 1
    return (is_vector or isinstance(value, range)) and len(value[: limits.NODES]) < limits.NODES


def integers(values: Any, what: str) -> list[int]:
    """From one integer or a sequence of them, which may be the only one of a function's `*arguments`."""
    values = values if is_sequence(values) else (values,)
    if len(values) == 1 and is_sequence(values[0]):
        values = values[0]
    return [integer(value, what) for value in values]


def axis_of(value: object, rank: int) -> int:
    """Counted from the front."""
    axis = integer(value, "an axis")
    if not -rank <= axis < rank:
        raise OutOfRangeError(f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def axes_of(values: object, rank: int) -> list[int]:
    axes = [axis_of(axis, rank) for axis in integers(values, "an axis")]
    if len(set(axes)) < len(axes):
        raise InvalidGraphError(f"the axes {axes} have one twice")
    return axes
