"""Removes the nodes that make no difference."""

from __future__ import annotations

from typing import Any

import torch
from torch.fx import Graph, Node

from cudnn_fe.torch._nodes import example, is_call, is_random, is_view

aten = torch.ops.aten
_ASSERTIONS = (aten._assert_tensor_metadata, aten._assert_async, aten._assert_scalar, aten.sym_constrain_range_for_size)
_COPIES = (aten.alias, aten.clone, aten._to_copy, aten.view, aten.expand, aten.slice, aten.permute)


def drop_unread(graph: Graph) -> None:
    """Assertions go too: the example has passed those of shapes, and a plan cannot raise an error for a value."""
    for node in reversed(graph.nodes):
        if node.op == "call_function" and not node.users and (is_call(node, *_ASSERTIONS) or not node.is_impure()):
            graph.erase_node(node)


def merge_permutations(graph: Graph) -> None:
    for node in graph.find_nodes(op="call_function", target=aten.permute.default):
        if is_call(first := node.args[0], aten.permute):
            node.args = first.args[0], [first.args[1][axis] for axis in node.args[1]]


def skip_copies(graph: Graph) -> None:
    """Within the graph, read the source of each operation that changes neither values nor layout."""
    for node in graph.nodes:
        if is_call(node, aten.copy):  # which reads nothing of its destination but the shape
            with graph.inserting_before(node):
                blank = graph.call_function(aten.empty_like.default, (node.args[0],))
            blank.meta = dict(node.meta)
            node.update_arg(0, blank)
        elif is_call(node, *_COPIES) and _form(node.args[0]) == _form(node) and not _is_returned(node):
            node.replace_all_uses_with(node.args[0])


def _form(node: Any) -> str:
    """As text, since a size that depends on the data cannot be compared."""
    x = example(node)
    return str((x.shape, x.stride(), x.dtype, x.device))


def merge_equal_nodes(graph: Graph) -> None:
    first: dict[str, Node] = {}
    for node in graph.nodes:
        if getattr(node.target, "namespace", None) == "aten" and not is_random(node) and not _is_returned(node):
            earlier = first.setdefault(repr((node.target, node.args, node.kwargs)), node)
            if earlier is not node:
                node.replace_all_uses_with(earlier)


def _is_returned(node: Node) -> bool:
    """Whether it or a view of it is a result, which must not come to share memory with anything else."""
    return any(x.op == "output" or (is_view(x) and _is_returned(x)) for x in node.users)
