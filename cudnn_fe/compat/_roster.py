"""The tensors of a `pygraph`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from cudnn_fe._api.dialect import declared_type, infer
from cudnn_fe.compat._tensor import around, state_of

if TYPE_CHECKING:
    from collections.abc import Callable

    import cudnn_fe as fe
    from cudnn_fe.compat._tensor import tensor as Tensor


class Roster:
    """Pairs each tensor of a native graph with the one that the program holds."""

    def __init__(self, graph: fe.Graph) -> None:
        self.graph = graph
        self.tensors: dict[fe.Tensor_attributes, Tensor] = {}
        self.operands: dict[int, Tensor] = {}  # by the id of the array that was given as an operand
        self.defaults: dict[Tensor, Any] = {}  # what `execute` binds unless it is given something else

    def spelled(self, core: fe.Tensor_attributes) -> Tensor:
        tensor = self.tensors.get(core)
        if tensor is None:
            tensor = self.tensors[core] = around(core, len(self.tensors) + 1)
        return tensor

    def adopt(self, free: Tensor) -> None:
        state = state_of(free)
        state.core, state.is_free = self.graph.tensor(state.core), False
        self.tensors[state.core] = free
        state.position = len(self.tensors)

    def operand(self, array: Any, declare: Callable[[Any], Tensor]) -> Tensor:
        if id(array) not in self.operands:
            declared = self.operands[id(array)] = declare(array)
            self.defaults[declared] = array
        return self.operands[id(array)]

    def settle(self) -> None:
        """Infer all that is unset, as the peer would."""
        states = list(map(state_of, self.tensors.values()))
        real, virtual = self.graph.get_io_data_type(), self.graph.get_intermediate_data_type()
        for state in states:
            if state.takes_graph_type:
                kind = virtual if state.core.is_virtual else real
                if declared_type(state.core) is not kind:
                    state.core.set_data_type(kind)
        infer(self.graph)
        for state in states:
            if state.layout is not None and state.core.get_ragged_offset() is None:
                stride = state.layout(state.core.dim)
                if state.core.stride != stride:
                    state.core.set_stride(stride)
