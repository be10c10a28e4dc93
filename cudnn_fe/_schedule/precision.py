"""The type in which each intermediate is stored, where that is not the one that the graph gives it."""

from __future__ import annotations

from collections import Counter

from cudnn_fe._backend.enums import DataType, PointwiseMode
from cudnn_fe._graph.builder import Builder, definition_of
from cudnn_fe._graph.node import Node
from cudnn_fe._graph.tags import VIEWS, WRITES
from cudnn_fe._graph.tensor import Tensor_attributes, declaration_of

NARROW = (DataType.HALF, DataType.BFLOAT16)
_KEEP_THE_TYPE = (*VIEWS, *WRITES)
_WRITE_ANY_TYPE = ("POINTWISE", "BATCHNORM_INFERENCE", "MATMUL", "CONV_FPROP")
# The ports that cuDNN wants in one type.
ALIKE = {
    "MATMUL": ("A", "B"),
    "CONV_FPROP": ("X", "W"),
    "CONV_DGRAD": ("DY", "W"),
    "CONV_WGRAD": ("DY", "X"),
    "MOE_GROUPED_MATMUL": ("Token", "Weight"),
    "MOE_GROUPED_MATMUL_BACKWARD": ("DOutput", "Token"),
    "RESAMPLE": ("X", "Y"),
    "SDPA": ("Q", "K", "V", "O"),
    "SDPA_BACKWARD": ("Q", "K", "V", "O", "dO", "dQ", "dK", "dV"),
}


def stored_types(graph: Builder) -> dict[Tensor_attributes, DataType]:
    """A FLOAT that nobody asked for takes the 16 bits of the tensors beside it at such ports, or else the graph's.

    One that is only cast to 16 bits has them from the start.
    """
    types: dict[Tensor_attributes, DataType] = {}
    origins: dict[Tensor_attributes, Tensor_attributes] = {}  # of views, and of what is written in place

    def is_open(x: Tensor_attributes) -> bool:
        return x.is_virtual and declaration_of(x)[0] is None and types.get(x, x.data_type) is DataType.FLOAT

    for node in definition_of(graph).nodes:
        tag, a = node.operation.tag, node.declared
        if tag in _KEEP_THE_TYPE and a.Y.is_virtual and a.Y.data_type is a.X.data_type:
            origins[a.Y] = origins.get(a.X, a.X)
        elif tag == "BLOCK_SCALE_DEQUANTIZE":  # it runs only within the product that reads it
            origins[a.Y] = a.X
        elif tag in ALIKE:
            tensors = [origins.get(x, x) for x in (getattr(a, port) for port in ALIKE[tag])]
            settled = [types.get(x, x.data_type) for x in tensors if not is_open(x)]
            if (wanted := settled[0] if settled else graph.get_io_data_type()) in NARROW:
                types |= {x: wanted for x in tensors if is_open(x)}
    types |= {x: y.get_data_type() for x, y in _lone_casts(definition_of(graph).nodes) if is_open(x)}
    return types | {x: types[base] for x, base in origins.items() if base in types}


def is_cast(node: Node) -> bool:
    """Whether it gives an intermediate that is described by nothing but its type."""
    if node.operation.tag != "POINTWISE" or node.declared.mode is not PointwiseMode.IDENTITY:
        return False
    y = node.declared.OUT_0
    return y.is_virtual and y.data_type in NARROW and declaration_of(y) == (y.data_type, (), ())


def _lone_casts(nodes: list[Node]) -> list[tuple[Tensor_attributes, Tensor_attributes]]:
    """The operand and the result of each cast that is its operand's only reader."""
    inputs = ((port, getattr(node.declared, port.name)) for node in nodes for port in node.operation.inputs)
    readers = Counter(x for port, value in inputs for x in port.tensors(value))
    results = {x.port(x.operation.outputs[0].name) for x in nodes if x.operation.tag in _WRITE_ANY_TYPE}
    casts = [(node.declared.IN_0, node.declared.OUT_0) for node in nodes if is_cast(node)]
    return [(x, y) for x, y in casts if readers[x] == 1 and x in results]
