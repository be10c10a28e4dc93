# Written by tools/stubs.py.
from collections.abc import Callable
from typing import Any, TypeVar, final

from cudnn_fe._graph.attributes import Attributes, Input, Operation
from cudnn_fe._graph.builder import Builder
from cudnn_fe._graph.node import Node

_A = TypeVar("_A", bound=type[Attributes])
NO_DESCRIPTOR: int
OPERATIONS: dict[str, Operation]

@final
class Method:
    operation: Operation
    ports: tuple[Input, ...]
    preset: dict[str, Any]
    results: int | None

def add_method(
    name: str, attributes_type: type[Attributes], arity: int | None = None, results: int | None = None, **preset: Any
) -> None: ...
def operation(
    tag: str, node_type: type[Node], descriptor: int = ..., *, method: str | None = None, since: int = 0
) -> Callable[[_A], _A]: ...

class Subgraph(Builder):
    __slots__ = ()
