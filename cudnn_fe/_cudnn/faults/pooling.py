"""Resampling, and fusions around it."""

from __future__ import annotations

from cudnn_fe._backend.enums import DataType
from cudnn_fe._cudnn.faults.fusion import POOLING, around_each, around_sole, is_packed
from cudnn_fe._cudnn.faults.pointwise import LATE_COLUMN, is_loaded_late
from cudnn_fe._cudnn.faults.row import ALL_OFFERED, ON_BOTH, Fault, numbered
from cudnn_fe._graph.layout import channels_last

TYPE_CHECKING = False
if TYPE_CHECKING:
    from cudnn_fe._cudnn.faults.fusion import Kernel
    from cudnn_fe._graph.node import Node


def _alone_in_bfloat16(kernel: Kernel) -> list[Node]:
    return [kernel.core] if not kernel.is_fused and kernel.core.port("X").data_type is DataType.BFLOAT16 else []


FAULTS = [
    Fault(
        "pooling_bfloat16",
        graph="resample alone in BFLOAT16",
        finds=around_each(POOLING, _alone_in_bfloat16),
        engines=numbered(3),
        harm="gives wrong values, and writes out of bounds",
        remedy="use another engine",
        seen=ON_BOTH,
    ),
    Fault(
        "pooling_prologue",
        graph="any operation before resample",
        finds=around_sole(POOLING, lambda kernel: kernel.prologue),
        harm="leaves it out, and reads through a stray pointer",
        remedy="give it a graph of its own",
        seen=ON_BOTH,
    ),
    Fault(
        "pooling_reduction",
        graph="a reduction after resample, of channels that are no multiple of 8",
        finds=around_sole(POOLING, lambda kernel: kernel.fusion.reductions if kernel.result.dim[1] % 8 else ()),
        harm="faults",
        remedy="reduce in a graph of its own",
        seen=ON_BOTH,
    ),
    Fault(
        "pooling_unpacked_operand",
        graph="an epilogue's tensor that is not packed channels-last",
        finds=around_each(POOLING, lambda kernel: (use for use in kernel.uses if not is_packed(use.x, channels_last))),
        engines=ALL_OFFERED,
        harm="ignores the strides",
        remedy="pack it so",
        seen=ON_BOTH,
    ),
    Fault(
        "pooling_column",
        graph=LATE_COLUMN,
        finds=around_each(POOLING, lambda kernel: (use for use in kernel.uses if is_loaded_late(use, 1))),
        engines=ALL_OFFERED,
        harm="loads it too late, or out of bounds",
        remedy="give it the result's dims",
        seen=ON_BOTH,
    ),
]
