"""An index of rank 0, as in `cache[position]`, is exported as a number that is read back. It can stay on the GPU."""

from __future__ import annotations

import torch
from torch.fx import Graph

from cudnn_fe.torch._nodes import arguments, example, is_call
from cudnn_fe.torch._rewrites.editing import call_before

aten = torch.ops.aten


def index_by_tensors(graph: Graph) -> None:
    for node in graph.find_nodes(op="call_function", target=aten.select.int):
        x, axis, number = arguments(node)
        if is_call(number, aten._local_scalar_dense) and not example(number.args[0]).ndim:
            indices = [*[None] * (axis % example(x).ndim), number.args[0]]
            node.replace_all_uses_with(call_before(node, aten.index.Tensor, x, indices))
