"""Operations that have no engine of their own, as ones that have."""

from __future__ import annotations

from collections.abc import Callable
from math import prod

from cudnn_fe._backend.enums import DataType
from cudnn_fe._schedule.emitter import FLOAT, Emitter
from cudnn_fe._schedule.parts import Op
from cudnn_fe._schedule.views import View, fresh

_LOWEST, _TINY = -3.4028234663852886e38, 1e-30
_LOGIC = {"LOGICAL_AND": "MIN", "LOGICAL_OR": "MAX", "LOGICAL_NOT": "CMP_LE"}  # on zeros and ones


def pointwise(e: Emitter, op: Op) -> None:
    (*operands, out), mode = op.views, op.options["mode"].name
    if mode not in _LOGIC or not all(map(_is_stored_mask, op.views)):
        e.elementwise(op)
    else:
        e.pointwise(_LOGIC[mode], *operands, *[0.0] * (len(operands) == 1), out=out)


def matmul(e: Emitter, op: Op) -> None:
    is_simple = len(op.inputs) == 2 and all(x.memory.is_plain for x in op.views)
    return e.matmul(op) if is_simple else e.other(op)


def reduction(e: Emitter, op: Op) -> None:
    (x, y), options = op.views, dict(op.options)
    mode = options.pop("mode").name
    if not (x.memory.is_plain and y.memory.is_plain):
        e.other(op)
    elif mode == "NORM1":
        e.reduction("ADD", e.pointwise("ABS", x), y, **options)
    elif mode == "NORM2":
        e.pointwise("SQRT", e.reduction("ADD", e.pointwise("MUL", x, x), _sums(x, y), **options), out=y)
    elif mode == "AVG":
        e.pointwise("MUL", e.reduction("ADD", x, _sums(x, y), **options), prod(y.dim) / prod(x.dim), out=y)
    else:
        e.reduction(mode, x, y, **options)


def genstats(e: Emitter, op: Op) -> None:
    x, total, squares = op.views
    e.reduction("ADD", x, total)
    e.reduction("ADD", e.pointwise("MUL", x, x), squares)


def batchnorm_inference(e: Emitter, op: Op) -> None:
    x, mean, inv_variance, scale, bias, y = op.views
    normal = e.pointwise("MUL", e.pointwise("SUB", x, mean), inv_variance)
    e.pointwise("ADD", e.pointwise("MUL", normal, scale), bias, out=y)


def softmax(e: Emitter, op: Op) -> None:
    """The bounds make zeros of a row that is all -inf. What nobody reads is dropped later."""
    ports = dict(op.inputs + op.outputs)
    p, sink = ports["p"], ports.get("sink")
    row = (*p.dim[:-1], 1)
    top = e.reduction("MAX", p, fresh(FLOAT, row, p.order))
    top = e.pointwise("MAX", top, sink) if sink else top
    shift = e.pointwise("MAX", top, _LOWEST)
    powers = e.pointwise("EXP", e.pointwise("SUB", p, shift))
    total = e.reduction("ADD", powers, fresh(FLOAT, row, p.order))
    if sink:
        total = e.pointwise("ADD", total, e.pointwise("EXP", e.pointwise("SUB", sink, shift, out=_sums(p, top))))
    e.pointwise("DIV", powers, e.pointwise("MAX", total, _TINY), out=ports["s"])
    if "stats" in ports:
        e.pointwise("ADD", e.pointwise("LOG", total), shift, out=ports["stats"])
    for port, value in (("max", top), ("sum_exp", total)):
        if port in ports:
            e.copy(value, ports[port])


def concatenate(e: Emitter, op: Op) -> None:
    y, axis, start = op.result, op.options["axis"], 0
    if not all(x.memory.is_plain for x in op.views):
        return e.other(op)
    for index, (_, x) in enumerate(op.inputs):
        if index != op.options.get("in_place_index") or x.memory.is_intermediate or y.memory.is_intermediate:
            e.copy(x, y.shaped(x.dim, y.stride, start * y.stride[axis]))
        start += x.dim[axis]
    return None


def _is_stored_mask(x: View) -> bool:
    return x.data_type is FLOAT and x.memory.tensor is not None and x.memory.tensor.data_type is DataType.BOOLEAN


def _sums(x: View, y: View) -> View:
    return fresh(FLOAT, y.dim, x.order)


REWRITES: dict[str, Callable[[Emitter, Op], None]] = {
    rewrite.__name__.upper(): rewrite
    for rewrite in (pointwise, matmul, reduction, genstats, batchnorm_inference, softmax, concatenate)
}
