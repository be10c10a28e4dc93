"""Follows each state from one write to the next. Every write makes a new memory, in the bytes of the old one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from cudnn_fe._graph.layout import overlapping_axes
from cudnn_fe._graph.node import Node
from cudnn_fe._graph.storage import Storage
from cudnn_fe._graph.tensor import Tensor_attributes
from cudnn_fe._schedule.operations import Op
from cudnn_fe._schedule.views import Memory, View


class States:
    """`view` gives the view of a tensor."""

    def __init__(self, view: Callable[[Tensor_attributes], View]) -> None:
        self._view = view
        self._results: dict[Tensor_attributes, View] = {}  # of writes; an output among them has a view of its own too
        self._overwriters: dict[Memory, Node] = {}

    def after(self, write: Node) -> View | None:
        """The state as an `index_copy` or a `scatter` leaves it. None if X is no state."""
        x, y = write.declared.X, write.declared.Y
        old = self._results.get(x) or self._view(x)
        state = old.memory.tensor
        if state is None or not Storage(state).is_state:
            return None
        if x is not state and x not in self._results:
            write.fail(f"X is a view of the state {state!r}; write the whole state, or make a state of each part")
        if overlapping_axes(state.dim, state.stride):
            write.fail(f"the state {state!r} overlaps itself, so it cannot be written")
        self._require_current(write, old.memory)
        self._results[y] = old._replace(memory=replace(old.memory))
        self._results[y].memory.overwrite(old.memory)
        return self._results[y]

    def record(self, node: Node, ops: Sequence[Op]) -> None:
        """Takes note of the operations that a node became, which may read no values that are gone."""
        for memory in (x for op in ops for x in op.reads):
            self._require_current(node, memory)
        self._overwriters |= {x.previous: node for op in ops for x in op.writes if x.previous}

    def _require_current(self, node: Node, memory: Memory) -> None:
        if write := self._overwriters.get(memory):
            node.fail(
                f"it reads the state {memory.tensor!r} as it was before {write!r} wrote it in place; "
                "use the result of that write, or read the old values before it"
            )
