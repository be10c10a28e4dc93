"""The Tensor-IR engines of cuDNN 9.29 for CUDA 13, which get only what they were seen to get right."""

from __future__ import annotations

from cudnn_fe._backend.enums import BehaviorNote, DataType
from cudnn_fe._cudnn.faults.fusion import inputs_of, is_in_memory
from cudnn_fe._graph.layout import order_of, span, strides_agree
from cudnn_fe._graph.storage import Storage

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from cudnn_fe._cudnn.engines import EngineConfig
    from cudnn_fe._graph.node import Node

_WITHOUT_A_CORE, _WITH_A_PRODUCT = 3, 11  # engines
_CORES = ("MATMUL", "CONV", "RESAMPLE", "NORM", "SDPA", "BN_")  # whose own engines have these numbers too
_TYPES = (DataType.HALF, DataType.BFLOAT16, DataType.FLOAT)
_FLT_MAX = 3.4028234663852886e38


def misreads(nodes: list[Node], config: EngineConfig) -> Iterator[str]:
    if config.engine == _WITH_A_PRODUCT and BehaviorNote.RUNTIME_COMPILATION in config.notes:
        yield from _relu_options(nodes)
    if config.engine == _WITHOUT_A_CORE and not any(core in node.operation.tag for node in nodes for core in _CORES):
        yield from _relu_options(nodes)
        yield from (f"it is not known to get {node!r} right" for node in nodes if not _is_proven(node))


def _relu_options(nodes: list[Node]) -> Iterator[str]:
    for node in nodes:
        if node.operation.tag == "POINTWISE" and node.attributes.relu_upper_clip is not None:
            a = node.attributes
            if a.relu_lower_clip or a.relu_lower_clip_slope or a.relu_upper_clip < _FLT_MAX:
                yield f"it ignores the clips and the slope of {node!r}"


def _is_proven(node: Node) -> bool:
    if node.operation.tag != "POINTWISE" or node.attributes.compute_data_type is not DataType.FLOAT:
        return False
    mode, out = node.attributes.mode.name, node.port("OUT_0")
    if mode.endswith("_BWD") or mode.startswith(("LOGICAL", "BINARY_SELECT")):
        return False
    if any(x.data_type not in _TYPES or span(x.dim, x.stride) >= 1 << 31 for x in (*inputs_of(node), out)):
        return False
    is_packed = strides_agree(out.dim, out.stride, order_of(out.dim, out.dim, out.stride))
    return not is_in_memory(out) or (is_packed and out.get_alignment() >= 16 and not Storage(out).byte_offset % 16)
