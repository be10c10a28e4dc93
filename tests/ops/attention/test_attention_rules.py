"""Every rule refuses what it should, with its reason, and no sooner than the supported cases end."""

import pytest
from attention_cases import Case, define
from test_mxfp8 import backward, forward

import cudnn_fe as fe
from cudnn_fe._cudnn.faults import CheckedFusion
from cudnn_fe._graph.builder import definition_of
from cudnn_fe._graph.expansion import Target
from cudnn_fe._ops.attention.rules import RULES

BACKWARD = Case(backward=True)
RAGGED = Case(layout="bshd", padding=True, ragged="INT32")
RAGGED_BACKWARD = RAGGED.but(backward=True)
FP8 = Case(data_type="FP8_E4M3", d_qk=128, d_v=128)
FP8_BACKWARD = FP8.but(backward=True)
ONE_QUERY = RAGGED.but(s_q=1, h_k=2, h_v=2, ragged_stats=True, statistics=("stats",))


def retyped(name, data_type):
    return lambda tensors, a: tensors[name].set_data_type(fe.DataType[data_type])


def restrided(name, *stride):
    return lambda tensors, a: tensors[name].set_stride(stride)


def refused(message, c, edit=None, sm=90, version=91900):
    return pytest.param(message, c, edit, Target(sm, version), id=f"{message[:40]} {sm} {version}")


def without_lengths(tensors, a):
    a.set_padding_mask(False).set_seq_len_q(None).set_seq_len_kv(None)


def multiplied(tensors, a):
    tensors["q"].set_ragged_offset_multiplier(64)


def half_cumulative(tensors, a):
    a.set_seq_len_q(None).set_cu_seq_len_q(tensors["q"].get_ragged_offset())


def mxfp8(direction, has_bias=False):
    def graph():
        direction(g := fe.Graph(io_data_type=fe.DataType.BFLOAT16))
        if has_bias:
            definition_of(g).nodes[0].declared.set_bias(g.tensor([1, 1, 70, 135]))
        return g, {}

    return graph


