"""A graph for people to look at: as a listing, and as a Graphviz picture."""

from __future__ import annotations

from cudnn_fe._graph.attributes import given_fields
from cudnn_fe._graph.storage import Storage

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from cudnn_fe._graph.attributes import Port
    from cudnn_fe._graph.definition import Definition
    from cudnn_fe._graph.node import Node
    from cudnn_fe._graph.tensor import Tensor_attributes

_MOST_LINES = 40
_MOST_DRAWN = 500  # nodes; beyond that, dot keeps a notebook waiting


def listing(graph: Definition) -> list[str]:
    """A line for each input and node, with what is known so far. `%3` is the tensor at index 3."""
    numbers, written = {tensor: index for index, tensor in enumerate(graph.tensors())}, graph.written()

    def operand(tensor: Tensor_attributes) -> str:
        return f"%{numbers.get(tensor, '?')}" if tensor.get_pass_by_value() is None else _title(tensor)

    inputs = [tensor for tensor in numbers if tensor not in written and tensor.get_pass_by_value() is None]
    lines = [" ".join(filter(None, (operand(x), "=", _kind(x), _shape(x), x.name and repr(x.name)))) for x in inputs]
    for node in graph.nodes[:_MOST_LINES]:
        arguments = [operand(tensor) for _, tensor in _edges(node, node.operation.inputs)] + _options(node)
        results = [
            " ".join(filter(None, (operand(tensor), "output" * (not tensor.is_virtual), _shape(tensor))))
            for _, tensor in _edges(node, node.operation.outputs)
        ]
        lines.append(f"{', '.join(results)} = {node.operation.tag.lower()}({', '.join(arguments)})")
    hidden = len(inputs) + len(graph.nodes) - _MOST_LINES
    return lines[:_MOST_LINES] + [f"and {hidden} more"] * (hidden > 0)


def to_dot(graph: Definition) -> str:
    numbers = {tensor: index for index, tensor in enumerate(graph.tensors())}
    lines = [
        f"label={dot_label(graph.name)}",
        'node [fontname="sans-serif"]',
        'edge [fontname="sans-serif", fontsize=10]',
    ]
    for tensor, number in numbers.items():
        style = "dashed" if tensor.is_virtual else "solid"
        lines.append(f"t{number} [shape=box, style={style}, label={dot_label(_title(tensor), _shape(tensor))}]")
    for index, node in enumerate(graph.nodes):
        label = dot_label(node.name, node.operation.tag.lower(), *_options(node))
        lines.append(f'n{index} [shape=box, style="rounded,filled", fillcolor=lightblue, label={label}]')
        for ports, edge in ((node.operation.inputs, "t{} -> n{}"), (node.operation.outputs, "n{1} -> t{0}")):
            lines += [f"{edge.format(numbers[x], index)} [label={dot_label(name)}]" for name, x in _edges(node, ports)]
    for tensor, number in numbers.items():
        if (offset := tensor.get_ragged_offset()) is not None and offset in numbers:
            lines.append(f't{numbers[offset]} -> t{number} [style=dotted, label="ragged offset"]')
    return "digraph {\n" + "".join(f"  {line}\n" for line in lines) + "}\n"


def to_svg(graph: Definition) -> str | None:
    """None if Graphviz is not installed, or the graph is too large to draw."""
    import shutil
    import subprocess

    program = shutil.which("dot")
    if program is None or len(graph.nodes) > _MOST_DRAWN:
        return None
    source = to_dot(graph)
    return subprocess.run([program, "-Tsvg"], input=source, capture_output=True, encoding="utf-8", check=True).stdout


def _edges(node: Node, ports: tuple[Port, ...]) -> Iterator[tuple[str, Tensor_attributes]]:
    for port in ports:
        for index, tensor in enumerate(port.tensors(getattr(node.declared, port.name))):
            yield f"{port.name}[{index}]" if port.many else port.name, tensor


def _options(node: Node) -> list[str]:
    given = [(field, value) for field, value in given_fields(node.declared) if field in node.operation.options]
    return [f"{field.keyword}={_option(value)}" for field, value in given if field.name != "name"]


def _option(value: object) -> str:
    return f"[{', '.join(map(_option, value))}]" if isinstance(value, tuple) else str(getattr(value, "name", value))


def _title(tensor: Tensor_attributes) -> str:
    return tensor.name if tensor.get_pass_by_value() is None else repr(tensor.get_pass_by_value())


def _kind(tensor: Tensor_attributes) -> str:
    if Storage(tensor).is_state:
        return "state"
    return "constant" if Storage(tensor).array is not None else "by value" if tensor.is_pass_by_value else "input"


def _shape(tensor: Tensor_attributes) -> str:
    return (tensor.data_type.name if tensor.data_type else "") + (str(list(tensor.dim)) if tensor.dim else "")


def dot_label(*lines: str) -> str:
    """A quoted string in which names stay text: Graphviz gives meanings to backslashes, quotes and entities."""
    texts = ("".join(x if x.isprintable() else ascii(x)[1:-1] for x in line[:200]) for line in lines if line)
    return '"' + "\\n".join(x.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") for x in texts) + '"'
