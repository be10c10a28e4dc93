"""A graph as one fusion of cuDNN's operations, with the source of each pointer that they take."""

from __future__ import annotations

from cudnn_fe._backend.data_types import scalar_bytes
from cudnn_fe._backend.enums import BehaviorNote
from cudnn_fe._backend.errors import NotSupportedError
from cudnn_fe._cudnn.early_reads import read_early
from cudnn_fe._cudnn.engines import KernelCache, OperationGraph, has_kernel, serialize, serves
from cudnn_fe._cudnn.lowering import Lowering
from cudnn_fe._cudnn.overridable import needs_flag, objection_to_overrides
from cudnn_fe._cudnn.remedies import remedies
from cudnn_fe._graph.storage import Storage
from cudnn_fe._runtime.steps import ARGUMENT, DEVICE_DATA, HOST_DATA, WORKSPACE, WORKSPACE_ALIGNMENT, Source, Step

TYPE_CHECKING = False
if TYPE_CHECKING:
    from cudnn_fe._backend.descriptor import Descriptor
    from cudnn_fe._cudnn.engines import EngineConfig
    from cudnn_fe._graph.placed import PlacedGraph


class LoweredFusion:
    def __init__(self, placed: PlacedGraph) -> None:
        from cudnn_fe._cudnn.faults import CheckedFusion  # a plan from the cache need not load the table

        self.placed = placed
        if placed.device is not None:
            placed.device.prepare()
        self._checked = CheckedFusion(placed.graph, placed.target)
        self.nodes = self._checked.nodes
        if not self.nodes:
            raise NotSupportedError("the graph only views its inputs, so there is nothing for cuDNN to run")
        self.lowering = Lowering(self.nodes, placed.target)
        self.sources: list[Source] = []
        self.own_workspace = 0  # what our tensors take of the workspace, before cuDNN's part
        positions = {tensor: index for index, tensor in enumerate(placed.arguments)}
        for uid, tensor in self.lowering.tensors.items():
            storage, value = Storage(tensor), tensor.get_pass_by_value()
            base = storage.root
            if value is not None:
                self.sources.append(Source(uid, HOST_DATA, scalar_bytes(value, tensor.get_data_type()), 0))
            elif (contents := Storage(base).contents) is not None:
                self.sources.append(Source(uid, DEVICE_DATA, contents, storage.byte_offset))
            elif size := storage.workspace_size:
                self.sources.append(Source(uid, WORKSPACE, 0, self.own_workspace))
                self.own_workspace += size + -size % WORKSPACE_ALIGNMENT
            else:
                self.sources.append(Source(uid, ARGUMENT, positions[base], storage.byte_offset))

    def operation_graph(self) -> OperationGraph:
        placed, has_flag = self.placed, needs_flag(self.placed, self.nodes)
        try:
            return OperationGraph(self.lowering.operations, placed.where, placed.sm_count, self._is_dynamic, has_flag)
        except NotSupportedError as error:
            error.args = (f"{error}{remedies(self.nodes)}",)
            raise

    def objection(self, config: EngineConfig) -> str | None:
        """Why a configuration that cuDNN offers would compute this fusion wrongly, if it would."""
        return self._checked.objection(config) or objection_to_overrides(self.placed, config)

    @property
    def _is_dynamic(self) -> bool:
        """Attention either has no engine for dynamic shapes or ignores them, so it cannot use a kernel cache."""
        return self.placed.dynamic_shapes and not any(
            "SDPA" in node.operation.tag for node in self.placed.definition.nodes
        )

    def compile_step(self, config: EngineConfig, kernels: KernelCache | None) -> tuple[Step, KernelCache | None]:
        """The step, and the kernel cache through which it serves other shapes. This is for the gate alone."""
        if self._is_dynamic and BehaviorNote.RUNTIME_COMPILATION in config.notes:
            kernels = kernels or self.placed.kernel_cache or KernelCache()
        is_fenced = any(is_residual for _, is_residual in read_early(self.placed))
        return Step(self._plan(config, kernels), self.sources, self.own_workspace, is_fenced=is_fenced), kernels

    def _plan(self, config: EngineConfig, kernels: KernelCache | None) -> Descriptor:
        """cuDNN's kernel cache offers a kernel to any graph of the same topology, and is then often wrong.

        So one is taken only for the options and layouts that it was made for, and only if it reads its shapes from the
        plan rather than keep those of the first graph.
        """
        if kernels is None or not serves(kernels, self.placed.traits()):
            return config.build()
        was_cached, plan = has_kernel(kernels, config), config.build(kernels)
        if not was_cached or b'"shape_from_' in serialize(plan):
            return plan
        return self.operation_graph().configure(config.engine, config.knobs).build()  # the first keeps its kernel
