"""Norms, and fusions around them."""

from __future__ import annotations

from cudnn_fe._backend.enums import DataType, PointwiseMode
from cudnn_fe._cudnn.faults.fusion import inputs_of, is_in_memory, nodes_of
from cudnn_fe._cudnn.faults.row import NOT_REPRODUCED, ON_9_19, ON_9_29, ON_BOTH, Fault, numbered
from cudnn_fe._graph.layout import axis_order

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    from cudnn_fe._cudnn.faults.fusion import Finder, Fusion
    from cudnn_fe._graph.node import Node
    from cudnn_fe._graph.tensor import Tensor_attributes

_OF_ROWS = ("LAYERNORM", "RMSNORM")
_GRADIENTS_OF_ROWS = ("LAYERNORM_BACKWARD", "RMSNORM_BACKWARD", "ADALAYERNORM_BACKWARD")


def _beside_a_norm_of_rows(is_wrong: Callable[[Node], bool]) -> Finder:
    return lambda fusion: filter(is_wrong, fusion.pointwise if fusion.tagged(*_OF_ROWS) else ())


def _computes_its_second_operand(node: Node) -> bool:
    second = node.port("IN_1")
    return second is not None and not is_in_memory(second) and node.port("IN_0").dim == second.dim


def _broadcast_residuals(fusion: Fusion) -> Iterator[Tensor_attributes]:
    dims = {norm.port("X").dim for norm in fusion.tagged("INSTANCENORM", "BATCHNORM")}
    for node in fusion.pointwise if dims else ():
        if node.attributes.mode is PointwiseMode.ADD:
            yield from (x for x in inputs_of(node) if is_in_memory(x) and dims != {x.dim})


def _beside_a_gradient(fusion: Fusion) -> Iterator[Node]:
    for norm in fusion.tagged(*_GRADIENTS_OF_ROWS)[:1]:  # no engine takes two
        prologue = set(fusion.around(norm).prologue)
        for node in fusion.pointwise + fusion.reductions:
            if not (node in prologue and any(x.data_type is DataType.BOOLEAN for x in inputs_of(node))):
                yield node


def _normalises_slow_axes(node: Node) -> bool:
    x, rows = node.port("X"), node.statistics_shape()  # type: ignore[attr-defined]
    is_outer = [rows[axis] > 1 for axis in axis_order(x.dim, x.stride) if x.dim[axis] > 1]
    return is_outer != sorted(is_outer)


FAULTS = [
    Fault(
        "norm_virtual_statistics",
        graph="a norm's virtual statistics or gradients",
        harm="fails or faults at the launch",
        remedy="they always lie in the workspace",
        is_worked_around=True,
        source="found with 9.19",
    ),
    Fault(
        "norm_slow_axes",
        graph="a layer or RMS norm over other axes than the fastest",
        finds=nodes_of((*_OF_ROWS, "ADALAYERNORM", *_GRADIENTS_OF_ROWS), _normalises_slow_axes),
        harm="normalises the fastest axes",
        remedy="lay X out so",
        seen=ON_BOTH,
    ),
    Fault(
        "norm_backward_mode",
        graph="a backward mode in one fusion with a layer or RMS norm",
        finds=_beside_a_norm_of_rows(lambda node: node.attributes.mode.name.endswith("_BWD")),
        harm="crashes in its heuristics",
        remedy="give it a graph of its own",
        seen=ON_9_19,
    ),
    Fault(
        "norm_second_operand",
        graph="a layer or RMS norm, and a computed second operand after a first of the same dims",
        finds=_beside_a_norm_of_rows(_computes_its_second_operand),
        harm="looks for it in memory, and faults",
        remedy="make it the first",
        seen=ON_BOTH,
    ),
    Fault(
        "norm_broadcast_residual",
        graph="a broadcast residual after a batch or instance norm",
        finds=_broadcast_residuals,
        harm="reads it at full size",
        remedy="give it the dims of X",
        source=NOT_REPRODUCED,
    ),
    Fault(
        "norm_fused_gradient",
        graph="the gradient of a layer or RMS norm, and any operation but a BOOLEAN mask before it",
        finds=_beside_a_gradient,
        harm="leaves the operation out, or fails at the launch",
        remedy="give it a graph of its own",
        seen=ON_BOTH,
    ),
    Fault(
        "batchnorm_gradient_type",
        graph="batchnorm_backward into another type than X's",
        finds=nodes_of(("BATCHNORM_BACKWARD",), lambda node: node.port("DX").data_type is not node.port("X").data_type),
        harm="writes DX in X's type",
        remedy="convert it afterwards",
        seen=ON_BOTH,
    ),
    Fault(
        "instancenorm_gradient",
        graph="instancenorm_backward of several images",
        finds=nodes_of(("INSTANCENORM_BACKWARD",), lambda node: node.port("X").dim[0] > 1),
        engines=numbered(0),
        harm="faults",
        remedy="use another engine",
        releases=[range(91900, 92000)],
        seen=ON_9_19,
        mended=ON_9_29,
    ),
    Fault(
        "bn_finalize_channels",
        graph="bn_finalize of 2^31 channels or more",
        finds=nodes_of(("BN_FINALIZE",), lambda node: max(node.port("SUM").dim) >= 1 << 31),
        harm="counts them in 32 bits, and crashes",
        remedy="split the channels",
        seen=ON_BOTH,
    ),
]
