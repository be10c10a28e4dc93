"""The limits of cuDNN's attention, which it would enforce without a reason: one table, with the remedies.

What it accepts and then gets wrong is in its table of faults, `_cudnn/faults`.
"""

from __future__ import annotations

from cudnn_fe._backend.data_types import BITS
from cudnn_fe._backend.enums import DataType
from cudnn_fe._backend.library import version_text
from cudnn_fe._backend.limits import TABLE_LENGTH
from cudnn_fe._graph.layout import span
from cudnn_fe._ops.attention.problem import ALL, BACKWARD, FORWARD, OPERANDS, SCORE_SHAPED, STATISTICS, Problem

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Container

    from cudnn_fe._graph.expansion import Target
    from cudnn_fe._graph.node import Node
    from cudnn_fe._graph.tensor import Tensor_attributes as Tensor

FP8 = (DataType.FP8_E4M3, DataType.FP8_E5M2)
AMPERE, HOPPER, BLACKWELL = range(80, 90), range(90, 100), range(100, 110)
AMPERE_KERNELS = {*AMPERE, *range(120, 130)}


class Rule:
    """`forms` are forward or backward, in 16 or 8 bits. In `reason`, `it` is what `applies` returned."""

    def __init__(
        self,
        forms: str,
        applies: Callable[[Problem], object],
        reason: str,
        sm: Container[int] = range(1000),
        since: int = 0,
        before: int = 1 << 30,
    ) -> None:
        self.forms, self.applies, self.reason, self.sm = forms.split(), applies, reason, sm
        self.versions = range(since, before)


def first(ports: tuple[str, ...], is_wrong: Callable[[Tensor], object]) -> Callable[[Problem], str | None]:
    """A condition on several ports, which gives the first one at fault."""

    def applies(p: Problem) -> str | None:
        wrong = (port for port in ports if port in p.ports and is_wrong(getattr(p, port)))
        return next((f"{port}, {getattr(p, port)!r}," for port in wrong), None)

    return applies


def is_misaligned(x: Tensor) -> bool:
    axes = [axis for axis in range(x.get_ragged_offset() is not None, 3) if x.dim[axis] > 1]
    return x.get_alignment() < 16 or any(x.stride[axis] * BITS[x.get_data_type()] % 128 for axis in axes)


def outgrows_offsets(p: Problem) -> str | None:
    for port in p.ragged:
        x = getattr(p, port)
        tokens = p.max_total_seq_len_kv if port[-1] in "KV" else p.max_total_seq_len_q
        elements = span((1, x.dim[1], tokens, x.dim[3]) if tokens else x.dim, x.stride)
        if elements >= x.get_ragged_offset_multiplier() << 31 and x.get_ragged_offset().data_type is DataType.INT32:
            return f"{port} can hold {elements} elements"
    return None


def beyond_blackwell(p: Problem, since: int) -> bool:
    sizes = (p.d_qk, p.d_v)
    return max(sizes) > 128 and sizes != (192, 128) and not (sizes == (256, 256) and p.version >= since)


def is_bottom_right_causal(p: Problem) -> bool:
    return p.is_bottom_right and p.right_bound is not None


