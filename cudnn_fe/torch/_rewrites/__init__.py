"""Passes that give an exported graph the form that runs best, however the model was written."""

from __future__ import annotations

from collections.abc import Mapping

import torch
from torch.fx import Graph, Node

from cudnn_fe.torch._rewrites.activations import recognise_activations
from cudnn_fe.torch._rewrites.attention import recognise_attention, recognise_grouped_heads
from cudnn_fe.torch._rewrites.positions import index_by_tensors
from cudnn_fe.torch._rewrites.products import merge_products
from cudnn_fe.torch._rewrites.tidying import drop_unread, merge_equal_nodes, merge_permutations, skip_copies

_CHANGES = (
    index_by_tensors,
    merge_permutations,
    skip_copies,
    merge_equal_nodes,
    recognise_activations,
    recognise_attention,
    merge_permutations,
    skip_copies,
    recognise_grouped_heads,
)


def rewrite(graph: Graph, frozen: Mapping[Node, torch.Tensor]) -> None:
    for change in _CHANGES:
        drop_unread(graph)
        change(graph)
    merge_products(graph, frozen)
    merge_equal_nodes(graph)
    drop_unread(graph)
