"""Describing attention: inference, setters, invalid graphs, keys and score modifiers."""

import functools
import json
import math
import operator
import re

import numpy as np
import pytest
import torch
from attention_cases import MODIFIERS, Case, define, random_case
from support import BFLOAT16, FLOAT, HALF, INT32, ROOT, random_inputs

import cudnn_fe as fe
from cudnn_fe._graph.builder import definition_of
from cudnn_fe._graph.expansion import Target, primitives
from cudnn_fe._graph.key import structure
from cudnn_fe._graph.storage import Storage

H100 = Target(90, 91900)
TOP_LEFT, BOTTOM_RIGHT = fe.DiagonalAlignment


def operands(data_type=HALF):
    g = fe.Graph(io_data_type=data_type)
    return g, g.tensor([2, 4, 8, 16]), g.tensor([2, 2, 12, 16]), g.tensor([2, 2, 12, 24])


def attention(attributes=None, **options):
    g, *qkv = operands()
    g.sdpa(*qkv, attributes or fe.SDPA_attributes(), **options)[0].set_output(True)
    return g


def lengths(g):
    return {name: g.tensor([2], data_type=INT32) for name in ("seq_len_q", "seq_len_kv")}


def test_outputs_follow_the_inputs():
    g = fe.Graph()
    q = g.tensor([2, 4, 8, 16], [1024, 32, 128, 1], BFLOAT16)
    k, v = g.tensor([2, 2, 12, 16], data_type=BFLOAT16), g.tensor([2, 2, 12, 24], data_type=BFLOAT16)
    o, stats = g.sdpa(q, k, v, generate_stats=True)
    gradients = g.sdpa_backward(q, k, v, o, g.tensor([2, 4, 8, 24], data_type=BFLOAT16), stats)
    gradients[0].set_output(True)
    g.validate()
    assert (o.dim, o.stride, o.data_type) == ((2, 4, 8, 24), (768, 24, 96, 1), BFLOAT16)
    assert (stats.dim, stats.stride, stats.data_type) == ((2, 4, 8, 1), (32, 8, 1, 1), FLOAT)
    assert [(x.dim, x.data_type) for x in gradients] == [(x.dim, BFLOAT16) for x in (q, k, v)]
    assert [x.stride for x in gradients] == [(512, 16, 64, 1), k.stride, v.stride]


def test_ragged_outputs_are_token_major():
    g, *qkv = operands()
    o, stats = g.sdpa(*qkv, generate_stats=True, padding_mask=True, **lengths(g))
    for result in (o, stats):
        result.set_output(True).set_ragged_offset(g.tensor([3], data_type=INT32))
    (node,) = primitives(g, H100)
    assert (o.stride, stats.stride) == ((768, 24, 96, 1), (32, 1, 4, 1))
    assert (node.port("O").get_ragged_offset().dim, node.port("SEQ_LEN_Q").dim) == ((3, 1, 1, 1), (2, 1, 1, 1))


def test_fp8_returns_amaxes():
    g, *qkv = operands(fe.DataType.FP8_E4M3)
    o, stats, *amaxes = g.sdpa_fp8(*qkv, *[g.tensor([1], data_type=FLOAT)] * 6, fe.SDPA_fp8_attributes())
    o.set_output(True)
    g.validate()
    assert (o.data_type, stats) == (fe.DataType.FP8_E4M3, None)
    assert [(x.dim, x.data_type) for x in amaxes] == [((1, 1, 1, 1), FLOAT)] * 2


def test_lowering_leaves_the_users_tensors_alone():
    for seed in range(30):
        g, tensors = define(random_case(seed))
        before = {name: repr(tensor) for name, tensor in tensors.items()}
        assert primitives(g, H100) and {name: repr(tensor) for name, tensor in tensors.items()} == before


