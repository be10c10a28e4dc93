"""An exported module as one graph."""

from __future__ import annotations

from typing import Any

import cudnn_fe as fe
from cudnn_fe.torch._constants import SharedArrays, fold
from cudnn_fe.torch._conversion import Conversion
from cudnn_fe.torch._export import Exported
from cudnn_fe.torch._launching import Launch
from cudnn_fe.torch._rewrites import rewrite


class Whole:
    """Weights that the module writes become state, and the others are frozen. The new values of inputs are outputs."""

    def __init__(self, exported: Exported, device: int | fe.DeviceProfile, arrays: SharedArrays) -> None:
        frozen = {x: array for x, array in exported.weights.items() if x not in exported.mutated}
        rewrite(exported.graph, frozen)
        conversion = Conversion(fold(exported.graph, frozen), device, arrays)
        count = len(exported.outputs) - len(exported.mutated)
        outputs, self._results, self._written = exported.outputs[:count], exported.results, []
        if not exported.outputs:
            raise fe.NotSupportedError("the model returns no tensor, and writes none")
        for node in exported.inputs:
            conversion.add_input(node)
        for (node, name), new in zip(exported.mutated.items(), exported.outputs[count:], strict=True):
            if node in exported.weights:
                conversion.add_state(node, exported.weights[node], name, new)
            else:
                self._written.append(exported.inputs.index(node))
                outputs.append(new)
        conversion.add_nodes(exported.graph.nodes)
        self.converted = conversion.finish(outputs)

    def launch(self, options: dict[str, Any]) -> Launch:
        return self.converted.launch(self._results, options, self._written)
