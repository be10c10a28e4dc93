"""Values that depend only on weights and shapes. PyTorch computes them, once."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from operator import getitem
from typing import Any

import torch
from torch.fx import Graph, Node, map_arg

from cudnn_fe.torch._nodes import example, is_call, is_dense, is_random

aten = torch.ops.aten
ALIGNMENT = 16
_NEED_ONLY_A_SHAPE = (aten.empty_like, aten.full_like)


def fold(graph: Graph, weights: Mapping[Node, torch.Tensor]) -> dict[Node, Any]:
    """The value of each node that is known before any call, if a node that is not known reads it."""
    known: dict[Node, Any] = dict(weights)
    folded_readers = dict.fromkeys(graph.nodes, 0)
    for node in graph.nodes:
        if node.op != "call_function" or is_random(node):
            continue
        result = example(node)
        if isinstance(result, torch.Tensor) and isinstance(result.numel(), int) and not result.numel():
            known[node] = torch.empty(result.shape, dtype=result.dtype, device=result.device)
        elif is_call(node, *_NEED_ONLY_A_SHAPE) and isinstance(result.numel(), int):
            value = node.args[1] if is_call(node, aten.full_like) else 0
            known[node] = torch.full(result.shape, value, dtype=result.dtype, device=result.device)  # type: ignore[arg-type]
        elif _is_pure(node) and all(x in known for x in node.all_input_nodes):
            args, kwargs = map_arg((node.args, node.kwargs), known.__getitem__)
            with torch.no_grad():
                known[node] = node.target(*args, **kwargs)
            for x in node.all_input_nodes:
                folded_readers[x] += 1
                if folded_readers[x] == len(x.users):
                    del known[x]
    return known


def _is_pure(node: Node) -> bool:
    return node.target is getitem or getattr(node.target, "namespace", None) in ("aten", "prims")


def without_repeats(x: torch.Tensor) -> torch.Tensor:
    """With a size of 1 on each axis along which it is broadcast."""
    return x[tuple(slice(None) if step else slice(1) for step in x.stride())]


class SharedArrays:
    """One array for equal constants, so that the plans for several shapes share what was folded."""

    def __init__(self) -> None:
        self._arrays: dict[Hashable, torch.Tensor] = {}

    def array_for(self, x: torch.Tensor) -> torch.Tensor:
        if not is_dense(x) or x.data_ptr() % ALIGNMENT:
            x = x.clone()
        in_order = _bytes(x)
        sample = in_order[:: len(in_order) // 64 | 1]
        earlier = self._arrays.setdefault((x.shape, x.stride(), x.dtype, x.device, *sample.tolist()), x)
        return earlier if earlier.data_ptr() == x.data_ptr() or torch.equal(_bytes(earlier), in_order) else x


def _bytes(x: torch.Tensor) -> torch.Tensor:
    return x.as_strided((x.numel(),), (1,)).view(torch.uint8)
