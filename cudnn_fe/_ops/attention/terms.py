"""The modifier, the bias and ALiBi, which change the scores alike in the pattern and within the unified operation."""

from __future__ import annotations

import struct

from cudnn_fe._backend.enums import DataType
from cudnn_fe._graph.storage import Storage

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from cudnn_fe._graph.layout import Shape
    from cudnn_fe._graph.tensor import Tensor_attributes as Tensor


def typed(data_type: DataType, method: Any, *operands: Any, **options: Any) -> Tensor:
    """A pointwise operation that computes in and results in one type."""
    result: Tensor = method(*operands, compute_data_type=data_type, **options)
    return result.set_data_type(data_type)


def stored(g: Any, dim: Shape, data_type: DataType, contents: bytes) -> Tensor:
    """A tensor that the plan keeps on the device."""
    tensor: Tensor = g.tensor(dim, data_type=data_type)
    Storage(tensor).contents = contents
    return tensor


def alibi_slopes(heads: int) -> list[float]:
    n = 1 << heads.bit_length() - 1
    return [2 ** (-8 * i / n) for i in range(1, n + 1)] + [2 ** (-4 * j / n) for j in range(1, 2 * (heads - n), 2)]


def modified(g: Any, p: Any, s: Tensor, values: list[Tensor]) -> Tensor:
    """`p` is a problem, or the attributes of the unified operation."""
    if p.score_mod:
        s = p.score_mod.replay(g, values, s)
    if p.Bias:
        s = g.add(s, p.Bias)
    if p.alibi_mask:
        row, column = (typed(DataType.INT32, g.gen_index, s, axis=axis) for axis in (2, 3))
        heads = p.Q.dim[1]
        slopes = stored(g, (1, heads, 1, 1), DataType.FLOAT, struct.pack(f"<{heads}f", *alibi_slopes(heads)))
        s = g.add(s, g.mul(typed(DataType.INT32, g.sub, column, row), slopes))
    return s
