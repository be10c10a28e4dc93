from typing import Any, final

from typing_extensions import Self

from cudnn_fe._graph.tensor import Tensor_attributes

@final
class Storage:
    array: Any
    is_frozen: bool
    is_state: bool
    contents: bytes | None
    workspace_size: int
    base: Tensor_attributes | None
    root: Tensor_attributes
    byte_offset: int
    def __new__(cls, tensor: Tensor_attributes) -> Self: ...
