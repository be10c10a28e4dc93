"""Fusions around a norm. No engine gets these right, and the other cores' rules may apply beside them."""

from __future__ import annotations

from cudnn_fe._backend.enums import DataType, PointwiseMode
from cudnn_fe._cudnn.faults.fusion import Fusion, inputs_of, is_in_memory

TYPE_CHECKING = False
if TYPE_CHECKING:
    from cudnn_fe._graph.node import Node


def refuse_around_norms(nodes: list[Node]) -> None:
    """A whole model comes here before it is split, so one norm stands for all of its kind and dims."""
    norms = {(node.operation.tag, node.port("X").dim): node for node in nodes[::-1] if node.operation.tag in _CHECKS}
    for norm in reversed(norms.values()):
        _CHECKS[norm.operation.tag](Fusion(nodes, norm))


def _of_rows(fusion: Fusion) -> None:
    for node in fusion.pointwise:
        if node.attributes.mode.name.endswith("_BWD"):
            node.refuse("it is a backward mode in one fusion with a norm, on which cuDNN's heuristics crash")
        second = node.port("IN_1")
        if second is not None and not is_in_memory(second) and node.port("IN_0").dim == second.dim:
            node.refuse(f"in one fusion with a norm, cuDNN would look for {second!r} in memory; make it IN_0")


def _of_channels(fusion: Fusion) -> None:
    for node in (node for node in fusion.pointwise if node.attributes.mode is PointwiseMode.ADD):
        for x in inputs_of(node):
            if is_in_memory(x) and x.dim != fusion.core.port("X").dim:
                node.refuse(f"after {fusion.core!r}, cuDNN would not broadcast {x!r}")


def _of_gradients(fusion: Fusion) -> None:
    for node in fusion.pointwise + fusion.reductions:
        applies_a_mask = node in fusion.prologue and any(x.data_type is DataType.BOOLEAN for x in inputs_of(node))
        if not applies_a_mask:
            node.refuse(f"in one fusion with {fusion.core!r}, cuDNN would leave it out")


_CHECKS = {
    **dict.fromkeys(("LAYERNORM", "RMSNORM"), _of_rows),
    **dict.fromkeys(("INSTANCENORM", "BATCHNORM"), _of_channels),
    **dict.fromkeys(("LAYERNORM_BACKWARD", "RMSNORM_BACKWARD", "ADALAYERNORM_BACKWARD"), _of_gradients),
}
