"""What the nodes of an exported graph say of themselves."""

from __future__ import annotations

import re
from operator import getitem
from pathlib import Path
from typing import Any

import torch
from torch.fx import Node

_NOT_THE_MODEL = (str(Path(torch.__file__).parent) + "/", str(Path(__file__).parent) + "/")


def example(node: Any) -> Any:
    """A tensor without values that has the node's shape, strides and type, or a sequence of them."""
    return node.meta.get("val") if isinstance(node, Node) else node


def arguments(node: Node) -> list[Any]:
    """In the order of the operation's schema, with keywords and defaults filled in."""
    if not isinstance(node.target, torch._ops.OpOverload):
        return list(node.args)
    rest = node.target._schema.arguments[len(node.args) :]
    return [*node.args, *(node.kwargs.get(x.name, x.default_value) for x in rest)]


def is_call(node: Any, *operations: Any) -> bool:
    """Whether it calls one of these overloads, or any overload of one of these operations."""
    if not isinstance(node, Node):
        return False
    return node.target in operations or getattr(node.target, "overloadpacket", None) in operations


def is_view(node: Node) -> bool:
    if node.target is getitem:
        return is_view(node.args[0])  # type: ignore[arg-type]
    return bool(getattr(node.target, "is_view", False))


def is_random(node: Node) -> bool:
    if is_call(node, torch.ops.aten.scaled_dot_product_attention):
        return bool(arguments(node)[4])
    return torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())


def source_line(node: Node) -> str:
    return source_line_in(node.meta.get("stack_trace") or "")


def source_line_in(trace: str) -> str:
    """The innermost line of the model's own code."""
    frames = re.findall(r'File "([^<].*)", line (\d+).*\n\s*(.*)', trace)
    own = [frame for frame in frames if not frame[0].startswith(_NOT_THE_MODEL)] or frames
    return "{}:{}: {}".format(*own[-1]) if own else "an unknown line"


def is_dense(x: torch.Tensor) -> bool:
    """Whether its elements fill their memory, each once."""
    return x.permute(sorted(range(x.ndim), key=x.stride, reverse=True)).is_contiguous()
