"""The states of a graph, and the arrays that a user gives them."""

from __future__ import annotations

from cudnn_fe._backend.errors import ArgumentTypeError, BindingError, InvalidGraphError
from cudnn_fe._compile.placing import hold_constant
from cudnn_fe._graph.builder import definition_of
from cudnn_fe._graph.storage import Storage

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

    from cudnn_fe._graph.builder import Builder
    from cudnn_fe._graph.tensor import Tensor_attributes

    StateArrays = Mapping[str | int, Any]


def states_of(graph: Builder) -> dict[str | int, Tensor_attributes]:
    """By name or, if it has none, by its place among the states."""
    states: dict[str | int, Tensor_attributes] = {}
    for index, tensor in enumerate(x for x in definition_of(graph).declared if Storage(x).is_state):
        if states.setdefault(tensor.name or index, tensor) is not tensor:
            raise InvalidGraphError(f"two states have the name {tensor.name!r}")
    return states


def hold_states(graph: Builder, arrays: StateArrays | None) -> None:
    if arrays is None:
        return
    if not hasattr(arrays, "items"):
        raise ArgumentTypeError(f"state must map names or indices to arrays, not be {arrays!r:.60}")
    states = states_of(graph)
    for key, array in arrays.items():
        if key not in states:
            raise InvalidGraphError(f"state has {key!r:.60}, but the graph's states are {list(states)!r:.200}")
        try:
            hold_constant(graph, states[key], array)
        except BindingError as error:
            raise ArgumentTypeError(f"the state {key!r} is no array: {error}") from error
