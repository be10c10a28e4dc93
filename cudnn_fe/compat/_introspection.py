"""Looking into a `pygraph`."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum
from typing import TYPE_CHECKING, Any

from cudnn_fe._api.dialect import DeclaredNode, input_tensors, nodes_of, operation_tags
from cudnn_fe.compat import _enums as enums
from cudnn_fe.compat._declaring import Declaring
from cudnn_fe.compat._errors import UsageError
from cudnn_fe.compat._tensor import around, state_of
from cudnn_fe.compat._tensor import tensor as Tensor

# Programs may have stored a member's number, so members that a release adds go last.
_ADDED = ["SDPA_FP8", "MOE_GROUPED_MATMUL_BWD", "ROPE", "ROPE_BWD", "SDPA_MXFP8", "SDPA_MXFP8_BWD", "TRANSPOSE"]

if TYPE_CHECKING:
    NodeType = Any
else:
    NodeType = Enum(
        "NodeType", sorted({tag.replace("BACKWARD", "BWD") for tag in operation_tags()} - {*_ADDED}) + _ADDED
    )


@dataclass(frozen=True)
class Node:
    """Ports and options go by their native names."""

    name: str
    node_type: NodeType
    inputs: dict[str, Any]
    outputs: dict[str, Any]
    params: dict[str, Any]


class Introspection(Declaring):
    @property
    def nodes(self) -> list[Node]:
        return [self._node(node) for node in nodes_of(self._core)]

    @property
    def tensors(self) -> dict[str, Tensor]:
        """Every tensor by its name, or by "tensor_" and its position if it has none."""
        spelled = self._roster.spelled
        return {core.name or f"tensor_{index}": spelled(core) for index, core in enumerate(self._core.tensors)}

    def get_node(self, name: str) -> Node | None:
        return next((node for node in self.nodes if node.name == name), None)

    def find_tensor(self, name_or_uid: str | int) -> Tensor | None:
        if isinstance(name_or_uid, str):
            return self.tensors.get(name_or_uid)
        found = (x for x in self._core.tensors if x.has_uid() and x.get_uid() == name_or_uid)
        return next(map(self._roster.spelled, found), None)

    def get_inputs(self) -> list[Tensor]:
        return [self._roster.spelled(core) for core in input_tensors(self._core)]

    def get_outputs(self) -> list[Tensor]:
        return [x for node in self.nodes for x in node.outputs.values() if not x.is_virtual]

    def query_tensor_attributes_of_uid(self, uid: int) -> Tensor:
        """A copy of the tensor, which belongs to no graph."""
        found = self.find_tensor(int(uid))
        if found is None:
            raise UsageError(f"no tensor of the graph has the uid {uid}")
        return around(type(self._core)().tensor(state_of(found).core))

    def inspect(self) -> dict[str, Any]:
        """The graph as plain data."""
        labels = {x: label for label, x in self.tensors.items()}

        def named(ports: dict[str, Any]) -> dict[str, Any]:
            return {port: [*map(labels.get, x)] if isinstance(x, list) else labels[x] for port, x in ports.items()}

        def node(x: Node) -> dict[str, Any]:
            ports = {"inputs": named(x.inputs), "outputs": named(x.outputs)}
            return {"name": x.name, "type": x.node_type.name, **ports, "params": x.params}

        def tensor(x: Tensor) -> dict[str, Any]:
            state = {"is_virtual": x.is_virtual, "uid": state_of(x).core.get_uid()}
            return {"dim": x.dim, "stride": x.stride, "dtype": str(x.data_type), **state}

        types = {"io_data_type": self._core.get_io_data_type(), "compute_data_type": self._core.get_compute_data_type()}
        return {
            "context": {name: str(enums.spelled(kind)) for name, kind in types.items()},
            "nodes": [node(x) for x in self.nodes],
            "tensors": {label: tensor(x) for x, label in labels.items()},
        }

    def _node(self, node: DeclaredNode) -> Node:
        def spelled(ports: dict[str, Any]) -> dict[str, Any]:
            spell = self._roster.spelled
            return {port: list(map(spell, x)) if isinstance(x, list) else spell(x) for port, x in ports.items()}

        tag = "SDPA_FP8" if "Scale_O" in node.inputs else node.tag.replace("BACKWARD", "BWD")
        return Node(node.name, getattr(NodeType, tag), spelled(node.inputs), spelled(node.outputs), node.options)
