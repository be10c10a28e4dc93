"""Whether an output is further from the reference than rounding explains."""

from __future__ import annotations

from collections.abc import Callable, Sequence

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


def difference(
    actual: Array, expected: Array, disturbed: Callable[[], Array], data_type: DataType, precision: float
) -> str | None:
    """`disturbed` gives the reference's result with an error of that precision in each step.

    That shows how far a long sum, a steep function or a comparison spreads the errors.
    """
    is_compared = np.isfinite(expected)
    sizes = np.abs(expected[is_compared & (expected != 0)])
    usual = np.quantile(sizes, 0.9) if sizes.size else 0
    allowed = _ROUNDINGS * precision * (usual + np.abs(expected)) + _LAST_PLACE.get(data_type, 0) * np.abs(expected)
    allowed += _SMALLEST.get(data_type, 0) + is_integer(data_type)
    error = np.abs(actual - expected)
    if precision > _BFLOAT16 and sizes.size >= _MANY:  # single values are so rough that a wrong scale would pass
        gain = (actual * expected)[is_compared].sum() / (sizes * sizes).sum()
        if abs(gain - 1) > _ROUNDINGS * precision / 2:
            return f"the values are {gain:.3g} times what they should be"
    if not (is_compared & ~(error <= allowed)).any():
        return None
    spread = np.abs(disturbed() - expected)
    is_compared &= np.isfinite(spread)
    if not is_compared.any():
        return None
    allowed += 4 * np.quantile(spread[is_compared], 0.98)
    is_wrong = is_compared & ~(error <= allowed)
    if is_wrong.sum() <= 3 * (is_compared & (spread > allowed)).sum() and not np.isnan(actual[is_wrong]).any():
        return None
    worst = np.argmax(np.where(is_wrong, np.nan_to_num(error, nan=np.inf), -1))
    example = f"{actual.flat[worst]:.6g} for {expected.flat[worst]:.6g}"
    return f"{is_wrong.sum()} of {is_compared.sum()} values are wrong, such as {example}"
