"""What backward attention expands to."""

from __future__ import annotations

import struct

from cudnn_fe._graph.layout import row_major, span
from cudnn_fe._graph.storage import Storage
from cudnn_fe._graph.tensor import view_of
from cudnn_fe._ops.attention.problem import Problem
from cudnn_fe._ops.attention.steps import (
    FLOAT,
    INT32,
    band,
    dequantized,
    random_mask,
    reduced,
    scaled,
    scores,
    swapped,
    transposed,
    virtual,
)
from cudnn_fe._ops.attention.terms import stored

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from cudnn_fe._backend.enums import DataType
    from cudnn_fe._graph.expansion import Target
    from cudnn_fe._graph.layout import Shape
    from cudnn_fe._graph.node import Node
    from cudnn_fe._graph.tensor import Tensor_attributes as Tensor


def expand(node: Node, g: Any, target: Target) -> None:
    p = Problem(node, target)
    has_lengths = p.SEQ_LEN_Q or p.SEQ_LEN_KV
    overflows = "attention_low_scores" in p.workarounds and not p.score_mod and sees_beyond_the_keys(p)
    if (overflows or "attention_partial_key_tile" in p.workarounds) and p.s_kv % 128 and not (p.is_fp8 or has_lengths):
        pad_to_full_length(g, p)
    has_odd_heads = "attention_packed_workspace" in p.workarounds and (p.d_qk % 16 or p.d_v % 16)
    if has_odd_heads or "attention_packed_workspace_on_ampere" in p.workarounds:
        p.max_total_seq_len_q = p.max_total_seq_len_kv = None
    if "attention_bias_over_queries" in p.workarounds:
        p.Bias, *p.Score_mod_inputs = (x and for_each_query(p, x) for x in (p.Bias, *p.Score_mod_inputs))
    (block_scaled if p.is_block_scaled else fp8 if p.is_fp8 else sixteen_bit)(g, p)


def sees_beyond_the_keys(p: Problem) -> bool:
    """Whether the band leaves some query a score past the last key. That is 0, so its weight is exp(-Stats)."""
    return p.right_bound is None or p.right_bound > (0 if p.is_bottom_right else p.s_kv - p.s_q)


def pad_to_full_length(g: Any, p: Problem) -> None:
    """In older releases, only a padding mask keeps the kernel within a last, partial tile of keys."""
    lengths = (stored(g, (p.b, 1, 1, 1), INT32, struct.pack("<i", length) * p.b) for length in (p.s_q, p.s_kv))
    p.padding_mask, (p.SEQ_LEN_Q, p.SEQ_LEN_KV) = True, lengths


def for_each_query(p: Problem, x: Tensor) -> Tensor:
    """The kernels step through the rows of a tensor that varies by key even if it has only one, so that step is 0."""
    if x.dim[2] == p.s_q or x.dim[3] == 1:
        return x
    return view_of(x, (*x.dim[:2], p.s_q, x.dim[3]), (*x.stride[:2], 0, x.stride[3]))


def sixteen_bit(g: Any, p: Problem) -> None:
    io, keys, values = p.Q.data_type, transposed(p.K), p.Score_mod_inputs
    mask, scale, inverse = dropout(g, p)

    dot = row_dot(g, p)
    sink_gradient(g, p, dot)
    dot = g.mul(dot, inverse or 1.0, out_0=in_workspace(g, p.Stats, p.max_total_seq_len_q))

    weights = g.exp(band(g, p, g.sub(scores(g, p, keys, values), p.Stats)))
    key_gradient(g, p, flipped(g, p, scaled(g, weights, mask, scale), io), p.dO, p.dV)

    ds = g.matmul(p.dO, transposed(p.V), m_override=p.SEQ_LEN_Q, n_override=p.SEQ_LEN_KV)
    ds = scaled(g, g.sub(scaled(g, ds, mask), dot), weights, scale)
    if p.dBias:
        reduced(g, ds, "ADD", p.dBias)
    if p.score_mod_bprop:
        ds = p.score_mod_bprop.replay(g, values, ds)
    ds = scaled(g, ds, p.Attn_scale)
    key_gradient(g, p, flipped(g, p, ds, io), p.Q, p.dK)

    # The direct form writes dQ without atomics. Before 9.6 the other needed its accumulator cleared.
    is_direct = p.dBias or p.is_deterministic_algorithm or p.version < 90600
    dq = p.dQ if is_direct else in_workspace(g, p.dQ, p.max_total_seq_len_q)
    g.matmul(ds, unflipped(g, p, keys), m_override=p.SEQ_LEN_Q, k_override=p.SEQ_LEN_KV, c=dq)
    if not is_direct:
        g.identity(dq, out_0=p.dQ)


