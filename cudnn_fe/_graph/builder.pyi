from collections.abc import Iterable
from typing import SupportsIndex

from typing_extensions import Self, disjoint_base

from cudnn_fe._backend.data_types import DataTypeLike
from cudnn_fe._backend.enums import DataType, TensorReordering
from cudnn_fe._graph.definition import Definition
from cudnn_fe._graph.tensor import Tensor_attributes

@disjoint_base
class Builder:
    def set_io_data_type(self, value: DataTypeLike | None) -> Self: ...
    def set_intermediate_data_type(self, value: DataTypeLike | None) -> Self: ...
    def set_compute_data_type(self, value: DataTypeLike | None) -> Self: ...
    def get_io_data_type(self) -> DataType: ...
    def get_intermediate_data_type(self) -> DataType: ...
    def get_compute_data_type(self) -> DataType: ...
    def tensor(
        self,
        dim: Iterable[SupportsIndex] | Tensor_attributes | None = None,
        stride: Iterable[SupportsIndex] | None = None,
        data_type: DataTypeLike | None = None,
        *,
        name: str | None = None,
        is_virtual: bool | None = None,
        is_pass_by_value: bool | None = None,
        uid: int | None = None,
        alignment: int | None = None,
        ragged_offset: Tensor_attributes | None = None,
        reordering_type: TensorReordering | None = None,
    ) -> Tensor_attributes: ...

def definition_of(graph: Builder) -> Definition: ...
