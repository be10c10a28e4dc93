"""Runs the kernels of a build on other shapes than it was made for."""

from __future__ import annotations

from cudnn_fe._backend.data_types import BITS
from cudnn_fe._backend.enums import BehaviorNote
from cudnn_fe._backend.errors import CacheMissError, Error
from cudnn_fe._backend.library import cudnn_version
from cudnn_fe._backend.log import debug
from cudnn_fe._plans.build import Build
from cudnn_fe._plans.cache import cache
from cudnn_fe._plans.engines import KernelCache
from cudnn_fe._plans.lowered import Lowered

TYPE_CHECKING = False
if TYPE_CHECKING:
    from cudnn_fe._graph.tensor import Tensor_attributes
    from cudnn_fe._plans.job import Job

_OVERRIDING_VERSIONS = range(91800, 92100)  # later ones take overrides only for graphs built with another flag
_VECTOR_BITS = 128


def may_adapt(job: Job) -> bool:
    tags = [node.operation.tag for node in job.graph._nodes]
    return tags.count("MATMUL") == 1 and set(tags) <= {"MATMUL", "POINTWISE", "REDUCTION"}


def reshaped(build: Build, built: Job, wanted: Job) -> Build | None:
    """A build of `wanted` with the engine and kernels of `build`, or None if it needs others."""
    if len(build.choices) > 1 or not may_adapt(wanted):
        return None
    lowered, (choice,) = Lowered(wanted), build.choices
    is_compiled = BehaviorNote.RUNTIME_COMPILATION in choice.notes
    if is_compiled and (overridden := _overridden(build, Lowered(built), lowered)):
        return overridden
    if is_compiled and built.traits() != wanted.traits():
        return None
    try:
        config = lowered.operation_graph().configure(choice.engine, choice.knobs)
        if lowered.objection(config):
            return None
        if not is_compiled:
            return lowered.build(config)
        build.kernels = kernels = build.kernels or KernelCache()  # cuDNN does not find kernels that it has loaded
        if kernels._has(config):
            return lowered.build(config, kernels)
        return cache._count_build(wanted, lambda: lowered.build(config, kernels))
    except CacheMissError:
        raise
    except Error as error:
        debug("%s does not take these shapes: %s", choice.name, error)
        return None


def _overridden(build: Build, old: Lowered, new: Lowered) -> Build | None:
    """The same backend plan, told the shapes with each call.

    Only a matmul alone is known to heed that. On Hopper, attention keeps to the shapes that it was built for without
    a word, and a matmul with an epilogue fails to launch.
    """
    is_plain = [node.operation.tag for node in old.nodes + new.nodes] == ["MATMUL"] * 2
    if not is_plain or cudnn_version() not in _OVERRIDING_VERSIONS or build.program.workspace_size:
        return None
    before, after = old.lowering.tensors, new.lowering.tensors
    if before.keys() != after.keys() or not all(_takes(before[uid], after[uid]) for uid in before):
        return None
    overrides = [(uid, tensor.dim, tensor.stride) for uid, tensor in after.items()]
    step = build.program.steps[0]._replace(sources=new.sources, overrides=overrides)
    return Build(new.job, [step], 0, build.choices, kernels=build.kernels)


def _takes(before: Tensor_attributes, after: Tensor_attributes) -> bool:
    """A kernel is compiled for its types, its layouts, the axes that it broadcasts and the width of its loads."""
    if (before.data_type, before.get_alignment(), len(before.dim)) != (after.data_type, after.get_alignment(), 3):
        return False
    if len(after.dim) != 3 or before.dim[0] != after.dim[0] or 1 in before.dim[1:] or before.stride[1:].count(1) != 1:
        return False
    inner = before.stride.index(1, 1)
    extents = (after.dim[inner], after.stride[3 - inner], after.stride[0])
    return after.stride[inner] == 1 and all(x * BITS[after.get_data_type()] % _VECTOR_BITS == 0 for x in extents)
