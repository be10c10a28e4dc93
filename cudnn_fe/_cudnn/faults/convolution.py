"""Fusions around one convolution, whose compiled engines see its result as a matrix."""

from __future__ import annotations

from math import gcd, prod

from cudnn_fe._backend.data_types import BITS
from cudnn_fe._backend.enums import BehaviorNote
from cudnn_fe._cudnn.faults.fusion import HOPPER_ENGINE, NEWER_ENGINES, is_in_memory, is_plain, unless_packed
from cudnn_fe._cudnn.faults.pointwise import late_loads
from cudnn_fe._graph.layout import channels_last, is_ordered, row_major, strides_agree

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from cudnn_fe._cudnn.engines import EngineConfig
    from cudnn_fe._cudnn.faults.fusion import Fusion
    from cudnn_fe._graph.node import Node
    from cudnn_fe._graph.tensor import Tensor_attributes

_PORTS = {"CONV_FPROP": ("X", "W", "Y"), "CONV_DGRAD": ("DY", "W", "DX"), "CONV_WGRAD": ("DY", "X", "DW")}
_OLDER_ALIGNED, _OLDER_UNALIGNED = 2, 8  # engines


def refuse(fusion: Fusion) -> None:
    first, _, result = _PORTS[fusion.tag]
    is_filter, dim = fusion.tag == "CONV_WGRAD", fusion.core.port(result).dim
    fusion.refuse_widening(result)
    if not is_filter and not all(fusion.core.attributes.pre_padding):
        fusion.refuse_singular_prologue(first, 1)
    fusion.refuse_unwritten_copies()
    joined = [axis for axis in range(len(dim)) if axis != (0 if is_filter else 1)]
    for use in (use for use in fusion.uses if not use.is_before and (use.port != "Y" or is_filter)):
        if 1 < prod(use.x.dim[axis] for axis in joined) < prod(use.full[axis] for axis in joined):
            use.node.refuse(f"cuDNN would misplace {use.x!r}, which has only some of the axes {joined}")


def misreads(fusion: Fusion, config: EngineConfig) -> Iterator[str]:
    for use in fusion.uses:
        if use.x.dim != use.full or use.port == "Y":
            yield from unless_packed(use.x, channels_last)
    if BehaviorNote.RUNTIME_COMPILATION in config.notes:
        yield from _before_the_product(fusion, config.engine)
        yield from _after_the_product(fusion, is_older=config.engine not in NEWER_ENGINES)
        for node in fusion.pointwise:
            yield from _of_the_mode(node, fusion, config.engine)


def _before_the_product(fusion: Fusion, engine: int) -> Iterator[str]:
    factors = [fusion.core.port(port) for port in _PORTS[fusion.tag][:2]]
    if fusion.tag != "CONV_FPROP" and factors[0].get_data_type().name.startswith("FP8"):
        return  # their engines insist on layouts of their own
    transposes = fusion.tag != "CONV_FPROP" or not fusion.is_fused
    operands = [use.x for use in fusion.uses if use.is_before and use.x.dim == use.full]
    for x in filter(is_plain, factors + operands):
        if x.dim[1] > 1 and x.stride[1] > 1 and not (transposes and x in factors):
            yield f"it would take {x!r} for channels-last; lay it out so"
        elif not (_is_packed(x) or _has_aligned_rows(x)):
            yield f"it would misread {x!r}; pack it, or lay it out channels-last with strides of whole 16 bytes"
    for x in filter(is_plain, factors[:1] + operands) if fusion.is_fused and engine == HOPPER_ENGINE else ():
        if x.stride[0] * BITS[x.get_data_type()] % 128 and x.stride[0] != prod(x.dim[1:]):
            yield f"it faults on the stride of the batch of {x!r}, even if that is a single image"
    if fusion.tag != "CONV_FPROP":
        yield from _of_the_gradient(fusion)


