"""Tells a plan other shapes with each call, where cuDNN is known to heed them and to be right."""

from __future__ import annotations

from cudnn_fe._backend.data_types import BITS
from cudnn_fe._backend.library import cudnn_version
from cudnn_fe._cudnn.engines import serialize
from cudnn_fe._cudnn.fusion import LoweredFusion
from cudnn_fe._cudnn.overridable import FLAGGED_SINCE, is_matmul, is_overridable_attention
from cudnn_fe._graph.attributes import Option, given_fields
from cudnn_fe._ops.attention.problem import Problem

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from cudnn_fe._graph.node import Node
    from cudnn_fe._graph.placed import PlacedGraph
    from cudnn_fe._graph.tensor import Tensor_attributes
    from cudnn_fe._runtime.steps import Step


_SINCE = 91800
_VECTOR_BITS = 128
_HEEDING_ENGINES = (8, 10)  # of attention; Hopper's engine 9 runs the shapes that it was built for


def overridden(step: Step, engine: int, built: PlacedGraph, new: LoweredFusion) -> Step | None:
    """The step of `built` as one of `new`, if its plan can be told the shapes.

    On Hopper, attention that is a pattern of operations keeps to the shapes that it was built for without a word, and
    a matmul with an epilogue fails to launch.
    """
    if cudnn_version() < _SINCE:
        return None
    if is_matmul(new.nodes):
        takes = _matmul_takes(LoweredFusion(built), new)
    else:  # other sources would mean a constant that follows from the shapes
        takes = engine in _HEEDING_ENGINES and list(step.sources) == new.sources and _attention_takes(built, new.placed)
    if not takes or not _has_flag_if_needed(step):
        return None
    overrides = [(uid, x.dim, x.stride) for uid, x in new.lowering.tensors.items() if not x.is_pass_by_value]
    return step._replace(sources=new.sources, overrides=overrides)


def _has_flag_if_needed(step: Step) -> bool:
    """A plan from an older file has none."""
    return cudnn_version() < FLAGGED_SINCE or b'"isOverrideShapeEnabled":true' in serialize(step.code)


def _matmul_takes(old: LoweredFusion, new: LoweredFusion) -> bool:
    before, after = old.lowering.tensors, new.lowering.tensors
    is_alike = is_matmul(old.nodes) and before.keys() == after.keys()
    return is_alike and all(_matrix_takes(before[uid], after[uid]) for uid in before)


def _matrix_takes(before: Tensor_attributes, after: Tensor_attributes) -> bool:
    """A kernel is compiled for its types, its layouts, the axes that it broadcasts and the width of its loads."""
    if (before.data_type, before.get_alignment(), len(before.dim)) != (after.data_type, after.get_alignment(), 3):
        return False
    if len(after.dim) != 3 or before.dim[0] != after.dim[0] or 1 in before.dim[1:] or before.stride[1:].count(1) != 1:
        return False
    inner = before.stride.index(1, 1)
    return after.stride[inner] == 1 and _are_vectors(after, after.dim[inner], after.stride[3 - inner], after.stride[0])


def _are_vectors(tensor: Tensor_attributes, *extents: int) -> bool:
    return all(x > 0 and x * BITS[tensor.get_data_type()] % _VECTOR_BITS == 0 for x in extents)


def _attention_takes(old: PlacedGraph, new: PlacedGraph) -> bool:
    """Only the batch and the lengths may change, and only downwards. One query has kernels of its own."""
    if not (is_overridable_attention(old) and is_overridable_attention(new)):
        return False
    (first,), (second,) = old.definition.nodes, new.definition.nodes
    p, q = Problem(first, old.target), Problem(second, new.target)
    if (_options(first), p.ports, p.ragged) != (_options(second), q.ports, q.ragged):
        return False
    if (p.s_q == 1, p.K.dim[2] == 1) != (q.s_q == 1, q.K.dim[2] == 1):
        return False
    if (p.Page_table_K and p.K.dim[2] != q.K.dim[2]) or (p.Page_table_V and p.V.dim[2] != q.V.dim[2]):
        return False
    if p.s_q != q.s_q and p.Stats and "Stats" not in p.ragged:
        return False
    return len(old.arguments) == len(new.arguments) and all(map(_shrinks, old.arguments, new.arguments))


def _options(node: Node) -> dict[str, Any]:
    options = {field.name: value for field, value in given_fields(node.attributes) if isinstance(field, Option)}
    return {name: value for name, value in options.items() if name not in ("name", "max_seq_len_kv")}


def _shrinks(before: Tensor_attributes, after: Tensor_attributes) -> bool:
    """Whether one of attention's tensors differs at most by less on axes 0 and 2. cuDNN ignores new strides."""

    def traits(x: Tensor_attributes) -> tuple[Any, ...]:
        first = x.get_ragged_offset() is not None
        steps = [step for size, step in zip(after.dim[first:], x.stride[first:], strict=True) if size > 1]
        return x.data_type, x.get_alignment(), x.get_ragged_offset_multiplier(), x.dim[1::2], steps

    if len(before.dim) != len(after.dim) or any(new > old for old, new in zip(before.dim, after.dim, strict=True)):
        return False
    return traits(before) == traits(after)
