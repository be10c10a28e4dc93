"""The methods of `pygraph` for operations that our kernels run, and which graphs have one."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import cudnn_fe as fe
from cudnn_fe._api.dialect import BITS, SET_BY_INIT, channels_last, list_of, nodes_of, reduce_by_halves, scalar_bytes
from cudnn_fe.compat import _enums as enums
from cudnn_fe.compat._declaring import NOT_SET, Declaring, viewing, with_out_dims
from cudnn_fe.compat._errors import UsageError
from cudnn_fe.compat._tensor import state_of
from cudnn_fe.compat.datatypes import _library_type

if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from cudnn_fe.compat._enums import data_type
    from cudnn_fe.compat._tensor import tensor as Tensor


def needs_our_kernels(graph: fe.Graph) -> bool:
    """For these, cuDNN has no engine at all, or none that is known to be right."""
    results: set[fe.Tensor_attributes] = set()
    for node in nodes_of(graph):
        if node.tag in ("TRANSPOSE", "ROPE", "ROPE_BACKWARD") or "reshape_mode" in node.options:
            return True
        if node.tag == "SLICE" and (node.inputs["X"] in results or any(x[2:] for x in node.options.get("slices", ()))):
            return True
        results.update(node.outputs.values() if node.tag not in ("SLICE", "RESHAPE") else ())
    return False


class custom_reduction_identity:
    """The value that a reducer combines with any other to give that other."""

    data_type: enums.data_type = SET_BY_INIT
    raw_hex: str = SET_BY_INIT

    def __init__(self, dtype: Any, value: float) -> None:
        self.data_type = _library_type(dtype)
        self.raw_hex = scalar_bytes(value, enums.NATIVE[self.data_type])[::-1].hex().upper()

    @classmethod
    def from_bits(cls, dtype: Any, bits: int) -> custom_reduction_identity:
        identity = cls.__new__(cls)
        identity.data_type = _library_type(dtype)
        digits = BITS.get(enums.NATIVE[identity.data_type], 0) // 4
        if not 0 <= bits < 16**digits:
            raise ValueError(f"{bits} does not fit in the {4 * digits} bits of {identity.data_type.name}")
        identity.raw_hex = f"{bits:0{digits}X}"
        return identity


class Newer(Declaring):
    @with_out_dims("OUT_0")
    def transpose(
        self, input: Tensor, permutation: Sequence[int], compute_data_type: data_type = NOT_SET, name: str = ""
    ) -> Any:
        return viewing(self._add("transpose", compute_data_type, name, input, permutation=permutation))

    @with_out_dims("OUT_0")
    def rope(
        self,
        input: Tensor,
        freqs: Tensor,
        output_scale: float = 1.0,
        rope_dim: int = 0,
        compute_data_type: data_type = NOT_SET,
        name: str = "",
    ) -> Any:
        return self._add("rope", compute_data_type, name, input, freqs, output_scale=output_scale, rope_dim=rope_dim)

    @with_out_dims("OUT_0")
    def rope_backward(
        self,
        dY: Tensor,
        freqs: Tensor,
        output_scale: float = 1.0,
        rope_dim: int = 0,
        compute_data_type: data_type = NOT_SET,
        name: str = "",
    ) -> Any:
        options = {"output_scale": output_scale, "rope_dim": rope_dim}
        return self._add("rope_backward", compute_data_type, name, dY, freqs, **options)

    def custom_reduction(
        self,
        inputs: Sequence[Tensor],
        reducer: Callable[[Any, list[Tensor], list[Tensor]], Sequence[Tensor]],
        reducer_semantic_key: str,
        reduction_dims: Sequence[int],
        identity_values: Sequence[custom_reduction_identity],
        *,
        compute_data_types: Sequence[data_type] | None = None,
        compute_data_type: data_type | None = None,
        name: str = "",
    ) -> list[Tensor]:
        """The reducer is called several times. What it adds becomes part of the graph, and so of the graph's key."""
        given = list_of(self._native(inputs), (fe.Tensor_attributes,), "inputs")
        identities = list_of(identity_values, (custom_reduction_identity,), "identity_values")
        if len(identities) != len(given):
            raise UsageError(f"there are {len(identities)} identity_values for {len(given)} inputs")
        if enums.data_type.DOUBLE in map(_library_type, [compute_data_type, *(compute_data_types or ())]):
            given = [self._widened(x) for x in given]

        def native_reducer(_: object, *sides: list[fe.Tensor_attributes]) -> Any:
            known = len(self._roster.tensors)
            results = reducer(self, *([self._roster.spelled(x) for x in side] for side in sides))
            for tensor in list(self._roster.tensors.values())[known:]:
                state_of(tensor).takes_graph_type = False
            return self._native(results)

        results = []
        for index, core in enumerate(reduce_by_halves(self._core, given, native_reducer, reduction_dims)):
            core.set_name(f"{name or 'custom_reduction'}::Y_{index}")
            results.append(self._roster.spelled(core).set_data_type(identities[index].data_type))
            state_of(results[-1]).layout = channels_last
        return results

    def _widened(self, x: fe.Tensor_attributes) -> fe.Tensor_attributes:
        if x.dtype.name not in ("HALF", "BFLOAT16", "FLOAT"):
            return x
        return self._core.identity(x, compute_data_type=fe.DataType.DOUBLE).set_data_type(fe.DataType.DOUBLE)
