"""Builds a graph of ours from the nodes of an exported one."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from operator import getitem
from typing import Any

import torch
from torch.fx import Node, map_arg

import cudnn_fe as fe
from cudnn_fe.torch._calls import Results
from cudnn_fe.torch._constants import SharedArrays
from cudnn_fe.torch._converters import CONVERTERS
from cudnn_fe.torch._converters.registry import TYPES, Context, Tensor
from cudnn_fe.torch._launching import Launch
from cudnn_fe.torch._nodes import arguments, example, is_call, is_dense, is_random, source_line

aten = torch.ops.aten
log = logging.getLogger("cudnn_fe")
_WRITES = (aten.index_copy, aten.index_put, aten.scatter, aten.slice_scatter, aten.select_scatter)


@dataclass
class Converted:
    graph: fe.Graph
    inputs: list[Tensor]
    outputs: list[Tensor]
    scalars: list[int]  # the outputs that have rank 0 in PyTorch
    float_cores: set[str]

    def launch(self, results: Results, options: dict[str, Any], written: Sequence[int] = ()) -> Launch:
        plan = self.compile(**options)
        if not plan.inputs:
            raise fe.NotSupportedError("the model's results depend on none of its inputs")
        places = {x: index for index, x in enumerate(self.inputs)}
        return Launch(plan, results, [places[x] for x in plan.inputs], self.scalars, written)

    def compile(self, **options: Any) -> fe.Plan:
        """A plan has one setting for TF32, so it is allowed only if PyTorch allows it for all that the graph has."""
        switches: dict[str, Any] = {"matmul": torch.backends.cuda.matmul, "conv": torch.backends.cudnn.conv}  # type: ignore[attr-defined]
        allow_tf32 = all(switches[kind].fp32_precision == "tf32" for kind in self.float_cores)
        if "matmul" in self.float_cores and not options.get("allow_tf32", allow_tf32):
            log.warning("FLOAT products without TF32 are slow; use HALF, or torch.set_float32_matmul_precision('high')")
        return self.graph.compile(None, self.outputs, **{"allow_tf32": allow_tf32, **options})


class Conversion:
    """Declare the inputs, add the nodes in order, and finish. `refused` has each node that could not be added."""

    def __init__(self, known: Mapping[Node, Any], device: int | fe.DeviceProfile, arrays: SharedArrays) -> None:
        self.g = fe.Graph(io_data_type=fe.DataType.FLOAT, device=device)
        self.refused: dict[Node, str] = {}
        self._context, self._values, self._device = Context(self.g, arrays, device), dict(known), device
        self._inputs: list[Tensor] = []
        self._states: list[tuple[Tensor, Node]] = []  # those that are replaced whole, and their new values

    def add_input(self, node: Node) -> None:
        like, name = example(node), node.meta.get("name", node.name)
        if problem := problem_with(like, self._device):
            raise fe.NotSupportedError(f"the input {name} cannot be taken: {problem}")
        self._values[node] = self.g.tensor(tuple(like.shape) or (1,), like.stride() or (1,), like.dtype, name=name)
        self._inputs.append(self._values[node])

    def add_state(self, node: Node, array: torch.Tensor, name: str, new: Node) -> None:
        state = self.g.state(torch.atleast_1d(array), name)
        if _is_written_in_place(node, new):
            self._values[node] = state
        else:
            self._values[node] = state.astype(state.dtype)  # a copy, which outlasts the write
            self._states.append((state, new))

    def add_nodes(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            if node.op != "call_function" or node in self._values:
                continue
            try:
                self._values[node] = self._converted(node)
            except (fe.NotSupportedError, fe.InvalidGraphError) as error:
                self.refused[node] = str(error)
                self._values[node] = self._stand_in(example(node))

    def finish(self, outputs: Sequence[Node]) -> Converted:
        if self.refused:
            raise fe.NotSupportedError(f"the model has operations that cannot be converted:\n{report(self.refused)}")
        tensors = [self._output(node) for node in outputs]
        for state, new in self._states:
            value = self._context.tensor(self._values[new])
            self.g.index_copy(state, 0, self.g.arange(state.shape[0]), value.astype(state.dtype))
        scalars = [index for index, node in enumerate(outputs) if not example(node).ndim]
        return Converted(self.g, self._inputs, tensors, scalars, self._context.float_cores)

    def _converted(self, node: Node) -> Any:
        c, converter = self._context, CONVERTERS.get(node.target)
        if converter is None:
            raise fe.NotSupportedError("it draws random numbers" if is_random(node) else "it has no converter")
        for x in (node, *node.all_input_nodes):
            if self._values.get(x) is None and (problem := problem_with(example(x), self._device)):
                raise fe.NotSupportedError(problem)
        c.node = node
        values = map_arg(arguments(node), self._values.__getitem__ if converter.takes_constants else self._tensor)
        result = converter.function(c, *values)
        if not isinstance(result, Tensor):
            return result
        if result.shape != (c.shape or (1,)):
            result = c.cast(result, c.dtype).reshape(c.shape)
        if not self._may_stay_wide(node):
            result = c.cast(result, c.dtype)
        return result

    def _tensor(self, node: Node) -> Any:
        value = self._values[node]
        return self._context.tensor(value) if isinstance(value, torch.Tensor) else value

    def _may_stay_wide(self, node: Node) -> bool:
        """Within an epilogue nothing is stored, so nothing need be rounded to 16 bits."""
        if len(node.users) != 1 or not example(node).is_floating_point() or not _computes(node):
            return False
        (reader,) = node.users
        is_epilogue = reader.target in CONVERTERS and CONVERTERS[reader.target].is_epilogue
        return is_epilogue and all(x is node or x in self._values for x in reader.all_input_nodes)

    def _stand_in(self, like: Any) -> Any:
        """In the place of a refused node's result, so that the nodes after it are tried too."""
        if isinstance(like, (tuple, list)):
            return [self._stand_in(x) for x in like]
        if like is None or problem_with(like, self._device):
            return None
        return self.g.tensor(tuple(like.shape) or (1,), data_type=like.dtype)

    def _output(self, node: Node) -> Tensor:
        like = example(node)
        if problem := problem_with(like, self._device):
            raise fe.NotSupportedError(f"a result cannot be given, since {problem}, at {source_line(node)}")
        x = self._context.tensor(self._values[node])
        stride = like.stride() if is_dense(like) else torch.empty(like.shape, device="meta").stride()
        return x.astype(like.dtype).set_stride(stride or (1,)).set_output(True)


