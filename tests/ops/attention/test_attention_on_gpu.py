"""Attention on the GPU against PyTorch in float32."""

import math
import os

import pytest
import torch
from attention_cases import DROP, NEWER_UNIFIED, Case, define, random_case
from attention_memory import Memory
from attention_oracle import mismatches, random_data, solve, visible

import cudnn_fe as fe
from cudnn_fe._backend.library import cudnn_version

pytestmark = pytest.mark.gpu

GROUPED = Case(b=3, h_q=8, h_k=2, h_v=2, s_kv=200, d_qk=128, d_v=128, layout="bshd", padding=True)
RAGGED_DECODE = GROUPED.but(s_q=1, ragged="INT32", ragged_stats=True, statistics=("stats",))
CHOSEN = {
    "ragged Stats of one query": RAGGED_DECODE,
    "ragged Stats of one query, paged and causal": RAGGED_DECODE.but(paged="kv", bottom_right=True, right=0),
    "vectors": RAGGED_DECODE.but(s_q=70, vectors=True, right=0),
    "vectors, backward": RAGGED_DECODE.but(s_q=70, vectors=True, backward=True, statistics=(), packed_workspace=True),
    "bias by key": Case(bias="bk", s_kv=77),
    "bias by query": Case(bias="hq", s_kv=77),
    "bias by key, backward": Case(backward=True, bias="bk", s_kv=77),
    "bias by key, deterministic": Case(backward=True, bias="k", s_q=200, deterministic=True),
    "modifier by key, backward": Case(backward=True, modifier="by key"),
    "bias by batch": Case(bias="b", statistics=("stats",)),
    "bias by batch and head": Case(bias="bh", s_kv=77, statistics=("stats",)),
    "bias by batch, backward": Case(backward=True, bias="b"),
    "modifier by batch": Case(modifier="per batch", s_q=200),
    "modifier by batch, one query": Case(modifier="per batch", s_q=1),
    "modifier by batch and head": Case(modifier="per batch and head"),
    "modifier by batch, backward": Case(backward=True, modifier="per batch"),
    "one key": Case(s_kv=1),
    "one key, backward": Case(backward=True, s_kv=1),
    "long": Case(b=1, s_q=1100, s_kv=2100, h_k=1, h_v=1, bottom_right=True, left=1030, right=0),
    "long decode": GROUPED.but(s_q=1, s_kv=5000, paged="kv", statistics=("stats",)),
    "float": Case(data_type="FLOAT", right=0),
}


@pytest.fixture(autouse=True)
def replace_a_faulted_worker():
    """After a kernel's fault every CUDA call fails, so under xdist the process makes way for a new one."""
    yield
    try:
        torch.cuda.synchronize()
    except RuntimeError:
        if "PYTEST_XDIST_WORKER" in os.environ:
            os._exit(1)
        raise


def random_mask(c, data):
    """What forward drops. Backward must drop the same."""
    forward = c.but(backward=False, dbias=False, packed_workspace=False)
    mask = Memory(forward, random_data(forward) | data).run(define(forward, 0)[0].compile())["rng_dump"]
    used = mask[visible(c, data)]
    assert set(used.unique().tolist()) <= {0, 1}
    assert abs(used.mean() - (1 - DROP)) < 3 * used.numel() ** -0.5
    return mask.nan_to_num(0)


def check(c, edit=None):
    """Directly, then by replay, and again by replay with other values at other addresses."""
    direct, replayed = (define(c, 0)[0].compile(replay=replay) for replay in (False, True))
    held, problems = [], []
    for seed, plans in enumerate([(direct, replayed), (replayed,)]):
        data = random_data(c, seed)
        if edit:
            edit(data)
        expected = solve(c, data, random_mask(c, data) if c.dropout == "random" else None)
        for plan in plans:
            held.append(Memory(c, expected | data))
            actual = held[-1].run(plan)
            actual.pop("rng_dump", None)
            problems += [f"{plan.path} {seed}: {line}" for line in mismatches(c, actual, expected)]
    assert not problems, "\n".join([f"{c} by {direct.name} with lengths {c.lengths()}", *problems])
    assert (direct.path, replayed.path) == ("direct", "replay"), f"{c}: {replayed.path_reason}"


