"""An exported module as one graph."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import Node

import cudnn_fe as fe
from cudnn_fe.torch._constants import SharedArrays, fold
from cudnn_fe.torch._conversion import Conversion, Converted
from cudnn_fe.torch._export import Exported
from cudnn_fe.torch._launching import Launch
from cudnn_fe.torch._nodes import example
from cudnn_fe.torch._rewrites import rewrite


class Whole:
    """Rewrites and folds the exported graph, and adds all that it can of it to `conversion`."""

    def __init__(
        self, exported: Exported, inputs: Sequence[torch.Tensor], device: int | fe.DeviceProfile,
        arrays: SharedArrays, changing: Sequence[torch.Tensor] = (),
    ) -> None:  # fmt: skip
        """The weights that have the addresses of `changing` are read at each call, and the others are frozen."""
        addresses, weights = {x.data_ptr() for x in changing}, exported.weights
        frozen = {x: array for x, array in weights.items() if x not in exported.mutated and array.data_ptr() not in addresses}
        rewrite(exported.graph, frozen)
        self.exported, self.known = exported, fold(exported.graph, frozen)
        self.conversion = Conversion(self.known, device, arrays)
        count = len(exported.outputs) - len(exported.mutated)
        self.updates: dict[Node, Node] = dict(zip(exported.mutated, exported.outputs[count:], strict=True))
        self._outputs = exported.outputs[:count] + [new for x, new in self.updates.items() if x not in weights]
        for node, tensor in zip(exported.inputs, inputs, strict=True):
            self.conversion.add_input(node, tensor)
        for node, array in weights.items():
            if node in self.updates:
                self.conversion.add_state(node, array, exported.mutated[node], self.updates[node])
            elif node not in frozen and node.users:
                self.conversion.add_weight(node, array)
        self.conversion.add_nodes(exported.graph.nodes)

    def finish(self) -> Converted:
        return self.conversion.finish(self._outputs)

    def compile(self, options: dict[str, Any]) -> Launch:
        inputs = self.exported.inputs
        scalars = [index for index, node in enumerate(self._outputs) if not example(node).ndim]
        written = [inputs.index(x) for x in self.updates if x in inputs]
        return Launch(self.finish().compile(**options), self.exported.results, scalars, written)
