"""What is to be built: a graph for a device, and the user's wishes about its engine."""

from __future__ import annotations

from cudnn_fe._backend.device import Device
from cudnn_fe._backend.enums import HeurMode, TensorReordering
from cudnn_fe._backend.library import cudnn_version
from cudnn_fe._graph.key import structure
from cudnn_fe._graph.layout import axis_order
from cudnn_fe._graph.lowering import Target
from cudnn_fe._plans.filters import Filters
from cudnn_fe._runtime.slots import Slot

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from typing import Any

    from cudnn_fe._backend.enums import KnobType
    from cudnn_fe._backend.profile import DeviceProfile
    from cudnn_fe._graph.builder import Builder
    from cudnn_fe._graph.tensor import Tensor_attributes
    from cudnn_fe._plans.engines import KernelCache

DEFAULT_HEURISTICS = (HeurMode.A, HeurMode.FALLBACK)


class Job:
    """A validated graph, and where it is to run. `arguments` are the tensors that have a slot, in slot order."""

    def __init__(
        self,
        graph: Builder,
        where: Device | DeviceProfile,
        sm_count: int = 0,
        dynamic_shapes: bool = False,
        kernel_cache: KernelCache | None = None,
    ) -> None:
        self.graph, self.where, self.sm_count = graph, where, sm_count
        self.dynamic_shapes, self.kernel_cache = dynamic_shapes, kernel_cache
        self.key, self.arguments = structure(graph, (sm_count, dynamic_shapes))
        self.request: Request | None = None  # how its engine was chosen, once it has been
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
        for node in self.graph._nodes:
            options = [getattr(node.attributes, x.name) for x in node.operation.options if x.name != "name"]
            nodes.append(f"{node.operation.tag} {options}")
        orders = ((x, [axis for axis in axis_order(x.dim, x.stride) if x.dim[axis] > 1]) for x in self.graph._used)
        return nodes + [f"{x.data_type} {x.get_alignment()} {order}" for x, order in orders]

    def slots(self, labels: Mapping[Tensor_attributes, str] | None = None) -> tuple[Slot, ...]:
        written = self.graph._written()
        return tuple(slot_of(x, labels[x] if labels else "", x in written) for x in self.arguments)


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


class Request:
    """How an engine is chosen: by heuristics and filters, by name, or by measuring."""

    def __init__(
        self,
        modes: Sequence[HeurMode] = DEFAULT_HEURISTICS,
        filters: Filters | None = None,
        engine: int | None = None,
        knobs: dict[KnobType | int, int] | None = None,
        autotune: bool = False,
        samples: Mapping[Tensor_attributes, Any] | None = None,
        single_fusion: bool = False,
    ) -> None:
        self.modes, self.filters, self.engine, self.knobs = modes, filters or Filters(), engine, knobs or {}
        self.autotune, self.samples, self.single_fusion = autotune, samples or {}, single_fusion

    def key(self) -> str:
        if self.engine is None:
            choice = " ".join([mode._name_ for mode in self.modes]) + " autotune" * self.autotune
        else:
            choice = f"{self.engine} {sorted((getattr(knob, 'value', knob), x) for knob, x in self.knobs.items())}"
        return choice + self.filters.key()
