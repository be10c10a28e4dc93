from typing import final

from cudnn_fe._graph.builder import Builder
from cudnn_fe._graph.node import Node

@final
class Target:
    sm: int
    cudnn_version: int
    dynamic_shapes: bool
    workarounds: frozenset[str]
    def __init__(
        self, sm: int, cudnn_version: int, dynamic_shapes: bool = False, workarounds: frozenset[str] = ...
    ) -> None: ...

def expansion(node: Node, target: Target) -> Builder: ...
def primitives(graph: Builder, target: Target) -> list[Node]: ...
def too_old(what: str, since: int, version: int) -> str: ...
