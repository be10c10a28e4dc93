"""A fusion as its kernel sees it: a core, and pointwise operations and reductions before and after that."""

from __future__ import annotations

from cudnn_fe._backend.enums import PointwiseMode
from cudnn_fe._graph.layout import strides_agree
from cudnn_fe._graph.storage import Storage

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    from cudnn_fe._graph.layout import Shape
    from cudnn_fe._graph.node import Node
    from cudnn_fe._graph.tensor import Tensor_attributes

CONVOLUTIONS = ("CONV_FPROP", "CONV_DGRAD", "CONV_WGRAD")
HOPPER_ENGINE = 4
# With a product. The other compiled ones share the code of pointwise fusions' engine 1.
NEWER_ENGINES = (HOPPER_ENGINE, 7)
_LONGEST_STEP = 128  # along the axis that a product sums
_SINGULAR = ("DIV", "LOG", "MOD", "POW", "RECIPROCAL", "RSQRT")  # at 0


class Use:
    """A tensor in memory at a port of a pointwise operation or a reduction, where the kernel walks the dims `full`."""

    def __init__(self, node: Node, port: str, full: Shape, is_before: bool) -> None:
        self.node, self.port, self.x, self.full, self.is_before = node, port, node.port(port), full, is_before


class Fusion:
    def __init__(self, nodes: list[Node], core: Node) -> None:
        self.nodes, self.core, self.tag, self.is_fused = nodes, core, core.operation.tag, len(nodes) > 1
        self.pointwise = [node for node in nodes if node.operation.tag == "POINTWISE"]
        self.reductions = [node for node in nodes if node.operation.tag == "REDUCTION"]
        self.prologue = dict.fromkeys(self.leading_to(*inputs_of(core)))  # ordered, and quick to search
        self.uses = list(self._uses())

    def leading_to(self, *tensors: Tensor_attributes) -> list[Node]:
        """The pointwise operations that compute these."""
        wanted, found = set(tensors), []
        for node in reversed(self.pointwise):
            if node.port("OUT_0") in wanted:
                found.append(node)
                wanted.update(inputs_of(node))
        return found

    def refuse_singular_prologue(self, port: str, axis: int) -> None:
        """A product pads the axis that it sums with zeros, and its prologue computes on those too."""
        factor = self.core.port(port)
        for node in self.leading_to(factor) if factor.dim[axis] % _LONGEST_STEP else ():
            mode = node.attributes.mode.name
            x = node.port("IN_1" if mode in ("DIV", "MOD") else "IN_0")
            if x.dim[axis] != factor.dim[axis] or not (mode in _SINGULAR or (mode == "SQRT" and x.is_virtual)):
                continue
            if not (_has_a_positive_constant(node) if mode == "POW" else self._stays_positive(x)):
                node.refuse(f"cuDNN would apply it to the zeros that pad {x!r}, and spread the NaNs")

    def refuse_widening(self, port: str) -> None:
        """The kernel walks the core's result, and nothing larger."""
        dim = self.core.port(port).dim
        for node in (node for node in self.pointwise if node not in self.prologue):
            if any(size > own for size, own in zip(node.port("OUT_0").dim, dim, strict=False)):
                node.refuse(f"cuDNN would not broadcast the result of {self.core!r} beyond its dims {list(dim)}")

    def refuse_unwritten_copies(self) -> None:
        for node in (node for node in self.pointwise if node.attributes.mode is PointwiseMode.IDENTITY):
            x, out = node.port("IN_0"), node.port("OUT_0")
            is_alias = not is_in_memory(x) and x.data_type is out.data_type
            if is_alias and sum(x in inputs_of(other) for other in self.nodes) > 1:
                node.refuse(f"cuDNN would leave this copy of {x!r} unwritten, since another node reads that too")

    def _stays_positive(self, x: Tensor_attributes) -> bool:
        """Whether it is made in one of the usual ways that lift a zero."""
        return any(
            node.attributes.mode.name in ("EXP", "SIGMOID_FWD", "SOFTPLUS_FWD")
            or (node.attributes.mode.name in ("ADD", "MAX") and _has_a_positive_constant(node))
            for node in self.leading_to(x)[:1]
        )

    def _uses(self) -> Iterator[Use]:
        walked: dict[Tensor_attributes, Shape] = {}
        for node in reversed(self.nodes):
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


def _has_a_positive_constant(node: Node) -> bool:
    return any((x.get_pass_by_value() or 0) > 0 for x in inputs_of(node))


def inputs_of(node: Node) -> list[Tensor_attributes]:
    return [tensor for port in node.operation.inputs for tensor in node.tensors(port)]


def is_in_memory(x: Tensor_attributes) -> bool:
    return Storage(x).base is not None or not x.is_virtual


def is_plain(x: Tensor_attributes) -> bool:
    return is_in_memory(x) and x.get_vector_count() == 1


def unless_packed(x: Tensor_attributes, layout: Callable[[Shape], Shape]) -> Iterator[str]:
    if not strides_agree(x.dim, x.stride, layout(x.dim)):
        yield f"it would take the strides of {x!r} for {list(layout(x.dim))}"
