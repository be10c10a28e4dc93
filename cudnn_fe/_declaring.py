"""The first layer of `Graph`: its settings, tensors made from arrays, validation, the key and JSON."""

from __future__ import annotations

from cudnn_fe._backend import limits
from cudnn_fe._backend.device import Device, get_device
from cudnn_fe._backend.enums import DataType
from cudnn_fe._backend.errors import ArgumentTypeError, BindingError, InvalidGraphError
from cudnn_fe._backend.profile import DeviceProfile
from cudnn_fe._backend.text import parse_json
from cudnn_fe._graph import display, document
from cudnn_fe._graph.key import logical_structure, structure
from cudnn_fe._graph.registry import Subgraph
from cudnn_fe._graph.tensor import Tensor_attributes
from cudnn_fe._ops import attention  # noqa: F401  (it and its package register the graph's methods)
from cudnn_fe._plans.engines import KernelCache
from cudnn_fe._plans.filters import natural
from cudnn_fe._plans.job import Job
from cudnn_fe._runtime.arrays import describe

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

    from typing_extensions import Self

_FLOAT = DataType.FLOAT


class DeclaredGraph(Subgraph):
    _name = ""
    _device: int | DeviceProfile | None = None
    _device_of_arrays: int | None = None
    _sm_count = 0
    _dynamic_shapes = False
    _kernel_cache: KernelCache | None = None

    def __init__(
        self,
        name: str = "",
        io_data_type: DataType | None = None,
        intermediate_data_type: DataType | None = _FLOAT,
        compute_data_type: DataType | None = _FLOAT,
        *,
        device: int | DeviceProfile | None = None,
        sm_count: int | None = None,
        dynamic_shapes: bool = False,
        kernel_cache: KernelCache | None = None,
    ) -> None:
        """`device` defaults to that of the first GPU array given to the graph, or else the current one.

        `dynamic_shapes` asks for kernels that serve other shapes too: through `Plan.with_shapes`, or for other graphs
        that share a `kernel_cache`, which implies it.
        """
        self.set_io_data_type(io_data_type)
        if name != "":
            self.set_name(name)
        if intermediate_data_type is not _FLOAT:
            self.set_intermediate_data_type(intermediate_data_type)
        if compute_data_type is not _FLOAT:
            self.set_compute_data_type(compute_data_type)
        if device is not None:
            self._device = device if isinstance(device, DeviceProfile) else natural(device, "device", bits=31)
        if sm_count is not None:
            self.set_sm_count(sm_count)
        if dynamic_shapes or kernel_cache is not None:
            if not isinstance(kernel_cache, KernelCache | None):
                raise ArgumentTypeError(f"kernel_cache must be a KernelCache, not {kernel_cache!r:.60}")
            self._dynamic_shapes, self._kernel_cache = True, kernel_cache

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
                raise InvalidGraphError(f"cuDNN has no type that is stored as arrays of {element} are")
            if self._device_of_arrays is None:
                self._device_of_arrays = device
            by_value = device is None and all(size == 1 for size in dim)
            dim, stride = dim or (1,), stride or (1,)
        if not overrides:
            return self.tensor(dim, stride, data_type, name=name, is_pass_by_value=by_value)
        described: dict[str, Any] = {"dim": dim, "stride": stride, "data_type": data_type, "is_pass_by_value": by_value}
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
        return structure(self, (self._sm_count, self._dynamic_shapes))[0]

    def strictly_equals(self, other: object) -> bool:
        """Whether both are declared alike, names and uids included: whether their JSON is the same."""
        return isinstance(other, DeclaredGraph) and self.to_json() == other.to_json()

    def logically_equals(self, other: object) -> bool:
        """Whether two valid graphs compute the same. Names, uids, memory layout and constants' arrays do not count."""
        return isinstance(other, DeclaredGraph) and logical_structure(self) == logical_structure(other)

    @property
    def tensors(self) -> tuple[Tensor_attributes, ...]:
        """Every tensor, in the order of their indices in the JSON."""
        return tuple(document.tensors_of(self))

    def get_tensor(self, name: str | None = None, *, uid: int | None = None) -> Tensor_attributes:
        """The one tensor that has this name, or this uid."""
        if (name is None) == (uid is None):
            raise ArgumentTypeError("get_tensor takes either a name or a uid")
        found = [x for x in self.tensors if (x.name == name if uid is None else x.has_uid() and x.get_uid() == uid)]
        if len(found) != 1:
            wanted = f"the name {name!r:.60}" if uid is None else f"the uid {uid!r:.60}"
            raise InvalidGraphError(f"{len(found) or 'no'} tensors of the graph have {wanted}")
        return found[0]

    def to_json(self) -> str:
        """All that was declared, but for the device and the arrays of constants."""
        return document.to_text(self._to_dict())

    @classmethod
    def from_json(
        cls,
        text: str | bytes,
        *,
        constants: Mapping[str | int, Any] | None = None,
        device: int | DeviceProfile | None = None,
    ) -> Self:
        """Load a graph. Its constants become inputs, unless `constants` maps their names or indices to arrays."""
        if constants is not None and not hasattr(constants, "items"):
            raise ArgumentTypeError(f"constants must map names or indices to arrays, not be {constants!r:.60}")
        graph = cls._from_dict(parse_json(text, "the graph", limits.JSON_BYTES), device)
        graph._hold(constants or {})
        return graph

    def to_dot(self) -> str:
        """The graph in Graphviz's language. Call `validate` first to see the dims that are inferred."""
        return display.to_dot(self, self._name)

    def __repr__(self) -> str:
        heading = f"Graph({self._name!r}, io_data_type={self.get_io_data_type().name}, nodes={len(self._nodes)})"
        return "\n  ".join([heading, *display.listing(self)])

    def _repr_svg_(self) -> str | None:
        return display.to_svg(self, self._name)

    def _to_dict(self) -> dict[str, Any]:
        settings = {"version": document.VERSION, "name": self._name, "sm_count": self._sm_count or None}
        settings |= {"dynamic_shapes": True} if self._dynamic_shapes else {}
        return settings | document.Writer(self).write()

    @classmethod
    def _from_dict(cls, data: object, device: int | DeviceProfile | None = None) -> Self:
        graph = cls(device=device)
        reader = document.Reader(graph)
        entries = dict(reader.expect(data, dict))
        version = entries.pop("version", None)
        if type(version) is not int or version != document.VERSION:
            reader.fail(f"its format version is {version!r:.60}, but this cudnn_fe reads {document.VERSION}")
        reader.at("name", graph.set_name, entries.pop("name", ""))
        reader.at("sm_count", graph.set_sm_count, entries.pop("sm_count", None))
        graph._dynamic_shapes = reader.at("dynamic_shapes", reader.expect, entries.pop("dynamic_shapes", False), bool)
        reader.read(entries)
        return graph

    def _hold(self, constants: Mapping[str | int, Any]) -> None:
        """Turn inputs, given by name or index, into constants."""
        tensors, written = self.tensors, self._written()
        for key, array in constants.items():
            if not isinstance(key, str) and not (type(key) is int and 0 <= key < len(tensors)):
                raise InvalidGraphError(f"constants has {key!r:.60}, which is no name and no index of a tensor")
            tensor = self.get_tensor(key) if isinstance(key, str) else tensors[key]
            if tensor in written or tensor.is_pass_by_value:
                raise InvalidGraphError(f"constants has {key!r}, but {tensor!r} is a result or passed by value")
            try:
                device = describe(array)[-1]
            except BindingError as error:
                raise ArgumentTypeError(f"the constant {key!r} is no array: {error}") from error
            tensor._array = array
            if self._device_of_arrays is None:
                self._device_of_arrays = device

    def _job(self) -> Job:
        job = Job(self, self._where(), self._sm_count, self._dynamic_shapes, self._kernel_cache)
        for tensor in job.arguments:
            if tensor._array is not None:
                from cudnn_fe._constants import snapshot

                snapshot(tensor)
        return job

    def _where(self) -> Device | DeviceProfile:
        if isinstance(self._device, DeviceProfile):
            return self._device
        return get_device(self._device_of_arrays if self._device is None else self._device)


class Attempt:
    """A build, which makes some results real and copies host constants. If it fails, both are undone."""

    def __init__(self, graph: DeclaredGraph, outputs: list[Tensor_attributes] | None = None) -> None:
        virtual = [tensor for tensor in outputs or () if tensor.is_virtual]
        self._outputs = graph._written().intersection(virtual) if virtual else ()
        self._arrays = [(tensor, tensor._array) for tensor in graph._declared if tensor._array is not None]

    def __enter__(self) -> None:
        for tensor in self._outputs:
            tensor.set_output(True)

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if error is not None:
            for tensor in self._outputs:
                tensor.set_output(False)
            for tensor, array in self._arrays:
                tensor._array = array


def _is_number(value: object) -> bool:
    if isinstance(value, (int, float)):
        return True
    return type(value).__module__ in ("numpy", "ml_dtypes") and type(value).__name__ != "ndarray"