def test_alibi_slopes_belong_to_the_plan():
    g = attention(alibi_mask=True, causal_mask=True)
    tensors = {x for node in primitives(g, H100) for port in node.operation.inputs for x in node.tensors(port)}
    (slopes,) = (np.frombuffer(Storage(x).contents, np.float32).tolist() for x in tensors if Storage(x).contents)
    assert slopes == [1 / 4, 1 / 16, 1 / 64, 1 / 256]


def test_shorthands_mean_their_bounds():
    new = fe.SDPA_attributes
    plain, causal = attention().key(), attention(diagonal_band_right_bound=0).key()
    lower = attention(diagonal_band_right_bound=0, diagonal_alignment=BOTTOM_RIGHT).key()
    assert len({plain, causal, lower}) == 3
    assert attention(new().set_causal_mask(True)).key() == attention(causal_mask=True).key() == causal
    assert attention(new().set_causal_mask(True).set_causal_mask(False)).key() == plain
    assert attention(new().set_causal_mask_bottom_right(True).set_causal_mask_bottom_right(False)).key() == plain
    assert attention(new().set_causal_mask_bottom_right(True).set_causal_mask(True)).key() == causal
    assert attention(new().set_causal_mask(True).set_diagonal_alignment(BOTTOM_RIGHT)).key() == lower
    assert attention(causal_mask_bottom_right=True).key() == lower
    assert attention(diagonal_band_right_bound=0, causal_mask=False).key() == causal
    assert attention(sliding_window_length=3).key() == attention(diagonal_band_left_bound=3).key() != plain
    assert attention(is_inference=False).key() == attention(generate_stats=True).key() != plain


def test_the_bottom_right_flag_alone_masks_fp8_backward():
    g, tensors = define(Case(True, "FP8_E4M3", d_qk=128, d_v=128, s_kv=128))
    definition_of(g).nodes[0].declared.set_causal_mask_bottom_right(True)
    modes = [node.attributes.mode.name for node in primitives(g, Target(100, 91900)) if node.port("OUT_0")]
    assert modes.count("BINARY_SELECT") == 1 and tensors["dq"].dim == tensors["q"].dim


def test_dropout_takes_either_form():
    g, *_ = operands()
    a, b, c = (g.tensor([1]) for _ in range(3))
    forward, backward = fe.SDPA_attributes().set_dropout(0.5, a, b), fe.SDPA_backward_attributes(dropout=(a, b, c))
    assert (forward.dropout_probability, forward.Seed, forward.Offset) == (0.5, a, b)
    assert (backward.Dropout_mask, backward.Dropout_scale, backward.Dropout_scale_inv) == (a, b, c)
    with pytest.raises(TypeError, match="mask, scale"):
        forward.set_dropout(a, b, c)


