"""Tensors that the kernels of some engines misread within a fusion.

cuDNN has two generators of pointwise code. The older takes whatever is broadcast for packed. A column, which is
broadcast along the contiguous axis, it loads rightly only for a binary forward operation at the full size.
"""

from __future__ import annotations

from cudnn_fe._backend.enums import BehaviorNote, PointwiseMode
from cudnn_fe._graph.layout import channels_last, row_major, strides_agree

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from cudnn_fe._graph.layout import Shape
    from cudnn_fe._graph.node import Node
    from cudnn_fe._graph.tensor import Tensor_attributes
    from cudnn_fe._plans.engines import EngineConfig

_OLDER_WITHOUT_A_PRODUCT, _NEWER_WITH_ONE = 1, 7  # engines
_CONVOLUTIONS = {"CONV_FPROP", "CONV_DGRAD", "CONV_WGRAD"}


def misreads(config: EngineConfig, nodes: list[Node]) -> Iterator[str]:
    """Each reason why the engine would get this fusion wrong."""
    tags = {node.operation.tag for node in nodes}
    is_alone = tags <= {"POINTWISE", "REDUCTION"}
    if not (is_alone or "MATMUL" in tags or tags & _CONVOLUTIONS):
        return
    is_older = config.engine == _OLDER_WITHOUT_A_PRODUCT if is_alone else config.engine != _NEWER_WITH_ONE
    is_compiled = BehaviorNote.RUNTIME_COMPILATION in config.notes
    for node, port, x, full in _tensors_with_memory(nodes):
        is_image = bool(tags & _CONVOLUTIONS) or (is_alone and len(full) > 3)
        inner, layout = (1, channels_last) if is_image else (-1, row_major)
        if "MATMUL" in tags and x.dim != full and x.dim[-2] == 1 < x.dim[-1] and x.stride[-1] != 1:
            yield f"it would take the row {x!r} for contiguous"
        if not is_older:
            continue
        if is_image:
            is_taken_for_packed = x.dim != full or is_alone or (is_compiled and port != "OUT_0")
        else:
            is_taken_for_packed = x.dim[-2:] != full[-2:]
        if is_taken_for_packed and not strides_agree(x.dim, x.stride, layout(x.dim)):
            yield f"it would take the strides of {x!r} for {list(layout(x.dim))}"
        if port.startswith("IN"):
            result, is_column = node.port("OUT_0").dim, x.dim[inner] == 1 < full[inner]
            is_early = result != full and max(x.dim) > 1 and (is_column or (is_alone and x.dim != result))
            if is_early or (is_column and not takes_column(node.attributes.mode, port, x.dim)):
                yield f"it would not load {x!r} rightly for {node!r}; give it the dims {list(full)}"


def takes_column(mode: PointwiseMode, port: str, dim: Shape) -> bool:
    if mode.name.endswith("_BWD"):
        return port == "IN_1" and max(dim) == 1
    return mode is not PointwiseMode.BINARY_SELECT or max(dim) == 1


def _tensors_with_memory(nodes: list[Node]) -> Iterator[tuple[Node, str, Tensor_attributes, Shape]]:
    """Those of pointwise operations and reductions, each with the dims that the kernel walks there."""
    walked: dict[Tensor_attributes, Shape] = {}
    for node in reversed(nodes):
        if node.operation.tag == "REDUCTION":
            ports, full = ["Y"], node.port("X").dim
        elif node.operation.tag == "POINTWISE":
            ports, full = ["IN_0", "IN_1", "IN_2", "OUT_0"], walked.get(node.port("OUT_0"), node.port("OUT_0").dim)
        else:
            continue
        for port in ports:
            if (x := node.port(port)) is not None:
                walked[x] = full
                if (x._base is not None or not x.is_virtual) and x.get_vector_count() == 1:
                    yield node, port, x, full
