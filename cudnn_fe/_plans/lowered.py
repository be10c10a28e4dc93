"""A job's graph as cuDNN's operations, with the source of each pointer that they take."""

from __future__ import annotations

from cudnn_fe._backend.data_types import scalar_bytes
from cudnn_fe._backend.enums import BehaviorNote
from cudnn_fe._backend.errors import NotSupportedError
from cudnn_fe._graph.lowering import Lowering, primitives, require_connected
from cudnn_fe._plans.build import Build, Choice
from cudnn_fe._plans.engines import KernelCache, OperationGraph, serialize, workspace_size
from cudnn_fe._plans.faults import Faults
from cudnn_fe._plans.remedies import remedies
from cudnn_fe._runtime.program import ARGUMENT, DEVICE_DATA, HOST_DATA, WORKSPACE, WORKSPACE_ALIGNMENT, Step

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from cudnn_fe._backend.descriptor import Descriptor
    from cudnn_fe._plans.engines import EngineConfig
    from cudnn_fe._plans.job import Job


class Lowered:
    def __init__(self, job: Job) -> None:
        self.job = job
        if job.device is not None:
            job.device.prepare()
        self.nodes = primitives(job.graph, job.target)
        if not self.nodes:
            raise NotSupportedError("the graph only views its inputs, so there is nothing for cuDNN to run")
        require_connected(self.nodes)
        self.lowering = Lowering(self.nodes, job.target)
        self._faults = Faults(self.nodes)
        self.sources: list[tuple[int, str, Any, int]] = []
        self.own_workspace = 0  # what our tensors take of the workspace, before cuDNN's part
        positions = {tensor: index for index, tensor in enumerate(job.arguments)}
        for uid, tensor in self.lowering.tensors.items():
            base, value = tensor._base or tensor, tensor.get_pass_by_value()
            if value is not None:
                self.sources.append((uid, HOST_DATA, scalar_bytes(value, tensor.get_data_type()), 0))
            elif base._contents is not None:
                self.sources.append((uid, DEVICE_DATA, base._contents, tensor._byte_offset))
            elif size := tensor._workspace_size:
                self.sources.append((uid, WORKSPACE, 0, self.own_workspace))
                self.own_workspace += size + -size % WORKSPACE_ALIGNMENT
            else:
                self.sources.append((uid, ARGUMENT, positions[base], tensor._byte_offset))

    def operation_graph(self) -> OperationGraph:
        job = self.job
        try:
            return OperationGraph(self.lowering.operations, job.where, job.sm_count, self._is_dynamic)
        except NotSupportedError as error:
            error.args = (f"{error}{remedies(self.nodes)}",)
            raise

    def objection(self, config: EngineConfig) -> str | None:
        """Why a configuration that cuDNN offers would compute this fusion wrongly, if it would."""
        reasons = [node.objection(config, self.nodes) for node in self.nodes]
        return next(filter(None, [*reasons, *self._faults.misreads(config)]), None)

    @property
    def _is_dynamic(self) -> bool:
        """Attention either has no engine for dynamic shapes or ignores them, so each of its shapes is built apart."""
        return self.job.dynamic_shapes and not any("SDPA" in node.operation.tag for node in self.job.graph._nodes)

    def build(self, config: EngineConfig, kernels: KernelCache | None = None) -> Build:
        if self._is_dynamic and BehaviorNote.RUNTIME_COMPILATION in config.notes:
            kernels = kernels or self.job.kernel_cache or KernelCache()
        plan = self._plan(config, kernels)
        steps, choice = (
            [Step(plan, self.sources, self.own_workspace)],
            Choice(config.engine, config.knobs, config.notes),
        )
        return Build(self.job, steps, self.own_workspace + workspace_size(plan), [choice], kernels=kernels)

    def _plan(self, config: EngineConfig, kernels: KernelCache | None) -> Descriptor:
        """cuDNN's kernel cache offers a kernel to any graph of the same topology, and is then often wrong.

        So one is taken only for the options and layouts that it was made for, and only if it reads its shapes from the
        plan rather than keep those of the first graph.
        """
        if kernels is None or not kernels._serves(self.job.traits()):
            return config.build()
        was_cached, plan = kernels._has(config), config.build(kernels)
        if not was_cached or b'"shape_from_' in serialize(plan):
            return plan
        return self.operation_graph().configure(config.engine, config.knobs).build()  # the first keeps its kernel
