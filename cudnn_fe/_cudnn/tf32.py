"""Which engines may round FLOAT factors to TF32, which has the precision of HALF."""

from __future__ import annotations

from cudnn_fe._backend.enums import DataType, NumericalNote

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from cudnn_fe._cudnn.engines import EngineConfig
    from cudnn_fe._graph.node import Node

NOTES = frozenset({NumericalNote.TENSOR_CORE, NumericalNote.DOWN_CONVERT_INPUTS})
_FACTORS = {
    "CONV_FPROP": ("X", "W"),
    "CONV_DGRAD": ("DY", "W"),
    "CONV_WGRAD": ("DY", "X"),
    "MATMUL": ("A", "B"),
    "MOE_GROUPED_MATMUL": ("Token", "Weight"),
    "MOE_GROUPED_MATMUL_BACKWARD": ("DOutput", "Token"),
    "SDPA": ("Q", "K"),
    "SDPA_BACKWARD": ("Q", "K"),
}


def float_products(nodes: Sequence[Node]) -> list[Node]:
    """A virtual FLOAT beside a narrower factor takes that type, and one that was dequantized keeps its own."""
    dequantized = {node.port("Y") for node in nodes if node.operation.tag == "BLOCK_SCALE_DEQUANTIZE"}
    products = []
    for node in nodes:
        factors = [node.port(name) for name in _FACTORS.get(node.operation.tag, ())]
        floats = [x for x in factors if x.data_type is DataType.FLOAT and x not in dequantized]
        if len(floats) == 2 or not all(x.is_virtual for x in floats):
            products.append(node)
    return products


def objection(products: Sequence[Node], config: EngineConfig) -> str | None:
    """Only a convolution's engines own up to TF32 in their notes. That of cuBLASLt uses it without one."""
    for node in products:
        if not node.operation.tag.startswith("CONV_") or NOTES & config.notes:
            return f"it may round the FLOAT factors of {node!r} to TF32, which is not allowed"
    return None
