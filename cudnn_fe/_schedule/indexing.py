"""Decomposes the operations on indices.

A GATHER or SCATTER has views of equal dims. That of the indexed memory stands still on the axis that the index picks,
which has a `size` and a `step`. A SCATTER's result only counts positions, and `place` says where each of them goes.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from cudnn_fe._backend.enums import DataType, ReductionMode
from cudnn_fe._graph.layout import Shape, packed
from cudnn_fe._schedule.operations import Emitter, Named
from cudnn_fe._schedule.views import COUNTER, View, coordinate, fresh, number


def gather(e: Emitter, ports: Named) -> Named:
    x, axis, y = _addressed(e, ports["x"]), e.origin.options["axis"], ports["y"]
    inputs = [("x", _still(x, axis, y.dim)), ("index", ports["index"])]
    e.add("GATHER", inputs, [("y", y)], size=x.dim[axis], step=x.stride[axis])
    return {}


def embedding(e: Emitter, ports: Named) -> Named:
    table, index, y = _addressed(e, ports["table"]), ports["index"], ports["y"]
    rows = table.shaped(y.dim, (0,) * len(index.dim) + table.stride[1:])
    inputs = [("x", rows), ("index", _followed_by(index, len(table.dim) - 1))]
    e.add("GATHER", inputs, [("y", y)], size=table.dim[0], step=table.stride[0])
    return {}


def scatter(e: Emitter, ports: Named) -> Named:
    """Into a state, or else into a copy of X."""
    x, index, source, y, axis = (*(ports[name] for name in ("x", "index", "source", "y")), e.origin.options["axis"])
    if y.memory.previous is None:
        y.memory.overwrite(e.copy(x, y._replace(memory=replace(y.memory))).memory)
    if source.memory.by_value or source.elements == 1:
        source = source.shaped((1,), (0,))
    else:
        source = source.shaped(index.dim, source.stride)
    index, source = (_apart(e, view, y) for view in (index, source))
    positions = y.shaped(index.dim, packed(index.dim, y.order))
    where = {"place": _still(y, axis, index.dim), "size": y.dim[axis], "step": y.stride[axis]}
    e.add("SCATTER", [("index", index), ("source", source)], [("y", positions)], **where)
    return {}


def index_copy(e: Emitter, ports: Named) -> Named:
    index, dim, axis = ports["index"], ports["x"].dim, e.origin.options["axis"]
    spread = _followed_by(index, len(dim) - axis - 1).spread(dim[:axis] + index.dim + dim[axis + 1 :])
    return scatter(e, ports | {"index": spread})


def arange(e: Emitter, ports: Named) -> Named:
    start, step, dim = e.origin.options["start"], e.origin.options["step"], ports["y"].dim
    exact = DataType.INT64 if type(start) is type(step) is int else DataType.DOUBLE
    x = coordinate(dim, 0)
    for mode, operand, neutral in (("MUL", step, 1), ("ADD", start, 0)):
        if operand != neutral:
            x = e.pointwise(mode, x, number(operand, exact), out=fresh(exact, dim, [0]))
    return {"y": x}


def pad(e: Emitter, ports: Named) -> Named:
    return {"y": padded(e, ports["x"], e.origin.options["widths"], e.origin.options.get("value", 0), ports["y"])}


def padded(e: Emitter, x: View, widths: Sequence[tuple[int, int]], value: float, like: View) -> View:
    """With the type and the order of axes of `like`."""
    border = number(value, DataType.INT64 if type(value) is int else DataType.DOUBLE)
    for axis in like.order:
        before, after = widths[axis]
        if before or after:
            dims = [(*x.dim[:axis], size, *x.dim[axis + 1 :]) for size in (before, after, before + x.dim[axis] + after)]
            pieces = [piece for piece in (border.spread(dims[0]), x, border.spread(dims[1])) if piece.dim[axis]]
            x = e.concatenate(pieces, fresh(like.data_type, dims[2], like.order), axis)
    return x


def argmax(e: Emitter, ports: Named) -> Named:
    x, y, axis = ports["x"], ports["y"], e.origin.options["axis"]
    if x.dim[axis] == 1:
        e.pointwise("IDENTITY", number(0, DataType.INT64), out=y)
    else:
        y = y.with_axis(axis) if len(y.dim) < len(x.dim) else y
        e.add("REDUCTION", [("x", x)], [("y", y)], mode=ReductionMode.MAX, gives_position=True)
    return {}


def cumsum(e: Emitter, ports: Named) -> Named:
    x, axis = ports["x"], e.origin.options["axis"]
    if x.dim[axis] == 1:
        return {"y": x}
    e.add("CUMSUM", [("x", x)], [("y", ports["y"])], axis=axis)
    return {}


def _addressed(e: Emitter, x: View) -> View:
    """With an address to read from."""
    return e.copy(x, fresh(x.data_type, x.dim, x.order)) if x.memory.by_value or x.memory is COUNTER else x


def _apart(e: Emitter, x: View, written: View) -> View:
    """Safe to read while a state is written."""
    if x.memory is not written.memory.previous:
        return x
    once = x.tidied(x.order)
    return e.copy(once, fresh(x.data_type, once.dim, once.order)).spread(x.dim)


def _still(x: View, axis: int, dim: Shape) -> View:
    return x.shaped(dim, (*x.stride[:axis], 0, *x.stride[axis + 1 :]))


def _followed_by(x: View, axes: int) -> View:
    """With so many more axes, of size 1."""
    return x.shaped(x.dim + (1,) * axes, x.stride + (0,) * axes)