def fp8(g: Any, p: Problem) -> None:
    keys = transposed(p.K)
    by_key = {"m_override": p.SEQ_LEN_KV, "k_override": p.SEQ_LEN_Q}
    by_query = {"m_override": p.SEQ_LEN_Q, "k_override": p.SEQ_LEN_KV}
    mask, scale, inverse = dropout(g, p)

    dot = scaled(g, row_dot(g, p), p.Descale_dO, p.Descale_O)
    sink_gradient(g, p, dot)
    dot = scaled(g, dot, inverse or (p.DSINK_TOKEN and 1.0))  # or cuDNN confuses the two readers of the sum
    weights = g.exp(g.sub(band(g, p, scores(g, p, keys, [])), p.Stats))
    kept = flipped(g, p, scaled(g, weights, mask, scale, p.Scale_S).set_data_type(p.Q.data_type), p.Q.data_type)
    g.matmul_fp8(kept, p.dO, p.Descale_S, p.Descale_dO, p.Scale_dV, c=p.dV, amax_c=p.Amax_dV, **by_key)

    # The pattern has no second product with the dropout mask.
    ds = g.matmul(p.dO, transposed(p.V), m_override=p.SEQ_LEN_Q, n_override=p.SEQ_LEN_KV)
    ds = scaled(g, g.sub(scaled(g, ds, p.Descale_dO, p.Descale_V), dot), weights, scale, p.Attn_scale)
    reduced(g, ds, "AMAX", p.Amax_dP)
    ds = scaled(g, ds, p.Scale_dP).set_data_type(p.dO.data_type)
    keys = unflipped(g, p, keys)
    g.matmul_fp8(ds, keys, p.Descale_dP, p.Descale_K, p.Scale_dQ, c=p.dQ, amax_c=p.Amax_dQ, **by_query)
    ds = flipped(g, p, ds, p.dO.data_type)
    g.matmul_fp8(ds, p.Q, p.Descale_dP, p.Descale_Q, p.Scale_dK, c=p.dK, amax_c=p.Amax_dK, **by_key)


def block_scaled(g: Any, p: Problem) -> None:
    dot = row_dot(g, p)
    sink_gradient(g, p, dot)
    dot = scaled(g, dot, p.DSINK_TOKEN and 1.0)  # as in FP8
    weights = g.exp(g.sub(band(g, p, scores(g, p, transposed(p.K), [])), p.Stats))
    key_gradient(g, p, flipped(g, p, weights, FLOAT), dequantized(g, p.dO_T, p.Descale_dO_T), p.dV)

    do, values = dequantized(g, p.dO, p.Descale_dO), dequantized(g, transposed(p.V), transposed(p.Descale_V))
    ds = g.matmul(do, values, m_override=p.SEQ_LEN_Q, n_override=p.SEQ_LEN_KV)
    ds = scaled(g, g.sub(ds, dot), weights, p.Attn_scale)
    g.matmul(
        ds, dequantized(g, p.K_T, by_tiles(p.Descale_K_T)), m_override=p.SEQ_LEN_Q, k_override=p.SEQ_LEN_KV, c=p.dQ
    )
    key_gradient(g, p, flipped(g, p, ds, FLOAT), dequantized(g, p.Q_T, by_tiles(p.Descale_Q_T)), p.dK)
    for gradient, amax in ((p.dQ, p.Amax_dQ), (p.dK, p.Amax_dK), (p.dV, p.Amax_dV)):
        reduced(g, gradient, "AMAX", amax)


