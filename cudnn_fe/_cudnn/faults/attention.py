"""Attention, checked as it was declared. Its documented limits are no faults, and are in `_ops/attention/rules.py`."""

from __future__ import annotations

from cudnn_fe._backend.data_types import BITS
from cudnn_fe._cudnn.faults.fusion import is_packed
from cudnn_fe._cudnn.faults.row import FROM_THE_PEER, FROM_USERS, NOT_REPRODUCED, ON_9_19, ON_9_29, ON_BOTH, Fault
from cudnn_fe._graph.layout import row_major
from cudnn_fe._ops.attention.problem import ALL, BACKWARD, FORWARD, OPERANDS, SCORE_SHAPED, STATISTICS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from cudnn_fe._cudnn.faults.fusion import Finder
    from cudnn_fe._ops.attention.problem import Problem

_HOPPER = [range(90, 100)]
_BEYOND_HOPPER_FP8 = ("dropout_probability", "Dropout_mask", "Bias", "alibi_mask", "score_mod", "Max")


def _attention(forms: str, is_wrong: Callable[[Problem], object] = lambda p: True) -> Finder:
    return lambda fusion: (node for node, p in fusion.attention if p.form in forms and is_wrong(p))


def _varies_only_by_batch_and_head(p: Problem) -> bool:
    return any(x and min(x.dim[:2]) > 1 and x.dim[2:] == (1, 1) for x in (p.Bias, *p.Score_mod_inputs))


def _has_elements_below_a_byte(p: Problem) -> bool:
    return any(BITS[getattr(p, port).get_data_type()] < 8 for port in (*OPERANDS, "Bias") if port in p.ports)


def _has_unpacked_stats(p: Problem) -> bool:
    return p.Stats is not None and "Stats" not in p.ragged and not is_packed(p.Stats, row_major)


def _has_no_positive_scale(p: Problem) -> bool:
    scale = p.Attn_scale and p.Attn_scale.get_pass_by_value()
    return scale is not None and not scale > 0


def _cannot_add_a_query(p: Problem) -> bool:
    by_query = {"Q", "O", *STATISTICS}.intersection(p.ports)
    return not by_query <= {*p.ragged} or not p.padding_mask or not {*SCORE_SHAPED}.isdisjoint(p.ports)


def _is_beyond_hoppers_fp8(p: Problem) -> bool:
    return any(getattr(p, name) for name in _BEYOND_HOPPER_FP8) or bool(p.SINK_TOKEN and not p.is_backward)


