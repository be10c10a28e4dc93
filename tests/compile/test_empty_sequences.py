"""The kernel that writes the results of sequences without keys."""

import ctypes

import attention_cases
import numpy as np
import pytest
from attention_cases import Case
from attention_memory import Memory
from attention_oracle import random_data, solve
from host_runner import HERE, build
from support import HALF, INT32, profile
from support.torch_arrays import assert_matches

import cudnn_fe as fe
from cudnn_fe._api.staged import staged_plan
from cudnn_fe._compile.store import store
from cudnn_fe._kernels.source import piece, written_by_hand

pytestmark = pytest.mark.cudnn
ON_THE_HOST = """
decltype(threadIdx) threadIdx, blockIdx;
void wait_for_earlier_kernels() {}
extern "C" __attribute__((visibility("default"))) void launch(unsigned blocks, unsigned threads, u8** p) {
    for (blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x)
        for (threadIdx.x = 0; threadIdx.x < threads; ++threadIdx.x)
            empty_sequences((Table*)p[0], p[1], p[2], p[3], p[4], p[5], p[6], 0);
}
"""
PADDED = Case(b=3, h_q=2, h_k=2, h_v=2, s_q=9, s_kv=16, d_qk=8, d_v=8, padding=True, statistics=("stats",))
RAGGED = PADDED.but(layout="bshd", ragged="INT64", ragged_stats=True)


@pytest.mark.parametrize("c", [PADDED, PADDED.but(layout="bshd", vectors=True), RAGGED, RAGGED.but(ragged="INT32")])
def test_it_writes_those_rows_and_nothing_else(c, monkeypatch):
    monkeypatch.setattr(Case, "lengths", lambda self: ([9, 5, 7], [16, 0, 3]))
    g, memory = attention_cases.define(c, profile())[0], Memory(c, random_data(c), "cpu")
    plan = g.compile(single_fusion=True)
    filling, arguments = plan._contents.compiled.filling.step, plan._contents.placed.arguments
    (table, *others), ((_, grid, block, *_),) = filling.sources, filling.code.launches
    addresses = [memory.arrays[arguments[x.datum].name].data_ptr() + x.offset for x in others]
    source = written_by_hand("empty_sequences").replace(piece("ptx"), (HERE / "host_ptx.h").read_text())
    library = build(source + ON_THE_HOST, "-D__device__=", "-D__forceinline__=inline", "-fvisibility=hidden")
    library.launch(grid[0], block[0], (ctypes.c_void_p * 7)(ctypes.cast(table.datum, ctypes.c_void_p), *addresses))
    for name, value in (("o", 0), ("stats", -np.inf)):
        result = memory.read(name)
        assert (result[1, :, :5] == value).all()
        assert result[0].isnan().all() and result[2, :, :7].isnan().all()
        assert c.ragged or result[1, :, 5:].isnan().all()


def attention(rows=300, shares_lengths=False, then=lambda g, o: o):
    g = fe.Graph(io_data_type=HALF, device=profile())
    q, k, v = (g.tensor([2, 4, length, 64]) for length in (rows, 300, 300))
    queries = g.tensor([2, 1, 1, 1], data_type=INT32)
    keys = queries if shares_lengths else g.tensor([2, 1, 1, 1], data_type=INT32)
    then(g, g.sdpa(q, k, v, padding_mask=True, seq_len_q=queries, seq_len_kv=keys)[0]).set_output(True)
    return g


def is_filled(plan):
    return "fills empty sequences" in plan.explain()


def test_the_plan_is_still_one_engines_and_can_be_saved():
    plan, as_written = attention().compile(), attention().compile(single_fusion=True)
    assert is_filled(plan) and is_filled(as_written)
    assert (plan.name, plan.engine, plan.knobs) == (as_written.name, as_written.engine, as_written.knobs)
    assert is_filled(attention().compile()) and is_filled(attention().compile(engine=plan.engine, knobs=plan.knobs))
    fe.cache.clear()
    loaded = fe.Plan.from_bytes(plan.to_bytes(), device=profile())
    assert loaded.explain(source=True) == plan.explain(source=True) and "Integers" in plan.explain(source=True)
    assert not store._images, "the file must bring the compiled kernel"


def test_a_file_without_the_kernel_gets_it():
    plan = attention().compile()
    plan._contents.compiled.filling = None  # as in version 1
    assert is_filled(fe.Plan.from_bytes(plan.to_bytes(), device=profile()))


@pytest.mark.parametrize(
    "c", [RAGGED.but(s_q=1, h_k=1, h_v=1), Case(data_type="FP8_E4M3", padding=True), Case(paged="kv", padding=True)]
)
def test_other_forms_get_it_too(c):
    assert is_filled(attention_cases.define(c.but(d_qk=128, d_v=128), profile())[0].compile())


def test_later_parts_wait_for_it():
    plan = attention(rows=1200, then=lambda g, o: g.abs(o)).compile()
    assert [step.after for step in plan._contents.compiled.step_graph.steps] == [(), (0,), (1,)]
    assert is_filled(fe.Plan.from_bytes(plan.to_bytes(), device=profile()))


@pytest.mark.parametrize("options", [{"rows": 1}, {"shares_lengths": True}], ids=str)
def test_it_is_left_out_where_it_has_nothing_to_do(options):
    assert not is_filled(attention(**options).compile())


def staged(g):
    g.build()
    return staged_plan(g, None)


def reshaped(g):
    plan = attention_cases.define(WIDE.but(s_q=200), 0, dynamic_shapes=True)[0].compile()
    wanted = {x.name: (x.dim, x.stride) for x in g.tensors}
    return plan.with_shapes({x: wanted[x.name] for x in plan.inputs + plan.outputs})


WIDE = PADDED.but(s_q=150, s_kv=256, d_qk=64, d_v=64)
WAYS = {
    "compile": fe.Graph.compile,
    "single_fusion": lambda g: g.compile(single_fusion=True),
    "staged": staged,
    "loaded": lambda g: fe.Plan.from_bytes(g.compile().to_bytes()),
}


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("c", "way"),
    [(c, way) for c in (WIDE, WIDE.but(layout="bshd", ragged="INT32", ragged_stats=True)) for way in WAYS.values()]
    + [(WIDE, reshaped)],
)
def test_every_way_to_a_plan_writes_them(c, way, monkeypatch):
    monkeypatch.setattr(Case, "lengths", lambda self: ([150, 131, 7], [256, 0, 3]))
    plan, data = way(attention_cases.define(c, 0)[0]), random_data(c)
    results, expected = Memory(c, data).run(plan), solve(c, data)["o"]
    assert (results["o"][1, :, :131] == 0).all() and (results["stats"][1, :, :131] == -np.inf).all()
    for sequence, rows in ((0, 150), (2, 7)):
        assert_matches(results["o"][sequence, :, :rows], expected[sequence, :, :rows])
