"""The peer's `tensor`, around a `Tensor_attributes`."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any

import cudnn_fe as fe
from cudnn_fe._backend.errors import SET_BY_INIT
from cudnn_fe.compat import _enums as enums
from cudnn_fe.compat._errors import UsageError, recast
from cudnn_fe.compat.datatypes import _library_type

if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from cudnn_fe._graph.layout import Shape

_EARLY_UIDS = 1 << 40  # far from any that a program will choose later


class tensor:
    """The description of a tensor. Setters return it, so they chain; `==` is identity."""

    _core: fe.Tensor_attributes = SET_BY_INIT
    # The peer's rules for a result, where they are not ours. Each holds until the program sets that property.
    _takes_graph_type = False
    _layout: Callable[[Shape], Shape] | None = None
    _is_free = True
    _position = 0  # among the tensors of its graph

    def __init__(self) -> None:
        self._core = fe.Tensor_attributes()

    @classmethod
    def _around(cls, core: fe.Tensor_attributes) -> tensor:
        self = cls.__new__(cls)
        self._core, self._is_free = core, False
        return self

    def _set(self, setter: Callable[..., object], *values: object) -> tensor:
        try:
            setter(*values)
        except fe.InvalidGraphError as error:
            raise (error if isinstance(error, TypeError) else recast(error, UsageError)) from None
        return self

    def __repr__(self) -> str:
        names = ("name", "dim", "stride", "is_virtual", "is_pass_by_value")
        described = {name: getattr(self._core, name) for name in names} | {"uid": self._core.get_uid()}
        return json.dumps(described | {"data_type": self.data_type.name, "reordering_type": self.reordering_type.name})

    def get_name(self) -> str:
        return self._core.name

    def set_name(self, value: str, /) -> tensor:
        return self._set(self._core.set_name, value)

    def get_data_type(self) -> enums.data_type:
        return enums.data_type[self._core.get_data_type().name]

    def set_data_type(self, data_type: Any = enums.data_type.NOT_SET) -> tensor:
        self._set(self._core.set_data_type, _library_type(data_type)._native)
        self._takes_graph_type &= self._core.data_type is None
        return self

    def get_dim(self) -> list[int]:
        return self._core.get_dim()

    def set_dim(self, value: Sequence[int], /) -> tensor:
        return self._set(self._core.set_dim, value)

    def get_stride(self) -> list[int]:
        return self._core.get_stride()

    def set_stride(self, value: Sequence[int], /) -> tensor:
        self._layout = None
        return self._set(self._core.set_stride, value)

    def get_is_virtual(self) -> bool:
        return self._core.is_virtual

    def set_is_virtual(self, value: bool, /) -> tensor:
        return self._set(self._core.set_is_virtual, bool(value))

    def set_output(self, value: bool, /) -> tensor:
        return self._set(self._core.set_output, bool(value))

    def get_is_pass_by_value(self) -> bool:
        return self._core.is_pass_by_value

    def set_is_pass_by_value(self, value: bool, /) -> tensor:
        return self._set(self._core.set_is_pass_by_value, bool(value))

    def get_uid(self) -> int:
        """A tensor that has no uid yet gets one, which the build keeps."""
        if not self._core.has_uid() and self._position:
            try:
                self._core.set_uid(_EARLY_UIDS + self._position)
            except fe.InvalidGraphError:  # the graph was built without using it
                return 0
        return self._core.get_uid()

    def set_uid(self, value: int, /) -> tensor:
        return self._set(self._core.set_uid, value)

    def get_reordering_type(self) -> enums.tensor_reordering:
        return enums.tensor_reordering[self._core.get_reordering_type().name]

    def set_reordering_type(self, value: enums.tensor_reordering, /) -> tensor:
        return self._set(self._core.set_reordering_type, enums.native(value, enums.tensor_reordering))

    def get_alignment(self) -> int:
        return self._core.get_alignment()

    def set_alignment(self, value: int, /) -> tensor:
        return self._set(self._core.set_alignment, value)

    def set_ragged_offset(self, ragged_offset: tensor | None) -> tensor:
        return self._set(self._core.set_ragged_offset, getattr(ragged_offset, "_core", ragged_offset))

    def get_ragged_offset_multiplier(self) -> int:
        return self._core.get_ragged_offset_multiplier()

    def set_ragged_offset_multiplier(self, value: int, /) -> tensor:
        return self._set(self._core.set_ragged_offset_multiplier, value)

    def get_vector_count(self) -> int:
        return self._core.get_vector_count()

    def get_vector_dimension(self) -> int:
        return self._core.get_vector_dimension()

    def set_vector_count_and_dimension(self, count: int, dimension: int, /) -> tensor:
        return self._set(self._core.set_vector_count_and_dimension, count, dimension)

    name = property(get_name)
    uid = property(get_uid)
    data_type = property(get_data_type)
    reordering_type = property(get_reordering_type)
    is_virtual = property(get_is_virtual)
    is_pass_by_value = property(get_is_pass_by_value)
    dim = property(lambda self: self._core.dim)
    stride = property(lambda self: self._core.stride)