def by_tiles(descale: Tensor) -> Tensor:
    """Under the strides that the engine expects of these two: the third is the step from 128 channels to the next."""
    batch, heads, blocks, _ = descale.dim
    tile = 128 * blocks
    return view_of(descale, descale.dim, (heads * tile, tile, batch * heads * tile, 1))


def dropout(g: Any, p: Problem) -> tuple[Any, Any, Any]:
    """The mask, its scale and the inverse of that."""
    if not p.dropout_probability:
        return p.Dropout_mask, p.Dropout_scale, p.Dropout_scale_inv
    keep = 1 - p.dropout_probability
    return random_mask(g, p), 1 / keep, keep


def row_dot(g: Any, p: Problem) -> Tensor:
    products = g.mul(p.dO_f16 or p.dO, p.O, out_0=virtual(g, p.O.dim))
    return reduced(g, products, "ADD", virtual(g, p.Stats.dim))


def sink_gradient(g: Any, p: Problem, dot: Tensor) -> None:
    """The engine supplies the minus sign."""
    if p.DSINK_TOKEN:
        reduced(g, g.mul(g.exp(g.sub(p.SINK_TOKEN, p.Stats)), dot), "ADD", p.DSINK_TOKEN)


def flipped(g: Any, p: Problem, x: Tensor, data_type: DataType) -> Tensor:
    """The transpose of a virtual tensor with the scores' dims."""
    full = (p.b, p.h_q, p.s_q, p.s_kv)
    result: Tensor = g.reshape(x, y=virtual(g, swapped(full), swapped(row_major(full)), data_type))
    return result


def unflipped(g: Any, p: Problem, keys: Tensor) -> Tensor:
    result: Tensor = g.reshape(keys, y=virtual(g, p.K.dim, p.K.stride).set_ragged_offset(p.K.get_ragged_offset()))
    return result


def key_gradient(g: Any, p: Problem, left: Tensor, right: Tensor, out: Tensor) -> None:
    """dK or dV: a product for each query head, summed over each group of heads."""
    group, dim = p.h_q // out.dim[1], (p.b, p.h_q, *out.dim[2:])
    if group == 1:
        per_head = out
    elif p.max_total_seq_len_kv and out.get_ragged_offset():  # cuDNN scales the offsets by the group
        stride = (out.stride[0] * group, out.stride[1], out.stride[2] * group, out.stride[3])
        per_head = packed(g, dim, stride, out, p.max_total_seq_len_kv).set_data_type(p.Q.data_type)
    else:
        per_head = virtual(g, dim, data_type=FLOAT if p.is_block_scaled else p.Q.data_type)
    g.matmul(left, right, m_override=p.SEQ_LEN_KV, k_override=p.SEQ_LEN_Q, c=per_head)
    if group > 1:
        reduced(g, per_head, "ADD", out)


def in_workspace(g: Any, model: Tensor, tokens: int | None) -> Tensor:
    """A FLOAT tensor with the model's dims: packed as the model is if the number of tokens is known."""
    if tokens and model.get_ragged_offset():
        return packed(g, model.dim, model.stride, model, tokens)
    tensor: Tensor = g.tensor(model.dim, data_type=FLOAT)
    Storage(tensor).workspace_size = 4 * model.get_volume()
    return tensor


def packed(g: Any, dim: Shape, stride: Shape, model: Tensor, tokens: int) -> Tensor:
    tensor: Tensor = g.tensor(dim, stride, FLOAT, ragged_offset=model.get_ragged_offset())
    Storage(tensor).workspace_size = 4 * span((1, dim[1], tokens, dim[3]), stride)
    return tensor
