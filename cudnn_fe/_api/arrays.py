"""Tensors that are declared from users' arrays and numbers."""

from __future__ import annotations

from cudnn_fe._backend.errors import ArgumentTypeError, BindingError, InvalidGraphError
from cudnn_fe._compile.placing import hold_constant
from cudnn_fe._graph.builder import definition_of
from cudnn_fe._graph.storage import Storage
from cudnn_fe._graph.tensor import Tensor_attributes
from cudnn_fe._runtime.arrays import describe

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

    from cudnn_fe._graph.builder import Builder


def tensor_like(graph: Builder, array: Any, name: str, overrides: dict[str, Any]) -> Tensor_attributes:
    if isinstance(array, Tensor_attributes):
        dim, stride, data_type, by_value = array.dim, array.stride, array.data_type, array.is_pass_by_value
    elif _is_number(array):
        dim, stride, data_type, by_value = (1,), (1,), Tensor_attributes(array).data_type, True
    else:
        try:
            dim, stride, data_type, element, device = describe(array)
        except BindingError as error:
            raise ArgumentTypeError(f"no tensor can be made for {name or 'this'!r}: {error}") from error
        if data_type is None and overrides.get("data_type") is None:
            raise InvalidGraphError(f"cuDNN has no type that is stored as arrays of {element} are")
        if definition_of(graph).device_of_arrays is None:
            definition_of(graph).device_of_arrays = device
        by_value = device is None and all(size == 1 for size in dim)
        dim, stride = dim or (1,), stride or (1,)
    if not overrides:
        return graph.tensor(dim, stride, data_type, name=name, is_pass_by_value=by_value)
    described: dict[str, Any] = {"dim": dim, "stride": stride, "data_type": data_type, "is_pass_by_value": by_value}
    return graph.tensor(name=name, **(described | overrides))


def constant(graph: Builder, value: Any, name: str, frozen: bool, overrides: dict[str, Any]) -> Tensor_attributes:
    if _is_number(value):
        return graph.tensor(Tensor_attributes(value), name=name, **overrides)
    if isinstance(value, Tensor_attributes):
        raise ArgumentTypeError("a constant is made from a number or an array, not from a tensor")
    tensor = tensor_like(graph, value, name, {"is_pass_by_value": False, **overrides})
    Storage(tensor).array, Storage(tensor).is_frozen = value, bool(frozen)
    return tensor


def state(graph: Builder, array: Any, name: str, overrides: dict[str, Any]) -> Tensor_attributes:
    if _is_number(array) or isinstance(array, Tensor_attributes):
        raise ArgumentTypeError(f"a state is made from an array, not from {array!r:.60}")
    tensor = tensor_like(graph, array, name, {"is_pass_by_value": False, **overrides})
    Storage(tensor).array, Storage(tensor).is_state = array, True
    return tensor


def find_tensor(graph: Builder, name: str | None, uid: int | None = None) -> Tensor_attributes:
    tensors = definition_of(graph).tensors()
    found = [x for x in tensors if (x.name == name if uid is None else x.has_uid() and x.get_uid() == uid)]
    if len(found) != 1:
        wanted = f"the name {name!r:.60}" if uid is None else f"the uid {uid!r:.60}"
        raise InvalidGraphError(f"{len(found) or 'no'} tensors of the graph have {wanted}")
    return found[0]


def hold_constants(graph: Builder, constants: Mapping[str | int, Any]) -> None:
    """Turn inputs, given by name or index, into constants."""
    tensors, written = definition_of(graph).tensors(), definition_of(graph).written()
    for key, array in constants.items():
        if not isinstance(key, str) and not (type(key) is int and 0 <= key < len(tensors)):
            raise InvalidGraphError(f"constants has {key!r:.60}, which is no name and no index of a tensor")
        tensor = find_tensor(graph, key) if isinstance(key, str) else tensors[key]
        if tensor in written or tensor.is_pass_by_value:
            raise InvalidGraphError(f"constants has {key!r}, but {tensor!r} is a result or passed by value")
        try:
            hold_constant(graph, tensor, array)
        except BindingError as error:
            raise ArgumentTypeError(f"the constant {key!r} is no array: {error}") from error


def _is_number(value: object) -> bool:
    if isinstance(value, (int, float)):
        return True
    return type(value).__module__ in ("numpy", "ml_dtypes") and type(value).__name__ != "ndarray"
