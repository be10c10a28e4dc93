"""A graph as plain data, and as JSON: what was declared, with tensors by index. docs/graph-json.md has the format.

Each field turns its own value into data and back, by `Field.to_json(value, writer)` and
`Field.from_json(data, reader)`. A field whose value is of a type of its own overrides both, using:

- `writer.plain(value)`, for numbers, strings, enum members, fractions and tuples of them;
- `writer.tensor(tensor)` and `reader.tensor(data)`, for a tensor;
- `reader.number`, `member`, `entries`, `expect`, `at` and `fail`, to check what is read and say where it is wrong.
"""

from __future__ import annotations

from cudnn_fe._backend import limits
from cudnn_fe._backend.arguments import graph_name, multiprocessor_count
from cudnn_fe._backend.enums import DataType, TensorReordering
from cudnn_fe._backend.errors import FileFormatError, InvalidGraphError
from cudnn_fe._graph.attributes import given_fields
from cudnn_fe._graph.builder import definition_of
from cudnn_fe._graph.registry import OPERATIONS
from cudnn_fe._graph.storage import Storage
from cudnn_fe._graph.tensor import Tensor_attributes, declaration_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from enum import Enum
    from typing import Any, NoReturn

    from cudnn_fe._graph.builder import Builder
    from cudnn_fe._graph.node import Node

VERSION = 1

_TYPES = ("io_data_type", "intermediate_data_type", "compute_data_type")
_NOT_FINITE = ("nan", "inf", "-inf")
_JSON_NAMES = {dict: "an object", list: "a list", str: "a string", int: "an integer", bool: "true or false"}
# A tensor's entries, with the values that are left out.
_TENSOR: dict[str, Any] = {
    "name": "",
    "data_type": None,
    "dim": [],
    "stride": [],
    "is_virtual": False,
    "is_pass_by_value": False,
    "is_state": False,
    "value": None,
    "uid": None,
    "alignment": 16,
    "reordering_type": "NONE",
    "vector_count": 1,
    "vector_dimension": -1,
    "ragged_offset": None,
    "ragged_offset_multiplier": 1,
}


def to_dict(graph: Builder) -> dict[str, Any]:
    definition = definition_of(graph)
    settings = {"version": VERSION, "name": definition.name, "sm_count": definition.sm_count or None}
    settings |= {"dynamic_shapes": True} if definition.dynamic_shapes else {}
    return settings | Writer(graph).write()


def from_dict(graph: Builder, data: object) -> None:
    """Declare in an empty graph what `to_dict` described."""
    Reader(graph).read(data)


class Writer:
    def __init__(self, graph: Builder) -> None:
        self._graph, self._definition = graph, definition_of(graph)
        if any(callable(value) for node in self._definition.nodes for _, value in given_fields(node.declared)):
            self._definition.resolve()  # which turns score modifiers into data
        self._numbers = {tensor: index for index, tensor in enumerate(self._definition.tensors())}

    def write(self) -> dict[str, Any]:
        data: dict[str, Any] = {name: getattr(self._graph, f"get_{name}")().name for name in _TYPES}
        data["tensors"] = [self._description(tensor) for tensor in self._numbers]
        data["nodes"] = [self._node(node) for node in self._definition.nodes]
        return data

    def tensor(self, tensor: Tensor_attributes) -> int:
        if tensor not in self._numbers:
            raise InvalidGraphError(f"{tensor!r} is used by this graph, but does not belong to it")
        return self._numbers[tensor]

    def plain(self, value: Any) -> Any:
        """A number, string, enum member, fraction or tuple of them."""
        if isinstance(value, (tuple, list)):
            return [self.plain(item) for item in value]
        if isinstance(value, float):
            return repr(value) if repr(value) in _NOT_FINITE else value
        if value is None or isinstance(value, (int, str)):
            return value
        return [value.numerator, value.denominator] if hasattr(value, "numerator") else value.name

    def _description(self, tensor: Tensor_attributes) -> dict[str, Any]:
        declared: dict[str, Any] = dict(zip(("data_type", "dim", "stride"), declaration_of(tensor), strict=True))
        offset = tensor.get_ragged_offset()
        declared["value"] = tensor.get_pass_by_value()
        declared["is_state"] = Storage(tensor).is_state
        declared["uid"] = tensor.get_uid() if tensor.has_uid() else None
        declared["ragged_offset"] = None if offset is None else self.tensor(offset)
        data = {x: self.plain(declared[x] if x in declared else getattr(tensor, f"get_{x}")()) for x in _TENSOR}
        return {name: value for name, value in data.items() if value != _TENSOR[name]}

    def _node(self, node: Node) -> dict[str, Any]:
        fields = {field.name: field.to_json(value, self) for field, value in given_fields(node.declared)}
        return {"operation": node.operation.tag, "name": node.name, **fields}


