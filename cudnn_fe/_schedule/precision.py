"""The type in which each intermediate is stored, where that is not the one that the graph gives it."""

from __future__ import annotations

from cudnn_fe._backend.enums import DataType
from cudnn_fe._graph.builder import Builder, definition_of
from cudnn_fe._graph.tensor import Tensor_attributes, declaration_of

NARROW = (DataType.HALF, DataType.BFLOAT16)
_KEEP_THE_TYPE = ("SLICE", "RESHAPE", "VIEW", "INDEX_COPY", "SCATTER")
# The ports that cuDNN wants in one type.
ALIKE = {
    "MATMUL": ("A", "B"),
    "CONV_FPROP": ("X", "W"),
    "CONV_DGRAD": ("DY", "W"),
    "CONV_WGRAD": ("DY", "X"),
    "MOE_GROUPED_MATMUL": ("Token", "Weight"),
    "RESAMPLE": ("X", "Y"),
    "SDPA": ("Q", "K", "V", "O"),
    "SDPA_BACKWARD": ("Q", "K", "V", "O", "dO", "dQ", "dK", "dV"),
}


def stored_types(graph: Builder) -> dict[Tensor_attributes, DataType]:
    """A FLOAT that nobody asked for takes the 16 bits of the tensors beside it at such ports, or else the graph's."""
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
    return types | {x: types[base] for x, base in origins.items() if base in types}
