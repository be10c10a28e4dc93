"""Readies a user's graph for a build."""

from __future__ import annotations

from cudnn_fe._backend.device import get_device
from cudnn_fe._backend.profile import DeviceProfile
from cudnn_fe._backend.settings import switch
from cudnn_fe._graph.builder import definition_of
from cudnn_fe._graph.placed import PlacedGraph
from cudnn_fe._graph.storage import Storage
from cudnn_fe._runtime.arrays import describe

TYPE_CHECKING = False
if TYPE_CHECKING:
    from cudnn_fe._backend.device import Device
    from cudnn_fe._graph.builder import Builder
    from cudnn_fe._graph.tensor import Tensor_attributes


def destination(graph: Builder) -> Device | DeviceProfile:
    definition = definition_of(graph)
    if isinstance(definition.device, DeviceProfile):
        return definition.device
    return get_device(definition.device_of_arrays if definition.device is None else definition.device)


def place(graph: Builder, check: bool | None = None) -> PlacedGraph:
    """The graph under its own settings. Its host constants keep the values that they have now."""
    own = definition_of(graph)
    checks = switch("CUDNN_FE_CHECK", True) if check is None else check
    placed = PlacedGraph(graph, destination(graph), own.sm_count, own.dynamic_shapes, own.kernel_cache, checks)
    if held := [tensor for tensor in placed.arguments if Storage(tensor).array is not None]:
        from cudnn_fe._compile.constants import settle  # it needs NumPy

        settle(held, placed.device)
    return placed


def hold_constant(graph: Builder, tensor: Tensor_attributes, array: object) -> None:
    definition, device = definition_of(graph), describe(array)[-1]
    Storage(tensor).array = array
    if definition.device_of_arrays is None:
        definition.device_of_arrays = device


class UndoOnFailure:
    """A build makes some results real and copies host constants. If it fails within this block, both are undone."""

    def __init__(self, graph: Builder, outputs: list[Tensor_attributes] | None = None) -> None:
        definition = definition_of(graph)
        virtual = [tensor for tensor in outputs or () if tensor.is_virtual]
        self._outputs = definition.written().intersection(virtual) if virtual else ()
        self._arrays = [(x, x.array) for x in map(Storage, definition.declared) if x.array is not None]

    def __enter__(self) -> None:
        for tensor in self._outputs:
            tensor.set_output(True)

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if error is not None:
            for tensor in self._outputs:
                tensor.set_output(False)
            for storage, array in self._arrays:
                storage.array = array
