"""For each GPU generation, attention gets the engine and the knobs that it gets in the peer."""

import functools

import pytest
from attention_cases import Case, define, random_case
from attention_peer import define_in_peer
from support import profile, verify

import cudnn_fe as fe

pytestmark = pytest.mark.cudnn


def is_worked_around(c):
    """Where our pattern differs on purpose: the peer's gives wrong Stats, or gets no engine."""
    loses_stats = c.ragged_stats and c.statistics and c.s_q == 1 and min(c.h_k, c.h_v) < c.h_q
    return loses_stats or (c.dbias and not c.scale)


def our_choice(c, sm):
    g, _ = define(c, profile(sm))
    g.build_operation_graph()
    g.create_execution_plans()
    return g.get_plan_name_at_index(0)


def peer_choice(cudnn, c, sm):
    graph_type = cudnn._compiled_module.backend_graph  # what `pygraph` wraps, since that needs a GPU
    g, _ = define_in_peer(cudnn, c, graph_type, device_property=properties(cudnn, sm), sm_version=sm)
    g.validate()
    g.build_operation_graph()
    g.create_execution_plans([cudnn.heur_mode.A, cudnn.heur_mode.FALLBACK])
    return g.get_plan_name_at_index(0)


@functools.cache
def properties(cudnn, sm):
    return cudnn.create_device_properties(profile(sm).to_json())


@pytest.fixture
def cudnn(unavailable):
    try:
        import cudnn
    except ImportError:
        unavailable("needs nvidia-cudnn-frontend")
    return cudnn


@pytest.mark.parametrize("sm", [80, 90, 100])
@pytest.mark.releases(before=92100)  # from then on the peer's AUTO takes UNIFIED for masks too
def test_the_first_choice_is_the_peers(cudnn, sm):
    cases = [c for c in (random_case(seed, sm) for seed in range(400)) if c.s_q > 1 or sm < 100]  # a known fault
    ours = {c: our_choice(c, sm) for c in cases}
    peers = {c: peer_choice(cudnn, c, sm) for c in ours if not is_worked_around(c)}
    assert len(peers) >= 300 and len(set(peers.values())) >= 3
    assert {c: (ours[c], name) for c, name in peers.items() if ours[c] != name} == {}


@pytest.mark.parametrize(
    ("c", "engine"),
    [
        (Case(), 9),
        (Case(implementation="COMPOSITE"), 2),
        (Case(right=0, alibi=True), 2),
        (Case(s_q=1, padding=True, paged="kv"), 8),
        (Case(data_type="FP8_E4M3"), 2),
        (Case(backward=True, h_k=2, h_v=2), 6),
    ],
    ids=str,
)
@pytest.mark.releases(since=91900)
def test_each_form_builds_for_an_h100(c, engine):
    assert define(c, profile())[0].compile().engine == engine


def test_a_packed_workspace_holds_only_the_tokens():
    c = Case(backward=True, b=16, s_q=512, s_kv=512, layout="bshd", padding=True, ragged="INT64", ragged_stats=True)
    padded, packed = (define(c.but(packed_workspace=x), profile())[0].compile().workspace_size for x in (False, True))
    unused = c.b * c.s_q - -(-sum(c.lengths()[0]) // 64) * 64
    assert padded - packed == pytest.approx(4 * unused * c.h_q * (c.d_qk + 1), rel=0.001)


@pytest.mark.parametrize("options", [{}, {"causal_mask": True, "alibi_mask": True}], ids=["unified", "composite"])
def test_outputs_that_are_left_undescribed(device, options):
    g = fe.Graph(io_data_type=fe.DataType.HALF, device=device)
    q, k, v = g.tensor([2, 6, 40, 64]), g.tensor([2, 2, 50, 64]), g.tensor([2, 2, 50, 32])
    verify(g, g.sdpa(q, k, v, attn_scale=0.125, generate_stats=True, **options))
