"""Tells a matmul's plan other shapes with each call."""

from __future__ import annotations

from cudnn_fe._backend.data_types import BITS
from cudnn_fe._backend.library import cudnn_version

TYPE_CHECKING = False
if TYPE_CHECKING:
    from cudnn_fe._cudnn.fusion import LoweredFusion
    from cudnn_fe._graph.tensor import Tensor_attributes
    from cudnn_fe._runtime.steps import Step


_OVERRIDING_VERSIONS = range(91800, 92100)  # later ones take overrides only for graphs built with another flag
_VECTOR_BITS = 128


def overridden(step: Step, old: LoweredFusion, new: LoweredFusion) -> Step | None:
    """The step of `old` as one of `new`, if its plan can be told the shapes.

    Only a matmul alone is known to heed that. On Hopper, attention keeps to the shapes that it was built for without
    a word, and a matmul with an epilogue fails to launch.
    """
    is_plain = [node.operation.tag for node in old.nodes + new.nodes] == ["MATMUL"] * 2
    if not is_plain or cudnn_version() not in _OVERRIDING_VERSIONS:
        return None
    before, after = old.lowering.tensors, new.lowering.tensors
    if before.keys() != after.keys() or not all(_takes(before[uid], after[uid]) for uid in before):
        return None
    overrides = [(uid, tensor.dim, tensor.stride) for uid, tensor in after.items()]
    return step._replace(sources=new.sources, overrides=overrides)


def _takes(before: Tensor_attributes, after: Tensor_attributes) -> bool:
    """A kernel is compiled for its types, its layouts, the axes that it broadcasts and the width of its loads."""
    if (before.data_type, before.get_alignment(), len(before.dim)) != (after.data_type, after.get_alignment(), 3):
        return False
    if len(after.dim) != 3 or before.dim[0] != after.dim[0] or 1 in before.dim[1:] or before.stride[1:].count(1) != 1:
        return False
    inner = before.stride.index(1, 1)
    extents = (after.dim[inner], after.stride[3 - inner], after.stride[0])
    return after.stride[inner] == 1 and all(x * BITS[after.get_data_type()] % _VECTOR_BITS == 0 for x in extents)
