"""The kernel that writes the results of sequences without keys. tests/ops/attention runs it on a GPU."""

import ctypes
import subprocess

import attention_cases
import numpy as np
import pytest
from attention_cases import Case
from attention_memory import Memory
from attention_oracle import random_data
from support import HALF, INT32, profile

import cudnn_fe as fe
from cudnn_fe._compile import empty_sequences
from cudnn_fe._compile.placing import place

pytestmark = pytest.mark.cudnn
ON_THE_HOST = """
#define __global__
struct { unsigned x, y; } blockIdx, threadIdx, blockDim = {3, 1}, gridDim = {1, 2};
extern "C" void become(unsigned x, unsigned y, unsigned thread) { blockIdx = {x, y}, threadIdx.x = thread; }
"""
PADDED = Case(b=3, h_q=2, h_k=2, h_v=2, s_q=9, s_kv=16, d_qk=8, d_v=8, padding=True, statistics=("stats",))
RAGGED = PADDED.but(layout="bshd", ragged="INT64", ragged_stats=True)


@pytest.mark.parametrize("c", [PADDED, PADDED.but(layout="bshd", vectors=True), RAGGED, RAGGED.but(ragged="INT32")])
def test_it_writes_those_rows_and_nothing_else(c, monkeypatch, tmp_path):
    monkeypatch.setattr(Case, "lengths", lambda self: ([9, 5, 7], [16, 0, 3]))
    g, memory = attention_cases.define(c, profile())[0], Memory(c, random_data(c), "cpu")
    g.validate()
    source, tensors = empty_sequences._source(placed := place(g), empty_sequences.may_lack_keys(placed))
    command = ["c++", "-shared", "-fPIC", "-xc++", "-", "-o", tmp_path / "kernel.so"]
    subprocess.run(command, input=ON_THE_HOST + source, text=True, check=True)
    library = ctypes.CDLL(str(tmp_path / "kernel.so"))
    for thread in np.ndindex(c.b, 2, 3):
        library.become(*thread)
        library.empty_sequences(*(ctypes.c_void_p(memory.arrays[x.name].data_ptr()) for x in tensors))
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
    assert is_filled(plan) and not is_filled(as_written)
    assert (plan.name, plan.engine, plan.knobs) == (as_written.name, as_written.engine, as_written.knobs)
    assert is_filled(attention().compile()) and is_filled(attention().compile(engine=plan.engine, knobs=plan.knobs))
    assert fe.Plan.from_bytes(plan.to_bytes(), device=profile()).explain() == plan.explain()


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
