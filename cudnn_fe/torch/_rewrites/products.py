"""Merges the linear layers that read one tensor, such as the three projections of attention."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from typing import Any

import torch
from torch.fx import Graph, Node

from cudnn_fe.torch._nodes import arguments, example
from cudnn_fe.torch._rewrites.editing import call_before

aten = torch.ops.aten


def merge_products(graph: Graph, frozen: Collection[Node]) -> None:
    siblings: dict[Any, list[Node]] = defaultdict(list)
    for node in graph.find_nodes(op="call_function", target=aten.linear.default):
        x, weight, bias = arguments(node)
        has_weights = weight in frozen and (
            bias is None or (bias in frozen and example(bias).shape == example(weight).shape[:1])
        )
        # Each piece of the result must start at a multiple of 16 bytes.
        if has_weights and example(weight).ndim == 2 and len(example(weight)) % 8 == 0:
            siblings[x].append(node)
    for layers in siblings.values():
        if len(layers) > 1:
            _merge(sorted(layers))


def _merge(layers: list[Node]) -> None:
    first = layers[0]
    inputs, weights, biases = zip(*map(arguments, layers), strict=True)
    weight, bias = call_before(first, aten.cat.default, list(weights)), None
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
