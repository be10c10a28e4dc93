"""The methods that work along axes."""

from __future__ import annotations

from cudnn_fe._backend.enums import ReductionMode
from cudnn_fe._backend.errors import ArgumentTypeError
from cudnn_fe._graph.eager import tensor_method
from cudnn_fe._graph.layout import order_of
from cudnn_fe._ops.arrays.arguments import axes_of, axis_of, shape_of
from cudnn_fe._ops.arrays.operators import result_types
from cudnn_fe._ops.arrays.shapes import flatten, swapaxes, view

TYPE_CHECKING = False
if TYPE_CHECKING:
    from cudnn_fe._graph.registry import Subgraph
    from cudnn_fe._graph.tensor import Tensor_attributes as Tensor

_TYPE_RULES = {"ADD": "total", "AVG": "real", "MAX": "same", "MIN": "same"}


@tensor_method
def reduce(g: Subgraph, x: Tensor, mode: str, axis: object, keepdims: object) -> Tensor:
    shape = shape_of(x)
    gone = range(len(shape)) if axis is None else axes_of(axis, len(shape))
    dim = tuple(1 if index in gone else size for index, size in enumerate(shape))
    data_type, compute_type = result_types(g, x, _TYPE_RULES[mode])
    y = g.reduction(x, mode=ReductionMode[mode], compute_data_type=compute_type).set_data_type(data_type).set_dim(dim)
    if len(x.stride) == len(dim):  # else x is incomplete, which validation reports
        y.set_stride(order_of(dim, shape, x.stride))
    if _is_set(keepdims) or len(shape) == 1:
        return y
    return view(g, y, dim=[size for index, size in enumerate(shape) if index not in gone])


@tensor_method
def argmax(g: Subgraph, x: Tensor, axis: object, keepdims: object) -> Tensor:
    rank = len(shape_of(x))
    if axis is not None:
        return g.argmax(x, axis_of(axis, rank), _is_set(keepdims))
    y = g.argmax(flatten(g, x), 0)
    return view(g, y, dim=(1,) * rank) if _is_set(keepdims) else y


@tensor_method
def cumsum(g: Subgraph, x: Tensor, axis: object) -> Tensor:
    place = 0 if axis is None else axis_of(axis, len(shape_of(x)))
    data_type, compute_type = result_types(g, x, "total")
    y = g.cumsum(flatten(g, x) if axis is None else x, place, compute_data_type=compute_type)
    return y.set_data_type(data_type)


@tensor_method
def softmax(g: Subgraph, x: Tensor, axis: object) -> Tensor:
    rank = len(shape_of(x))
    place = axis_of(axis, rank)
    if place < rank - 1:
        return swapaxes(g, softmax(g, swapaxes(g, x, place, -1), -1), place, -1)
    data_type, compute_type = result_types(g, x, "real")
    return g.softmax(x, compute_data_type=compute_type).set_data_type(data_type)


def _is_set(keepdims: object) -> bool:
    if type(keepdims).__name__ not in ("bool", "bool_", "int") or keepdims not in (0, 1):
        raise ArgumentTypeError(f"keepdims must be True or False, not {type(keepdims).__name__} {keepdims!r:.60}")
    return bool(keepdims)
