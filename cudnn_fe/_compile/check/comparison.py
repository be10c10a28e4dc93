"""Whether an output is further from the reference than rounding explains."""

from __future__ import annotations

from collections.abc import Sequence
from math import ceil

import numpy as np

from cudnn_fe._backend.enums import DataType
from cudnn_fe._graph.node import Node
from cudnn_fe.reference._sample import tensors_of
from cudnn_fe.reference._types import Array, is_integer

# FLOAT products may use TF32, and FLOAT functions the GPU's quick ones. Both have HALF's precision.
_HALF, _BFLOAT16, _DOUBLE = 2.0**-11, 2.0**-8, 2.0**-30
_WITHIN_ATTENTION = {DataType.FP8_E4M3: 2.0**-6, DataType.FP8_E5M2: 2.0**-5}
_LAST_PLACE = {DataType.FP8_E4M3: 2.0**-3, DataType.FP8_E5M2: 2.0**-2, DataType.FP8_E8M0: 1.0, DataType.FP4_E2M1: 0.5}
_SMALLEST = {DataType.FP8_E4M3: 2.0**-9, DataType.FP8_E5M2: 2.0**-16, DataType.FP4_E2M1: 0.5, DataType.HALF: 2.0**-24}
_ROUNDINGS = 12
_MANY = 256  # values, whose errors cancel


def precision_of(nodes: Sequence[Node]) -> float:
    """The relative error of one step of the graph's arithmetic."""
    precision = _DOUBLE
    for node in nodes:
        ports = node.operation.inputs + node.operation.outputs
        compute = node.attributes.compute_data_type
        types = {compute, *(x.get_data_type() for _, x in tensors_of(node, ports) if x.get_pass_by_value() is None)}
        own = _BFLOAT16 if DataType.BFLOAT16 in types else _DOUBLE if types == {DataType.DOUBLE} else _HALF
        if compute in (DataType.HALF, DataType.BFLOAT16) and node.operation.tag != "POINTWISE":
            own *= 8  # its sums are rounded at each term
        if "SDPA" in node.operation.tag:
            own = max(own, *(_WITHIN_ATTENTION.get(x, 0) for x in types))
        precision = max(precision, own)
    return precision


class Expected:
    """The reference's values for an output, and how far each may be off."""

    def __init__(self, values: Array, data_type: DataType, precision: float) -> None:
        self._values, self._precision, self._is_finite = values, precision, np.isfinite(values)
        sizes = np.abs(values)
        self._sizes = sizes[self._is_finite & (values != 0)]
        usual = _quantile(self._sizes, 0.9) if self._sizes.size else 0
        self._allowed = _ROUNDINGS * precision * (usual + sizes) + _LAST_PLACE.get(data_type, 0) * sizes
        self._allowed += _SMALLEST.get(data_type, 0) + is_integer(data_type)

    def is_near(self, actual: Array) -> bool:
        """If so, it is right. If not, `difference` decides."""
        is_allowed = np.abs(actual - self._values) <= self._allowed
        return not (self._is_finite & ~is_allowed).any() and self._wrong_scale(actual) is None

    def difference(self, actual: Array, disturbed: Array) -> str | None:
        """`disturbed` is the reference's result with an error of the graph's precision in each step.

        That shows how far a long sum, a steep function or a comparison spreads the errors.
        """
        if wrong_scale := self._wrong_scale(actual):
            return wrong_scale
        error, spread = np.abs(actual - self._values), np.abs(disturbed - self._values)
        is_compared = self._is_finite & np.isfinite(spread)
        if not is_compared.any():
            return None
        allowed = self._allowed + 4 * _quantile(spread[is_compared], 0.98)
        is_wrong = is_compared & ~(error <= allowed)
        if is_wrong.sum() <= 3 * (is_compared & (spread > allowed)).sum() and not np.isnan(actual[is_wrong]).any():
            return None
        worst = np.argmax(np.where(is_wrong, np.nan_to_num(error, nan=np.inf), -1))
        example = f"{actual.flat[worst]:.6g} for {self._values.flat[worst]:.6g}"
        return f"{is_wrong.sum()} of {is_compared.sum()} values are wrong, such as {example}"

    def _wrong_scale(self, actual: Array) -> str | None:
        """In FP8, single values are so rough that one would pass."""
        if self._precision <= _BFLOAT16 or self._sizes.size < _MANY:
            return None
        gain = (actual * self._values)[self._is_finite].sum() / (self._sizes * self._sizes).sum()
        is_wrong = abs(gain - 1) > _ROUNDINGS * self._precision / 2
        return f"the values are {gain:.3g} times what they should be" if is_wrong else None


def _quantile(values: Array, share: float) -> float:
    """NumPy's own imports its masked arrays, which takes longer than a check."""
    return float(np.sort(values)[ceil(share * (len(values) - 1))])
