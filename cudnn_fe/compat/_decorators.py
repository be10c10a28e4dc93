"""The peer's `graph`, `jit` and `graph_cache`."""

from __future__ import annotations

import contextlib
import functools
from typing import TYPE_CHECKING, Any

from cudnn_fe.compat._enums import data_type, heur_mode
from cudnn_fe.compat._pygraph import build_once, pygraph
from cudnn_fe.compat._tensor import state_of

if TYPE_CHECKING:
    from collections.abc import Callable, Hashable, Iterator

    Function = Callable[..., Any]


@contextlib.contextmanager
def graph(
    handle: int | None,
    name: str = "cudnn_graph",
    io_data_type: data_type = data_type.HALF,
    intermediate_data_type: data_type = data_type.FLOAT,
    compute_data_type: data_type = data_type.FLOAT,
    **options: Any,
) -> Iterator[tuple[pygraph, list[Any]]]:
    """Gives a new graph and an empty list. `options` are those of `pygraph`."""
    yield pygraph(name, io_data_type, intermediate_data_type, compute_data_type, handle, **options), []


def jit(heur_modes: list[heur_mode] | heur_mode = heur_mode.A, **kwargs: Any) -> Callable[[Function], Function]:
    """Make a function that returns (graph, tensors) return (built graph, uids)."""
    modes = [heur_modes] if isinstance(heur_modes, heur_mode) else list(heur_modes)

    def decorate(function: Function) -> Function:
        @functools.wraps(function)
        def built(*arguments: Any, **keywords: Any) -> tuple[pygraph, list[int]]:
            g, tensors = function(*arguments, **keywords)
            build_once(g, modes)
            return g, [state_of(tensor).core.get_uid() for tensor in tensors]

        return built

    return decorate


def graph_cache(key_fn: Callable[..., Hashable], maxsize: int = 256) -> Callable[[Function], Function]:
    """Remember a function's results by what `key_fn` gives for the same arguments. The oldest is dropped first."""

    def decorate(function: Function) -> Function:
        results: dict[Hashable, Any] = {}

        @functools.wraps(function)
        def cached(*arguments: Any, **keywords: Any) -> Any:
            key = key_fn(*arguments, **keywords)
            try:
                return results[key]
            except KeyError:
                pass
            result = results.setdefault(key, function(*arguments, **keywords))
            for old in list(results)[: max(len(results) - maxsize, 0)]:
                results.pop(old, None)
            return result

        return cached

    return decorate
