"""What forward attention expands to."""

from __future__ import annotations

from cudnn_fe._graph.layout import row_major
from cudnn_fe._ops.attention.problem import NEWER_OPTIONS, NEWER_PORTS, SCORE_FIELDS, STATISTICS, Problem
from cudnn_fe._ops.attention.steps import (
    MASKED,
    band,
    dequantized,
    random_mask,
    reduced,
    scaled,
    scores,
    softmax,
    swapped,
    transposed,
    virtual,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from cudnn_fe._graph.expansion import Target
    from cudnn_fe._graph.layout import Shape
    from cudnn_fe._graph.node import Node
    from cudnn_fe._graph.tensor import Tensor_attributes as Tensor


def expand(node: Node, g: Any, target: Target) -> None:
    p = Problem(node, target)
    if p.loses_stats:
        allow_two_queries(p)
    (unified if p.is_unified else composite)(g, p)


def allow_two_queries(p: Problem) -> None:
    """Avoid the kernels for one query. The tensors are ragged and the lengths hold, so nothing else changes."""
    p.s_q = 2
    for port in ("Q", "O", *STATISTICS):
        if (x := getattr(p, port)) is not None:
            token = max(x.stride[2], x.stride[1] * x.dim[1])  # an axis of size 1 may have had any stride
            stride = (2 * token, x.stride[1], token, x.stride[3])
            setattr(p, port, p.view(x, (*x.dim[:2], 2, x.dim[3]), stride, x.get_ragged_offset()))


def unified(g: Any, p: Problem) -> None:
    inputs = (p.Attn_scale, p.Block_mask, p.SEQ_LEN_Q, p.SEQ_LEN_KV, p.Page_table_K, p.Page_table_V)
    options = {name.lower(): getattr(p, name) for name in (*NEWER_PORTS, *NEWER_OPTIONS, *SCORE_FIELDS)}
    if not p.dropout_probability:
        options |= dict.fromkeys(("seed", "offset", "dropout_probability"))
    if p.has_band:
        options |= {"masked": MASKED, "left_bound": p.left_bound, "right_bound": p.right_bound}
    options |= {
        "score_mod_inputs": p.Score_mod_inputs,
        "is_bottom_right": p.is_bottom_right,
        "has_softmax": p.version >= 92100 and bool(p.Stats or p.SINK_TOKEN or p.Max or p.Sum_exp),
    }
    g._unified_sdpa(p.Q, p.K, p.V, *inputs, o=p.O, stats=p.Stats, key_length=p.s_kv, **options)  # noqa: SLF001


def composite(g: Any, p: Problem) -> None:
    keys = paged(g, p, p.K, p.Page_table_K, transpose=True) if p.Page_table_K else transposed(p.K)
    values = paged(g, p, p.V, p.Page_table_V, transpose=False) if p.Page_table_V else p.V
    s = band(g, p, scores(g, p, keys, p.Score_mod_inputs))
    weights = softmax(g, s, (p.b, p.h_q, p.s_q, 1), p.SINK_TOKEN, p.Stats, p.Max, p.Sum_exp)
    if p.dropout_probability:
        weights = scaled(g, weights, random_mask(g, p), 1 / (1 - p.dropout_probability))
    weights = scaled(g, weights, p.Dropout_scale, p.Dropout_mask)
    lengths = {"m_override": p.SEQ_LEN_Q, "k_override": p.SEQ_LEN_KV}
    if p.is_block_scaled:
        g.matmul(weights.set_data_type(p.Q.data_type), dequantized(g, values, p.Descale_V), c=p.O, **lengths)
        reduced(g, p.O, "AMAX", p.Amax_O)
    elif p.is_fp8:
        reduced(g, weights, "AMAX", p.Amax_S)
        weights = scaled(g, weights, p.Scale_S).set_data_type(p.Q.data_type)
        g.matmul_fp8(weights, values, p.Descale_S, p.Descale_V, p.Scale_O, c=p.O, amax_c=p.Amax_O, **lengths)
    else:
        g.matmul(weights.set_data_type(p.Q.data_type), values, c=p.O, **lengths)


def paged(g: Any, p: Problem, pages: Tensor, table: Tensor, transpose: bool) -> Tensor:
    dim: Shape = (p.b, pages.dim[1], p.s_kv, pages.dim[3])
    dim, stride = (swapped(dim), swapped(row_major(dim))) if transpose else (dim, row_major(dim))
    loaded: Tensor = g.paged_cache_load(pages, p.SEQ_LEN_KV, table, y_out=virtual(g, dim, stride, pages.data_type))
    return loaded
