"""Finds attention that is written out as products and a softmax, and heads that are repeated for groups."""

from __future__ import annotations

from itertools import pairwise
from typing import Any

import torch
from torch.fx import Graph, Node

from cudnn_fe.torch._nodes import arguments, example, is_call
from cudnn_fe.torch._rewrites.editing import call_before

aten = torch.ops.aten
_SDPA = aten.scaled_dot_product_attention.default
_PRODUCTS = (aten.matmul, aten.bmm)


def recognise_attention(graph: Graph) -> None:
    for softmax in graph.find_nodes(op="call_function", target=aten._softmax.default):
        weights, shape = softmax, example(softmax).shape
        while len(weights.users) == 1 and is_call(reader := next(iter(weights.users)), aten._to_copy, aten.clone):
            weights = reader
        if len(weights.users) != 1 or len(shape) < 3 or softmax.args[1] not in (-1, len(shape) - 1):
            continue
        (mixed,), steps = weights.users, _steps_from_product(softmax.args[0], shape)
        if not steps or not is_call(mixed, *_PRODUCTS) or mixed.args[1] is weights:
            continue
        q, keys, v = *steps[0].args, mixed.args[1]
        operands = [example(x) for x in (q, keys, v)]
        if all(x.shape[:-2] == shape[:-2] and x.dtype is example(mixed).dtype for x in operands):
            scale, bias = _scale_and_bias(steps, mixed)
            *batch, rows, columns = range(len(shape))
            k = call_before(mixed, aten.permute.default, keys, [*batch, columns, rows])
            # PyTorch's own attention is not asked for the example, since it may choose another layout.
            mixed.target, mixed.args, mixed.kwargs = _SDPA, (q, k, v, bias), {"scale": scale}


def _steps_from_product(node: Any, shape: torch.Size, budget: int = 8) -> list[Node]:
    """The product of queries and keys, and then each scale, cast, bias or mask up to this node. Or nothing."""
    if not isinstance(node, Node) or len(node.users) != 1 or not budget:
        return []
    if getattr(example(node), "shape", None) != shape or not example(node).is_floating_point():
        return []
    if is_call(node, *_PRODUCTS):
        return [node]
    sources: Any = ()
    if is_call(node, aten._to_copy, aten.clone) or _factor(node):
        sources = node.args[:1]
    elif is_call(node, aten.add.Tensor) and arguments(node)[2] == 1 and len(node.all_input_nodes) == 2:
        sources = node.args[:2]
    elif is_call(node, aten.where.self):
        sources = [x for x, other in (node.args[1:], node.args[:0:-1]) if _is_minus_infinity(other)]
    for source in sources:
        if steps := _steps_from_product(source, shape, budget - 1):
            return [*steps, node]
    return []


def _factor(node: Node) -> float | None:
    if is_call(node, aten.mul, aten.div.Tensor, aten.div.Scalar) and (number := _number(node.args[1])) and number > 0:
        return number if is_call(node, aten.mul) else 1 / number
    return None


def _number(x: Any) -> float | None:
    if is_call(x, aten.scalar_tensor):
        x = x.args[0]
    elif is_call(x, aten.full) and not x.args[0]:
        x = x.args[1]
    return x if isinstance(x, (int, float)) else None


def _is_minus_infinity(x: Any) -> bool:
    """A finite value in the place of a score is no bias, since a row that has only those weighs all keys alike."""
    return _number(x) == -torch.inf


def _scale_and_bias(steps: list[Node], place: Node) -> tuple[float, Node | None]:
    scale, bias = 1.0, None
    for scores, step in pairwise(steps):
        if factor := _factor(step):
            scale, bias = scale * factor, bias and call_before(place, aten.mul.Tensor, bias, factor)
        elif is_call(step, aten.add):
            (term,) = (x for x in step.all_input_nodes if x is not scores)
            if example(term).dtype is not example(step).dtype:
                term = call_before(place, aten._to_copy.default, term, dtype=example(step).dtype)
            bias = call_before(place, aten.add.Tensor, bias, term) if bias else term
        elif is_call(step, aten.where):
            like = example(place)
            kept = bias or call_before(place, aten.scalar_tensor.default, 0, dtype=like.dtype, device=like.device)
            bias = call_before(place, aten.where.self, *(kept if x is scores else x for x in step.args))
    return scale, bias


def recognise_grouped_heads(graph: Graph) -> None:
    for node in graph.find_nodes(op="call_function", target=_SDPA):
        k, v = (_before_repeating(x, node) for x in node.args[1:3])
        if k and v and example(k).shape[1] == example(v).shape[1]:
            q, _, _, mask, dropout, is_causal, scale, _ = arguments(node)
            node.args, node.kwargs = (q, k, v, mask, dropout, is_causal), {"scale": scale, "enable_gqa": True}


def _before_repeating(x: Any, place: Node) -> Node | None:
    """The heads (B, H, S, D) of which x is (B, H, 1, S, D), expanded and flattened."""
    shape, expanded = example(x).shape, x
    while is_call(expanded, aten.view, aten._unsafe_view, aten.clone) or _undoes_a_permutation(expanded):
        expanded = expanded.args[0].args[0] if is_call(expanded, aten.permute) else expanded.args[0]
    if len(shape) != 4 or not is_call(expanded, aten.expand) or example(expanded).ndim != 5:
        return None
    batch, heads, _, length, size = example(expanded).shape
    repeats_heads = example(expanded.args[0]).shape == (batch, heads, 1, length, size)
    if not repeats_heads or (shape[0], *shape[2:]) != (batch, length, size):
        return None
    return call_before(place, aten.squeeze.dim, expanded.args[0], 2)


def _undoes_a_permutation(node: Any) -> bool:
    if not is_call(node, aten.permute) or not is_call(node.args[0], aten.permute):
        return False
    first, second = node.args[0].args[1], node.args[1]
    return [first[axis] % len(first) for axis in second] == list(range(len(first)))
