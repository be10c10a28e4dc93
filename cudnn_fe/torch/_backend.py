"""`torch.compile(model, backend="cudnn_fe")`. Weights are inputs here, so a plan stays right when they change."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Interpreter, Node

import cudnn_fe as fe
from cudnn_fe.torch._calls import Variants
from cudnn_fe.torch._conversion import log, report
from cudnn_fe.torch._export import export
from cudnn_fe.torch._partition import Partition

Runner = Callable[..., Any]


def backend(module: GraphModule, examples: Sequence[Any], *, options: Mapping[str, Any] | None = None) -> Runner:
    """Plans are built at the first call with each set of sizes. `options` are `Graph.compile`'s."""
    varying = [index for index, node in enumerate(module.graph.find_nodes(op="placeholder")) if _varies(node)]
    runners: Variants[Runner] = Variants()

    def run(*args: Any) -> Any:
        key = tuple([_sizes(args[index]) for index in varying])
        return (runners.get(key) or runners.add(key, lambda: _runner(module, args, dict(options or {}))))(*args)

    return run


def _varies(node: Node) -> bool:
    """Dynamo's guards hold all the others to their examples."""
    x = node.meta.get("example_value")
    return not isinstance(x, torch.Tensor) or not all(isinstance(size, int) for size in (*x.shape, *x.stride()))


def _sizes(x: Any) -> Hashable:
    return (x.shape, x.stride()) if isinstance(x, torch.Tensor) else x


def _runner(module: GraphModule, args: tuple[Any, ...], options: dict[str, Any]) -> Runner:
    try:
        return _with_plans(module, args, options)
    except fe.NotSupportedError as error:
        log.warning("PyTorch runs a whole graph, since %s", error)
        return module.forward


def _with_plans(module: GraphModule, args: tuple[Any, ...], options: dict[str, Any]) -> Runner:
    places = [index for index, x in enumerate(args) if isinstance(x, torch.Tensor)]
    tensors = [args[index] for index in places]
    switches_gradients = any(x.target is torch._C._set_grad_enabled for x in module.graph.nodes)
    if (torch.is_grad_enabled() or switches_gradients) and any(x.requires_grad for x in tensors):
        raise fe.NotSupportedError("it needs gradients; use torch.no_grad() or torch.inference_mode()")
    if any(type(x) not in (torch.Tensor, torch.nn.Parameter) or x.layout is not torch.strided for x in tensors):
        raise fe.NotSupportedError("an input is sparse, or a subclass of Tensor")
    device = options.pop("device", next((x.device.index for x in tensors if x.is_cuda), None))
    if device is None:
        raise fe.NotSupportedError("none of its inputs is on a GPU")

    exported = export(_WithSourceLines(module), args, {})
    partition = Partition(exported, device)
    if partition.refused:
        log.warning("PyTorch runs these operations:\n%s", report(partition.refused))
    forward, results = partition.compile(options), exported.results
    written = [places[exported.inputs.index(x)] for x in exported.mutated]
    others = [index for index in places if not isinstance(args[index], torch.nn.Parameter) or index in written]

    def run(*args: Any) -> Any:
        if written and _shares_memory([args[index] for index in written], [args[index] for index in others]):
            return module.forward(*args)  # only PyTorch lets one input see a write to another
        outputs = forward(*(args if len(places) == len(args) else [args[index] for index in places]))
        if written:
            torch._foreach_copy_([args[index] for index in written], outputs[-len(written) :])
        return results.filled(outputs)

    return run


def _shares_memory(written: list[torch.Tensor], tensors: list[torch.Tensor]) -> bool:
    addresses = {x.untyped_storage().data_ptr() for x in written}
    return sum(x.untyped_storage().data_ptr() in addresses for x in tensors) > len(addresses)


class _WithSourceLines(torch.nn.Module):
    """Run node by node, a captured graph passes the model's source lines on to the export."""

    def __init__(self, module: GraphModule) -> None:
        super().__init__()
        self.module = module

    def forward(self, *args: Any) -> Any:
        with torch.fx.traceback.preserve_node_meta():
            return Interpreter(self.module).run(*args)