REFUSALS = [
    refused("Bias, .* stride 1 on its last axis", Case(bias="qk"), restrided("bias", 4096, 4096, 1, 64)),
    refused("V, .* stride 1 on its last axis", Case(), restrided("v", 16384, 4096, 1, 64)),
    refused("multiples of 8, in FP8 of 16, not 36 and 64", Case(d_qk=36)),
    refused("multiples of 8, in FP8 of 16, not 128 and 72", FP8.but(d_v=72)),
    refused("Q, .* multiples of 16 bytes", Case(), restrided("q", 64 * 264, 64, 4 * 64 + 1, 1)),
    refused("K, .* multiples of 16 bytes", Case(), lambda tensors, a: tensors["k"].set_alignment(2)),
    refused("Stats, .* must be FLOAT", Case(statistics=("stats",)), retyped("stats", "HALF")),
    refused("Bias, .* floating type", Case(bias="qk"), retyped("bias", "BOOLEAN")),
    refused("attention_value_per_head", Case(s_q=1, bias="bh")),
    refused("one query, .* repeat it for each key", Case(s_q=1, modifier="per batch and head")),
    refused("attention_narrow_bias", Case(bias="qk"), retyped("bias", "INT8")),
    refused("attention_narrow_gradient", BACKWARD.but(bias="qk"), retyped("bias", "INT4")),
    refused("Q, .* is FP8; use sdpa_fp8", Case(), retyped("q", "FP8_E4M3")),
    refused("K, .* is not FP8", FP8, retyped("k", "HALF")),
    refused("one data type", Case(), retyped("v", "BFLOAT16")),
    refused("Q can hold 4294967296 elements.* INT64", RAGGED.but(b=128, s_q=8192, h_q=64)),
    refused("attention_reads_unpacked_stats", BACKWARD, restrided("stats", 256, 1, 4, 1)),
    refused("attention_writes_unpacked", Case(statistics=("stats",)), restrided("stats", 256, 1, 4, 1), version=91100),
    refused("attention_max_and_sum", Case(statistics=("logit_max",))),
    refused("attention_max_and_sum", Case(statistics=("stats", "logit_max", "score_sum_exp"))),
    refused("a sink excludes Max", Case(sink=True, statistics=("logit_max", "score_sum_exp"))),
    refused("not positive", Case(), lambda tensors, a: a.Attn_scale.__init__(-0.5)),
    refused("attention_dropout_mask", BACKWARD.but(dropout="mask")),
    refused("attention_sink_with_dropout", BACKWARD.but(dropout="random", sink=True)),
    refused("attention_partial_dbias", BACKWARD.but(bias="hq", dbias=True)),
    refused("attention_fp8_features", FP8.but(dropout="random")),
    refused("attention_fp8_features", FP8_BACKWARD.but(bias="qk")),
    refused("attention_fp8_last_queries", FP8_BACKWARD.but(s_q=72)),
    refused("only one of K and V", FP8_BACKWARD.but(h_k=1)),
    refused("ALiBi needs a causal mask", Case(alibi=True)),
    refused("slopes for 33554432 heads", Case(alibi=True, bottom_right=True, right=0, h_q=1 << 25)),
    refused("BOTTOM_RIGHT right bound excludes", Case(bottom_right=True, right=0, bias="qk")),
    refused("some of 65 queries without any of 64 keys", Case(s_q=65, left=3)),
    refused("score_mod excludes", Case(modifier="soft cap", right=0)),
    refused("a sink is unsupported with one query", Case(s_q=1, sink=True)),
    refused("ragged tensors need lengths", RAGGED, without_lengths),
    refused("ragged tensors are unsupported on sm80", RAGGED, sm=80, version=91800),
    refused("only for ragged", BACKWARD, lambda tensors, a: a.set_max_total_seq_len_q(64)),
    refused("takes no ragged Stats", RAGGED_BACKWARD.but(ragged_stats=True), sm=120),
    refused("K and V of equal dims", RAGGED_BACKWARD.but(d_v=32), sm=80),
    refused("ragged tensors exclude dBias", RAGGED_BACKWARD.but(bias="hqk", dbias=True), sm=100),
    refused("reads out of bounds", RAGGED_BACKWARD.but(sink=True)),
    refused("attention_ragged_sink_gradient", RAGGED_BACKWARD.but(sink=True), version=92900),
    refused("only some heads", ONE_QUERY, lambda tensors, a: tensors["o"].set_ragged_offset(None)),
    refused("power of two", Case(padding=True, paged="v", page_size=12)),
    refused("multiplier of Q needs cuDNN 9.24", RAGGED, multiplied),
    refused("multiplier of Q is only for forward", RAGGED_BACKWARD, multiplied, version=92900),
    refused("needs the UNIFIED implementation", RAGGED.but(implementation="COMPOSITE"), multiplied, version=92900),
    refused("cannot be mixed", RAGGED, half_cumulative, version=92400),
    refused("UNIFIED implementation excludes right_bound", Case(right=0, implementation="UNIFIED")),
    refused("UNIFIED implementation excludes SEQ_LEN_Q", Case(padding=True, implementation="UNIFIED"), version=91400),
    refused("Block_mask needs .* excludes Bias", Case(block_mask=True, bias="qk")),
    refused("only on sm10x", Case(block_mask=True)),
    refused("attention_block_mask", Case(block_mask=True), sm=100),
    refused("more than one query or key", BACKWARD.but(s_q=1, s_kv=1)),
    refused("dBias, .* must be HALF or BFLOAT16", BACKWARD.but(bias="hqk", dbias=True), retyped("dbias", "FLOAT")),
    refused("dBias excludes a scale in GPU memory", BACKWARD.but(bias="hqk", dbias=True, scale="device")),
    refused("dBias takes head sizes", BACKWARD.but(bias="hqk", dbias=True, d_qk=192, d_v=128), sm=100),
    refused("no backward activation", BACKWARD.but(modifier="soft cap"), sm=86),
    refused("sm80 backward takes head sizes up to 128", BACKWARD.but(d_v=136), sm=80),
    refused("sm90 backward takes head sizes up to 256", BACKWARD.but(d_qk=264)),
    refused("sm100 backward takes head sizes", BACKWARD.but(d_qk=256, d_v=256), sm=100, version=92300),
    refused("deterministic backward excludes", BACKWARD.but(deterministic=True, dropout="random"), sm=100),
    refused("sm100 backward is not deterministic", BACKWARD.but(deterministic=True), sm=100, version=91700),
    refused("FP8 backward is not deterministic", FP8_BACKWARD.but(deterministic=True), sm=100, version=91800),
    refused("needs sm90 or later", FP8, sm=89),
    refused("MXFP8 runs only on sm10x", mxfp8(forward), version=92900),
    refused("MXFP8 takes no ragged tensors, dropout or bias", mxfp8(backward, has_bias=True), sm=100, version=92900),
    refused("FP8 forward takes no bias", FP8.but(bias="qk"), sm=100),
    refused("no kernel for one query", FP8.but(s_q=1)),
    refused("FP8 backward has no dropout", FP8_BACKWARD.but(dropout="random"), sm=100),
    refused("FP8 takes head sizes up to 256", FP8.but(d_qk=272)),
    refused("needs head sizes of 128", FP8_BACKWARD.but(d_v=64)),
    refused("FP8 takes head sizes up to 128", FP8.but(d_qk=256, d_v=256), sm=100),
    refused("O, .* must be FP8", FP8, retyped("o", "HALF")),
    refused("no BOTTOM_RIGHT mask", FP8.but(bottom_right=True, right=0)),
    refused("multiples of 64", FP8_BACKWARD.but(bottom_right=True, right=0, s_kv=100), sm=100),
    refused("attention_in_9_10", Case(), version=91001),
    refused("attention_fp8_in_9_10", FP8, version=91000),
    refused("a left bound alone", Case(s_kv=1025, left=9), version=91400),
]


