"""What a buffer must have to serve a tensor. Only what is certainly wrong is refused."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import cudnn_fe as fe
from cudnn_fe._backend.data_types import BITS
from cudnn_fe._graph.attributes import given_fields
from cudnn_fe._graph.builder import definition_of
from cudnn_fe.compat._execution import Binder

if TYPE_CHECKING:
    from collections.abc import Iterator, Mapping

    from cudnn_fe.compat._tensor import tensor

_INTEGERS = (fe.DataType.INT32, fe.DataType.INT64)
# Attention reads these one element at a time, and servers pass slices of them.
_TABLES = ("SEQ_LEN_Q", "SEQ_LEN_KV", "CU_SEQ_LEN_Q", "CU_SEQ_LEN_KV", "Page_table_K", "Page_table_V", "SINK_TOKEN")


def _ports(graph: fe.Graph) -> Iterator[tuple[dict[str, Any], str, Any]]:
    for node in definition_of(graph).nodes:
        values = {field.name: value for field, value in given_fields(node.declared)}
        yield from ((values, name, value) for name, value in values.items())


def binder(
    plan: fe.Plan, graph: fe.Graph, tensors: Mapping[fe.Tensor_attributes, tensor], defaults: Mapping[tensor, Any]
) -> Binder:
    """Tensors are matched by uid, since a plan that was loaded, or given other shapes, has tensors of its own."""
    tables = {offsets.get_uid() for x in definition_of(graph).used if (offsets := x.get_ragged_offset()) is not None}
    tables |= {value.get_uid() for _, name, value in _ports(graph) if name in _TABLES}
    paged = {value.get_uid() for values, name, value in _ports(graph) if f"Page_table_{name}" in values}
    spelled = {core.get_uid(): x for core, x in tensors.items() if core.has_uid() and core in definition_of(graph).used}
    names = [x.name for x in plan.inputs + plan.outputs]
    demands = []
    for core in plan.inputs + plan.outputs:
        uid, element, is_single = core.get_uid(), max(BITS[core.get_data_type()] // 8, 1), core.get_volume() == 1
        least_size, alignment = None, element if is_single or uid in tables else core.get_alignment()
        if core.get_ragged_offset() is not None or uid in paged:  # only the offsets or the tables know the extent
            least_size = 0
        elif is_single and core.data_type in _INTEGERS:  # Thunder binds INT32 seeds to INT64 tensors
            least_size = alignment = 4
        keys: list[Any] = [uid, *[core.name] * (names.count(core.name) == 1), *filter(None, [spelled.get(uid)])]
        demands.append((keys, least_size, alignment, defaults.get(keys[-1])))
    return Binder(plan, demands)