def paged(g, pages):
    return {"padding_mask": True, "paged_attention_v_table": g.tensor([2, 1, pages, 1], data_type=INT32)} | lengths(g)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        (lambda g: {"q": g.tensor([4, 8, 16])}, "Q has rank 3"),
        (lambda g: {"k": g.tensor([2, 2, 12, 8])}, "K has size 8 on axis 3, but Q has size 16"),
        (lambda g: {"v": g.tensor([2, 2, 11, 8])}, "V has size 11 on axis 2, but K has size 12"),
        (lambda g: {"v": g.tensor([1, 2, 12, 8])}, "V has size 1 on axis 0, but Q has size 2"),
        (lambda g: {"k": g.tensor([2, 3, 12, 16])}, "4 heads, which must be a multiple of K's 3"),
        (lambda g: {"o": g.tensor([2, 4, 8, 24], [192, 24, 192, 1])}, "overlaps itself on axes 0 and 2"),
        (lambda g: {"bias": g.tensor([2, 2, 8, 12])}, r"Bias has dims \[2, 2, 8, 12\], which do not broadcast"),
        (lambda g: {"attn_scale": g.tensor([1, 4, 1, 1])}, "Attn_scale has size 4 on axis 1"),
        (lambda g: {"sink_token": g.tensor([4])}, "SINK_TOKEN is HALF, but must be FLOAT"),
        (lambda g: {"padding_mask": True}, "needs both SEQ_LEN_Q and SEQ_LEN_KV"),
        (lengths, "set padding_mask too"),
        (lambda g: {"seq_len_q": g.tensor([3, 1, 1, 1])}, "SEQ_LEN_Q has size 3 on axis 0, where 2"),
        (lambda g: {"causal_mask": True, "causal_mask_bottom_right": True}, "both set"),
        (lambda g: {"sliding_window_length": 0}, "left_bound is 0"),
        (lambda g: {"diagonal_band_right_bound": -1}, "right_bound is -1"),
        (lambda g: {"dropout": (1.0, 1, 2)}, "below 1"),
        (lambda g: {"dropout": 0.5}, "needs Seed and Offset"),
        (lambda g: {"seed": 1}, "need a dropout_probability"),
        (lambda g: {"dropout": g.tensor([8, 12])}, "go together"),
        (lambda g: {"rng_dump": g.tensor()}, "RNG_DUMP needs"),
        (lambda g: {"descale_q": 2.0}, "Descale_Q belongs to sdpa_fp8"),
        (lambda g: {"paged_attention_max_seq_len_kv": 12}, "only for paged"),
        (lambda g: paged(g, 2) | {"v": g.tensor([9, 2, 4, 8])}, "lists 2 pages of 4, too few for 12 keys"),
        (lambda g: paged(g, 1) | {"paged_attention_max_seq_len_kv": 8}, "unpaged cache has 12 keys"),
        (lambda g: {"q": g.tensor([2, 4, 8, 16], ragged_offset=g.tensor([2], data_type=INT32))}, "not 3 INT32 or"),
        (lambda g: {"score_mod": lambda inner, s: None}, "must return the scores"),
        (lambda g: {"score_mod": lambda inner, s: inner.matmul(s, s)}, "only pointwise"),
        (lambda g: {"score_mod": lambda inner, s: inner.exp(s).set_output(True)}, "never stored"),
        (lambda g: {"score_mod": lambda inner, s: inner.add(s, inner.tensor([1]))}, "declare it on the outer graph"),
        (lambda g: {"score_mod": lambda inner, s: inner.add(s, g.tensor([5]))}, "do not broadcast"),
        (lambda g: {"score_mod": lambda inner, s: inner.add(s, operands()[1])}, "another graph"),
        (lambda g: {"score_mod": lambda inner, s: g.exp(s)}, "another graph"),
        (lambda g: {"score_mod": "tanh"}, "must be a function"),
    ],
)
def test_invalid_graphs(fields, message):
    g, q, k, v = operands()
    with pytest.raises(fe.InvalidGraphError, match=message):
        g.sdpa(**{"q": q, "k": k, "v": v} | fields(g))[0].set_output(True)
        g.validate()


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        (lambda g: {"do": g.tensor([2, 4, 8, 16])}, "dO has size 16 on axis 3, where 24"),
        (lambda g: {"dbias": g.tensor()}, "dBias needs Bias"),
        (lambda g: {"dsink_token": g.tensor()}, "needs SINK_TOKEN"),
        (lambda g: {"dropout": (g.tensor([8, 12]), 2.0)}, "Dropout_scale_inv"),
    ],
)
def test_invalid_backward_graphs(fields, message):
    g, *qkv = operands()
    results = {"o": g.tensor([2, 4, 8, 24]), "do": g.tensor([2, 4, 8, 24]), "stats": g.tensor([2, 4, 8, 1])}
    g.sdpa_backward(*qkv, **results | fields(g))[0].set_output(True)
    with pytest.raises(fe.InvalidGraphError, match=message):
        g.validate()


