"""Adding nodes to an exported graph."""

from __future__ import annotations

from typing import Any

from torch._guards import detect_fake_mode
from torch.fx import Node, map_arg

from cudnn_fe.torch._nodes import example


def call_before(place: Node, operation: Any, *args: Any, **kwargs: Any) -> Node:
    """A new node, with an example of its result and the source line of `place`."""
    with place.graph.inserting_before(place):
        node = place.graph.call_function(operation, args, kwargs)
    with detect_fake_mode([example(place)]):  # type: ignore[union-attr]
        node.meta["val"] = operation(*map_arg(args, example), **map_arg(kwargs, example))
    node.meta["stack_trace"] = place.meta.get("stack_trace")
    return node
