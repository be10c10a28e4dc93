"""Score modifiers: a function until the graph is validated, and from then on the steps that it took."""

from __future__ import annotations

from cudnn_fe._backend.enums import DataType, PointwiseMode
from cudnn_fe._backend.errors import ArgumentTypeError, InvalidGraphError
from cudnn_fe._graph.attributes import Option
from cudnn_fe._graph.tensor import Tensor_attributes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# A place in the list of values, or a scalar constant as (type, value).
Operand = int | tuple[str, float]
# The mode, the compute type and the result's type (None for the graph's), the operands, and the options.
Step = tuple[str, str | None, str | None, tuple[Operand, ...], tuple[tuple[str, float], ...]]

_ENTRIES = ("mode", "compute_data_type", "data_type", "operands", "options")  # of a step in JSON


class Trace(tuple):  # type: ignore[type-arg]
    """(steps, result), of plain values only, so that it is compared, keyed and stored by what it computes.

    Operands index a list that starts with the captured tensors. Each modifier of a node appends its argument and then
    each step's result, so the backward one can use what the forward one computed.
    """

    __slots__ = ()

    def structure(self) -> tuple[Any, ...]:
        return tuple(self)

    def replay(self, graph: Any, values: list[Tensor_attributes], argument: Tensor_attributes) -> Tensor_attributes:
        steps, result = self
        values.append(argument)
        for mode, compute, data_type, operands, options in steps:
            inputs = [_at(values, x) if isinstance(x, int) else _scalar(*x) for x in operands]
            fields = dict(options, mode=PointwiseMode[mode], compute_data_type=compute and DataType[compute])
            values.append(graph.pointwise(*inputs, **fields).set_data_type(data_type and DataType[data_type]))
        return _at(values, result)


def _at(values: list[Tensor_attributes], place: int) -> Tensor_attributes:
    if not 0 <= place < len(values):
        raise InvalidGraphError(f"a score modifier uses value {place}, where it has only {len(values)}")
    return values[place]


def _scalar(data_type: str, value: float) -> Tensor_attributes:
    return Tensor_attributes(value).set_data_type(DataType[data_type])


def _checked(value: object, what: str) -> object:
    if not callable(value) and not isinstance(value, Trace):
        raise ArgumentTypeError(f"{what} must be a function of a graph and a tensor, not {type(value).__name__}")
    return value


class Modifier(Option):
    """The field of a score modifier."""

    def __init__(self, since: int = 0) -> None:
        super().__init__(_checked, since=since)

    def to_json(self, value: Trace, writer: Any) -> dict[str, Any]:
        steps, result = value
        entries = [dict(zip(_ENTRIES, writer.plain(step), strict=True)) for step in steps]
        return {"steps": [entry | {"options": dict(entry["options"])} for entry in entries], "result": result}

    def from_json(self, data: Any, reader: Any) -> Trace:
        data = reader.entries(data, "steps", "result")
        steps = enumerate(reader.expect(data.get("steps"), list))
        read = tuple(reader.at(f".steps[{index}]", _read_step, step, reader) for index, step in steps)
        return Trace((read, reader.expect(data.get("result"), int)))


def _read_step(data: Any, reader: Any) -> Step:
    def operand(item: Any) -> Operand:
        if isinstance(item, list) and len(item) == 2:
            return reader.member(item[0], DataType).name, reader.number(item[1])
        return int(reader.expect(item, int))

    mode, compute, result, operands, options = map(reader.entries(data, *_ENTRIES).get, _ENTRIES)
    compute, result = (None if name is None else reader.member(name, DataType).name for name in (compute, result))
    operands = tuple(map(operand, reader.expect(operands, list)))
    options = tuple((name, reader.number(value)) for name, value in reader.expect(options, dict).items())
    return reader.member(mode, PointwiseMode).name, compute, result, operands, options
