from cudnn_fe._backend.enums import DataType
from cudnn_fe._graph.builder import Builder
from cudnn_fe._graph.tensor import Tensor_attributes

def result_types(graph: Builder, x: Tensor_attributes, rule: str) -> tuple[DataType | None, DataType | None]: ...
