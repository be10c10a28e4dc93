from collections.abc import Callable
from typing import Any, TypeVar

_F = TypeVar("_F", bound=Callable[..., Any])

def tensor_method(function: _F) -> _F: ...
def graph_method(function: _F) -> _F: ...
