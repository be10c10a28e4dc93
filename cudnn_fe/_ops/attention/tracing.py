"""Calls a node's score modifiers, once, and records what they do."""

from __future__ import annotations

from cudnn_fe._backend.enums import DataType
from cudnn_fe._graph.attributes import given_fields
from cudnn_fe._graph.builder import definition_of
from cudnn_fe._graph.tensor import Tensor_attributes, declaration_of
from cudnn_fe._ops.attention.modifier import Trace

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from cudnn_fe._graph.node import Node
    from cudnn_fe._ops.attention.modifier import Operand, Step


def trace(node: Node, graph: Any, dim: tuple[int, ...]) -> None:
    """Replace the functions among the node's declared attributes with traces, and list what they capture."""
    a: Any = node.declared
    calls, own = {}, []
    for name in ("score_mod", "score_mod_bprop"):
        if (function := getattr(a, name, None)) is not None:
            if not callable(function):
                node.fail(f"{name} was traced for another node; give both modifiers as functions")
            argument, first = (
                graph.tensor(dim, data_type=DataType.FLOAT, name="scores"),
                len(definition_of(graph).nodes),
            )
            result = function(graph, argument)
            steps = [_pointwise(node, name, step) for step in definition_of(graph).nodes[first:]]
            own += [argument, *(step.OUT_0 for step in steps)]
            if not isinstance(result, Tensor_attributes) or result not in own:
                node.fail(f"{name} must return the scores or a tensor that it computed, not {result!r:.80}")
            calls[name] = steps, result

    operands = (tensor for steps, _ in calls.values() for step in steps for tensor in _operands(step))
    captured = [x for x in dict.fromkeys(operands) if x not in own and x.get_pass_by_value() is None]
    for tensor in captured:
        if definition_of(graph).owns(tensor):
            node.fail(f"a score modifier declares {tensor!r}; declare it on the outer graph, and capture it")
    a.Score_mod_inputs, values = captured, captured + own
    for name, (steps, result) in calls.items():
        setattr(a, name, Trace((tuple(_recorded(step, values) for step in steps), values.index(result))))


def _pointwise(node: Node, name: str, step: Node) -> Any:
    attributes: Any = step.declared
    if step.operation.tag != "POINTWISE":
        node.fail(f"{name} may add only pointwise operations, not the {step!r}")
    if not attributes.OUT_0.is_virtual:
        node.fail(f"{name} makes the result of the {step!r} an output, but scores are never stored")
    if attributes.mode is None:
        node.fail(f"{name} adds the {step!r} without a mode")
    return attributes


def _operands(step: Any) -> list[Tensor_attributes]:
    return [tensor for tensor in (step.IN_0, step.IN_1, step.IN_2) if tensor is not None]


def _recorded(step: Any, values: list[Tensor_attributes]) -> Step:
    def operand(tensor: Tensor_attributes) -> Operand:
        value = tensor.get_pass_by_value()
        return values.index(tensor) if value is None else (tensor.get_data_type().name, value)

    compute, result = (kind and kind.name for kind in (step.compute_data_type, declaration_of(step.OUT_0)[0]))
    options = tuple((field.keyword, value) for field, value in given_fields(step) if isinstance(value, (int, float)))
    return step.mode.name, compute, result, tuple(map(operand, _operands(step))), options
