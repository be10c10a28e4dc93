"""Attention from its formula. Ragged tensors are given and returned padded to their dims."""

from __future__ import annotations

from typing import Any

import numpy as np

from cudnn_fe._backend.enums import DataType
from cudnn_fe._graph.registry import Subgraph
from cudnn_fe._ops.attention.enums import DiagonalAlignment
from cudnn_fe.reference._evaluate import evaluate, meaning
from cudnn_fe.reference._products import product
from cudnn_fe.reference._rng import random_stream
from cudnn_fe.reference._types import Array, round_to

Inputs = dict[str, Array]


@meaning("PAGED_CACHE_LOAD")
def paged_cache_load(a: Any, container: Array, seqlen: Array, pagetable: Array) -> Array:
    is_transposed = a.yOut.stride[3] != 1
    loaded = _gathered(container, pagetable, seqlen, a.yOut.dim[3 if is_transposed else 2])
    return loaded.swapaxes(2, 3) if is_transposed else loaded


@meaning("SOFTMAX")
def softmax(a: Any, p: Array, sink: Array | None = None) -> dict[str, Array]:
    """A row with nothing to attend to gives zeros, and Stats of -inf."""
    sink = np.array(-np.inf) if sink is None else sink.reshape(-1, 1, 1)
    maximum = np.maximum(p.max(-1, keepdims=True), sink)
    shift = np.where(np.isneginf(maximum), 0, maximum)
    powers = np.exp(p - shift)
    total = powers.sum(-1, keepdims=True) + np.exp(sink - shift)
    weights = powers / np.where(total == 0, 1, total)
    return {"S": weights, "Stats": shift + np.log(total), "Max": maximum, "Sum_exp": total}


@meaning("SDPA", "UNIFIED_SDPA", "SDPA_MXFP8")
def forward(a: Any, **x: Any) -> dict[str, Array]:
    x |= {name[3:]: np.diff(x[name].ravel()) for name in ("cu_seq_len_q", "cu_seq_len_kv") if name in x}
    q, k, v = (_operand(a, x, name) for name in "qkv")
    results = softmax(a, _masked(a, x, _Modifiers(a, x).apply("score_mod", _logits(x, q, k))), x.get("sink_token"))
    mask, scale = _dropout(a, x, results["S"].shape)
    weights = results["S"] * mask * scale
    o = product(_quantized(weights, x.get("scale_s"), x.get("descale_s"), a.Q.data_type), v)
    amaxes = {"Amax_S": np.abs(weights).max(), "Amax_O": np.abs(o).max()}
    results["Stats"] /= np.log(2) if getattr(a, "stats_use_log2", False) else 1
    return results | amaxes | {"O": o * x.get("scale_o", 1), "RNG_DUMP": mask}


@meaning("SDPA_BACKWARD", "SDPA_FP8_BACKWARD", "SDPA_MXFP8_BACKWARD")
def backward(a: Any, **x: Any) -> dict[str, Array]:
    q, k, v, o, do = (_operand(a, x, name) for name in ("q", "k", "v", "o", "do"))
    copies = {"q_t": q, "k_t": k, "do_t": do, "do_f16": do}  # in MXFP8, each product has operands of its own
    q_t, k_t, do_t, do_f16 = (_operand(a, x, name) if name in x else same for name, same in copies.items())
    modifiers = _Modifiers(a, x)
    scores = _masked(a, x, modifiers.apply("score_mod", _logits(x, q, k)))
    weights = np.where(np.isneginf(scores), 0, np.exp(scores - x["stats"]))
    mask, scale = _dropout(a, x, scores.shape)
    dot = (o * do_f16).sum(-1, keepdims=True)
    ds = weights * (product(do, v.swapaxes(2, 3)) * mask * scale - dot)

    results = {"RNG_DUMP": mask}
    if getattr(a, "dBias", None):
        results["dBias"] = _summed(ds, a.dBias.dim)
    if "sink_token" in x:
        shares = np.where(dot == 0, 0, np.exp(x["sink_token"].reshape(-1, 1, 1) - x["stats"]) * dot)
        results["DSINK_TOKEN"] = -shares.sum((0, 2, 3)).reshape(x["sink_token"].shape)
    ds = modifiers.apply("score_mod_bprop", ds) * x.get("attn_scale", 1)
    results["Amax_dP"] = np.abs(ds).max()
    ds = _quantized(ds, x.get("scale_dp"), x.get("descale_dp"), a.dO.data_type)
    kept = _quantized(weights * mask * scale, x.get("scale_s"), x.get("descale_s"), a.Q.data_type)
    for name, factors in (("dQ", (ds, k_t)), ("dK", (ds.swapaxes(2, 3), q_t)), ("dV", (kept.swapaxes(2, 3), do_t))):
        gradient = _summed(product(*factors), getattr(a, name).dim)
        results[name], results[f"Amax_{name}"] = gradient * x.get(f"scale_{name.lower()}", 1), np.abs(gradient).max()
    return results