def _of_the_gradient(fusion: Fusion) -> Iterator[str]:
    tensors = [fusion.core.port(port) for port in _PORTS[fusion.tag]]
    transposed = [x for x in tensors if is_plain(x) and not is_ordered(x.dim, x.stride, channels_last)]
    for x in transposed[:-1]:
        if x.get_volume() * BITS[x.get_data_type()] // 8 % 256:
            yield f"it would misplace what follows its copy of {x!r}; lay that out channels-last"
    dy = tensors[0]
    if fusion.tag == "CONV_WGRAD" and is_plain(dy) and not strides_agree(dy.dim, dy.stride, row_major(dy.dim)):
        yield from _unless_a_matrix(dy, is_filter=False)


def _after_the_product(fusion: Fusion, is_older: bool) -> Iterator[str]:
    result = fusion.core.port(_PORTS[fusion.tag][2])
    operands = [use.x for use in fusion.uses if not use.is_before and use.x.dim == use.full]
    for x in filter(is_plain, [result, *operands]):
        if fusion.is_fused and not is_ordered(x.dim, x.stride, channels_last):
            yield f"it would take {x!r} for channels-last; lay it out so"
        elif fusion.is_fused and is_older:
            yield from unless_packed(x, channels_last)
        elif fusion.is_fused or not _is_packed(x):
            yield from _unless_a_matrix(x, is_filter=fusion.tag == "CONV_WGRAD")
    for use in fusion.uses if is_older else ():
        yield from late_loads(use, 1)
        if use.port == "Y" and use.x.dim[1] == 1 and use.full[1] % 8:
            yield f"{use.node!r} would take in the padding of {use.full[1]} channels"


def _of_the_mode(node: Node, fusion: Fusion, engine: int) -> Iterator[str]:
    axis, core = node.attributes.axis, fusion.core
    if axis is not None and (
        (axis == 1 and engine == _OLDER_ALIGNED)
        or (axis > 1 and fusion.tag == "CONV_WGRAD" and engine in NEWER_ENGINES)
        or (fusion.tag == "CONV_FPROP" and core.port("X").dim[1] > core.port("W").dim[1])
    ):
        yield f"it would miscount axis {axis} for {node!r}; use a constant"
    if engine == _OLDER_ALIGNED and fusion.tag == "CONV_WGRAD" and gcd(8, *core.port("DW").dim[:2]) < 8:
        yield "it is wrong unless the filters and the channels are multiples of 8"
    if engine == _OLDER_UNALIGNED and node.port("IN_2") is not None and is_in_memory(node.port("IN_2")):
        yield f"it would misread the mask of {node!r}"
    if engine == _OLDER_UNALIGNED and node.attributes.mode.name.endswith("_BWD"):
        forward_input = node.port("IN_1")
        if forward_input is core.port(_PORTS[fusion.tag][2]) or fusion.leading_to(forward_input):
            yield f"it would take {forward_input!r} for the gradient of {node!r}"


def _is_packed(x: Tensor_attributes) -> bool:
    return any(strides_agree(x.dim, x.stride, layout(x.dim)) for layout in (channels_last, row_major))


def _has_aligned_rows(x: Tensor_attributes) -> bool:
    steps = [step for size, step in zip(x.dim, x.stride, strict=True) if size > 1 and step != 1]
    return (x.dim[1] == 1 or x.stride[1] == 1) and not any(step * BITS[x.get_data_type()] % 128 for step in steps)


def _unless_a_matrix(x: Tensor_attributes, is_filter: bool) -> Iterator[str]:
    """Channels-last, with a gap at most after each row: a whole filter, or a pixel.

    The step from pixel to pixel is taken from the last axis, even if that has size 1.
    """
    packed, rows = channels_last(x.dim), [0] if is_filter else [0, *range(2, len(x.dim))]
    pitch, length = x.stride[rows[-1]], packed[rows[-1]]
    stride = tuple(step // length * pitch if axis in rows else step for axis, step in enumerate(packed))
    if not strides_agree(x.dim, x.stride, stride):
        yield f"it would take the strides of {x!r} for {list(stride)}"
