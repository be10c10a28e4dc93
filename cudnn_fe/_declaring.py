"""The first layer of `Graph`: its settings, tensors made from arrays, validation and the key."""

from __future__ import annotations

from cudnn_fe._backend.device import Device, get_device
from cudnn_fe._backend.enums import DataType
from cudnn_fe._backend.errors import ArgumentTypeError, BindingError, InvalidGraphError
from cudnn_fe._backend.profile import DeviceProfile
from cudnn_fe._graph.key import structure
from cudnn_fe._graph.registry import Subgraph
from cudnn_fe._graph.tensor import Tensor_attributes
from cudnn_fe._plans.filters import natural
from cudnn_fe._runtime.arrays import describe

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from typing_extensions import Self

_FLOAT = DataType.FLOAT


class DeclaredGraph(Subgraph):
    _name = ""
    _device: int | DeviceProfile | None = None
    _device_of_arrays: int | None = None
    _sm_count = 0

    def __init__(
        self,
        name: str = "",
        io_data_type: DataType | None = None,
        intermediate_data_type: DataType | None = _FLOAT,
        compute_data_type: DataType | None = _FLOAT,
        *,
        device: int | DeviceProfile | None = None,
        sm_count: int | None = None,
    ) -> None:
        """`device` defaults to that of the first GPU array given to the graph, or else the current one."""
        self.set_name(name).set_io_data_type(io_data_type)
        if intermediate_data_type is not _FLOAT:
            self.set_intermediate_data_type(intermediate_data_type)
        if compute_data_type is not _FLOAT:
            self.set_compute_data_type(compute_data_type)
        if device is not None:
            self._device = device if isinstance(device, DeviceProfile) else natural(device, "device", bits=31)
        if sm_count is not None:
            self.set_sm_count(sm_count)

    def get_name(self) -> str:
        return self._name

    def set_name(self, value: str) -> Self:
        if not isinstance(value, str):
            raise ArgumentTypeError(f"a graph's name must be a str, not {type(value).__name__} {value!r:.60}")
        self._name = value
        return self

    def set_sm_count(self, value: int | None) -> Self:
        """Ask for engines that keep to so many multiprocessors, leaving the rest to other streams."""
        count = 0 if value is None else natural(value, "sm_count", least=1, bits=31)
        self._change()
        self._sm_count = count
        return self

    def tensor_like(self, array: Any, name: str = "", **overrides: Any) -> Tensor_attributes:
        """Declare a tensor with the dims, strides and type of an array or another tensor.

        A number, or one value in host memory, makes a tensor that is passed by value. `overrides` are as for `tensor`.
        """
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
                remedy = "; convert it to int32, or pack it eight to a byte as BOOLEAN" * (element == "bool")
                raise InvalidGraphError(f"cuDNN has no type that is stored as arrays of {element} are{remedy}")
            if self._device_of_arrays is None:
                self._device_of_arrays = device
            by_value = device is None and all(size == 1 for size in dim)
            dim, stride = dim or (1,), stride or (1,)
        if not overrides:
            return self.tensor(dim, stride, data_type, name=name, is_pass_by_value=by_value)
        described = {"dim": dim, "stride": stride, "data_type": data_type, "is_pass_by_value": by_value}
        return self.tensor(name=name, **(described | overrides))

    def constant(self, value: Any, name: str = "", **overrides: Any) -> Tensor_attributes:
        """Declare a tensor that keeps one value or array, such as a weight, so that calls need not pass it.

        The plan keeps a GPU array alive and reads it in place. It copies a host array when it is built.
        """
        if _is_number(value):
            return self.tensor(Tensor_attributes(value), name=name, **overrides)
        if isinstance(value, Tensor_attributes):
            raise ArgumentTypeError("a constant is made from a number or an array, not from a tensor")
        tensor = self.tensor_like(value, name, **{"is_pass_by_value": False, **overrides})
        tensor._array = value
        return tensor

    def validate(self) -> None:
        """Check the graph and infer the dims, strides and types that are unset. This needs no cuDNN."""
        self._resolve()
        if not self._has_output():
            problem = "no real output; call set_output(True) on a result" if self._nodes else "no operations"
            raise InvalidGraphError(f"the graph has {problem}")

    def key(self) -> bytes:
        """All that can change a result or a kernel, without names, uids or the arrays of constants."""
        return self._structure()[0]

    def _structure(self) -> tuple[bytes, list[Tensor_attributes]]:
        return structure(self, (self._sm_count,))

    def _where(self) -> Device | DeviceProfile:
        if isinstance(self._device, DeviceProfile):
            return self._device
        return get_device(self._device_of_arrays if self._device is None else self._device)


def _is_number(value: object) -> bool:
    if isinstance(value, (int, float)):
        return True
    return type(value).__module__ in ("numpy", "ml_dtypes") and type(value).__name__ != "ndarray"