@pytest.mark.parametrize("name", CHOSEN)
def test_chosen(name):
    check(CHOSEN[name])


@pytest.mark.parametrize("right", [None, 0])
def test_a_sink_in_fp8_backward(right):
    if fe.DeviceProfile.from_device(0).sm < 90 or cudnn_version() < 92900:
        pytest.skip("it needs sm90 and cuDNN 9.29")
    check(Case(backward=True, data_type="FP8_E4M3", d_qk=128, d_v=128, sink=True, right=right))


@pytest.mark.quick(len(NEWER_UNIFIED))
@pytest.mark.parametrize("name", NEWER_UNIFIED)
def test_the_unified_operation_of_a_newer_cudnn(name):
    since, c = NEWER_UNIFIED[name]
    if cudnn_version() >= since:
        check(c)
    else:
        with pytest.raises(fe.NotSupportedError, match="the UNIFIED implementation excludes"):
            define(c, 0)[0].compile()


@pytest.mark.parametrize("c", [Case(), Case(s_q=1), Case(backward=True, dbias=True)], ids=repr)
def test_a_bias_row_of_minus_infinity_gives_zeros(c):
    check(c.but(bias="hqk"), lambda data: data["bias"][:, 1, 0].fill_(-torch.inf))


@pytest.mark.parametrize("implementation", ["UNIFIED", "COMPOSITE"])
@pytest.mark.parametrize("barred", [[], ["eng2", "eng9"]], ids=["first engine", "generic engine"])
@pytest.mark.parametrize("s_q", [1, 16])
def test_a_sequence_without_keys_gives_zeros(implementation, s_q, barred):
    c = Case(s_q=s_q, s_kv=16, padding=True, implementation=implementation)
    lengths = {"seq_len_q": torch.full((2, 1, 1, 1), s_q), "seq_len_kv": torch.tensor([16, 0]).view(2, 1, 1, 1)}
    data = random_data(c) | lengths
    memory = Memory(c, data)
    o = memory.run(define(c, 0)[0].compile(deselect_engines=barred))["o"]
    assert not o[1].any()
    torch.testing.assert_close(o[0], solve(c.but(padding=False), data)["o"][0], rtol=0, atol=5e-3)


def test_very_low_scores_give_finite_gradients():
    q, k, v, do = (torch.randn(1, 2, 320, 64, device="cuda").bfloat16().float() for _ in range(4))
    q[..., 0], k[..., 0] = 448, -2
    scores = q.requires_grad_() @ k.requires_grad_().mT * 0.125
    o = scores.softmax(3) @ v.requires_grad_()
    expected = torch.autograd.grad(o, (q, k, v), do)
    arrays = [x.detach().bfloat16() for x in (q, k, v, o, do)] + [scores.detach().logsumexp(3, keepdim=True)]
    g = fe.Graph()
    gradients = g.compile(outputs=g.sdpa_backward(*map(g.tensor_like, arrays), attn_scale=0.125))(*arrays)
    for actual, wanted in zip(gradients, expected, strict=True):
        torch.testing.assert_close(actual.float(), wanted, rtol=0, atol=0.05 * wanted.abs().max().item())


def test_the_deterministic_form_repeats_exactly():
    c = Case(backward=True, deterministic=True, s_q=512, s_kv=1024, h_k=2, h_v=2)
    plan, data = define(c, 0)[0].compile(), random_data(c)
    first, *others = (Memory(c, solve(c, data) | data).run(plan) for _ in range(3))
    assert all(torch.equal(first[name], other[name]) for other in others for name in first)