# fmt: off
RULES = [
    # Layouts and types
    Rule(ALL, first((*OPERANDS, *SCORE_SHAPED), lambda x: x.dim[3] > 1 and x.stride[3] != 1),
         "{it} must have stride 1 on its last axis; make a copy that has"),
    Rule(ALL, lambda p: p.d_qk % (16 if p.is_fp8 else 8) or p.d_v % (16 if p.is_fp8 else 8),
         "head sizes must be multiples of 8, in FP8 of 16, not {p.d_qk} and {p.d_v}; pad them with zeros"),
    Rule(ALL, first(OPERANDS, is_misaligned),
         "{it} needs an alignment and strides that are multiples of 16 bytes, or results are wrong; make a copy"),
    Rule(ALL, first(STATISTICS, lambda x: x.data_type is not DataType.FLOAT),
         "{it} must be FLOAT, which cuDNN uses whatever the type; set its data type"),
    Rule(ALL, first(("Bias",), lambda x: x.data_type is DataType.BOOLEAN),
         "{it} is added to the scores; use a floating type, with -inf to mask"),
    Rule("f16 b16", first(OPERANDS, lambda x: x.data_type in FP8), "{it} is FP8; use sdpa_fp8 and sdpa_fp8_backward"),
    Rule("f8 b8", first(("Q", "K", "V"), lambda x: x.data_type not in FP8),
         "{it} is not FP8; use sdpa and sdpa_backward"),
    Rule("f16 b16", lambda p: len({x.data_type for x in (p.Q, p.K, p.V, p.dO) if x}) > 1,
         "Q, K, V and dO must have one data type; convert them"),
    Rule(ALL, outgrows_offsets,
         "{it}, more than INT32 ragged offsets reach; use INT64 offsets, or set max_total_seq_len_q and _kv"),

    # Statistics
    Rule(FORWARD, lambda p: p.Max and p.SINK_TOKEN, "a sink excludes Max and Sum_exp; ask for Stats", before=92000),

    # The scale and the masks
    Rule(ALL, lambda p: p.alibi_mask and p.right_bound != 0, "ALiBi needs a causal mask; set causal_mask"),
    Rule(ALL, lambda p: p.alibi_mask and p.h_q > TABLE_LENGTH, "ALiBi's slopes for {p.h_q} heads are too many to hold"),
    Rule(ALL, lambda p: is_bottom_right_causal(p) and (p.Bias or p.alibi_mask or p.has_dropout),
         "a BOTTOM_RIGHT right bound excludes bias, ALiBi and dropout; use TOP_LEFT, or put the mask in the bias"),
    Rule(ALL, lambda p: (is_bottom_right_causal(p) or p.left_bound) and p.s_q > p.s_kv and not p.padding_mask,
         "this band leaves some of {p.s_q} queries without any of {p.s_kv} keys; set padding_mask and the lengths"),
    Rule(ALL, lambda p: p.score_mod and (p.alibi_mask or p.padding_mask or p.has_band),
         "score_mod excludes ALiBi, padding_mask and bounds; apply those within it"),
    Rule("f16", lambda p: p.SINK_TOKEN and p.s_q == 1,
         "a sink is unsupported with one query; declare two, and give lengths of 1 with padding_mask"),

    # Ragged and paged tensors
    Rule(ALL, lambda p: p.ragged and not ((p.SEQ_LEN_Q or p.CU_SEQ_LEN_Q) and (p.SEQ_LEN_KV or p.CU_SEQ_LEN_KV)),
         "ragged tensors need lengths; set padding_mask, SEQ_LEN_Q and SEQ_LEN_KV"),
    Rule(ALL, lambda p: p.ragged, "ragged tensors are unsupported on sm{p.sm}; pad them", AMPERE, before=91801),
    Rule(BACKWARD, lambda p: (p.max_total_seq_len_q or p.max_total_seq_len_kv) and not p.ragged,
         "max_total_seq_len is only for ragged tensors; leave it unset"),
    Rule(BACKWARD, lambda p: p.ragged and (p.is_deterministic_algorithm or "Stats" in p.ragged),
         "on sm{p.sm} ragged backward is not deterministic and takes no ragged Stats; pad the tensors", AMPERE_KERNELS),
    Rule(BACKWARD, lambda p: p.ragged and (p.d_qk != p.d_v or p.K.dim[1] != p.V.dim[1]),
         "on sm{p.sm} ragged backward needs K and V of equal dims; pad the tensors", AMPERE_KERNELS, before=92000),
    Rule(BACKWARD, lambda p: p.ragged and p.dBias, "on sm{p.sm} ragged tensors exclude dBias; pad them", BLACKWELL),
    Rule(FORWARD, lambda p: any(table and x.dim[2] & x.dim[2] - 1 for table, x in (
             (p.Page_table_K, p.K), (p.Page_table_V, p.V))),
         "a page must hold a power of two of keys; choose such a page size"),

    # The two implementations
    Rule(ALL, lambda p: p.multiplied(), "{it} needs cuDNN 9.24; give the offsets in elements", before=92400),
    Rule(BACKWARD, lambda p: p.multiplied(), "{it} is only for forward; give the offsets in elements"),
    Rule(FORWARD, lambda p: not p.is_unified and p.only_unified(), "{it} needs the UNIFIED implementation; use AUTO"),
    Rule(FORWARD, lambda p: (p.CU_SEQ_LEN_Q is None) != (p.CU_SEQ_LEN_KV is None),
         "cumulative and plain lengths cannot be mixed; give both alike", before=92500),
    Rule(FORWARD, lambda p: p.is_unified and p.beyond_unified(),
         "the UNIFIED implementation excludes {it}; use AUTO or COMPOSITE"),
    Rule(FORWARD, lambda p: p.Block_mask and not p.is_unified and (p.beyond_unified() or "COMPOSITE"),
         "Block_mask needs the UNIFIED implementation, which excludes {it}; put the mask in a bias"),
    Rule(FORWARD, lambda p: p.Block_mask and p.sm not in BLACKWELL,
         "Block_mask runs only on sm10x, not sm{p.sm}; put the mask in a bias"),

    # Backward
    Rule("b16", lambda p: p.s_q == p.s_kv == 1, "backward needs more than one query or key; pad, with padding_mask"),
    Rule("b16", first(("dBias",), lambda x: x.data_type not in (DataType.HALF, DataType.BFLOAT16)),
         "{it} must be HALF or BFLOAT16, even for a FLOAT bias; set its data type, and widen it afterwards",
         before=93000),
    Rule("b16", lambda p: p.dBias and p.Attn_scale and not p.Attn_scale.is_pass_by_value,
         "dBias excludes a scale in GPU memory; give a number, or a tensor passed by value", before=92000),
    Rule("b16", lambda p: p.dBias and max(p.d_qk, p.d_v) > 128,
         "on sm{p.sm} dBias takes head sizes up to 128", BLACKWELL, before=92000),
    Rule("b16", lambda p: p.score_mod_bprop and any(step[0].endswith("_BWD") for step in p.score_mod_bprop[0]),
         "on sm{p.sm} score_mod_bprop takes no backward activation; spell out the derivative", AMPERE_KERNELS),
    Rule("b16", lambda p: max(p.d_qk, p.d_v) > 128, "on sm{p.sm} backward takes head sizes up to 128", AMPERE),
    Rule("b16", lambda p: max(p.d_qk, p.d_v) > 256, "on sm{p.sm} backward takes head sizes up to 256", HOPPER),
    Rule("b16", lambda p: beyond_blackwell(p, 92300 if p.is_deterministic_algorithm else 1 << 30),
         "on sm{p.sm} backward takes head sizes up to 128, or 192 and 128; from cuDNN 9.23 also 256 if deterministic",
         BLACKWELL),
    Rule(BACKWARD, lambda p: p.is_deterministic_algorithm and (p.dBias or p.has_dropout or p.alibi_mask),
         "on sm{p.sm} deterministic backward excludes dBias, dropout and ALiBi; turn one off", BLACKWELL),
    Rule("b16", lambda p: p.is_deterministic_algorithm,
         "on sm{p.sm} backward is not deterministic; turn that off", BLACKWELL, before=91800),
    Rule("b8", lambda p: p.is_deterministic_algorithm,
         "on sm{p.sm} FP8 backward is not deterministic; turn that off", BLACKWELL, before=91900),

    # FP8
    Rule("f8 b8", lambda p: p.sm < 90, "FP8 attention needs sm90 or later, not sm{p.sm}; use 16-bit data"),
    Rule("f8 b8", lambda p: p.is_block_scaled and p.sm not in BLACKWELL, "MXFP8 runs only on sm10x, not sm{p.sm}"),
    Rule("f8 b8", lambda p: p.is_block_scaled and (p.ragged or p.has_dropout or p.Bias),
         "MXFP8 takes no ragged tensors, dropout or bias; pad them, or use 16-bit data"),
    Rule("f8", lambda p: p.Bias, "FP8 forward takes no bias; use 16-bit data"),
    Rule("f8", lambda p: p.s_q == 1, "on sm{p.sm} FP8 has no kernel for one query; declare two, and give lengths of 1 "
         "with padding_mask", HOPPER, before=92000),
    Rule("b8", lambda p: p.has_dropout, "on sm{p.sm} FP8 backward has no dropout; use 16-bit data", BLACKWELL, 91900),
    Rule("f8", lambda p: max(p.d_qk, p.d_v) > 256, "on sm{p.sm} FP8 takes head sizes up to 256", HOPPER),
    Rule("b8", lambda p: not p.d_qk == p.d_v == 128 or p.ragged,
         "on sm{p.sm} FP8 backward needs head sizes of 128 and no ragged tensors; pad them", HOPPER),
    Rule("f8 b8", lambda p: beyond_blackwell(p, 92600),
         "on sm{p.sm} FP8 takes head sizes up to 128, or 192 and 128; from cuDNN 9.26 also 256", BLACKWELL),
    Rule("f8 b8", first(("O", "dQ", "dK", "dV"), lambda x: x.data_type not in FP8),
         "on sm{p.sm} {it} must be FP8; set its data type", HOPPER),
    Rule("f8 b8", is_bottom_right_causal, "on sm{p.sm} FP8 has no BOTTOM_RIGHT mask; use 16-bit data", HOPPER),
    Rule("b8", lambda p: is_bottom_right_causal(p) and (p.s_q > p.s_kv or p.s_q % 64 or p.s_kv % 64),
         "FP8 backward with BOTTOM_RIGHT needs lengths that are multiples of 64, and no more queries than keys; pad"),
]
# fmt: on


def objection(node: Node, target: Target) -> str | None:
    p = Problem(node, target)
    for rule in RULES:
        if p.form in rule.forms and p.sm in rule.sm and p.version in rule.versions and (it := rule.applies(p)):
            reason = rule.reason.format(p=p, it=it)
            if rule.versions.stop < 1 << 30:
                reason += (
                    f" (a rule for cuDNN before {version_text(rule.versions.stop)}; this is {version_text(p.version)})"
                )
            return reason
    return None
