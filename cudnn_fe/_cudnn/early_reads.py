"""From sm90, cuDNN's fused kernels start before the kernel ahead of them has ended, and only their core waits for it.

Their pointwise operations may load at once, and so get what a residual or a bias held before it was written.
"""

from __future__ import annotations

from cudnn_fe._graph.storage import Storage

TYPE_CHECKING = False
if TYPE_CHECKING:
    from cudnn_fe._graph.placed import PlacedGraph
    from cudnn_fe._graph.tensor import Tensor_attributes

_FIRST_SM = 90


def read_early(fusion: PlacedGraph) -> list[tuple[Tensor_attributes, bool]]:
    """The arguments that the fusion may read too early, and whether each is a residual: as large as the result."""
    nodes, arguments = fusion.definition.nodes, set(fusion.arguments) - fusion.definition.written()
    pointwise = [node.attributes for node in nodes if node.operation.tag == "POINTWISE"]
    if fusion.where.sm < _FIRST_SM or len(pointwise) == len(nodes):
        return []
    operands = [(x, a.OUT_0) for a in pointwise for x in (a.IN_0, a.IN_1, a.IN_2) if x and not x.is_pass_by_value]
    return [(Storage(x).root, x.dim == y.dim) for x, y in operands if Storage(x).root in arguments]