def test_modifiers_are_keyed_by_what_they_do():
    def key(function):
        return attention(score_mod=function).key()

    assert key(lambda g, s: g.mul(s, 2.0)) == key(lambda g, x: g.mul(x, 2.0, name="double"))
    others = [
        None,
        lambda g, s: g.mul(s, 2.0),
        lambda g, s: g.mul(s, 3.0),
        lambda g, s: g.add(s, 2.0),
        lambda g, s: g.mul(2.0, s),
        lambda g, s: g.mul(s, 2.0).set_data_type(HALF),
        lambda g, s: g.relu(s),
        lambda g, s: g.relu(s, relu_upper_clip=2.0),
    ]
    assert len({key(function) for function in others}) == len(others)


@pytest.mark.parametrize("seed", range(40))
def test_json_keeps_everything(seed):
    c = random_case(seed) if seed >= 8 else Case(seed % 2, modifier=list(MODIFIERS)[seed // 2])
    g, _ = define(c)
    loaded = fe.Graph.from_json(g.to_json())
    assert loaded.key() == g.key() and loaded.to_json() == g.to_json()
    assert len(primitives(loaded, H100)) == len(primitives(g, H100))


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        (("result",), 7, "uses value 7"),
        (("result",), None, "must be an integer"),
        (("steps", 0, "mode"), "FROB", "no PointwiseMode"),
        (("steps", 0, "operands"), [-1, ["FLOAT", 1]], "uses value -1"),
        (("steps", 0, "operands"), [0, ["FLOAT", "x"]], "must be a number"),
        (("steps", 0, "options"), {"frob": 1}, "no field 'frob'"),
    ],
)
def test_a_damaged_modifier_is_refused(path, value, message):
    data = json.loads(attention(score_mod=lambda g, s: g.max(s, -math.inf)).to_json())
    functools.reduce(operator.getitem, path[:-1], data["nodes"][0]["score_mod"])[path[-1]] = value
    with pytest.raises(fe.Error, match=message):
        primitives(fe.Graph.from_json(json.dumps(data)), H100)


def test_a_modifier_is_called_once_and_its_captures_are_arguments():
    g, *qkv = operands()
    captured, seen = g.tensor([8, 12]), []

    def modifier(inner, scores):
        seen.append(scores.get_dim())
        return inner.add(scores, captured)

    attributes = fe.SDPA_attributes().set_score_mod(modifier)
    modified = g.sdpa(*qkv, attributes)[0].set_output(True)
    assert captured in structure(g)[1] and primitives(g, H100)
    biased = g.sdpa(*qkv, bias=captured)[0].set_output(True)
    values = fe.reference.evaluate(g, random_inputs([*qkv, captured]))
    np.testing.assert_allclose(values[modified], values[biased], atol=2e-3)
    assert seen == [[2, 4, 8, 12]] and attributes.get_score_mod() is modifier


def test_the_modifiers_of_the_manual_give_the_gradient():
    manual = (ROOT / "docs" / "attention.md").read_text()
    g, q, k, v = operands(FLOAT)
    o, do, stats = g.tensor([2, 4, 8, 24]), g.tensor([2, 4, 8, 24]), g.tensor([2, 4, 8, 1])
    names = {"g": g, "q": q, "k": k, "v": v, "o": o, "do": do, "stats": stats}
    exec(re.findall(r"```python\n(.*?)```", manual, re.DOTALL)[1], names)
    arrays = {x: torch.randn(x.dim, requires_grad=True) for x in (q, k, v, do)}
    scores = 3 * torch.tanh(arrays[q] @ arrays[k].repeat_interleave(2, 1).mT / 3)
    arrays |= {o: scores.softmax(3) @ arrays[v].repeat_interleave(2, 1), stats: scores.logsumexp(3, keepdim=True)}
    arrays[o].backward(arrays[do])
    values = fe.reference.evaluate(g, arrays | {names["cap"]: 3.0})
    np.testing.assert_allclose(values[names["dq"]], arrays[q].grad, atol=1e-4)
