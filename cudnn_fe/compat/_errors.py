"""The peer's exception types. Where its releases raise different ones for one fault, ours is each of them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import ParamSpec, TypeVar

import cudnn_fe as fe
from cudnn_fe._api.dialect import ArgumentTypeError

P = ParamSpec("P")
R = TypeVar("R")

cudnnGraphNotSupportedError = fe.NotSupportedError


class UsageError(fe.InvalidGraphError, RuntimeError):
    """Arguments that conflict, a bad index, uid or handle, or a step out of order."""


class RefusedError(fe.NotSupportedError, RuntimeError):
    """cuDNN refused a descriptor."""


class ProbeError(UsageError, fe.NotSupportedError):
    """Programs probe attention with any shapes, and ask for plans that they never got. They expect "not supported"."""


class DamagedError(fe.FileFormatError, RuntimeError):
    """A stored graph, plan, kernel cache or device's properties cannot be read."""


class AbsentError(fe.NotSupportedError, AttributeError):
    """A name of the peer that is not here. `hasattr` says no, and using it says why."""


_OWN_KERNELS = (
    "gdn",
    "gdp",
    "kda",
    "mamba2",
    "NSA",
    "Gemm",
    "gemm_",
    "GroupedGemm",
    "grouped_gemm",
    "frost",
    "engines",
)
_NO_GRAPH_OPERATIONS = ("gnn_", "b2b_causal_conv1d", "fft_causal_conv1d", "long_fft_causal_conv1d")


def own_kernels(what: str) -> AbsentError:
    return AbsentError(f"{what} is for nvidia-cudnn-frontend's own kernels, which cudnn_fe does not have")


def absent(owner: str, name: str) -> AttributeError:
    if name.startswith(_OWN_KERNELS):
        return own_kernels(name)
    if name.startswith(_NO_GRAPH_OPERATIONS):
        return AbsentError(f"{name} is a function of cuDNN's outside its graph API, which cudnn_fe does not offer")
    return AttributeError(f"{owner} has no attribute {name!r}")


def expect(value: object, kind: type[R], what: str) -> R:
    if not isinstance(value, kind):
        raise ArgumentTypeError(f"{what} must be a {kind.__name__}, not {type(value).__name__} {value!r:.60}")
    return value


def recast(error: fe.Error, kind: type[fe.Error]) -> fe.Error:
    result = kind(*error.args)
    result.status = error.status
    return result.with_traceback(error.__traceback__)


def translated(method: Callable[P, R]) -> Callable[P, R]:
    """Let a method of the lifecycle raise the peer's types."""

    @functools.wraps(method)
    def call(*arguments: P.args, **keywords: P.kwargs) -> R:
        try:
            return method(*arguments, **keywords)
        except fe.Error as error:
            if isinstance(error, (RuntimeError, TypeError)):
                raise
            if isinstance(error, fe.InvalidGraphError):
                raise recast(error, ProbeError if str(error).startswith(("sdpa", "call ")) else UsageError) from None
            if isinstance(error, fe.FileFormatError):
                raise recast(error, DamagedError) from None
            raise

    return call


@contextmanager
def refusals_as_runtime_errors() -> Iterator[None]:
    """For the steps in which the peer passes on cuDNN's refusal of a descriptor."""
    try:
        yield
    except fe.NotSupportedError as error:
        raise recast(error, RefusedError) from None