def _operand(a: Any, x: Inputs, name: str) -> Array:
    """In real units, with a head for each query head, and zeros beyond each sequence's length."""
    values, is_by_key = x[name] * _descale(x, name), name[0] in "kv"
    if (table := x.get(f"page_table_{name}")) is not None:
        values = _gathered(values, table, x["seq_len_kv"], _key_length(a, x))
    if (group := x["q"].shape[1] // values.shape[1]) > 1:
        values = np.repeat(values, group, axis=1)
    if is_by_key:
        return _valid(values, x.get("seq_len_kv"), np.arange(values.shape[2]))
    return _valid(values, x.get("seq_len_q"), _rows(a))


def _descale(x: Inputs, name: str) -> Array:
    """One number, or in MXFP8 one for each block of 32, padded to whole tiles."""
    descale = x.get(f"descale_{name}", np.ones(()))
    if descale.size == 1:
        return descale
    is_along_length = name.endswith("_t") or (name == "v" and "do" not in x)
    return np.repeat(descale, 32, 2 if is_along_length else 3)[:, :, : x[name].shape[2], : x[name].shape[3]]


def _key_length(a: Any, x: Inputs) -> int:
    pages = {name: x[f"page_table_{name}"].shape[2] if f"page_table_{name}" in x else 1 for name in "kv"}
    return int(getattr(a, "max_seq_len_kv", None) or min(count * x[name].shape[2] for name, count in pages.items()))


def _rows(a: Any) -> Array:
    """Which of the queries are given. A sample has only some."""
    return np.asarray(getattr(a, "sampled_rows", range(a.Q.dim[2])))


def _valid(values: Array, lengths: Array | None, places: Array) -> Array:
    if lengths is None:
        return values
    return np.where(places[:, None] < lengths.reshape(-1, 1, 1, 1), values, 0)


def _gathered(pages: Array, table: Array, lengths: Array, most: int) -> Array:
    gathered = np.zeros((len(table), pages.shape[1], most, pages.shape[3]))
    for sequence, length in enumerate(lengths.ravel()):
        page, place = np.divmod(np.arange(min(length, most)), pages.shape[2])
        gathered[sequence, :, : len(page)] = pages[table[sequence, 0, page, 0], :, place].swapaxes(0, 1)
    return gathered


def _logits(x: Inputs, q: Array, k: Array) -> Array:
    return np.asarray(product(q, k.swapaxes(2, 3)) * x.get("attn_scale", 1))


def _masked(a: Any, x: Inputs, scores: Array) -> Array:
    (_, heads, s_q, _), s_kv = a.Q.dim, scores.shape[3]
    row, column = _rows(a)[:, None], np.arange(s_kv)
    len_q = x.get("seq_len_q", np.array(s_q)).reshape(-1, 1, 1, 1)
    len_kv = x.get("seq_len_kv", np.array(s_kv)).reshape(-1, 1, 1, 1)
    scores = scores + x.get("bias", 0)
    if getattr(a, "alibi_mask", False):
        whole = 2 ** int(np.log2(heads))
        exponents = np.concatenate([np.arange(1, whole + 1), np.arange(heads - whole) + 0.5])
        exponents = exponents[list(getattr(a, "sampled_heads", range(heads)))]
        scores = scores + np.exp2(-8 * exponents / whole)[:, None, None] * (column - row)
    visible = (row < len_q) & (column < len_kv)
    is_bottom_right = getattr(a, "diagonal_alignment", None) is DiagonalAlignment.BOTTOM_RIGHT
    distance = column - row - (len_kv - len_q) * is_bottom_right
    if getattr(a, "right_bound", None) is not None:
        visible = visible & (distance <= a.right_bound)
    if getattr(a, "left_bound", None) is not None:
        visible = visible & (distance > -a.left_bound)
    if "block_mask" in x:
        tiles = np.unpackbits(x["block_mask"].astype(np.uint8), axis=-1, bitorder="little")
        visible = visible & (tiles[:, :, row // 128, column // 128] == 1)
    return np.where(visible, scores, -np.inf)


def _dropout(a: Any, x: Inputs, shape: tuple[int, ...]) -> tuple[Array, Array | float]:
    """The mask and its scale. A random mask is that of the reference's `rng`, not the GPU's."""
    if not getattr(a, "dropout_probability", None):
        return x.get("dropout_mask", np.ones(())), x.get("dropout_scale", 1.0)
    keep = 1 - a.dropout_probability
    return random_stream(x["seed"].item(), x["offset"].item()).random(shape) < keep, 1 / keep


def _quantized(values: Array, scale: Array | None, descale: Array | None, data_type: DataType) -> Array:
    """In FP8, what survives of an operand that is stored between two products."""
    return values if descale is None else round_to(values * scale, data_type).astype(np.float64) * descale


def _summed(values: Array, dim: tuple[int, ...]) -> Array:
    """Add up broadcast axes and groups of heads."""
    kept = (1,) * (4 - len(dim)) + dim
    split = [part for size, whole in zip(kept, values.shape, strict=True) for part in (size, whole // size)]
    return np.asarray(values.reshape(split).sum((1, 3, 5, 7)).reshape(dim))


class _Modifiers:
    """Computes a node's score modifiers, in a graph of their own."""

    def __init__(self, a: Any, x: dict[str, Any]) -> None:
        self.attributes, self.graph = a, Subgraph()
        captured = getattr(a, "Score_mod_inputs", None) or ()
        self.values = [self.graph.tensor(tensor.dim, data_type=tensor.data_type) for tensor in captured]
        self.arrays = dict(zip(self.values, x.get("score_mod_inputs", ()), strict=True))

    def apply(self, name: str, values: Array) -> Array:
        if (trace := getattr(self.attributes, name, None)) is None:
            return values
        argument = self.graph.tensor(values.shape, data_type=DataType.FLOAT)
        self.arrays[argument] = values
        result = trace.replay(self.graph, self.values, argument)
        return np.broadcast_to(evaluate(self.graph, self.arrays).get(result, values), values.shape).astype(np.float64)
