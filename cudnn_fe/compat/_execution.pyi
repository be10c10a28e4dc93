from collections.abc import Mapping, Sequence
from typing import Any, SupportsIndex, SupportsInt

from typing_extensions import disjoint_base

from cudnn_fe import Plan
from cudnn_fe.compat._handles import Handle

_Buffers = Mapping[Any, Any] | Sequence[Any] | None
_Lists = Sequence[Sequence[int]] | None

@disjoint_base
class Executor:
    _handle: Handle | None
    def execute(
        self,
        tensor_to_device_buffer: _Buffers = None,
        workspace: Any = None,
        handle: SupportsIndex | None = None,
        override_uids: Sequence[int] | None = None,
        override_shapes: _Lists = None,
        override_strides: _Lists = None,
        tensor_uids: Sequence[int] | None = None,
        *,
        tensor_dict: _Buffers = None,
    ) -> None: ...
    def execute_plan_at_index(
        self,
        tensor_to_device_buffer: _Buffers = None,
        workspace: Any = None,
        index: int = 0,
        handle: SupportsIndex | None = None,
        override_uids: Sequence[int] | None = None,
        override_shapes: _Lists = None,
        override_strides: _Lists = None,
        tensor_uids: Sequence[int] | None = None,
        *,
        tensor_dict: _Buffers = None,
    ) -> None: ...
    def populate_cuda_graph(
        self, handle: SupportsIndex, variant_pack: Mapping[Any, Any], workspace: Any, cuda_graph: SupportsInt
    ) -> None: ...
    def update_cuda_graph(
        self, handle: SupportsIndex, variant_pack: Mapping[Any, Any], workspace: Any, cuda_graph: SupportsInt
    ) -> None: ...
    def _plan(
        self,
        index: int | None,
        handle: SupportsIndex | None = None,
        uids: Sequence[int] | None = None,
        shapes: _Lists = None,
        strides: _Lists = None,
    ) -> Plan: ...
    def _forget_plans(self) -> None: ...
