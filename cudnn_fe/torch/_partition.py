"""An exported graph as plans, with PyTorch's own operations between them."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from operator import getitem
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

import cudnn_fe as fe
from cudnn_fe.torch._calls import Results
from cudnn_fe.torch._constants import SharedArrays, fold
from cudnn_fe.torch._conversion import Conversion, problem_with
from cudnn_fe.torch._export import Exported
from cudnn_fe.torch._nodes import example, is_random, is_view
from cudnn_fe.torch._rewrites import rewrite


class Partition:
    """`refused` has the nodes that could not be converted, with the reasons."""

    def __init__(self, exported: Exported, device: int | fe.DeviceProfile) -> None:
        self._exported, self._device, self._arrays = exported, device, SharedArrays()
        rewrite(exported.graph, exported.weights)
        self._known = fold(exported.graph, exported.weights)
        trial = self._conversion([x for x in exported.inputs if not problem_with(example(x), device)])
        trial.add_nodes(exported.graph.nodes)
        self.refused = trial.refused

    def compile(self, options: dict[str, Any]) -> Callable[..., Any]:
        """A function from the exported inputs to the exported outputs."""
        graph, constants = Graph(), {}
        copies = {x: graph.placeholder(x.name) for x in self._exported.inputs}

        def copy_of(x: Node) -> Node:
            if x not in copies:
                constants[x.name], copies[x] = self._known[x], graph.get_attr(x.name)
            return copies[x]

        for nodes, is_ours in self._stages():
            if is_ours:
                launch, inputs, outputs = self._launch(nodes, options)
                call = graph.call_function(launch, tuple(copies[x] for x in inputs))
                copies |= {x: graph.call_function(getitem, (call, index)) for index, x in enumerate(outputs)}
            else:
                for node in nodes:
                    copies[node] = graph.node_copy(node, copy_of)
        fresh = {x: graph.call_function(torch.clone, (copy_of(x),)) for x in self._exported.outputs if x in self._known}
        graph.output([(copies | fresh)[x] for x in self._exported.outputs])
        return GraphModule(constants, graph).forward  # type: ignore[no-any-return]

    def _conversion(self, inputs: list[Node]) -> Conversion:
        conversion = Conversion(self._known, self._device, self._arrays)
        for node in inputs:
            conversion.add_input(node)
        return conversion

    def _stages(self) -> Iterator[tuple[list[Node], bool]]:
        """PyTorch's and ours take turns. A node joins its owner's earliest stage that comes after its operands."""
        left = self.refused.keys() | _views_that_share(self._exported)
        numbers: dict[Node, int] = {}
        stages, last_random = defaultdict(list), 0
        for node in self._exported.graph.nodes:
            if node.op != "call_function" or node in self._known or not (node.users or node.is_impure()):
                continue
            earliest = max([numbers.get(x, 0) for x in node.all_input_nodes], default=0)
            if is_random(node):  # the same seed must give the same numbers
                earliest = last_random = max(earliest, last_random)
            is_ours = numbers[node.args[0]] % 2 if node.target is getitem else node not in left  # type: ignore[index]
            numbers[node] = earliest + (earliest % 2 != is_ours)
            stages[numbers[node]].append(node)
        for number, nodes in sorted(stages.items()):
            yield nodes, number % 2 == 1 and not all(map(is_view, nodes))

    def _launch(self, nodes: list[Node], options: dict[str, Any]) -> tuple[Callable[..., Any], list[Node], list[Node]]:
        own = set(nodes)
        inputs = list(
            dict.fromkeys(x for y in nodes for x in y.all_input_nodes if x not in own and x not in self._known)
        )
        outputs = [x for x in nodes if not own.issuperset(x.users)]
        conversion = self._conversion(inputs)
        conversion.add_nodes(nodes)
        launch = conversion.finish(outputs).launch(Results.of([...] * len(outputs)), options)

        def plan(*tensors: torch.Tensor) -> Any:
            return launch(tensors)

        return plan, inputs, outputs


def _views_that_share(exported: Exported) -> set[Node]:
    """The views by which a result shares memory with an input or another result. Later code may write through them."""
    count = len(exported.outputs) - len(exported.mutated)
    chains = [_chain_of_views(x) for x in exported.outputs]
    written = {*exported.mutated, *(chain[-1] for chain in chains[count:])}
    if any(chain[-1] in written for chain in chains[:count]):
        raise fe.NotSupportedError("it returns a view of an input that it writes")
    if any(chain[-1] in exported.mutated for chain in chains[count:]):
        raise fe.NotSupportedError("it copies one input that it writes to another")
    uses = Counter(chain[-1] for chain in chains[:count])
    return {x for *views, base in chains[:count] if uses[base] > 1 or base.op == "placeholder" for x in views}


def _chain_of_views(node: Any) -> list[Node]:
    """From a node back to the one that owns its memory."""
    chain = [node]
    while is_view(chain[-1]):
        chain.append(chain[-1].args[0])
    return chain
