"""Merges the linear layers that read one tensor, such as the three projections of attention."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Hashable, Sequence
from typing import Any

import torch
from torch.fx import Graph, Node

from cudnn_fe.torch._nodes import arguments, example, is_call
from cudnn_fe.torch._rewrites.editing import call_before

aten = torch.ops.aten


def merge_products(graph: Graph, frozen: Collection[Node]) -> None:
    siblings: dict[Any, list[Node]] = defaultdict(list)
    for node in graph.find_nodes(op="call_function", target=aten.linear.default):
        x, weight, bias = arguments(node)
        has_own_bias = bias is None or (bias in frozen and example(bias).shape == example(weight).shape[:1])
        formula, rows = _formula(weight, frozen), len(example(weight))
        if formula and has_own_bias and rows % 8 == 0:  # each piece of the result must start at a multiple of 16 bytes
            siblings[x, formula].append(node)
    for layers in siblings.values():
        if len(layers) > 1:
            _merge(sorted(layers))


def _formula(weight: Node, frozen: Collection[Node]) -> Hashable:
    """How a matrix is made from frozen ones with as many rows, by casts and scales. None if it is not."""
    like = example(weight)
    if weight in frozen:
        return (like.shape[1], like.dtype) if like.ndim == 2 else None
    if not is_call(weight, aten._to_copy.default, aten.mul.Tensor) or not all(isinstance(x, Node) for x in weight.args):
        return None
    operands = [_formula(x, frozen) if example(x).shape[:1] == like.shape[:1] else None for x in weight.args]  # type: ignore[arg-type]
    return (weight.target, like.dtype, *operands) if all(operands) else None


def _stacked(weights: Sequence[Any], place: Node) -> Node:
    if weights[0].op == "placeholder":
        return call_before(place, aten.cat.default, list(weights))
    operands = [_stacked(alike, place) for alike in zip(*(x.args for x in weights), strict=True)]
    return call_before(place, weights[0].target, *operands, **weights[0].kwargs)


def _merge(layers: list[Node]) -> None:
    first = layers[0]
    inputs, weights, biases = zip(*map(arguments, layers), strict=True)
    weight, bias = _stacked(weights, first), None
    if any(biases):
        like = {"dtype": example(first).dtype, "device": example(first).device}
        sizes = [[len(example(x))] for x in weights]
        filled = [
            x or call_before(first, aten.full.default, size, 0, **like) for x, size in zip(biases, sizes, strict=True)
        ]
        bias = call_before(first, aten.cat.default, filled)
    merged, start = call_before(first, aten.linear.default, inputs[0], weight, bias), 0
    for layer in layers:  # each keeps its example, so a reader that PyTorch runs gets the layout that it expects
        end = start + example(layer).shape[-1]
        layer.target, layer.args, layer.kwargs = aten.slice_copy.Tensor, (merged, -1, start, end), {}
        start = end