class Reader:
    def __init__(self, graph: Builder) -> None:
        self._graph, self._definition = graph, definition_of(graph)
        self._tensors: list[Tensor_attributes] = []
        self._path: list[str] = []

    def fail(self, problem: str) -> NoReturn:
        where = "".join(self._path).lstrip(".")
        raise FileFormatError(f"the graph's JSON is wrong{f' at {where}' * bool(where)}: {problem}")

    def at(self, step: str, read: Callable[..., Any], *arguments: Any) -> Any:
        """Read one part, so that its errors say where it is."""
        self._path.append(step)
        try:
            return read(*arguments)
        except InvalidGraphError as error:
            self.fail(str(error))
        finally:
            self._path.pop()

    def expect(self, data: Any, kind: type) -> Any:
        if type(data) is not kind:
            self.fail(f"it must be {_JSON_NAMES[kind]}, not {data!r:.60}")
        return data

    def entries(self, data: Any, *names: str) -> dict[str, Any]:
        """An object that has no other entries than these."""
        for name in self.expect(data, dict):
            if name not in names:
                self.fail(f"{name!r:.60} is unknown; the fields are {', '.join(names)}")
        return dict(data)

    def number(self, data: Any) -> Any:
        if type(data) not in (int, float) and data not in _NOT_FINITE:
            self.fail(f"it must be a number, not {data!r:.60}")
        return float(data) if isinstance(data, str) else data

    def member(self, data: Any, kind: type[Enum]) -> Any:
        if self.expect(data, str) not in kind.__members__:
            self.fail(f"{data!r:.60} is no {kind.__name__}")
        return kind[data]

    def tensor(self, data: Any) -> Tensor_attributes:
        if not 0 <= self.expect(data, int) < len(self._tensors):
            self.fail(f"there is no tensor {data}: the graph has {len(self._tensors)}")
        return self._tensors[int(data)]

    def read(self, data: Any) -> None:
        data = self.entries(self._settings(dict(self.expect(data, dict))), *_TYPES, "tensors", "nodes")
        for name in _TYPES:
            if name in data:
                getattr(self._graph, f"set_{name}")(self.at(f".{name}", self.member, data[name], DataType))
        tensors, nodes = (self.at(f".{name}", self.expect, data.get(name), list) for name in ("tensors", "nodes"))
        for name, entries, most in (("tensors", tensors, limits.TENSORS), ("nodes", nodes, limits.NODES)):
            if len(entries) > most:
                self.fail(f"it has {len(entries)} {name}; the most is {most}")
        self._tensors = [self.at(f".tensors[{index}]", self._description, entry) for index, entry in enumerate(tensors)]
        for index, (tensor, entry) in enumerate(zip(self._tensors, tensors, strict=True)):
            if entry.get("ragged_offset") is not None:
                self.at(f".tensors[{index}].ragged_offset", self._link, tensor, entry["ragged_offset"])
        for index, entry in enumerate(nodes):
            self.at(f".nodes[{index}]", self._node, entry)
        self._check_dataflow(self._definition.nodes)

    def _settings(self, data: dict[str, Any]) -> dict[str, Any]:
        """Read the version and the settings, and return the other entries."""
        version, definition = data.pop("version", None), self._definition
        if type(version) is not int or version != VERSION:
            self.fail(f"its format version is {version!r:.60}, but this cudnn_fe reads {VERSION}")
        definition.name = self.at("name", graph_name, data.pop("name", ""))
        definition.sm_count = self.at("sm_count", multiprocessor_count, data.pop("sm_count", None))
        definition.dynamic_shapes = self.at("dynamic_shapes", self.expect, data.pop("dynamic_shapes", False), bool)
        return data

    def _description(self, data: Any) -> Tensor_attributes:
        data = _TENSOR | self.entries(data, *_TENSOR)
        for name, kind in (("data_type", DataType), ("reordering_type", TensorReordering)):
            data[name] = None if data[name] is None else self.at(f".{name}", self.member, data[name], kind)
        for name in ("name", "dim", "stride", "is_virtual", "is_pass_by_value", "is_state"):
            self.at(f".{name}", self.expect, data[name], type(_TENSOR[name]))
        value, is_state = data.pop("value"), data.pop("is_state")
        tensor = Tensor_attributes(None if value is None else self.at(".value", self.number, value))
        tensor.set_vector_count_and_dimension(data.pop("vector_count"), data.pop("vector_dimension"))
        del data["ragged_offset"]
        for name in data:
            if name != "uid" or data[name] is not None:
                getattr(tensor, f"set_{name}")(data[name])
        tensor = self._graph.tensor(tensor)
        Storage(tensor).is_state = is_state
        return tensor

    def _link(self, tensor: Tensor_attributes, offset: Any) -> None:
        tensor.set_ragged_offset(self.tensor(offset))

    def _node(self, data: Any) -> None:
        tag = self.at(".operation", self.expect, self.expect(data, dict).get("operation"), str)
        if tag not in OPERATIONS:
            self.fail(f"the operation {tag!r:.60} is unknown")
        operation = OPERATIONS[tag]
        self.entries(data, "operation", *(field.name for field in operation.fields))
        attributes = operation.attributes_type()
        for field in operation.fields:
            if data.get(field.name) is not None:
                value = self.at(f".{field.name}", field.from_json, data[field.name], self)
                self.at(f".{field.name}", setattr, attributes, field.name, value)
        self._definition.add(attributes)

    def _check_dataflow(self, nodes: list[Node]) -> None:
        writers: dict[Tensor_attributes, int] = {}
        for index, node in enumerate(nodes):
            for output in node.operation.outputs:
                for tensor in node.tensors(output):
                    if tensor in writers:
                        self._blame(index, output.name, tensor, f"is also written by nodes[{writers[tensor]}]")
                    writers[tensor] = index
        for index, node in enumerate(nodes):
            for port in node.operation.inputs:
                for tensor in node.tensors(port):
                    if writers.get(tensor, -1) >= index:
                        problem = f"is not written until nodes[{writers[tensor]}]: a cycle, or nodes out of order"
                        self._blame(index, port.name, tensor, problem)
                    if tensor.is_virtual and tensor not in writers:
                        self._blame(index, port.name, tensor, "is virtual, but no node produces it")

    def _blame(self, index: int, port: str, tensor: Tensor_attributes, problem: str) -> None:
        self.at(f".nodes[{index}].{port}", self.fail, f"tensor {self._tensors.index(tensor)} {problem}")


def to_text(document: dict[str, Any]) -> str:
    """JSON with one line to each tensor and node, so that changes are easy to review."""
    import json

    def entry(value: Any) -> str:
        if isinstance(value, list) and value:
            return "[\n" + ",\n".join(f"    {json.dumps(item, allow_nan=False)}" for item in value) + "\n  ]"
        return json.dumps(value, allow_nan=False)

    return "{\n" + ",\n".join(f'  "{name}": {entry(value)}' for name, value in document.items()) + "\n}\n"
