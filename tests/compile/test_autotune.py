import numpy as np
import pytest
from support import INT32, verify
from support.small import convolution, fusion

import cudnn_fe as fe
from cudnn_fe._compile.autotune import ScratchArguments, agree
from cudnn_fe._compile.options import CompileOptions


@pytest.mark.gpu
@pytest.mark.parametrize("define", [convolution, fusion])
def test_the_fastest_is_right_and_remembered(folder, since, define):
    g = define(0)
    plan = verify(g, [g.tensors[-1]], autotune=True, heuristics=[fe.HeurMode.A])
    seconds = plan._contents.compiled.details["seconds"]
    assert len(seconds) > 1 and seconds[plan.name] == min(seconds.values()) > 0
    fe.cache.clear()
    again = define(0).compile(autotune=True, heuristics=[fe.HeurMode.A])
    assert (again.engine, again.knobs) == (plan.engine, plan.knobs) and since() == (0, 1, 1)


@pytest.mark.gpu
def test_a_candidate_that_disagrees_is_dropped():
    wrong, right = (fusion(0, scale=scale).compile() for scale in (2.5, 2.0))
    builds = [wrong._contents.compiled, right._contents.compiled, right._contents.compiled]
    winner, times = ScratchArguments(right._contents.placed, CompileOptions()).race(builds)
    assert winner is right._contents.compiled and set(times) == {1, 2}


@pytest.mark.gpu
def test_indices_are_never_made_up():
    g = fe.Graph(io_data_type=fe.DataType.HALF)
    lengths = [g.tensor([1, 1, 1, 1], data_type=INT32) for _ in range(2)]
    o, _ = g.sdpa(
        *(g.tensor([1, 2, 64, 64]) for _ in range(3)), padding_mask=True, seq_len_q=lengths[0], seq_len_kv=lengths[1]
    )
    with pytest.raises(fe.InvalidGraphError, match="pass samples="):
        g.compile(outputs=[o], autotune=True)
    samples = dict.fromkeys(lengths, np.full((1, 1, 1, 1), 64, np.int32))
    verify(g, [o], samples, autotune=True, samples=samples, heuristics=[fe.HeurMode.A])


@pytest.mark.cudnn
def test_a_profile_cannot_be_timed():
    with pytest.raises(fe.NotSupportedError, match="needs a GPU"):
        convolution().compile(autotune=True)


def test_agreement():
    values = np.linspace(-4, 4, 100).astype(np.float16)
    assert agree([values], [values + np.float16(0.01)])
    for spoiled in (np.nan, 3):
        assert not agree([values], [np.where(np.arange(100) == 7, np.float16(spoiled), values)])
