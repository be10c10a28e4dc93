"""Fusions that cuDNN offers engines for, and then fails at or computes wrongly, as on an H100 with cuDNN 9.19."""

from __future__ import annotations

from cudnn_fe._backend.enums import PointwiseMode

TYPE_CHECKING = False
if TYPE_CHECKING:
    from cudnn_fe._graph.node import Node
    from cudnn_fe._graph.tensor import Tensor_attributes

_MOST_BLOCKS = 65535  # on the axes of a kernel's grid that batches and columns take
LONGEST_ROW = 32 * _MOST_BLOCKS
_CRASHES_WITH = {"MATMUL": ("CONV_FPROP", "CONV_DGRAD", "CONV_WGRAD"), "GENSTATS": ("RESAMPLE",)}


def refuse_known_faults(nodes: list[Node]) -> None:
    tags = {node.operation.tag for node in nodes}
    pointwise = [node for node in nodes if node.operation.tag == "POINTWISE"]
    for node in nodes:
        for other in sorted(tags.intersection(_CRASHES_WITH.get(node.operation.tag, ()))):
            node.refuse(f"it is in one fusion with a {other.lower()}, on which cuDNN's heuristics crash")
        if node.operation.tag == "BN_FINALIZE" and max(node.port("SUM").dim) >= 1 << 31:
            node.refuse("cuDNN counts its channels in 32 bits, and crashes on more")
    if tags <= {"POINTWISE", "REDUCTION"}:
        for node in pointwise:
            _check_without_a_product(node)
        stored = [node for node in pointwise if not node.port("OUT_0").is_virtual]
        for node in (node for node in stored if node.port("OUT_0").dim != stored[0].port("OUT_0").dim):
            node.refuse(f"one kernel walks one shape, but its output has other dims than that of {stored[0]!r}")
    elif "MATMUL" in tags or "CONV_FPROP" in tags:
        for node in pointwise:
            _check_after_a_product(node, nodes)


def _inputs(node: Node) -> list[Tensor_attributes]:
    return [tensor for port in node.operation.inputs for tensor in node.tensors(port)]


def _check_without_a_product(node: Node) -> None:
    out = node.port("OUT_0")
    if len(out.dim) == 2 and out.dim[0] > 1:
        node.refuse("at rank 2, cuDNN would compute only the first row; add a leading axis of size 1")
    if len(out.dim) != 3:
        return
    if out.dim[0] > _MOST_BLOCKS or out.dim[2] > LONGEST_ROW:
        node.refuse(f"cuDNN's kernel cannot be launched for the dims {list(out.dim)}")
    for x in (*_inputs(node), out):
        repeats = any(size > 1 and step == 0 for size, step in zip(x.dim, x.stride, strict=True))
        if (x._base is not None or not x.is_virtual) and (repeats or (x.dim[2] > 1 and x.stride[2] > 1)):
            node.refuse(f"cuDNN would not follow the strides of {x!r}")
        if out.dim[0] > 1 and x.dim != out.dim and x.dim.count(1) == 2:
            node.refuse(f"cuDNN would broadcast the vector {x!r} wrongly over a batch of matrices")


def _check_after_a_product(node: Node, nodes: list[Node]) -> None:
    x, out = node.port("IN_0"), node.port("OUT_0")
    is_alias = node.attributes.mode is PointwiseMode.IDENTITY and x.is_virtual and x.data_type is out.data_type
    if is_alias and x._base is None and not out.is_virtual and sum(x in _inputs(other) for other in nodes) > 1:
        node.refuse(f"cuDNN would leave this copy of {x!r} unwritten, since another node reads that too")
