"""The arguments and results of a module's call, as flat lists of tensors."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, TypeVar

import torch
from torch.utils import _pytree as pytree

import cudnn_fe as fe

PLAIN = (type(None), bool, int, float, str)
MOST_VARIANTS = 256
BUILDING = threading.RLock()  # export puts stand-ins in the place of a module's weights, and has global state
_T = TypeVar("_T")


class Results(NamedTuple):
    """What a module returns, with `...` for each tensor among the leaves."""

    structure: pytree.TreeSpec
    leaves: list[Any]

    @classmethod
    def of(cls, returned: Any) -> Results:
        leaves, structure = pytree.tree_flatten(returned)
        return cls(structure, [... if isinstance(x, torch.Tensor) else x for x in leaves])

    def filled(self, tensors: Sequence[Any]) -> Any:
        remaining = iter(tensors)
        return self.structure.unflatten([next(remaining) if x is ... else x for x in self.leaves])


class Variants(dict[Hashable, _T]):
    """What was built for each kind of arguments. The oldest make room, since every plan holds GPU memory."""

    def add(self, key: Hashable, build: Callable[[], _T]) -> _T:
        with BUILDING:
            if key not in self:
                self[key] = build()
                if len(self) > MOST_VARIANTS:
                    del self[next(iter(self))]
            return self[key]


def tensors_in(tree: Any) -> list[torch.Tensor]:
    return [x for x in pytree.tree_leaves(tree) if isinstance(x, torch.Tensor)]


def with_tensors(tree: Any, tensors: Sequence[torch.Tensor]) -> Any:
    remaining = iter(tensors)
    return pytree.tree_map_only(torch.Tensor, lambda _: next(remaining), tree)


def signature(value: Any, tensors: list[torch.Tensor]) -> Hashable:
    """All of an argument that a plan is made for. Its tensors are appended, in the order of `tensors_in`."""
    if isinstance(value, torch.Tensor):
        if value.requires_grad and torch.is_grad_enabled():
            raise fe.NotSupportedError("an input requires a gradient, but plans only infer; use torch.no_grad()")
        tensors.append(value)
        return value.shape, value.stride(), value.dtype
    kind = type(value)
    if kind is tuple or kind is list:
        return tuple([signature(x, tensors) for x in value])
    if kind is dict:
        return tuple([(name, signature(x, tensors)) for name, x in value.items()])
    if isinstance(value, PLAIN):
        return repr(value)  # which tells 1 from 1.0 and True
    leaves, structure = pytree.tree_flatten(value)
    if structure.is_leaf():
        raise fe.BindingError(f"an argument is a {kind.__name__}, which is no tensor, number or container of them")
    return str(structure), signature(leaves, tensors)
