"""Runs the kernels of a compiled graph on other shapes than they were made for."""

from __future__ import annotations

from cudnn_fe._backend.enums import BehaviorNote
from cudnn_fe._backend.errors import ArgumentTypeError, CacheMissError, Error, InvalidGraphError, NotSupportedError
from cudnn_fe._backend.library import cudnn_version
from cudnn_fe._backend.log import debug
from cudnn_fe._compile.checking import WrongResultError, check, is_due, warn_of
from cudnn_fe._compile.compiled import CompiledGraph, PlanContents
from cudnn_fe._compile.empty_sequences import filling_for
from cudnn_fe._compile.fusions import build_fusion
from cudnn_fe._compile.gate import build_engine, through_caches
from cudnn_fe._compile.options import CompileOptions
from cudnn_fe._compile.placing import place
from cudnn_fe._compile.ragged import Room, as_ragged
from cudnn_fe._cudnn.engines import KernelCache, has_kernel
from cudnn_fe._cudnn.fusion import LoweredFusion
from cudnn_fe._cudnn.overridable import is_overridable_attention
from cudnn_fe._cudnn.overrides import overridden
from cudnn_fe._graph import document
from cudnn_fe._graph.builder import definition_of
from cudnn_fe._graph.layout import order_of
from cudnn_fe._graph.storage import Storage
from cudnn_fe._graph.tensor import declaration_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

    from cudnn_fe._cudnn.engines import EngineConfig
    from cudnn_fe._graph.builder import Builder
    from cudnn_fe._graph.placed import PlacedGraph
    from cudnn_fe._graph.tensor import Tensor_attributes

    Shapes = Mapping[Tensor_attributes, tuple[Sequence[int], Sequence[int] | None]]


def with_shapes(plan: PlanContents, shapes: Shapes, graph: Builder) -> PlanContents:
    """The plan on other shapes. `graph` is empty, and becomes the new plan's."""
    if not hasattr(shapes, "items") or not all(isinstance(x, (tuple, list)) and len(x) == 2 for x in shapes.values()):
        raise ArgumentTypeError(f"shapes must map tensors to (dims, strides), not be {shapes!r:.60}")
    if not plan.placed.dynamic_shapes:
        raise NotSupportedError("this plan cannot take other shapes: its graph was not made with dynamic_shapes=True")
    twins = _copy_into(graph, plan.placed)
    for tensor, (dim, stride) in shapes.items():
        if tensor not in twins:
            raise InvalidGraphError(f"{tensor!r:.200} is not a tensor of this plan's graph")
        dim = twins[tensor].set_dim(dim).dim
        if len(dim) != len(tensor.dim):
            raise InvalidGraphError(f"{tensor!r} has rank {len(tensor.dim)}, so it cannot take the dims {list(dim)}")
        twins[tensor].set_stride(order_of(dim, tensor.dim, tensor.stride) if stride is None else stride)
    definition_of(graph).validate()
    wanted = place(graph, plan.placed.checks)
    options = CompileOptions(plan.options.modes, plan.options.filters, plan.options.engine, plan.options.knobs)
    compiled = reshaped(plan.compiled, plan.placed, wanted) or _within(plan.placed, wanted, options)
    compiled = compiled or build_fusion(wanted, options)
    wanted.definition.freeze()
    inputs, outputs = [twins[x] for x in plan.inputs], [twins[x] for x in plan.outputs]
    return PlanContents(wanted, compiled, inputs, outputs, plan.replays, options)


def _within(built: PlacedGraph, wanted: PlacedGraph, options: CompileOptions) -> CompiledGraph | None:
    """Plain attention shares one ragged build among all batches and lengths up to those of the first plan."""
    node = built.definition.nodes[0]
    if node.operation.tag != "SDPA" or wanted.key == built.key or options.engine is not None:
        return None
    (batch, _, queries, _), keys = node.attributes.Q.dim, node.attributes.K.dim[2]
    try:
        return as_ragged(wanted, options, Room(batch, queries, keys))
    except CacheMissError:
        raise
    except NotSupportedError as error:
        debug("these shapes get a build of their own: %s", error)
        return None


