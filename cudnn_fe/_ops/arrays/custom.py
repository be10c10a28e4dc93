"""Reductions by a function of the user's. Halves are combined until one element is left, so no identity is needed."""

from __future__ import annotations

from cudnn_fe._backend.arguments import list_of
from cudnn_fe._backend.data_types import is_whole
from cudnn_fe._backend.enums import DataType
from cudnn_fe._backend.errors import ArgumentTypeError, InvalidGraphError
from cudnn_fe._graph.builder import definition_of
from cudnn_fe._graph.eager import graph_method
from cudnn_fe._graph.tensor import Tensor_attributes, declaration_of
from cudnn_fe._ops.arrays.arguments import axes_of, shape_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any

    from cudnn_fe._graph.registry import Subgraph

    Tensors = list[Tensor_attributes]
    Reducer = Callable[[Any, Tensors, Tensors], Sequence[Tensor_attributes]]

_EXACT_MODES = ("ADD", "SUB", "MUL", "MIN", "MAX", "ABS", "NEG", "IDENTITY", "BINARY_SELECT")  # on integers


@graph_method
def custom_reduction(
    self: Subgraph,
    inputs: Sequence[Tensor_attributes],
    reducer: Callable[..., Sequence[Tensor_attributes]],
    axes: int | Sequence[int],
) -> tuple[Tensor_attributes, ...]:
    """Reduces tensors of equal dims together. Each result has its input's type, and size 1 on the axes.

    `reducer(graph, left, right)` gets two lists with a tensor for each input, and returns such a list. It may add only
    pointwise operations, must be associative and commutative, and is called several times.
    """
    return tuple(reduce_by_halves(self, inputs, reducer, axes))


def reduce_by_halves(g: Subgraph, inputs: Sequence[Tensor_attributes], reducer: Reducer, axes: object) -> Tensors:
    given = list_of(inputs, (Tensor_attributes,), "inputs")
    if len(shapes := {shape_of(x) for x in given}) != 1:
        raise InvalidGraphError(f"a custom reduction needs inputs with one set of dims, not {sorted(shapes)}")
    if not callable(reducer):
        raise ArgumentTypeError(f"reducer must be a function, not {type(reducer).__name__}")
    types, rank = [x.dtype for x in given], len(*shapes)
    halving = _Halving(g, reducer, DataType.DOUBLE if DataType.DOUBLE in types else DataType.FLOAT)
    values = [halving.cast(x, DataType.INT64 if is_whole(x.dtype) else halving.real) for x in given]
    for axis in axes_of(axes, rank):
        values = halving.along(values, axis, given[0].shape[axis], rank)
    return list(map(halving.cast, values, types))


class _Halving:
    def __init__(self, g: Subgraph, reducer: Reducer, real: DataType) -> None:
        self.g, self.reducer, self.real = g, reducer, real

    def cast(self, x: Tensor_attributes, data_type: DataType) -> Tensor_attributes:
        return self.g.identity(x, compute_data_type=self.real).set_data_type(data_type)

    def along(self, values: Tensors, axis: int, size: int, rank: int) -> Tensors:
        def part(start: int, stop: int) -> Tensors:
            slices = [slice(start, stop) if other == axis else slice(None) for other in range(rank)]
            parts = (self.g.slice(x, slices=slices, compute_data_type=self.real) for x in values)
            return [y.set_data_type(declaration_of(x)[0]) for x, y in zip(values, parts, strict=True)]

        left_over = []
        while size > 1:
            left_over += [part(size - 1, size)] if size % 2 else []
            size //= 2
            values = self.combined(part(0, size), part(size, 2 * size))
        for others in left_over:
            values = self.combined(values, others)
        return values

    def combined(self, left: Tensors, right: Tensors) -> Tensors:
        nodes = definition_of(self.g).nodes
        first = len(nodes)
        results = list_of(self.reducer(self.g, list(left), list(right)), (Tensor_attributes,), "the reducer's result")
        if len(results) != len(left):
            raise InvalidGraphError(f"the reducer returned {len(results)} tensors for {len(left)} inputs")
        for node in nodes[first:]:
            if node.operation.tag != "POINTWISE":
                raise InvalidGraphError(f"a reducer may add only pointwise operations, not the {node!r}")
            self.give_types(node.declared)
        for x, y in zip(left, results, strict=True):
            if y.shape != x.shape:
                raise InvalidGraphError(f"the reducer returned dims {list(y.shape)}, not {list(x.shape)}")
        return [self.cast(y, x.get_data_type()) for x, y in zip(left, results, strict=True)]

    def give_types(self, a: Any) -> None:
        """What the reducer leaves open loses nothing, whatever the graph's intermediates are."""
        a.compute_data_type = a.compute_data_type or self.real
        has_integers = all(is_whole(declaration_of(x)[0]) for x in (a.IN_0, a.IN_1) if x is not None)
        is_exact = has_integers and a.get_mode().name in _EXACT_MODES
        a.OUT_0.set_data_type(declaration_of(a.OUT_0)[0] or (DataType.INT64 if is_exact else self.real))
