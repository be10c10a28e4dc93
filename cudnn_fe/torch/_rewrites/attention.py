"""Finds attention that is written out as products and a softmax, and heads that are repeated for groups."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch.fx import Graph, Node

from cudnn_fe.torch._nodes import arguments, example, is_call
from cudnn_fe.torch._rewrites.editing import call_before

aten = torch.ops.aten
_SDPA = aten.scaled_dot_product_attention.default
_PRODUCTS = (aten.matmul, aten.bmm)
_RESHAPES = (aten.view.default, aten._unsafe_view, aten.unsqueeze, aten.squeeze)


def recognise_attention(graph: Graph) -> None:
    for softmax in graph.find_nodes(op="call_function", target=aten._softmax.default):
        weights, shape = softmax, example(softmax).shape
        if not all(isinstance(size, int) for size in shape):  # it depends on the data
            continue
        while len(weights.users) == 1 and _keeps_the_order(reader := next(iter(weights.users))):
            weights = reader
        if len(weights.users) != 1 or len(shape) < 3 or softmax.args[1] not in (-1, len(shape) - 1):
            continue
        (mixed,), steps = weights.users, _steps_from_product(softmax.args[0])
        if not steps or not is_call(mixed, *_PRODUCTS) or mixed.args[1] is weights:
            continue
        # The axes of batches and heads may be merged and split on the way. Masks are broadcast along some.
        masked, *others = {example(x).shape for x in steps if is_call(x, aten.add, aten.where)} or [shape]
        shapes = [masked, example(steps[0]).shape, example(weights).shape]
        if not others and all(len(x) > 2 and x[-2:] == shape[-2:] for x in shapes):
            _replace_by_attention(mixed, steps, masked)


def _replace_by_attention(mixed: Node, steps: list[Node], shape: torch.Size) -> None:
    """`shape` is that of the scores."""
    q, keys, v = (_before_widening(x, example(mixed).dtype) for x in (*steps[0].args, mixed.args[1]))
    if any(example(x).dtype is not example(mixed).dtype or example(x).ndim < 3 for x in (q, keys, v)):
        return
    batches = [example(x).shape[:-2] for x in (q, keys, v)]
    first, second, batch = example(steps[0]).shape[:-2], example(mixed.args[0]).shape[:-2], shape[:-2]
    is_plain = batches == [first, first, second]
    is_grouped = first == second == batch and batches == [batch, *[(*batch[:-1], 1)] * 2] and len(batch) <= 3
    if not is_plain and not is_grouped:
        return
    scale, bias = _scale_and_bias(steps, mixed)
    heads, groups = tuple(batch), tuple(batch if is_plain else batches[1])
    if not is_plain and len(batch) == 3:  # the groups and their members become one axis
        heads, groups = (batch[0], batch[1] * batch[2]), batch[:2]
        bias = bias and _with_one_axis_of_heads(bias, batch, mixed)
    q, keys, v = _with_batch(q, heads, mixed), _with_batch(keys, groups, mixed), _with_batch(v, groups, mixed)
    *axes, rows, columns = range(len(heads) + 2)
    k = call_before(mixed, aten.permute.default, keys, [*axes, columns, rows])
    # PyTorch's own attention is not asked for the example, since it may choose another layout.
    result = example(mixed)
    attention = call_before(mixed, aten.view.default, mixed, [*heads, *result.shape[-2:]])
    attention.target, attention.args = _SDPA, (q, k, v, bias)
    attention.kwargs = {"scale": scale, "enable_gqa": not is_plain}
    if heads != second:
        attention = call_before(mixed, aten.view.default, attention, list(result.shape))
    mixed.replace_all_uses_with(attention)


def _steps_from_product(node: Any, budget: int = 12) -> list[Node]:
    """The product of queries and keys, and then each reshape, scale, cast, bias or mask up to this node. Or nothing."""
    if not isinstance(node, Node) or len(node.users) != 1 or not budget:
        return []
    if not isinstance(example(node), torch.Tensor) or not example(node).is_floating_point():
        return []
    if is_call(node, *_PRODUCTS):
        return [node]
    sources: Any = ()
    if _keeps_the_order(node) or _factor(node):
        sources = node.args[:1]
    elif is_call(node, aten.add.Tensor) and arguments(node)[2] == 1 and len(node.all_input_nodes) == 2:
        sources = node.args[:2]
    elif is_call(node, aten.where.self):
        sources = [x for x, other in (node.args[1:], node.args[:0:-1]) if _is_minus_infinity(other)]
    for source in sources:
        steps = _steps_from_product(source, budget - 1)
        if steps and example(source).numel() == example(node).numel():
            return [*steps, node]
    return []


def _keeps_the_order(node: Node) -> bool:
    """Whether it has its source's real numbers in the same row-major order, as those that `einsum` adds have."""
    if is_call(node, aten.permute):
        shape, axes = example(node.args[0]).shape, arguments(node)[1]
        moved = [axis % len(shape) for axis in axes if shape[axis] > 1]
        return moved == sorted(moved)
    return is_call(node, *_RESHAPES, aten._to_copy, aten.clone) and example(node).is_floating_point()


def _before_widening(x: Any, dtype: torch.dtype) -> Node:
    """Attention sums in FLOAT anyway."""
    if is_call(x, aten.permute) and (source := _before_widening(x.args[0], dtype)) is not x.args[0]:
        return call_before(x, x.target, source, x.args[1])
    is_widened = is_call(x, aten._to_copy) and example(x).dtype is torch.float32
    return x.args[0] if is_widened and example(x.args[0]).dtype is dtype else x  # type: ignore[no-any-return]


def _with_batch(x: Node, batch: Sequence[int], place: Node) -> Node:
    shape = (*batch, *example(x).shape[-2:])
    if shape == example(x).shape:
        return x
    try:
        example(x).view(shape)
    except (RuntimeError, ValueError):
        x = call_before(place, aten.clone.default, x, memory_format=torch.contiguous_format)
    return call_before(place, aten.view.default, x, list(shape))


def _with_one_axis_of_heads(bias: Node, batch: Sequence[int], place: Node) -> Node:
    sequences, groups, members, *scores = (1,) * (5 - example(bias).ndim) + example(bias).shape
    groups, members = (1, 1) if groups == members == 1 else batch[1:]
    bias = call_before(place, aten.expand.default, bias, [sequences, groups, members, *scores])
    return _with_batch(bias, (sequences, groups * members), place)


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
    while is_call(expanded, aten.view, aten._unsafe_view, aten.clone):
        expanded = expanded.args[0]
    if len(shape) != 4 or not is_call(expanded, aten.expand) or example(expanded).ndim != 5:
        return None
    batch, heads, _, length, size = example(expanded).shape
    repeats_heads = example(expanded.args[0]).shape == (batch, heads, 1, length, size)
    if not repeats_heads or (shape[0], *shape[2:]) != (batch, length, size):
        return None
    return call_before(place, aten.squeeze.dim, expanded.args[0], 2)
