"""The steps that forward, backward and FP8 share.

cuDNN matches these patterns literally: an equivalent arrangement gets a slower engine, or none.
"""

from __future__ import annotations

from cudnn_fe._backend.enums import DataType, ReductionMode, RngDistribution
from cudnn_fe._graph.layout import row_major
from cudnn_fe._graph.tensor import view_of
from cudnn_fe._ops.attention.terms import modified, typed

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from cudnn_fe._graph.layout import Shape
    from cudnn_fe._graph.tensor import Tensor_attributes as Tensor
    from cudnn_fe._ops.attention.problem import Problem

INT32, BOOLEAN, FLOAT = DataType.INT32, DataType.BOOLEAN, DataType.FLOAT
MASKED = float("-inf")


def swapped(shape: Shape) -> Shape:
    return shape[0], shape[1], shape[3], shape[2]


def transposed(tensor: Tensor) -> Tensor:
    return view_of(tensor, swapped(tensor.dim), swapped(tensor.stride))


def virtual(g: Any, dim: Shape, stride: Shape | None = None, data_type: DataType | None = None) -> Tensor:
    tensor: Tensor = g.tensor(dim, stride, data_type, is_virtual=True)
    return tensor


def reduced(g: Any, x: Tensor, mode: str, out: Tensor) -> Tensor:
    g.reduction(x, mode=ReductionMode[mode], y=out)
    return out


def scaled(g: Any, x: Tensor, *factors: Tensor | float | None) -> Tensor:
    for factor in factors:
        if factor is not None:
            x = g.mul(x, factor)
    return x


def dequantized(g: Any, x: Tensor, descale: Tensor) -> Tensor:
    """cuDNN wants this block size whichever axis has the blocks."""
    result: Tensor = g.block_scale_dequantize(x, descale, block_size=[1, 32])
    return result.set_data_type(FLOAT)


def scores(g: Any, p: Problem, keys: Tensor, values: list[Tensor]) -> Tensor:
    """Q times the transposed keys, with all but the band. `values` collects what the score modifier computes."""
    queries, descales = p.Q, [p.Descale_Q, p.Descale_K]
    if p.is_block_scaled:
        queries, keys, descales = dequantized(g, p.Q, p.Descale_Q), dequantized(g, keys, transposed(p.Descale_K)), []
    s: Tensor = g.matmul(queries, keys, m_override=p.SEQ_LEN_Q, n_override=p.SEQ_LEN_KV)
    s = modified(g, p, scaled(g, s, p.Attn_scale, *descales), values)
    if p.padding_mask:
        row, column = (typed(INT32, g.gen_index, s, axis=axis) for axis in (2, 3))
        inside = typed(BOOLEAN, g.cmp_lt, row, p.SEQ_LEN_Q), typed(BOOLEAN, g.cmp_lt, column, p.SEQ_LEN_KV)
        s = g.binary_select(s, MASKED, typed(BOOLEAN, g.logical_and, *inside))
    return s


def band(g: Any, p: Problem, s: Tensor) -> Tensor:
    """Keep row + shift - left < column <= row + shift + right, where the shift of BOTTOM_RIGHT is len_kv - len_q."""
    len_q, len_kv = p.SEQ_LEN_Q or p.s_q, p.SEQ_LEN_KV or p.s_kv
    if p.right_bound is not None:
        row, column = (g.gen_index(s, axis=axis).set_data_type(INT32) for axis in (2, 3))
        if p.is_bottom_right:
            row = typed(INT32, g.sub, typed(INT32, g.add, row, len_kv), len_q)
        if p.right_bound:
            row = typed(INT32, g.add, row, p.right_bound)
        s = g.binary_select(s, MASKED, typed(BOOLEAN, g.cmp_ge, row, column))
    if p.left_bound is not None:
        row, column = (g.gen_index(s, axis=axis) for axis in (2, 3))
        if p.is_bottom_right and (p.SEQ_LEN_Q or p.SEQ_LEN_KV):
            row.set_data_type(INT32)
            column = typed(INT32, g.add, column.set_data_type(INT32), p.left_bound)
            column = typed(INT32, g.add, typed(INT32, g.sub, column, len_kv), len_q)
        else:
            shift = p.s_kv - p.s_q if p.is_bottom_right else 0
            column = g.add(column, float(p.left_bound - shift), compute_data_type=FLOAT)
        s = g.binary_select(s, MASKED, typed(BOOLEAN, g.cmp_gt, column, row))
    return s


def softmax(
    g: Any,
    s: Tensor,
    row: Shape,
    sink: Tensor | None,
    stats: Tensor | None,
    maximum: Tensor | None,
    total: Tensor | None,
    out: Tensor | None = None,
) -> Tensor:
    if sink is None:
        m = reduced(g, s, "MAX", maximum or virtual(g, row))
    else:
        m = g.max(reduced(g, s, "MAX", virtual(g, row)), sink, out_0=maximum)
    e = g.exp(g.sub(s, m))
    if sink is None:
        z = reduced(g, e, "ADD", total or virtual(g, row))
    else:
        z = g.add(reduced(g, e, "ADD", virtual(g, row)), g.exp(g.sub(sink, m)), out_0=total)
    if stats or not (maximum and total):  # the pattern has Stats even when nobody wants it
        g.add(m, g.log(z), out_0=stats)
    probabilities: Tensor = g.div(e, z, out_0=out)
    return probabilities


def random_mask(g: Any, p: Problem) -> Tensor:
    full = (p.b, p.h_q, p.s_q, p.s_kv)
    options = {"distribution": RngDistribution.BERNOULLI, "bernoulli_probability": 1 - p.dropout_probability}
    mask: Tensor = g.rng(p.Seed, p.Offset, y=p.RNG_DUMP or virtual(g, full, row_major(full)), **options)
    return mask
