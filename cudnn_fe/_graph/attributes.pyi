from collections.abc import Callable
from typing import Any, ClassVar, final

from typing_extensions import Self, disjoint_base

from cudnn_fe._backend.enums import DataType
from cudnn_fe._graph.node import Node
from cudnn_fe._graph.tensor import Tensor_attributes

NO_ATTRIBUTE: int

@disjoint_base
class Field:
    name: str
    keyword: str
    default: Any
    attribute: int
    backend_type: int
    since: int
    required: bool
    nested: bool
    many: bool
    def __init__(self, attribute: int = ..., **options: Any) -> None: ...
    def __set_name__(self, owner: type, name: str) -> None: ...
    def __get__(self, instance: object, owner: type | None = None, /) -> Any: ...
    def __set__(self, instance: AttributesBase, value: Any, /) -> None: ...
    def convert(self, value: Any) -> Any: ...
    def to_json(self, value: Any, writer: Any) -> Any: ...
    def from_json(self, data: Any, reader: Any) -> Any: ...
    def backend_value(self, attributes: AttributesBase) -> Any: ...

@disjoint_base
class Port(Field):
    data_type: DataType | None
    def tensors(self, value: Any) -> tuple[Tensor_attributes, ...]: ...

class Input(Port): ...

@disjoint_base
class Output(Port):
    when: Callable[[Any], object] | None
    returned: bool

@disjoint_base
class Option(Field):
    kind: Any
    per_axis: bool
    def __init__(self, kind: Any, attribute: int = ..., **options: Any) -> None: ...

@disjoint_base
class Fixed(Field):
    value: Any
    def __init__(self, attribute: int, backend_type: int, value: Any, **options: Any) -> None: ...

class ComputeType(Fixed):
    def __init__(self, attribute: int, **options: Any) -> None: ...

@disjoint_base
class Nested(Field):
    kind: int
    def __init__(self, kind: int, attribute: int) -> None: ...

@final
class Operation:
    tag: str
    attributes_type: type[Attributes]
    node_type: type[Node]
    descriptor: int
    since: int
    fields: tuple[Field, ...]
    inputs: tuple[Input, ...]
    outputs: tuple[Output, ...]
    options: tuple[Option, ...]
    required: tuple[Field, ...]
    lowered: tuple[Field, ...]
    keywords: dict[str, Field]

@disjoint_base
class AttributesBase:
    __hash__: ClassVar[None]  # type: ignore[assignment]
    def __init__(self, **fields: Any) -> None: ...
    def __copy__(self) -> Self: ...
    def logically_equals(self, other: object) -> bool: ...
    def logicallyEquals(self, other: object) -> bool: ...

class Attributes(AttributesBase):
    __slots__ = ()
    name: Option
    compute_data_type: Option
    def set_name(self, value: str) -> Self: ...
    def get_name(self) -> str: ...
    def set_compute_data_type(self, value: DataType | None) -> Self: ...
    def get_compute_data_type(self) -> DataType: ...

def add_accessors(cls: type, field: Field) -> None: ...
def given_fields(attributes: AttributesBase) -> list[tuple[Field, Any]]: ...
def operation_of(attributes_type: type[AttributesBase]) -> Operation: ...
