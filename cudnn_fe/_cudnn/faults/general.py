"""Faults that several kinds of core share, and those of operations that belong to none."""

from __future__ import annotations

from collections import Counter

from cudnn_fe._backend.enums import PointwiseMode
from cudnn_fe._cudnn.faults.fusion import (
    CONVOLUTIONS,
    MATMUL,
    POOLING,
    around_sole,
    inputs_of,
    is_in_memory,
    nodes_of,
)
from cudnn_fe._cudnn.faults.row import NOT_REPRODUCED, ON_9_19, ON_9_29, ON_BOTH, Fault

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from cudnn_fe._cudnn.faults.fusion import Fusion, Kernel
    from cudnn_fe._graph.node import Node
    from cudnn_fe._graph.tensor import Tensor_attributes

_LONGEST_STEP = 128  # along the axis that a product sums
_SINGULAR = ("DIV", "LOG", "MOD", "POW", "RECIPROCAL", "RSQRT")  # at 0
# The factors that a kernel pads with zeros, each with the axis that it sums.
_PADDED = {"MATMUL": (("A", -1), ("B", -2)), "CONV_FPROP": (("X", 1),), "CONV_DGRAD": (("DY", 1),)}


def _detached(fusion: Fusion) -> list[Node]:
    products = fusion.tagged(*MATMUL, *CONVOLUTIONS, "MOE_GROUPED_MATMUL")
    if not products:
        return []
    writers = {x: node for node in fusion.nodes for port in node.operation.outputs for x in node.tensors(port)}
    neighbours: dict[Node, list[Node]] = {node: [] for node in fusion.nodes}
    for node in fusion.nodes:
        for writer in filter(None, map(writers.get, inputs_of(node))):
            neighbours[node].append(writer)
            neighbours[writer].append(node)
    reached = products[:1]
    for node in reached:
        reached += neighbours.pop(node, ())
    return list(neighbours)


def _widening(kernel: Kernel) -> Iterator[Node]:
    for node in kernel.fusion.pointwise:
        sizes = zip(node.port("OUT_0").dim, kernel.result.dim, strict=False)
        if node not in kernel.prologue and any(size > walked for size, walked in sizes):
            yield node


def _aliases(fusion: Fusion) -> Iterator[Node]:
    copies = [node for node in fusion.pointwise if node.attributes.mode is PointwiseMode.IDENTITY]
    if copies and fusion.cores and fusion.tagged(*MATMUL, *CONVOLUTIONS):
        readers = Counter(x for node in fusion.nodes for x in set(inputs_of(node)))
        for node in copies:
            x = node.port("IN_0")
            if not is_in_memory(x) and x.data_type is node.port("OUT_0").data_type and readers[x] > 1:
                yield node


def _singular(kernel: Kernel) -> Iterator[Node]:
    if kernel.tag != "MATMUL" and all(kernel.core.attributes.pre_padding):
        return
    for port, axis in _PADDED[kernel.tag]:
        factor = kernel.core.port(port)
        for node in kernel.fusion.leading_to(factor) if factor.dim[axis] % _LONGEST_STEP else ():
            mode = node.attributes.mode.name
            x = node.port("IN_1" if mode in ("DIV", "MOD") else "IN_0")
            is_singular = mode in _SINGULAR or (mode == "SQRT" and x.is_virtual)
            is_safe = _has_a_positive_constant(node) if mode == "POW" else _lifts_zero(kernel.fusion, x)
            if is_singular and x.dim[axis] == factor.dim[axis] and not is_safe:
                yield node


def _lifts_zero(fusion: Fusion, x: Tensor_attributes) -> bool:
    """Whether it is made in one of the usual ways that keep it positive."""
    if (node := fusion.writer(x)) is None:
        return False
    mode = node.attributes.mode.name
    return mode in ("EXP", "SIGMOID_FWD", "SOFTPLUS_FWD") or (mode in ("ADD", "MAX") and _has_a_positive_constant(node))


def _has_a_positive_constant(node: Node) -> bool:
    return any((x.get_pass_by_value() or 0) > 0 for x in inputs_of(node))


FAULTS = [
    Fault(
        "matmul_with_convolution",
        graph="a matmul and a convolution in one fusion",
        finds=lambda fusion: fusion.tagged(*MATMUL) if fusion.tagged(*CONVOLUTIONS) else (),
        harm="crashes in its heuristics",
        remedy="give each a graph of its own",
        seen=ON_BOTH,
    ),
    Fault(
        "genstats_with_pooling",
        graph="genstats and resample in one fusion",
        finds=lambda fusion: fusion.tagged("GENSTATS") if fusion.tagged(*POOLING) else (),
        harm="crashes in its heuristics",
        remedy="give each a graph of its own",
        source=NOT_REPRODUCED,
    ),
    Fault(
        "detached_operation",
        graph="an operation that shares no result with the fusion's matmul or convolution",
        finds=_detached,
        harm="leaves it out",
        remedy="give it a graph of its own",
        seen=ON_BOTH,
    ),
    Fault(
        "widened_result",
        graph="an epilogue that broadcasts the core's result beyond its dims",
        finds=around_sole(MATMUL + CONVOLUTIONS + POOLING, _widening),
        harm="writes only a part",
        remedy="broadcast in a graph of its own",
        seen=ON_BOTH,
    ),
    Fault(
        "unwritten_copy",
        graph="a product, and an identity to the same type of a result that another node reads too",
        finds=_aliases,
        harm="leaves the copy unwritten",
        remedy="use the result itself",
        seen=ON_9_19,
        mended=ON_9_29,
    ),
    Fault(
        "singular_prologue",
        graph="a prologue that is not finite at 0, such as log or a divisor",
        finds=around_sole(tuple(_PADDED), _singular),
        harm="applies it to the zeros that pad the summed axis, and spreads the NaNs",
        remedy=f"make that axis a multiple of {_LONGEST_STEP}, or pad the image",
        seen=ON_BOTH,
    ),
    Fault(
        "deterministic_reduction",
        graph="a deterministic reduction of another node's result",
        finds=nodes_of(("REDUCTION",), lambda node: node.attributes.is_deterministic and node.port("X").is_virtual),
        harm="builds a kernel, but it never ends",
        remedy="reduce in a graph of its own",
        gpus=[range(100)],
        source="found with 9.19; no test runs it, since it would hang the GPU",
    ),
    Fault(
        "concatenation",
        graph="a concatenation",
        harm="writes one input to the start of the output, and no other",
        remedy="each input is always copied to its part by a pointwise operation",
        is_worked_around=True,
        source="found with 9.19",
    ),
    Fault(
        "kernel_cache",
        graph="a kernel cache that has served another graph of the same topology",
        harm="takes that graph's kernel, whatever options, layouts and shapes it was compiled for",
        remedy="a kernel is always checked for those before it is taken",
        is_worked_around=True,
        source="found with 9.19",
    ),
]