def lowered(c, edit, target):
    g, tensors = define(c) if isinstance(c, Case) else c()
    if edit:
        edit(tensors, definition_of(g).nodes[0].declared)
    g.validate()
    return CheckedFusion(g, target).nodes


@pytest.mark.parametrize(("message", "c", "edit", "target"), REFUSALS)
def test_refusal(message, c, edit, target):
    with pytest.raises(fe.NotSupportedError, match=message):
        lowered(c, edit, target)


@pytest.mark.parametrize("rule", RULES, ids=range(len(RULES)))
def test_each_rule_has_a_refusal_that_depends_on_it(rule, monkeypatch):
    def outcomes():
        for _, *arguments in (refusal.values for refusal in REFUSALS):
            try:
                yield len(lowered(*arguments))
            except fe.Error as error:
                yield str(error)

    before = list(outcomes())
    monkeypatch.setattr(rule, "forms", [])
    assert list(outcomes()) != before


@pytest.mark.parametrize(
    ("c", "edit", "target"),
    [
        (RAGGED.but(b=128, s_q=8192, h_q=64, ragged="INT64"), None, Target(90, 91900)),
        (RAGGED.but(b=128, s_q=8192, h_q=64), lambda tensors, a: a.set_max_total_seq_len_q(9000), Target(90, 91900)),
        (Case(s_q=1), restrided("q", 256, 64, 3, 1), Target(90, 91900)),
        (Case(block_mask=True), None, Target(100, 92600)),
    ],
)
def test_what_lies_just_within_a_rule(c, edit, target):
    assert [node.operation.tag for node in lowered(c, edit, target)] == ["UNIFIED_SDPA"]


@pytest.mark.parametrize(("version", "queries"), [(91900, 2), (92800, 1)])
def test_ragged_stats_of_one_query_avoid_the_faulty_kernel(version, queries):
    (node,) = lowered(ONE_QUERY, None, Target(90, version))
    assert {node.port(port).dim[2] for port in ("Q", "O", "Stats")} == {queries}
    assert all(node.port(port).get_ragged_offset() for port in ("Q", "O", "Stats"))


@pytest.mark.parametrize(
    ("sm", "version", "choice"),
    [(90, 91900, None), (100, 91900, (5, 31, 2)), (100, 92300, (5, 2, 6)), (107, 92300, (17, 2, 6))],
)
def test_the_pinned_engine(sm, version, choice):
    g, _ = define(BACKWARD.but(deterministic=True))
    g.validate()
    pinned = definition_of(g).nodes[0].pinned_engine(Target(sm, version))
    assert (pinned and (pinned[0], pinned[1][fe.KnobType.KERNEL_CFG], len(pinned[1]))) == choice
