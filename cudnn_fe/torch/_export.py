"""A module as a graph of ATen operations without side effects, by `torch.export`."""

from __future__ import annotations

import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch._decomp import get_decompositions
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

import cudnn_fe as fe
from cudnn_fe.torch._calls import BUILDING, PLAIN, Results, tensors_in, with_tensors
from cudnn_fe.torch._converters import CONVERTERS
from cudnn_fe.torch._nodes import source_line_in

aten = torch.ops.aten
# PyTorch has these decompositions, but does not use them by default.
_ALSO_DECOMPOSED = [
    aten._adaptive_avg_pool2d,
    aten._native_batch_norm_legit,
    aten.narrow_copy,
    aten.reflection_pad1d,
    aten.reflection_pad2d,
    aten.replication_pad1d,
    aten.replication_pad2d,
    aten.upsample_bicubic2d,
    aten.upsample_bilinear2d,
    aten.upsample_linear1d,
    aten.upsample_nearest1d,
    aten.upsample_nearest2d,
    aten.upsample_nearest3d,
]


@dataclass
class Exported:
    """The graph's output lists the results, and then the new value of each of `mutated`."""

    graph: Graph
    inputs: list[Node]
    weights: dict[Node, torch.Tensor]  # parameters, buffers and other tensors that the module holds
    mutated: dict[Node, str]  # inputs and weights, with their names
    results: Results

    @property
    def outputs(self) -> list[Node]:
        return list(self.graph.output_node().args[0])  # type: ignore[arg-type]


class _Flat(torch.nn.Module):
    """Takes and returns only tensors, so that export need not know the model's containers."""

    def __init__(self, model: torch.nn.Module, arguments: Callable[[Sequence[torch.Tensor]], Any]) -> None:
        super().__init__()
        self.model, seen = model, []

        def call(tensors: Sequence[torch.Tensor]) -> list[Any]:
            args, kwargs = arguments(tensors)
            returned = self.model(*args, **kwargs)
            seen.append(Results.of(returned))
            return tensors_in(returned)

        self.call = call
        self.results: Callable[[], Results] = lambda: seen[-1]

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return tuple(self.call(tensors))


def export(model: torch.nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Exported:
    flat = _Flat(model, lambda tensors: with_tensors((args, kwargs), tensors))
    with BUILDING, _with_one_tf32_switch(), torch.inference_mode(False), torch.no_grad():
        examples = [_example_for(x) for x in tensors_in((args, kwargs))]
        try:
            program = torch.export.export(flat, tuple(examples), strict=False).run_decompositions(_decompositions())
        except Exception as error:
            line = source_line_in("".join(traceback.format_tb(error.__traceback__)))
            cause = str(error).partition("\n")[0].rstrip(".")
            if isinstance(error, GuardOnDataDependentSymNode):
                cause = "a branch or a shape depends on the data"
            raise fe.NotSupportedError(f"torch.export cannot trace the model: {cause}, at {line}") from error
    for leaf in flat.results().leaves:
        if leaf is not ... and not isinstance(leaf, PLAIN):
            kind = type(leaf).__name__
            remedy = "; for a model of transformers, pass use_cache=False" * kind.endswith("Cache")
            raise fe.NotSupportedError(
                f"the model returns a {kind}, which is no tensor, number or container of them{remedy}"
            )
    exported = _described(program, flat.results())
    for node, name in zip(exported.inputs, _names(args, kwargs), strict=True):
        node.meta["name"] = name
    return exported


def _names(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Iterator[str]:
    """Of each tensor among the arguments."""
    for group, values in (("args", dict(enumerate(args))), ("kwargs", kwargs)):
        for key, value in values.items():
            own = [""] if isinstance(value, torch.Tensor) else (f", tensor {n}" for n in range(len(tensors_in(value))))
            yield from (f"{group}[{key}]{suffix}" for suffix in own)


@contextmanager
def _with_one_tf32_switch() -> Iterator[None]:
    """Export reads the old switch for cuDNN, which raises once a program has set the newer ones."""
    cudnn: Any = torch.backends.cudnn
    conv, rnn = cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision
    cudnn.allow_tf32 = conv == "tf32"
    try:
        yield
    finally:
        cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision = conv, rnn


def _example_for(x: torch.Tensor) -> torch.Tensor:
    """Export would take a tensor that is passed twice for one input. A weight is too large to make again."""
    if isinstance(x, torch.nn.Parameter):
        return x.detach()
    return torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device=x.device)


def _decompositions() -> dict[Any, Any]:
    """All that has no converter is decomposed."""
    table = torch.export.default_decompositions().materialize() | get_decompositions(_ALSO_DECOMPOSED)
    table[aten.var_mean.correction] = _variance_and_mean
    return {operation: function for operation, function in table.items() if operation not in CONVERTERS}


def _variance_and_mean(x: torch.Tensor, dim: Any = None, *, correction: Any = None, keepdim: bool = False) -> Any:
    return aten.var.correction(x, dim, correction=correction, keepdim=keepdim), x.mean(dim, keepdim)


def _described(program: torch.export.ExportedProgram, results: Results) -> Exported:
    graph, signature, held = program.graph, program.graph_signature, {**program.state_dict, **program.constants}
    exported, by_target = Exported(graph, [], {}, {}, results), {}
    for node, source in zip(graph.find_nodes(op="placeholder"), signature.input_specs, strict=True):
        by_target[source.target or node.name] = node
        if source.kind is InputKind.USER_INPUT:
            exported.inputs.append(node)
        elif isinstance(weight := held.get(source.target or ""), torch.Tensor):
            exported.weights[node] = weight.detach()
        else:
            raise fe.NotSupportedError(f"the model has a side effect or an object that is no tensor: {node.name}")
    returned, updates = [], []
    for node, use in zip(exported.outputs, signature.output_specs, strict=True):
        if use.kind is OutputKind.USER_OUTPUT:
            returned.append(node)
        else:
            exported.mutated[by_target[str(use.target)]] = str(use.target).removeprefix("model.")
            updates.append(node)
    graph.output_node().args = ((*returned, *updates),)
    return exported
