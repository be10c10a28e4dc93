"""What a buffer must have to serve a tensor. Only what is certainly wrong is refused."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import cudnn_fe as fe
from cudnn_fe._api.dialect import BITS, KeyedCall, nodes_of, used_tensors

if TYPE_CHECKING:
    from cudnn_fe.compat._roster import Roster

_INTEGERS = (fe.DataType.INT32, fe.DataType.INT64)
# Attention reads these one element at a time, and servers pass slices of them.
_TABLES = ("SEQ_LEN_Q", "SEQ_LEN_KV", "CU_SEQ_LEN_Q", "CU_SEQ_LEN_KV", "Page_table_K", "Page_table_V", "SINK_TOKEN")


def keyed_call(plan: fe.Plan, roster: Roster, takes_workspace: bool) -> KeyedCall:
    """Tensors are matched by uid, since a plan that was loaded, or given other shapes, has tensors of its own."""
    used = set(used_tensors(roster.graph))
    tables = {offsets.get_uid() for x in used if (offsets := x.get_ragged_offset()) is not None}
    paged = set()
    for node in nodes_of(roster.graph):
        tables |= {x.get_uid() for port, x in node.inputs.items() if port in _TABLES}
        paged |= {x.get_uid() for port, x in node.inputs.items() if f"Page_table_{port}" in node.inputs}
    spelled = {core.get_uid(): x for core, x in roster.tensors.items() if core.has_uid() and core in used}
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
        demands.append((keys, least_size, alignment, roster.defaults.get(keys[-1])))
    return KeyedCall(plan, demands, takes_workspace)
