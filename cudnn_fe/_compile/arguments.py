"""The tensors that a call supplies: what each must be, and their order."""

from __future__ import annotations

from cudnn_fe._backend.arguments import list_of
from cudnn_fe._backend.enums import DataType, TensorReordering
from cudnn_fe._backend.errors import InvalidGraphError
from cudnn_fe._graph.storage import Storage
from cudnn_fe._graph.tensor import Tensor_attributes
from cudnn_fe._runtime.slots import Slot
from cudnn_fe._runtime.steps import WORKSPACE_ALIGNMENT

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

    from cudnn_fe._graph.definition import Definition
    from cudnn_fe._graph.placed import PlacedGraph

    Tensors = list[Tensor_attributes]


def slot_of(tensor: Tensor_attributes, label: str, written: bool) -> Slot:
    return Slot(
        label,
        tensor.dim,
        tensor.stride,
        tensor.get_data_type(),
        tensor.get_alignment(),
        by_value=tensor.is_pass_by_value,
        written=written,
        ragged=tensor.get_ragged_offset() is not None,
        reordered=tensor.get_reordering_type() is not TensorReordering.NONE,
        vector_count=tensor.get_vector_count(),
    )


def slots_of(placed: PlacedGraph) -> tuple[Slot, ...]:
    written = placed.definition.written() | placed.definition.written_states()
    return tuple(slot_of(x, "", x in written) for x in placed.arguments)


def folded_slot(size: int) -> tuple[Slot, ...]:
    """The slot after those of the arguments, if the plan has folded constants."""
    return (Slot("the folded constants", (size,), (1,), DataType.UINT8, WORKSPACE_ALIGNMENT),) if size else ()


def own_tensors(definition: Definition, tensors: Iterable[Tensor_attributes] | None, what: str) -> Tensors | None:
    """A user's list of distinct tensors of this graph."""
    if tensors is None:
        return None
    listed = list_of(tensors, (Tensor_attributes,), what)
    for tensor in listed:
        if not definition.owns(tensor):
            raise InvalidGraphError(f"{what} has {tensor!r}, which belongs to another graph")
    if len(set(listed)) < len(listed):
        raise InvalidGraphError(f"{what} has {max(listed, key=listed.count)!r} twice")
    return listed


def call_order(
    placed: PlacedGraph, inputs: Tensors | None = None, outputs: Tensors | None = None
) -> tuple[Tensors, Tensors]:
    """The inputs and outputs of a call: as listed, or else as they were declared."""
    written, needed = placed.definition.written(), set(placed.arguments)
    read = [x for x in placed.definition.declared if x in needed and x not in written]
    needed_inputs = [x for x in read if Storage(x).array is None]
    needed_outputs = [x for x in placed.arguments if x in written]
    return _ordered(needed_inputs, inputs, "inputs"), _ordered(needed_outputs, outputs, "outputs")


def _ordered(needed: Tensors, listed: Tensors | None, what: str) -> Tensors:
    if listed is None or set(listed) == set(needed):
        return needed if listed is None else listed
    for tensor in listed:
        if tensor not in needed and Storage(tensor).is_state:
            raise InvalidGraphError(
                f"{what} has {tensor!r}, but the plan keeps a state's array, and writes it in place"
            )
        if tensor not in needed:
            reason = "a constant, a result or unused" if what == "inputs" else "not the result of any operation"
            raise InvalidGraphError(f"{what} has {tensor!r}, which is {reason}")
    raise InvalidGraphError(f"{what} lacks {next(tensor for tensor in needed if tensor not in listed)!r}")
