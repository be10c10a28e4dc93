"""Values that depend only on weights and shapes. PyTorch computes them, once."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from operator import getitem
from typing import Any

import torch
from torch.fx import Graph, Node, map_arg

from cudnn_fe.torch._nodes import example, is_call, is_dense, is_random
from cudnn_fe.torch._rewrites.tidying import drop_unread

aten = torch.ops.aten
ALIGNMENT = 16
_FEW_WEIGHTS = 4096


def fold(graph: Graph, weights: Mapping[Node, torch.Tensor]) -> dict[Node, Any]:
    """Turns each node that is known before any call into an attribute. Returns the values of those that are read."""
    known: dict[Node, Any] = dict(weights)
    for node in graph.nodes:
        if node.op != "call_function" or (value := _value(node, known)) is None:
            continue
        operands, known[node] = node.all_input_nodes, value
        node.op, node.target, node.args, node.kwargs = "get_attr", node.name, (), {}
        for x in operands:
            if not x.users:
                known.pop(x, None)
    drop_unread(graph)
    return known


def _value(node: Node, known: Mapping[Node, Any]) -> Any:
    like = example(node)
    if isinstance(like, torch.Tensor) and isinstance(like.numel(), int):
        if not like.numel() or is_call(node, aten.empty_like):
            return torch.zeros((), dtype=like.dtype, device=like.device).expand(like.shape)
        if is_call(node, aten.full_like) and not isinstance(node.args[1], Node):
            return torch.full(like.shape, node.args[1], dtype=like.dtype, device=like.device)  # type: ignore[arg-type]
    is_pure = node.target is getitem or getattr(node.target, "namespace", None) in ("aten", "prims")
    if not is_pure or is_random(node) or not all(x in known for x in node.all_input_nodes) or _widens_weights(node):
        return None
    args, kwargs = map_arg((node.args, node.kwargs), known.__getitem__)
    with torch.no_grad():
        return node.target(*args, **kwargs)  # type: ignore[operator]


def _widens_weights(node: Node) -> bool:
    """Weights of 8 bits stay so, since half the bytes are read in half the time."""
    if not is_call(node, aten._to_copy, aten.mul) or not example(node).is_floating_point():
        return False
    narrow = [x for x in map(example, node.all_input_nodes) if x.itemsize == 1 and x.dtype is not torch.bool]
    return example(node).itemsize > 1 and any(x.numel() > _FEW_WEIGHTS for x in narrow)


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