def _copy_into(graph: Builder, original: PlacedGraph) -> dict[Tensor_attributes, Tensor_attributes]:
    """Returns the twin of each tensor."""
    document.from_dict(graph, document.to_dict(original.graph))
    twins = dict(zip(original.definition.tensors(), definition_of(graph).tensors(), strict=True))
    written = original.definition.written()
    for tensor, twin in twins.items():
        Storage(twin).array, Storage(twin).is_frozen = Storage(tensor).array, Storage(tensor).is_frozen
        if tensor in written and tensor.is_virtual and declaration_of(tensor)[1] == ():
            twin.set_stride(())
    return twins


def may_adapt(placed: PlacedGraph) -> bool:
    return _is_around_a_matmul(placed) or is_overridable_attention(placed)


def _is_around_a_matmul(placed: PlacedGraph) -> bool:
    tags = [node.operation.tag for node in placed.definition.nodes]
    return tags.count("MATMUL") == 1 and set(tags) <= {"MATMUL", "POINTWISE", "REDUCTION"}


def reshaped(compiled: CompiledGraph, built: PlacedGraph, wanted: PlacedGraph) -> CompiledGraph | None:
    """`wanted` with the engine and kernels that were compiled for `built`, or None if it needs others.

    A check says nothing of other shapes than its own, so the result gets one for itself if they are asked for.
    """
    if "parts" in compiled.details or not may_adapt(wanted):
        return None
    if wanted.key == built.key:
        return compiled
    fusion, (choice,) = LoweredFusion(wanted), compiled.engines
    try:
        config = fusion.operation_graph().configure(choice.engine, choice.knobs)
        if BehaviorNote.RUNTIME_COMPILATION not in choice.notes:
            return build_engine(fusion, config) if _is_around_a_matmul(wanted) else None
        if told := _by_overrides(compiled, built, fusion, config):
            return told
        if not _is_around_a_matmul(wanted) or built.traits() != wanted.traits():
            return None
        # cuDNN does not find kernels that it has loaded from a file.
        compiled.kernels = kernels = compiled.kernels or KernelCache()
        if has_kernel(kernels, config):
            return build_engine(fusion, config, kernels)
        return through_caches(wanted, None, lambda: build_engine(fusion, config, kernels))
    except CacheMissError:
        raise
    except Error as error:
        debug("%s does not take these shapes: %s", choice.name, error)
        return None


def _by_overrides(
    compiled: CompiledGraph, built: PlacedGraph, fusion: LoweredFusion, config: EngineConfig
) -> CompiledGraph | None:
    wanted = fusion.placed
    if fusion.objection(config) or (compiled.workspace_size and _is_around_a_matmul(wanted)):
        return None
    step = overridden(compiled.step_graph.steps[0], config.engine, built, fusion)
    if step is None:
        return None
    told = CompiledGraph(wanted, [step], compiled.workspace_size, compiled.choices, kernels=compiled.kernels)
    if wanted.device is not None and (doubt := _doubt(told, compiled)):
        debug("%s does not take these shapes as overrides: %s", config.name, doubt)
        return None
    if is_due(wanted, told):
        try:
            check(wanted, told)
        except WrongResultError as error:
            warn_of(wanted, error)
            return None
    return told.ending_with(filling_for(wanted, config.engine, compiled.filling))


def _doubt(told: CompiledGraph, original: CompiledGraph) -> str | None:
    """Some engines ignore overrides without a word, and would write past the output. A capture shows that."""
    if not told.recipe.differs_from(original.recipe):
        return told.recipe.reason or "it launches just as it did without them"
    try:
        size = told.step_graph.scratch_size() if cudnn_version() >= 92300 else 0
    except Error as error:
        return str(error)
    room = told.workspace_size - told.step_graph.steps[0].workspace_offset
    return f"they need {size} bytes of workspace, not {room}" if size > room else None