FAULTS = [
    Fault(
        "attention_value_per_batch",
        graph="a bias, or a tensor in a modifier, with one value for each batch, or for each batch and head",
        harm="misreads it",
        remedy="it gets a stride of 0 over the queries",
        is_worked_around=True,
        seen=ON_BOTH,
    ),
    Fault(
        "attention_value_per_head",
        graph="one query, and a bias or a modifier's tensor with one value for each batch and head",
        finds=_attention(ALL, lambda p: p.s_q == 1 and _varies_only_by_batch_and_head(p)),
        harm="misreads it",
        remedy="repeat it for each key",
        seen=ON_BOTH,
    ),
    Fault(
        "attention_bias_over_queries",
        graph="backward, and a bias or a modifier's tensor that is broadcast over the queries",
        harm="steps through rows that it does not have",
        remedy="it gets a stride of 0 on that axis",
        is_worked_around=True,
        seen=ON_BOTH,
    ),
    Fault(
        "attention_without_scale",
        graph="FP8, dBias or a modifier, and no scale",
        harm="has no kernel, or takes the modifier's first step for the scale",
        remedy="a scale of 1 is added",
        is_worked_around=True,
        source=NOT_REPRODUCED,
    ),
    Fault(
        "attention_ragged_stats",
        graph="one query, grouped heads and ragged statistics",
        finds=_attention(FORWARD, lambda p: p.loses_stats and _cannot_add_a_query(p)),
        harm="writes them for only some heads",
        remedy="two queries are declared if Q and O are ragged, with padding_mask and no bias or dropout tensor",
        is_worked_around=True,
        releases=[range(92800)],
        seen=ON_9_19,
        mended=ON_9_29,
    ),
    Fault(
        "attention_partial_key_tile",
        graph="backward without a padding mask, and keys that are no multiple of 128",
        harm="runs beyond the last key",
        remedy="a padding mask of full length is added",
        is_worked_around=True,
        releases=[range(91501)],
        source=FROM_THE_PEER,
    ),
    Fault(
        "attention_low_scores",
        graph="backward without a padding mask, keys that are no multiple of 128, and a row of very low scores",
        harm="gives NaN in dQ",
        remedy="a padding mask of full length is added, unless there is a modifier or the band ends within the keys",
        is_worked_around=True,
        gpus=_HOPPER,
        releases=[range(91501, 92900)],
        source="seen with 9.19 and not with 9.29, on data that random values never are",
    ),
    Fault(
        "attention_without_keys",
        graph="forward with several queries, and a call in which a sequence has queries but no keys",
        harm="leaves its O and Stats unwritten, on all engines but 1 and 8",
        remedy="the plan ends with a kernel that writes them",
        is_worked_around=True,
        source="seen with 9.19 on engines 2 and 9, on lengths that random values never are",
    ),
    Fault(
        "attention_packed_workspace",
        graph="max_total_seq_len in backward, and head sizes that are no multiples of 16",
        harm="gives wrong gradients",
        remedy="the workspace is sized for padded sequences",
        is_worked_around=True,
        seen=ON_9_19,
    ),
    Fault(
        "attention_packed_workspace_on_ampere",
        graph="max_total_seq_len in backward",
        harm="gives wrong gradients",
        remedy="the workspace is sized for padded sequences",
        is_worked_around=True,
        gpus=[range(80, 90), range(120, 130)],
        source=FROM_THE_PEER,
    ),
    Fault(
        "attention_narrow_bias",
        graph="a bias of 8 bits or fewer, whose keys are a multiple of 4",
        finds=_attention("f16", lambda p: p.Bias and BITS[p.Bias.get_data_type()] <= 8 and p.Bias.dim[3] % 4 == 0),
        harm="crashes",
        remedy="use 16 or 32 bits",
        seen=ON_BOTH,
    ),
    Fault(
        "attention_narrow_gradient",
        graph="backward, and elements of less than a byte",
        finds=_attention(BACKWARD, _has_elements_below_a_byte),
        harm="crashes",
        remedy="set the tensors' data types",
        seen=ON_BOTH,
    ),
    Fault(
        "attention_reads_unpacked_stats",
        graph="backward, and Stats that are not row-major",
        finds=_attention(BACKWARD, _has_unpacked_stats),
        harm="misreads them",
        remedy="make them row-major",
        releases=[range(92600)],
        seen=ON_9_19,
        mended=ON_9_29,
    ),
    Fault(
        "attention_writes_unpacked_stats",
        graph="forward, and Stats that are not row-major",
        finds=_attention(FORWARD, _has_unpacked_stats),
        harm="misplaces them",
        remedy="make them row-major",
        releases=[range(91200)],
        source=FROM_THE_PEER,
    ),
    Fault(
        "attention_max_and_sum",
        graph="Max or Sum_exp alone, or with Stats",
        finds=_attention(FORWARD, lambda p: (p.Max or p.Sum_exp) and (p.Stats or not (p.Max and p.Sum_exp))),
        harm="does not write them",
        remedy="ask for just those two, and add Max to log(Sum_exp)",
        seen=ON_BOTH,
    ),
    Fault(
        "attention_negative_scale",
        graph="a scale that is not positive",
        finds=_attention(ALL, _has_no_positive_scale),
        harm="gives NaN",
        remedy="use a positive one, and negate Q if need be",
        seen=ON_BOTH,
    ),
    Fault(
        "attention_dropout_mask",
        graph="backward with Dropout_mask",
        finds=_attention(BACKWARD, lambda p: p.Dropout_mask),
        harm="gives a wrong dQ and dK",
        remedy="use dropout by probability",
        seen=ON_BOTH,
    ),
    Fault(
        "attention_sink_with_dropout",
        graph="DSINK_TOKEN and dropout",
        finds=_attention("b16", lambda p: p.DSINK_TOKEN and p.has_dropout),
        harm="makes it too small by the chance of keeping a weight",
        remedy="turn one off",
        seen=ON_9_19,
        mended=ON_9_29,
    ),
    Fault(
        "attention_partial_dbias",
        graph="a dBias without every query and key",
        finds=_attention("b16", lambda p: p.dBias and p.dBias.dim[2:] != (p.s_q, p.s_kv)),
        harm="sums it wrongly",
        remedy="give it those axes in full, and sum them afterwards",
        seen=ON_BOTH,
    ),
    Fault(
        "attention_fp8_features",
        graph="FP8 and dropout, a bias, ALiBi, a modifier, Max or, in forward, a sink",
        finds=_attention("f8 b8", _is_beyond_hoppers_fp8),
        harm="faults, or gives wrong values",
        remedy="use 16-bit data",
        gpus=_HOPPER,
        seen=ON_BOTH,
    ),
    Fault(
        "attention_fp8_sink_gradient",
        graph="FP8 backward and a sink",
        finds=_attention("b8", lambda p: p.SINK_TOKEN),
        harm="faults",
        remedy="use 16-bit data, or cuDNN 9.29",
        gpus=_HOPPER,
        releases=[range(92900)],
        source="seen with 9.19 and not with 9.29",
    ),
    Fault(
        "attention_fp8_last_queries",
        graph="FP8 backward, and queries that are no multiple of 16",
        finds=_attention("b8", lambda p: p.s_q % 16),
        harm="gets the last rows of dQ wrong",
        remedy="pad the queries",
        gpus=_HOPPER,
        seen=ON_9_19,
    ),
    Fault(
        "attention_fp8_groups",
        graph="FP8 backward, and grouped heads in only one of K and V",
        finds=_attention("b8", lambda p: (p.K.dim[1] == p.h_q) != (p.V.dim[1] == p.h_q)),
        harm="gives wrong gradients",
        remedy="repeat its heads",
        gpus=_HOPPER,
        seen=ON_BOTH,
    ),
    Fault(
        "attention_ragged_sink",
        graph="ragged backward with a sink",
        finds=_attention(BACKWARD, lambda p: p.ragged and p.SINK_TOKEN),
        harm="reads out of bounds",
        remedy="pad the tensors",
        releases=[range(92600)],
        source=FROM_THE_PEER,
    ),
    Fault(
        "attention_ragged_sink_gradient",
        graph="ragged backward with DSINK_TOKEN and padded Stats",
        finds=_attention(BACKWARD, lambda p: p.ragged and p.DSINK_TOKEN and "Stats" not in p.ragged),
        harm="gets DSINK_TOKEN wrong",
        remedy="make Stats ragged too",
        releases=[range(92600, 93000)],
        seen=ON_9_29,
        source=FROM_THE_PEER,
    ),
    Fault(
        "attention_block_mask",
        graph="Block_mask",
        finds=_attention(FORWARD, lambda p: p.Block_mask),
        harm="gives wrong values",
        remedy="put the mask in a bias",
        releases=[range(92600)],
        source=FROM_THE_PEER,
    ),
    Fault(
        "attention_one_query_on_blackwell",
        graph="attention with one query",
        finds=_attention(FORWARD, lambda p: p.s_q == 1),
        harm="gives wrong values",
        remedy="use cuDNN 9.24.1 or from 9.25.1, or declare two queries and give lengths of 1 with padding_mask",
        gpus=[range(100, 111)],
        releases=[range(91900, 92401), range(92402, 92501)],
        source=FROM_USERS,
    ),
    Fault(
        "attention_left_bound",
        graph="a left bound alone, and more than 1024 keys",
        finds=_attention(ALL, lambda p: p.left_bound and p.right_bound is None and p.s_kv > 1024),
        harm="gives wrong values",
        remedy="set a right bound",
        releases=[range(91400, 91401)],
        source=FROM_THE_PEER,
    ),
    Fault(
        "attention_in_9_10",
        graph="any attention in 16 bits",
        finds=_attention("f16 b16"),
        harm="is faulty in this release",
        remedy="use another",
        releases=[range(91000, 91002)],
        source=FROM_THE_PEER,
    ),
    Fault(
        "attention_fp8_in_9_10",
        graph="any attention in FP8",
        finds=_attention("f8 b8"),
        harm="is faulty in this release",
        remedy="use another",
        releases=[range(91000, 91001)],
        source=FROM_THE_PEER,
    ),
]
