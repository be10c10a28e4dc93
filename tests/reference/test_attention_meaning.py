"""Three accounts of attention must agree: the reference's formula, the expansion into primitives, and PyTorch."""

import numpy as np
import pytest
import torch
from attention_cases import Case, define, random_case, specs
from attention_memory import Memory
from attention_oracle import mismatches, random_data, solve

import cudnn_fe as fe
from cudnn_fe._cudnn.faults import with_workarounds
from cudnn_fe._graph.builder import definition_of
from cudnn_fe._graph.expansion import Target, primitives
from cudnn_fe._ops.attention import rules
from cudnn_fe.reference._evaluate import Evaluation

CASES = [random_case(seed, longest=40) for seed in range(320)] + [
    Case(s_q=130, s_kv=1100, b=1, h_q=2, h_k=1, h_v=1, d_qk=8, d_v=8, block_mask=True),
    Case(data_type="FP8_E4M3", dropout="random", alibi=True, right=0, sink=True, statistics=("stats",)),
    Case(backward=True, dropout="mask", bias="hk", dbias=True, sink=True),
    Case(backward=True, data_type="FP8_E4M3", sink=True),
    Case(implementation="UNIFIED", bias="hqk", dropout="random", statistics=("logit_max", "score_sum_exp")),
    Case(implementation="UNIFIED", modifier="soft cap", statistics=("stats",)),
]


def as_torch(values):
    return torch.from_numpy(values.astype(np.float32))


def prepared(c):
    """The inputs, and PyTorch's outputs under the random mask that the reference draws."""
    data, mask = random_data(c), None
    if c.dropout == "random":
        forward = c.but(backward=False, dbias=False)
        mask = by_formula(forward, random_data(forward))["rng_dump"]
    expected = solve(c, data, mask)
    return expected | data, expected


def arrays(g, tensors, data):
    return {
        tensor: data[name]
        for name, tensor in tensors.items()
        if name in data and tensor not in definition_of(g).written()
    }


def by_formula(c, data):
    g, tensors = define(c)
    values = fe.reference.evaluate(g, arrays(g, tensors, data))
    return {name: as_torch(values[tensors[name]]) for name in specs(c)[1]}


def by_primitives(c, data, target):
    """The kernels give zeros for a row with nothing to attend to, where the primitives give NaN."""
    g, tensors = define(c)
    data = data | {"stats": data["stats"].nan_to_num(neginf=0)}
    evaluation = Evaluation(arrays(g, tensors, data))
    with np.errstate(all="ignore"):
        for node in primitives(g, with_workarounds(target)):
            evaluation.compute(node)
            if node.name.startswith("div") and not c.backward:
                weights = evaluation.values[node.port("OUT_0")]
                weights[np.isnan(weights)] = 0
    return {name: as_torch(evaluation.values[tensors[name]]) for name in specs(c)[1]}


@pytest.mark.parametrize("c", CASES, ids=range(len(CASES)))
def test_formula_primitives_and_pytorch_agree(c, monkeypatch):
    monkeypatch.setattr(rules, "RULES", [])  # they concern kernels; the meaning holds without them
    data, expected = prepared(c)
    formula = by_formula(c, data)
    assert not mismatches(c, formula, expected), c

    # This is a release that needs no second query for ragged Stats.
    expanded = by_primitives(c, data, Target(90, 93000))
    if "dsink_token" in expanded:  # the pattern leaves the sign to the kernel
        expanded["dsink_token"] *= -1
    assert not mismatches(c, expanded, expected | formula), c


@pytest.mark.parametrize("version", [90500, 91500, 91501])
def test_backward_in_older_releases(version):
    c = Case(backward=True, s_kv=100, right=0)
    data, expected = prepared(c)
    nodes = primitives(define(c)[0], with_workarounds(Target(90, version)))
    modes = {node.attributes.mode.name for node in nodes if node.operation.tag == "POINTWISE"}
    assert ("CMP_LT" in modes) == (version <= 91500) and ("IDENTITY" in modes) == (version >= 90600)
    assert not mismatches(c, by_primitives(c, data, Target(90, version)), expected)


@pytest.mark.parametrize("change", [{"right": 1}, {"left": 21}, {"bottom_right": False}, {"scale": None}], ids=str)
@pytest.mark.parametrize("backward", [False, True])
def test_the_comparison_notices_a_small_change(backward, change):
    c = Case(backward, "BFLOAT16", s_kv=200, bottom_right=True, left=20, right=0)
    data, expected = prepared(c)
    assert mismatches(c, by_formula(c.but(**change), data), expected)


@pytest.mark.parametrize("c", [c for c in CASES if c.ragged or c.layout == "gaps"][:12], ids=range(12))
def test_the_memory_of_the_gpu_tests_holds_the_data(c):
    data, _ = prepared(c)
    memory = Memory(c, data, "cpu")
    length = c.lengths()[0][-1]
    assert torch.equal(memory.read("q")[-1, :, :length], data["q"][-1, :, :length])
    assert all(memory.read(name).isnan().any() for name in memory.outputs)


def test_softmax_alone():
    g, (logits, sink) = fe.Graph(io_data_type=fe.DataType.FLOAT), (torch.randn(2, 3, 4, 5), torch.randn(1, 3, 1, 1))
    p, extra, stats = g.tensor(logits.shape), g.tensor(sink.shape), g.tensor()
    s = g.softmax(p, fe.Softmax_attributes().set_sink(extra).set_stats(stats))
    joined = torch.cat([logits, sink.expand(2, 3, 4, 1)], 3)
    evaluation = Evaluation({p: logits, extra: sink})
    for node in primitives(g, Target(90, 91900)):
        evaluation.compute(node)
    for values in (evaluation.values, fe.reference.evaluate(g, {p: logits, extra: sink})):
        torch.testing.assert_close(as_torch(values[s]), joined.softmax(3)[..., :5])
        torch.testing.assert_close(as_torch(values[stats]), joined.logsumexp(3, keepdim=True))


def test_paged_cache_load_alone():
    g, pages = fe.Graph(io_data_type=fe.DataType.HALF), np.arange(48).reshape(3, 1, 2, 8)
    container, lengths, table = g.tensor(pages.shape), g.tensor([1] * 4), g.tensor([1, 1, 2, 1])
    loaded = g.paged_cache_load(container, *(x.set_data_type(fe.DataType.INT32) for x in (lengths, table)))
    values = fe.reference.evaluate(g, {container: pages, lengths: 3, table: np.reshape([2, 0], table.dim)})[loaded]
    assert values[0, 0, :, 0].tolist() == [32, 40, 0, 0] and loaded.data_type is fe.DataType.HALF
