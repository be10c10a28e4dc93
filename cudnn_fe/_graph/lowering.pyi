from typing import final

from cudnn_fe._backend.descriptor import Descriptor
from cudnn_fe._backend.errors import Error
from cudnn_fe._graph.builder import Builder
from cudnn_fe._graph.node import Node
from cudnn_fe._graph.tensor import Tensor_attributes

@final
class Target:
    sm: int
    cudnn_version: int
    dynamic_shapes: bool
    def __init__(self, sm: int, cudnn_version: int, dynamic_shapes: bool = False) -> None: ...

@final
class Lowering:
    operations: list[Descriptor]
    tensors: dict[int, Tensor_attributes]
    def __init__(self, nodes: list[Node], target: Target) -> None: ...
    def described(self, node: Node, tensor: Tensor_attributes) -> tuple[Descriptor, int]: ...

def expansion(node: Node, target: Target) -> Builder: ...
def primitives(graph: Builder, target: Target) -> list[Node]: ...
def require_connected(nodes: list[Node]) -> None: ...
def blamed(error: Error, subject: str) -> Error: ...
