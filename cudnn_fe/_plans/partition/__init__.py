"""Builds any graph: as one fusion if cuDNN takes it whole, and else as parts that run as one program."""

from __future__ import annotations

from cudnn_fe._backend.errors import Error, NotSupportedError
from cudnn_fe._backend.log import debug
from cudnn_fe._plans.cache import cache
from cudnn_fe._plans.planner import build_fusion

TYPE_CHECKING = False
if TYPE_CHECKING:
    from cudnn_fe._plans.build import Build
    from cudnn_fe._plans.job import Job, Request


def build_graph(job: Job, request: Request) -> Build:
    # An engine's index and other shapes have a meaning for one fusion only.
    if request.single_fusion or request.engine is not None or job.dynamic_shapes:
        return build_fusion(job, request)
    whole = request.key()
    if (build := cache._recall((job.key, whole, job.where, None))) is not None:
        return build
    in_parts = f"{whole} in parts"
    if (build := cache._recall((job.key, in_parts, job.where, None)) or cache._find(job, in_parts)) is not None:
        return build
    try:
        return build_fusion(job, request)
    except Error as error:
        if not is_refusal(error):
            raise
        debug("the graph is split, since it is not one fusion: %s", error)
    from cudnn_fe._plans.partition.compose import build_parts

    return cache._get(job, in_parts, lambda: build_parts(job, request))


def is_refusal(error: Error) -> bool:
    """Whether cuDNN will not run a graph. For some that are valid, its status is BAD_PARAM."""
    return isinstance(error, NotSupportedError) or (error.status or 0) // 1000 == 2
