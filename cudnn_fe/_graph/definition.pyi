from typing import Any, final

from cudnn_fe._backend.profile import DeviceProfile
from cudnn_fe._graph.attributes import AttributesBase
from cudnn_fe._graph.node import Node
from cudnn_fe._graph.tensor import Context, Tensor_attributes

@final
class Definition:
    context: Context
    nodes: list[Node]
    used: list[Tensor_attributes]
    declared: list[Tensor_attributes]
    name: str
    sm_count: int
    dynamic_shapes: bool
    device: int | DeviceProfile | None
    kernel_cache: Any
    device_of_arrays: int | None
    def tensors(self) -> list[Tensor_attributes]: ...
    def owns(self, tensor: Tensor_attributes) -> bool: ...
    def written(self) -> set[Tensor_attributes]: ...
    def validate(self) -> None: ...
    def change(self) -> None: ...
    def freeze(self) -> None: ...
    def add(self, attributes: AttributesBase, stem: str | None = None) -> Any: ...
    def resolve(self) -> object: ...
