"""A validated graph, and where it is to run."""

from __future__ import annotations

from cudnn_fe._backend.device import Device
from cudnn_fe._backend.library import cudnn_version
from cudnn_fe._graph.builder import definition_of
from cudnn_fe._graph.expansion import Target
from cudnn_fe._graph.key import structure
from cudnn_fe._graph.layout import axis_order

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from cudnn_fe._backend.profile import DeviceProfile
    from cudnn_fe._graph.builder import Builder


class PlacedGraph:
    """`arguments` are the tensors that have a slot, in slot order.

    With `checks`, its builds are run and compared with the reference. `wrong_engines` lists those that failed.
    """

    def __init__(
        self,
        graph: Builder,
        where: Device | DeviceProfile,
        sm_count: int = 0,
        dynamic_shapes: bool = False,
        kernel_cache: Any = None,
        checks: bool = False,
    ) -> None:
        self.graph, self.where, self.sm_count = graph, where, sm_count
        self.dynamic_shapes, self.kernel_cache = dynamic_shapes, kernel_cache
        self.checks = checks
        self.wrong_engines: list[int] = []
        self.key, self.arguments = structure(graph, (sm_count, dynamic_shapes))
        self.definition = definition_of(graph)
        self.device = where if isinstance(where, Device) else None

    @property
    def target(self) -> Target:
        return Target(self.where.sm, cudnn_version(), self.dynamic_shapes)

    @property
    def placement(self) -> int | DeviceProfile:
        """`where`, as Graph takes it."""
        return self.where.index if isinstance(self.where, Device) else self.where

    @property
    def gpu(self) -> str:
        """The model of GPU. Plans move between devices, and profiles, that agree in it."""
        return f"{self.where.name} (sm{self.where.sm}, {self.where.multiprocessors} SMs)"

    def traits(self) -> list[str]:
        """What a kernel may be compiled for, sizes aside: options, types, broadcast axes and the order of the rest."""
        nodes = []
        for node in self.definition.nodes:
            options = [getattr(node.attributes, x.name) for x in node.operation.options if x.name != "name"]
            nodes.append(f"{node.operation.tag} {options}")
        orders = ((x, [axis for axis in axis_order(x.dim, x.stride) if x.dim[axis] > 1]) for x in self.definition.used)
        return nodes + [f"{x.data_type} {x.get_alignment()} {order}" for x, order in orders]