def test_one_tensor_as_query_key_and_value():
    g, x = fe.Graph(), torch.randn(2, 8, 64, 128, device="cuda", dtype=torch.half)
    tensor = g.tensor_like(x)
    o = g.compile(outputs=[g.sdpa(tensor, tensor, tensor, attn_scale=0.02)[0]])(x)
    torch.testing.assert_close(o.float(), (x.float() @ x.float().mT * 0.02).softmax(3) @ x.float(), rtol=0, atol=1e-2)


@pytest.mark.quick(16)
@pytest.mark.parametrize("seed", range(320))
def test_sweep(seed):
    check(random_case(seed, fe.DeviceProfile.from_device(0).sm))


NEWER_OPTIONS = {"running sums": 92400, "a unit for offsets": 92400, "unfuse_fma": 92200, "stats_use_log2": 92700}


@pytest.mark.quick(len(NEWER_OPTIONS))
@pytest.mark.parametrize("option", NEWER_OPTIONS)
def test_newer_options_on_packed_tokens(option):
    if cudnn_version() < NEWER_OPTIONS[option]:
        pytest.skip("it needs a newer cuDNN")
    plan, arrays, sequences = packed_tokens(option)
    arrays = {name: x.cuda() for name, x in arrays.items()}
    plan.execute(*(arrays[x.name] for x in plan.inputs + plan.outputs))
    for index, (rows, keys) in enumerate(sequences):
        q, k, v, o = (
            arrays[x][at].float().transpose(0, 1) for x, at in zip("qkvo", (rows, keys, keys, rows), strict=True)
        )
        scores = q @ k.mT / 8
        stats = scores.logsumexp(-1) / (math.log(2) if option == "stats_use_log2" else 1)
        torch.testing.assert_close(o, scores.softmax(-1) @ v, rtol=0, atol=5e-3)
        torch.testing.assert_close(arrays["stats"][index, :, : q.shape[1], 0], stats, rtol=0, atol=5e-3)


def packed_tokens(option):
    """A plan, its arrays by name, and each sequence's queries and keys among the tokens. One has no keys."""
    g, starts = fe.Graph(io_data_type="float16"), {"q": [0, 150, 151, 158], "k": [0, 77, 207, 207]}
    arrays = {name: torch.randn(480, 2, 64).half() for name in "qkv"}
    arrays |= {"o": torch.full((480, 2, 64), torch.nan).half(), "stats": torch.full((3, 2, 160, 1), torch.nan)}

    def integers(name, values):
        arrays[name] = torch.as_tensor(values).int().view(-1, 1, 1, 1)
        return g.tensor(arrays[name].shape, data_type="int32", name=name)

    def ragged(x, side):
        unit = 128 if option == "a unit for offsets" else 1
        offsets = integers(f"{x.name} offsets", [start * 128 // unit for start in starts[side]])
        x.set_dim([3, 2, 160, 64]).set_stride([160 * 128, 64, 128, 1])
        return x.set_ragged_offset(offsets).set_ragged_offset_multiplier(unit)

    options = {option: True} if option in ("unfuse_fma", "stats_use_log2") else {}
    for name, side in (("seq_len_q", "q"), ("seq_len_kv", "k")):
        if option == "running sums":
            options[f"cu_{name}"] = integers(name, starts[side])
        else:
            options[name] = integers(name, torch.tensor(starts[side]).diff())
    q, k, v = (ragged(g.tensor([3, 2, 160, 64], name=name), side) for name, side in zip("qkv", "qkk", strict=True))
    o, stats = g.sdpa(q, k, v, attn_scale=0.125, generate_stats=True, padding_mask=True, **options)
    plan = g.compile(outputs=[ragged(o.set_name("o"), "q"), stats.set_name("stats")])
    return plan, arrays, list(zip(*(map(slice, x, x[1:]) for x in starts.values()), strict=True))
