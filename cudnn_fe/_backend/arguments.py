"""Checks of the plain arguments that users pass."""

from __future__ import annotations

from cudnn_fe._backend.errors import ArgumentTypeError, InvalidGraphError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import TypeVar

    T = TypeVar("T")


def list_of(values: Iterable[T], kinds: tuple[type, ...], what: str) -> list[T]:
    if isinstance(values, (str, bytes)) or not hasattr(values, "__iter__"):
        raise ArgumentTypeError(
            f"{what} must be a list of {_any_of(kinds)}, not {type(values).__name__} {values!r:.60}"
        )
    listed = []
    for value in values:
        if not isinstance(value, kinds):
            raise ArgumentTypeError(f"{what} must hold {_any_of(kinds)}, not {type(value).__name__} {value!r:.60}")
        listed.append(value)
    return listed


def _any_of(kinds: tuple[type, ...]) -> str:
    return " or ".join(kind.__name__ for kind in kinds)


def natural(value: object, what: str, least: int = 0, bits: int = 63) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise ArgumentTypeError(f"{what} must be an integer, not {type(value).__name__} {value!r:.60}")
    number = int(value.__index__())
    if not least <= number < 1 << bits:
        raise InvalidGraphError(f"{what} must lie between {least} and {(1 << bits) - 1}")
    return number


def graph_name(value: object) -> str:
    if not isinstance(value, str):
        raise ArgumentTypeError(f"a graph's name must be a str, not {type(value).__name__} {value!r:.60}")
    return str.__str__(value)


def multiprocessor_count(value: object) -> int:
    """A graph's `sm_count`, with 0 for all."""
    return 0 if value is None else natural(value, "sm_count", least=1, bits=31)
