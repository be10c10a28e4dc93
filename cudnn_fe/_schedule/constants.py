"""Work on frozen constants alone, which is done once, when the plan is made."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from cudnn_fe._backend.data_types import BITS, REALS
from cudnn_fe._backend.enums import PointwiseMode
from cudnn_fe._schedule.operations import Emitter, Op, readers_of, writers_of
from cudnn_fe._schedule.views import COUNTER, Memory, View, fresh

_SMALL = 4096  # elements, which are folded whatever they are made from
_NEVER_FOLDED = ("RNG", "BATCHNORM", "BATCHNORM_BACKWARD")  # a batch norm may wait for other GPUs


class _Origin(NamedTuple):
    """What a constant is made from: so many frozen elements, of which the most have so many bits."""

    elements: int
    bits: int


def split_off_constants(ops: Sequence[Op]) -> tuple[list[Op], list[Op]]:
    """The operations to run once, and those of each call. What passes between them is marked as folded."""
    origins = _origins(ops)
    once: set[Op] = set()
    needed_once: set[Memory] = set()
    for op in reversed(ops):
        if op.result.memory in origins and (needed_once.intersection(op.writes) or _repays(op, origins)):
            once.add(op)
            needed_once.update(op.reads)
    each_call = [op for op in ops if op not in once]
    for memory in writers_of(once).keys() & readers_of(each_call).keys():
        memory.is_folded = True
    return [op for op in ops if op in once], each_call


def _origins(ops: Sequence[Op]) -> dict[Memory, _Origin]:
    """Of each memory whose values are known before any call."""
    origins = {COUNTER: _Origin(0, 0)}
    for op in ops:
        for memory in op.reads:
            if memory.is_frozen:
                origins[memory] = _Origin(memory.elements, BITS[memory.data_type])
            elif memory.number is not None:
                origins[memory] = _Origin(0, 0)
        if op.tag in _NEVER_FOLDED or not all(x.is_intermediate and not x.is_overwritten for x in op.writes):
            continue
        if all(x in origins for x in op.reads) and all(x.is_strided for x in op.writes):
            sources = [origins[x] for x in op.reads] or [_Origin(0, 0)]
            origins |= dict.fromkeys(op.writes, _Origin(sum(x.elements for x in sources), max(sources).bits))
    return origins


def _repays(op: Op, origins: dict[Memory, _Origin]) -> bool:
    """A broadcast or a dequantized weight is cheaper to make again than to keep and read."""
    origin, result = origins[op.result.memory], op.result.memory
    if not origin.elements or op.tag == "BLOCK_SCALE_DEQUANTIZE":
        return False
    is_widened = origin.bits <= 8 < BITS[result.data_type]
    is_broadcast = op.tag in ("POINTWISE", "RESAMPLE", "GATHER") and result.elements > origin.elements
    return result.elements <= _SMALL or not (is_widened or is_broadcast)


def fold_batch_norms(ops: Sequence[Op]) -> list[Op]:
    """A frozen batch norm after a convolution with a frozen filter becomes a scaled filter and a bias."""
    constants, readers, writers = _origins(ops), readers_of(ops), writers_of(ops)

    def only_source(x: View) -> Op | None:
        op = writers.get(x.memory)
        is_private = x.memory.is_intermediate and len(readers[x.memory]) == 1 and x.data_type in REALS
        return op if op and is_private and op.result == x else None

    replaced: dict[Op, list[Op]] = {}
    for norm in ops:
        if norm.tag != "BATCHNORM_INFERENCE" or not all(x.memory in constants for x in norm.operands[1:]):
            continue
        source, bias = only_source(norm.operands[0]), None
        if source and source.options.get("mode") is PointwiseMode.ADD:
            x, bias = sorted(source.operands, key=lambda x: x.memory in constants)
            is_per_channel = bias.memory in constants and bias.at_rank(len(x.dim)).dim == norm.operands[1].dim
            source = only_source(x) if is_per_channel and x.dim == source.result.dim else None
        # The convolution moves to the norm's place, where a state that it reads may have been written.
        if source and source.tag == "CONV_FPROP" and not source.operands[0].memory.is_overwritten:
            w = source.operands[1]
            if w.memory in constants and w.memory.is_plain and w.data_type in REALS:
                replaced |= {source: [], norm: _folded(source, bias, norm)}
    # A bias that has been folded is left without readers, so its place before the convolution does no harm.
    return [new for op in ops for new in replaced.get(op, [op])]


def _folded(convolution: Op, bias: View | None, norm: Op) -> list[Op]:
    e = Emitter(norm)
    (x, w), (_, mean, inv_variance, scale, shift) = convolution.operands, norm.operands
    factor = e.pointwise("MUL", inv_variance, scale)
    by_filter = factor.shaped((w.dim[0], *[1] * (len(w.dim) - 1)), (factor.stride[1], *[0] * (len(w.dim) - 1)))
    scaled = e.pointwise("MUL", w, by_filter, out=fresh(w.data_type, w.dim, w.order))
    centre = mean if bias is None else e.pointwise("SUB", mean, bias)
    # cuDNN's precompiled engines take a bias only of the result's type.
    narrow = fresh(w.data_type, factor.dim, factor.order) if norm.result.data_type is w.data_type else None
    shift = e.pointwise("SUB", shift, e.pointwise("MUL", centre, factor), out=narrow)
    e.ops.append(convolution.on([x, scaled, convolution.result]))
    e.pointwise("ADD", convolution.result, shift, out=norm.result)
    return e.ops
