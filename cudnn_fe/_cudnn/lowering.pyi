from typing import final

from cudnn_fe._backend.descriptor import Descriptor
from cudnn_fe._backend.errors import Error
from cudnn_fe._graph.expansion import Target
from cudnn_fe._graph.node import Node
from cudnn_fe._graph.tensor import Tensor_attributes

@final
class Lowering:
    operations: list[Descriptor]
    tensors: dict[int, Tensor_attributes]
    def __init__(self, nodes: list[Node], target: Target) -> None: ...
    def operation(self, node: Node) -> Descriptor: ...
    def described(self, node: Node, tensor: Tensor_attributes) -> tuple[Descriptor, int]: ...

def blamed(error: Error, subject: str) -> Error: ...
