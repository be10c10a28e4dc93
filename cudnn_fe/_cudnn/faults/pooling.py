"""Fusions around one resampling."""

from __future__ import annotations

from cudnn_fe._cudnn.faults.fusion import unless_packed
from cudnn_fe._cudnn.faults.pointwise import late_loads
from cudnn_fe._graph.layout import channels_last

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from cudnn_fe._cudnn.engines import EngineConfig
    from cudnn_fe._cudnn.faults.fusion import Fusion


def refuse(fusion: Fusion) -> None:
    fusion.refuse_widening("Y")
    for node in fusion.prologue:
        node.refuse(f"before {fusion.core!r}, cuDNN would leave it out, and read through a stray pointer")
    for node in fusion.reductions if fusion.core.port("Y").dim[1] % 8 else ():
        node.refuse(f"after {fusion.core!r}, cuDNN faults unless the channels are a multiple of 8")


def misreads(fusion: Fusion, config: EngineConfig) -> Iterator[str]:
    for use in fusion.uses:
        yield from unless_packed(use.x, channels_last)
        yield from late_loads(use, 1)