def report(refused: Mapping[Node, str]) -> str:
    """A line for each operation, reason and source line."""
    causes = {x: reason for x, reason in refused.items() if x.target is not getitem or x.args[0] not in refused}
    lines = (
        f"  {getattr(x.target, '__name__', x.target)}: {reason}, at {source_line(x)}" for x, reason in causes.items()
    )
    return "\n".join(dict.fromkeys(lines))


def _computes(node: Node) -> bool:
    """Not a cast, whose rounding the model asks for."""
    return not is_call(node, aten._to_copy, aten.copy, torch.ops.prims.convert_element_type)


def problem_with(like: Any, device: int | fe.DeviceProfile) -> str | None:
    """Why no tensor of ours can be like this example."""
    if like is None or isinstance(like, (tuple, list)):
        return next(filter(None, (problem_with(x, device) for x in like or () if not _is_empty(x))), None)
    if not isinstance(like, torch.Tensor) or not all(isinstance(size, int) for size in like.shape):
        return "a number or a shape depends on the data"
    if isinstance(device, int) and like.device != torch.device("cuda", device):
        return f"a tensor is on {like.device}"
    if _is_empty(like):
        return "a tensor is empty"
    return None if like.dtype in TYPES else f"a tensor has the type {like.dtype}"


def _is_empty(like: Any) -> bool:
    return isinstance(like, torch.Tensor) and any(isinstance(size, int) and not size for size in like.shape)


def _is_written_in_place(state: Node, new: Node) -> bool:
    """Whether the new value comes from the old by writes alone, and nothing else reads what they overwrite."""
    while new is not state:
        if not is_call(new, *_WRITES) or not _writes_a_part(new):
            return False
        new = new.args[0]  # type: ignore[assignment]
        if len(new.users) != 1:
            return False
    return True


def _writes_a_part(write: Node) -> bool:
    """Whether its converter gives one `index_copy` or `scatter` of the tensor itself."""
    if is_call(write, aten.index_put):
        indices = [example(x) for x in arguments(write)[1] if x is not None]
        return len(indices) == 1 and indices[0].dtype is not torch.bool
    return not is_call(write, aten.slice_scatter) or example(write.args[1]).shape != example(write).shape
