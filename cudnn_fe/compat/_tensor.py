"""The peer's `tensor`, around a `Tensor_attributes`."""

from __future__ import annotations

import json
from operator import attrgetter
from typing import TYPE_CHECKING, Any

import cudnn_fe as fe
from cudnn_fe._api.dialect import SET_BY_INIT
from cudnn_fe.compat import _enums as enums
from cudnn_fe.compat._errors import UsageError, recast
from cudnn_fe.compat.datatypes import _library_type

if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    Shape = tuple[int, ...]

_EARLY_UIDS = 1 << 40  # far from any that a program will choose later


class TensorState:
    """What a `tensor` shares with its graph."""

    core: fe.Tensor_attributes
    is_free = False  # no graph has used it yet
    position = 0  # among the tensors of its graph
    # The peer's rules for a result, where they are not ours. Each holds until the program sets that property.
    takes_graph_type = False
    layout: Callable[[Shape], Shape] | None = None


class tensor:
    """The description of a tensor. Setters return it, so they chain; `==` is identity."""

    _state: TensorState = SET_BY_INIT

    def __init__(self) -> None:
        self._state = TensorState()
        self._state.core, self._state.is_free = fe.Tensor_attributes(), True

    def _set(self, setter: Callable[..., object], *values: object) -> tensor:
        try:
            setter(*values)
        except fe.InvalidGraphError as error:
            if isinstance(error, TypeError):
                raise
            if not _changes_nothing(self._state.core, setter.__name__, values):  # which a built graph allows
                raise recast(error, UsageError) from None
        return self

    def __repr__(self) -> str:
        names = ("name", "dim", "stride", "is_virtual", "is_pass_by_value")
        described = {name: getattr(self._state.core, name) for name in names} | {"uid": self._state.core.get_uid()}
        return json.dumps(described | {"data_type": self.data_type.name, "reordering_type": self.reordering_type.name})

    def get_name(self) -> str:
        return self._state.core.name

    def set_name(self, name: str) -> tensor:
        return self._set(self._state.core.set_name, name)

    def get_data_type(self) -> enums.data_type:
        return enums.data_type[self._state.core.get_data_type().name]

    def set_data_type(self, data_type: Any = enums.data_type.NOT_SET, *, dtype: Any = None) -> tensor:
        """`dtype` is the peer's newer name for the argument."""
        self._set(self._state.core.set_data_type, enums.NATIVE[_library_type(dtype or data_type)])
        self._state.takes_graph_type &= self._state.core.data_type is None
        return self

    def get_dim(self) -> list[int]:
        return self._state.core.get_dim()

    def set_dim(self, dim: Sequence[int]) -> tensor:
        return self._set(self._state.core.set_dim, dim)

    def get_stride(self) -> list[int]:
        return self._state.core.get_stride()

    def set_stride(self, stride: Sequence[int]) -> tensor:
        self._state.layout = None
        return self._set(self._state.core.set_stride, stride)

    def get_is_virtual(self) -> bool:
        return self._state.core.is_virtual

    def set_is_virtual(self, value: bool, /) -> tensor:
        return self._set(self._state.core.set_is_virtual, bool(value))

    def set_output(self, value: bool, /) -> tensor:
        return self._set(self._state.core.set_output, bool(value))

    def get_is_pass_by_value(self) -> bool:
        return self._state.core.is_pass_by_value

    def set_is_pass_by_value(self, value: bool, /) -> tensor:
        return self._set(self._state.core.set_is_pass_by_value, bool(value))

    def get_has_compile_time_constant(self) -> bool:
        return self._state.core.get_pass_by_value() is not None

    def get_uid(self) -> int:
        """A tensor that has no uid yet gets one, which the build keeps."""
        if not self._state.core.has_uid() and self._state.position:
            try:
                self._state.core.set_uid(_EARLY_UIDS + self._state.position)
            except fe.InvalidGraphError:  # the graph was built without using it
                return 0
        return self._state.core.get_uid()

    def set_uid(self, uid: int) -> tensor:
        return self._set(self._state.core.set_uid, uid)

    def get_reordering_type(self) -> enums.tensor_reordering:
        return enums.tensor_reordering[self._state.core.get_reordering_type().name]

    def set_reordering_type(self, reordering_type: enums.tensor_reordering) -> tensor:
        return self._set(self._state.core.set_reordering_type, enums.native(reordering_type, enums.tensor_reordering))

    def get_alignment(self) -> int:
        return self._state.core.get_alignment()

    def set_alignment(self, value: int, /) -> tensor:
        return self._set(self._state.core.set_alignment, value)

    def set_alignment_value(self, value: int) -> tensor:
        """A hint to the peer's own kernels, which changes nothing."""
        return self

    def set_ragged_offset(self, ragged_offset: tensor | None) -> tensor:
        offsets = state_of(ragged_offset).core if isinstance(ragged_offset, tensor) else ragged_offset
        return self._set(self._state.core.set_ragged_offset, offsets)

    def get_ragged_offset_multiplier(self) -> int:
        return self._state.core.get_ragged_offset_multiplier()

    def set_ragged_offset_multiplier(self, multiplier: int) -> tensor:
        return self._set(self._state.core.set_ragged_offset_multiplier, multiplier)

    def get_vector_count(self) -> int:
        return self._state.core.get_vector_count()

    def get_vector_dimension(self) -> int:
        return self._state.core.get_vector_dimension()

    def set_vector_count_and_dimension(self, count: int, dimension: int, /) -> tensor:
        return self._set(self._state.core.set_vector_count_and_dimension, count, dimension)

    name = property(get_name)
    uid = property(get_uid)
    data_type = property(get_data_type)
    reordering_type = property(get_reordering_type)
    ragged_offset_multiplier = property(get_ragged_offset_multiplier)
    is_virtual = property(get_is_virtual)
    is_pass_by_value = property(get_is_pass_by_value)
    dim = property(lambda self: self._state.core.dim)
    stride = property(lambda self: self._state.core.stride)


def _changes_nothing(core: fe.Tensor_attributes, setter: str, values: Sequence[object]) -> bool:
    before, after = fe.Graph().tensor(core), fe.Graph().tensor(core)
    try:
        getattr(after, setter)(*values)
    except fe.InvalidGraphError:
        return False
    return before.strictly_equals(after)


state_of: Callable[[tensor], TensorState] = attrgetter("_state")  # in C, since every operand passes it


def around(core: fe.Tensor_attributes, position: int = 0) -> tensor:
    """The peer's spelling of a tensor that has a graph."""
    result, state = tensor.__new__(tensor), TensorState()
    state.core, state.position = core, position
    result._state = state  # noqa: SLF001
    return result
