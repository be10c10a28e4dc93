"""A fusion as its kernel sees it: a core, and pointwise operations and reductions before and after that.

A whole model may be checked as one fusion, so nothing here walks the graph once for each node.
"""

from __future__ import annotations

from functools import cached_property

from cudnn_fe._graph.layout import strides_agree
from cudnn_fe._graph.storage import Storage
from cudnn_fe._ops.attention.problem import Problem

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator

    from cudnn_fe._graph.expansion import Target
    from cudnn_fe._graph.layout import Shape
    from cudnn_fe._graph.node import Node
    from cudnn_fe._graph.tensor import Tensor_attributes

    Finder = Callable[["Fusion"], Iterable[object]]

MATMUL, CONVOLUTIONS, POOLING = ("MATMUL",), ("CONV_FPROP", "CONV_DGRAD", "CONV_WGRAD"), ("RESAMPLE",)
CORELESS = ("POINTWISE", "REDUCTION")
_CORES = MATMUL + CONVOLUTIONS + POOLING


class Fusion:
    """`nodes` are the primitives that the `declared` nodes expand to."""

    def __init__(self, nodes: list[Node], declared: list[Node], target: Target) -> None:
        self.nodes, self._declared, self._target = nodes, declared, target
        self.by_tag: dict[str, list[Node]] = {}
        for node in nodes:
            self.by_tag.setdefault(node.operation.tag, []).append(node)
        self.pointwise, self.reductions = self.tagged("POINTWISE"), self.tagged("REDUCTION")
        self._writers = {node.port("OUT_0"): node for node in self.pointwise}
        self._kernels: dict[Node, Kernel] = {}
        matmuls = self.tagged("MATMUL")
        if len(matmuls) > 1 and all(len(node.port("C").dim) == 4 for node in matmuls):
            self.cores = []  # attention has kernels of its own
        elif all(tag in CORELESS for tag in self.by_tag):
            self.cores = nodes[:1]  # it stands in for one
        else:
            self.cores = self.tagged(*_CORES)

    def tagged(self, *tags: str) -> list[Node]:
        return [node for tag in tags for node in self.by_tag.get(tag, ())]

    def around(self, core: Node) -> Kernel:
        if core not in self._kernels:
            self._kernels[core] = Kernel(self, core)
        return self._kernels[core]

    def writer(self, x: Tensor_attributes) -> Node | None:
        """The pointwise operation that computes it."""
        return self._writers.get(x)

    def leading_to(self, *tensors: Tensor_attributes) -> list[Node]:
        """The pointwise operations that these depend on."""
        wanted, found = set(tensors), []
        for node in reversed(self.pointwise):
            if node.port("OUT_0") in wanted:
                found.append(node)
                wanted.update(inputs_of(node))
        return found

    @cached_property
    def attention(self) -> list[tuple[Node, Problem]]:
        return [(node, Problem(node, self._target)) for node in self._declared if "SDPA" in node.operation.tag]


class Use:
    """A tensor in memory at a port of a pointwise operation or a reduction, where the kernel walks the dims `full`."""

    def __init__(self, node: Node, port: str, full: Shape, is_before: bool) -> None:
        self.node, self.port, self.x, self.full, self.is_before = node, port, node.port(port), full, is_before
        self.is_sum = port == "Y"

    def __repr__(self) -> str:
        return f"{self.x!r} at {self.node!r}"


class Kernel:
    """A fusion as seen from one of its cores."""

    def __init__(self, fusion: Fusion, core: Node) -> None:
        self.fusion, self.core, self.tag, self.is_fused = fusion, core, core.operation.tag, len(fusion.nodes) > 1
        self.prologue = dict.fromkeys(fusion.leading_to(*inputs_of(core)))  # ordered, and quick to search
        self.result = core.port(core.operation.outputs[0].name)
        self.uses = list(self._uses())

    def _uses(self) -> Iterator[Use]:
        walked: dict[Tensor_attributes, Shape] = {}
        for node in reversed(self.fusion.nodes):
            if node.operation.tag == "REDUCTION":
                ports, full = ["Y"], node.port("X").dim
            elif node.operation.tag == "POINTWISE":
                ports, full = ["IN_0", "IN_1", "IN_2", "OUT_0"], walked.get(node.port("OUT_0"), node.port("OUT_0").dim)
            else:
                continue
            for port in ports:
                if (x := node.port(port)) is not None:
                    walked[x] = full
                    if is_plain(x):
                        yield Use(node, port, full, node in self.prologue)


def nodes_of(tags: tuple[str, ...], is_wrong: Callable[[Node], object]) -> Finder:
    return lambda fusion: filter(is_wrong, fusion.tagged(*tags))


def around_each(tags: tuple[str, ...], finds: Callable[[Kernel], Iterable[object]]) -> Finder:
    """Only for rows with engines: a whole model has many cores, but no engine to ask about."""

    def finder(fusion: Fusion) -> Iterator[object]:
        for core in fusion.cores:
            if core.operation.tag in tags:
                yield from finds(fusion.around(core))

    return finder


def around_sole(tags: tuple[str, ...], finds: Callable[[Kernel], Iterable[object]]) -> Finder:
    """For faults that were seen only in fusions with one core."""
    finder = around_each(tags, finds)
    return lambda fusion: finder(fusion) if len(fusion.cores) == 1 else ()


def inputs_of(node: Node) -> list[Tensor_attributes]:
    return [tensor for port in node.operation.inputs for tensor in node.tensors(port)]


def is_in_memory(x: Tensor_attributes) -> bool:
    return Storage(x).base is not None or not x.is_virtual


def is_plain(x: Tensor_attributes) -> bool:
    return is_in_memory(x) and x.get_vector_count() == 1


def is_packed(x: Tensor_attributes, layout: Callable[[Shape], Shape]) -> bool:
    return strides_agree(x.dim, x.stride, layout(x.dim))
