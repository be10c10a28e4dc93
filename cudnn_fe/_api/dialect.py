"""What another spelling of the API needs of the core, beyond the public names. `compat` imports nothing else."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

from cudnn_fe._api.staged import staged_plan
from cudnn_fe._backend.arguments import list_of, natural
from cudnn_fe._backend.data_types import ARRAY_NAMES, BITS, scalar_bytes
from cudnn_fe._backend.device import get_device
from cudnn_fe._backend.errors import SET_BY_INIT, ArgumentTypeError
from cudnn_fe._backend.library import cudnn_version, last_reasons, version_text
from cudnn_fe._backend.limits import NESTING
from cudnn_fe._backend.text import parse_json
from cudnn_fe._compile.arguments import own_tensors
from cudnn_fe._compile.placing import UndoOnFailure, destination
from cudnn_fe._cudnn.faults import refuse_attention
from cudnn_fe._graph import document
from cudnn_fe._graph.attributes import Input, Option, Output, given_fields
from cudnn_fe._graph.builder import definition_of
from cudnn_fe._graph.expansion import Target
from cudnn_fe._graph.layout import channels_last, packed, row_major
from cudnn_fe._graph.registry import OPERATIONS
from cudnn_fe._graph.tensor import declaration_of
from cudnn_fe._ops.arrays.custom import reduce_by_halves
from cudnn_fe._runtime.arrays import describe
from cudnn_fe._runtime.keyed import KeyedCall, Number, embed

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable

    from cudnn_fe._api.graph import Graph, Plan
    from cudnn_fe._backend.enums import DataType
    from cudnn_fe._graph.tensor import Tensor_attributes

__all__ = [  # noqa: RUF022
    # Checking arguments
    "NESTING", "SET_BY_INIT", "ArgumentTypeError", "list_of", "natural", "parse_json",
    # The machine
    "cudnn_version", "destination", "get_device", "last_reasons", "version_text",
    # Types and layouts
    "ARRAY_NAMES", "BITS", "channels_last", "describe", "packed", "row_major", "scalar_bytes",
    # Declaring
    "reduce_by_halves",
    # Looking into a graph
    "DeclaredNode", "declared_type", "input_tensors", "nodes_of", "operation_tags", "shapeless", "used_tensors",
    # Building
    "check_attention", "compile_after", "infer", "staged_plan",
    # Calling
    "KeyedCall", "Number", "embed",
]  # fmt: skip


class DeclaredNode(NamedTuple):
    """A port has a tensor, or a list of them."""

    name: str
    tag: str
    inputs: dict[str, Any]
    outputs: dict[str, Any]
    options: dict[str, Any]


def operation_tags() -> list[str]:
    """Without those of the array spelling, which the peer lacks."""
    return [tag for tag, operation in OPERATIONS.items() if not hasattr(operation.node_type, "is_eager")]


def nodes_of(graph: Graph) -> list[DeclaredNode]:
    nodes = []
    for node in definition_of(graph).nodes:
        declared = DeclaredNode(node.name, node.operation.tag, {}, {}, {})
        for field, value in given_fields(node.declared):
            if isinstance(field, (Input, Output)):
                ports = declared.inputs if isinstance(field, Input) else declared.outputs
                ports[field.name] = list(value) if field.many else value
            elif isinstance(field, Option) and field.name != "name":
                declared.options[field.keyword] = value
        nodes.append(declared)
    return nodes


def used_tensors(graph: Graph) -> list[Tensor_attributes]:
    """Those that a node of the validated graph reads or writes."""
    return definition_of(graph).used


def input_tensors(graph: Graph) -> list[Tensor_attributes]:
    """Those that were declared, and that no node writes."""
    written = definition_of(graph).written()
    return [tensor for tensor in definition_of(graph).declared if tensor not in written]


def declared_type(tensor: Tensor_attributes) -> DataType | None:
    """The type that was set, and not one that was inferred."""
    return declaration_of(tensor)[0]


def shapeless(graph: Graph) -> dict[str, Any]:
    """The graph's JSON as plain data, without dims and strides."""
    described = document.to_dict(graph)
    for tensor in described["tensors"]:
        tensor.pop("dim", None)
        tensor.pop("stride", None)
    return described


def infer(graph: Graph) -> None:
    """Infer what is unset, without the checks that need a finished graph."""
    definition_of(graph).resolve()


def check_attention(graph: Graph, dynamic_shapes: bool) -> None:
    """Apply attention's limits and faults to a validated graph, which otherwise wait for the build."""
    if nodes := [node for node in definition_of(graph).nodes if node.operation.tag.startswith("SDPA")]:
        target = Target(destination(graph).sm, cudnn_version(), dynamic_shapes)
        for node in nodes:
            node.check_support(target)
        refuse_attention(graph, target)


def compile_after(
    prepare: Callable[[], None],
    graph: Graph,
    inputs: Iterable[Tensor_attributes] | None,
    outputs: Iterable[Tensor_attributes] | None,
    options: dict[str, Any],
) -> Plan:
    """`Graph.compile`, with a step that runs once the outputs are marked."""
    inputs = own_tensors(definition_of(graph), inputs, "inputs")
    outputs = own_tensors(definition_of(graph), outputs, "outputs")
    with UndoOnFailure(graph, outputs):
        prepare()
        return graph.compile(inputs, outputs, **options)
