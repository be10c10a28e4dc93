"""Finds activations that are written out. They are known by their values, so every spelling is found."""

from __future__ import annotations

from typing import Any

import torch
from torch.fx import Graph, Node, map_arg

from cudnn_fe.torch._nodes import example, is_call
from cudnn_fe.torch._rewrites.editing import call_before

aten = torch.ops.aten
_CURVES = (aten.erf, aten.sigmoid, aten.tanh)
# Formulas of these are smooth, so two that agree at many points agree between them.
_SMOOTH = (*_CURVES, aten.add, aten.sub, aten.mul, aten.neg, aten.div.Tensor, aten.pow.Tensor_Scalar)
_ACTIVATIONS: list[tuple[Any, dict[str, str]]] = [
    (aten.gelu.default, {}),
    (aten.gelu.default, {"approximate": "tanh"}),
    (aten.silu.default, {}),
]
_LONGEST_FORMULA = 16


def recognise_activations(graph: Graph) -> None:
    far = torch.logspace(1, 4, 16, dtype=torch.float64, device="cpu")
    points = torch.cat([-far, torch.linspace(-8, 8, 161, dtype=torch.float64, device="cpu"), far])
    formulas: dict[Node, tuple[Node, list[Node]]] = {}  # the one tensor that a node is a function of, and the steps
    for node in graph.nodes:
        if not is_call(node, *_SMOOTH) or not _is_like_its_operands(node):
            continue
        origins: list[tuple[Node, list[Node]]] = [formulas.get(x, (x, [])) for x in node.all_input_nodes]
        steps = [*dict.fromkeys(step for _, own in origins for step in own), node]
        if len({x for x, _ in origins}) > 1 or len(steps) > _LONGEST_FORMULA:
            continue
        x = origins[0][0]
        formulas[node] = x, steps
        if len(steps) > 1 and any(is_call(step, *_CURVES) for step in steps):
            values = _evaluated(steps, {x: points})
            for operation, options in _ACTIVATIONS:
                if torch.allclose(values, operation(points, **options), rtol=1e-6, atol=1e-6):
                    node.replace_all_uses_with(call_before(node, operation, x, **options))


def _is_like_its_operands(node: Node) -> bool:
    y, operands = example(node), map(example, node.all_input_nodes)
    return (
        isinstance(y, torch.Tensor)
        and y.is_floating_point()
        and all(getattr(x, "dtype", None) is y.dtype for x in operands)
    )


def _evaluated(steps: list[Node], values: dict[Node, torch.Tensor]) -> torch.Tensor:
    for step in steps:
        values[step] = step.target(*map_arg(step.args, values.__getitem__), **step.kwargs)  # type: ignore[operator]
    return values[steps[-1]]
