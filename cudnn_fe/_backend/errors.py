"""Every error that cudnn_fe raises."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class Error(Exception):
    """The base of all errors of cudnn_fe."""

    status: int | None = None
    """The cuDNN or CUDA status behind the error, if there is one."""


class InvalidGraphError(Error, ValueError):
    """The graph is malformed, or a step of its lifecycle came out of order."""


class NotSupportedError(Error):
    """The graph is valid, but this cuDNN cannot run it on this device."""


class BindingError(Error, ValueError):
    """An array, stream or workspace does not fit the plan. Nothing was launched."""


class FileFormatError(Error, ValueError):
    """A stored graph, plan or device profile is damaged, or is for something else."""


class CacheMissError(Error):
    """No cache has the plan, and builds are forbidden."""


class BackendError(Error, RuntimeError):
    """cuDNN or the CUDA driver is missing, or a call to one failed."""


class ArgumentTypeError(InvalidGraphError, TypeError):
    """An argument that describes a graph or its build has the wrong Python type."""


class IncompleteGraphError(InvalidGraphError):
    """A tensor lacks dims, strides or a type, which may still be set."""


class OutOfRangeError(InvalidGraphError, IndexError):
    """An index or an axis lies outside a tensor."""


class _SetByInit:
    def __get__(self, instance: object, owner: type) -> object:
        if instance is None:
            return self
        raise InvalidGraphError(f"this {owner.__name__} is not initialised: its base class's __init__ did not run")


SET_BY_INIT: Any = _SetByInit()
"""The class's value for an attribute that `__init__` sets, so that an instance without it says what is wrong."""
