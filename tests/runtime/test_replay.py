"""Each hazard of launching a recorded CUDA graph in place of cuDNN."""

import gc

import numpy as np
import pytest
import torch
from graphs import CASES, every_case, every_path
from support import resident_bytes
from support.torch_arrays import assert_matches, image, keep_busy, poisoned_like, random

import cudnn_fe as fe

pytestmark = pytest.mark.gpu


@every_case
def test_replay_is_the_default(case):
    arrays, expected = case.call()
    case.plan.execute(*arrays)
    assert_matches(arrays[-1], expected)
    assert case.plan.path in case.paths("replay") and (case.plan.path == "replay") == (case.plan.path_reason == "")


@every_path
@every_case
def test_a_new_call_changes_only_later_launches(case, path):
    plan, calls = case.compile(path), [case.call() for _ in range(20)]
    keep_busy()
    for arrays, _ in calls:
        plan.execute(*arrays)
    for arrays, expected in calls:
        assert_matches(arrays[-1], expected)
    assert plan.path in case.paths(path)


@pytest.mark.parametrize("name", [name for name in CASES if name != "fill"])  # atomic additions have no fixed order
def test_replay_and_direct_execution_give_the_same_bits(name):
    case = CASES[name]
    direct = case.compile("direct")
    assert direct.name == case.plan.name and fe.NumericalNote.NONDETERMINISTIC not in direct.notes
    for _ in range(3):
        inputs = case.inputs()
        assert torch.equal(case.plan(*inputs), direct(*inputs))


@pytest.mark.parametrize("cycle", [2, 5, 8, 9, 40])
def test_addresses_that_come_back(cycle):
    case = CASES["gelu"]
    plan, calls = case.compile(), [case.call() for _ in range(cycle)]
    for _ in range(4):
        for arrays, _ in calls:
            plan.execute(*arrays[:-1], arrays[-1].fill_(float("nan")))
        for arrays, expected in calls:
            assert_matches(arrays[-1], expected)


@every_path
@pytest.mark.parametrize("kind", [float, np.float32, lambda x: np.array([x], np.float32), torch.tensor])
def test_a_changed_scalar_reaches_the_kernel(path, kind):
    case = CASES["rmsnorm"]
    plan, (x, scale, _) = case.compile(path), case.inputs()
    y = poisoned_like(x)
    for epsilon in (1e-5, 4.0, 4.0, 0.0, 1.0, 1e-5):
        plan.execute(x, scale, kind(epsilon), y)
        assert_matches(y, case.expect(x.float(), scale.float(), epsilon))


@every_path
def test_a_bound_scalar_is_read_at_each_launch(path):
    case = CASES["rmsnorm"]
    (x, scale, _), epsilon = case.inputs(), np.zeros(1, np.float32)
    y = poisoned_like(x)
    call = case.compile(path).bind(x, scale, epsilon, y)
    for epsilon[0] in (0.5, 9.0, 0.25):
        call.launch()
        assert_matches(y, case.expect(x.float(), scale.float(), float(epsilon[0])))


def test_one_buffer_for_two_tensors():
    case = CASES["add"]
    plan, (x, y) = case.compile(), case.inputs()
    assert not plan(x, x).any()  # the first call is the one that could mislead
    assert_matches(plan(x, y), x - y)
    expected = x - y
    plan.execute(x, y, x)
    assert_matches(x, expected)


@every_case
def test_less_aligned_buffers_than_before(case):
    plan = case.compile()
    for offset in (0, 16, 48, 128, 0):
        arrays, expected = case.call()
        for index, array in enumerate(arrays):
            if torch.is_tensor(array):
                skip = offset // array.itemsize
                shifted = array.new_empty(array.numel() + skip).as_strided(array.shape, array.stride(), skip)
                arrays[index] = shifted.copy_(array)
        plan.execute(*arrays)
        assert_matches(arrays[-1], expected)


def test_a_busy_stream_does_not_hold_up_another():
    case = CASES["gelu"]
    (slow_arrays, slow_expected), (arrays, expected) = case.call(), case.call()
    slow, quick = torch.cuda.Stream(), torch.cuda.Stream()
    first = case.call()[0]
    torch.cuda.synchronize()  # neither stream waits for the arrays to be made
    for stream in (slow, quick):
        case.plan.execute(*first, stream=stream)
    torch.cuda.synchronize()
    with torch.cuda.stream(slow):
        keep_busy(2000)
        case.plan.execute(*slow_arrays)
    case.plan.execute(*arrays, stream=quick)
    quick.synchronize()
    assert not slow.query()
    slow.synchronize()
    assert_matches(arrays[-1], expected)
    assert_matches(slow_arrays[-1], slow_expected)


@pytest.mark.parametrize(("channels", "memsets"), [(8, 0), (1000, 0), (70_000, 1)])
def test_a_small_memset_becomes_a_kernel(channels, memsets):
    g, x = fe.Graph(io_data_type=fe.DataType.FLOAT), image(2, channels, 2, 2).float()
    y = g.reduction(g.tensor_like(x), mode=fe.ReductionMode.ADD).set_dim([1, channels, 1, 1])
    plan = g.compile(outputs=[y], single_fusion=True)
    assert (plan.path, plan._contents.compiled.recipe_for_calls.memset_count()) == ("replay", memsets)
    for memory in [torch.full((1, channels + 8, 1, 1), 7.0, device="cuda") for _ in range(2)]:
        plan.execute(x, memory[:, 4:-4])
        assert_matches(memory[:, 4:-4], x.sum((0, 2, 3), keepdim=True))
        assert (memory[:, :4] == 7).all() and (memory[:, -4:] == 7).all()


def test_the_switch(monkeypatch):
    monkeypatch.setenv("CUDNN_FE_REPLAY", "0")
    plan = CASES["add"].graph().compile()
    assert (plan.path, plan.path_reason) == ("direct", "replay is switched off")
    assert CASES["add"].graph().compile(replay=True).path == "replay"


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
def test_every_engine_is_right_on_the_path_that_it_earns(dtype):
    """Among them are FFT, Winograd and im2col engines, whose launches are the least regular."""
    g = fe.Graph(io_data_type=fe.DataType.HALF if dtype is torch.float16 else fe.DataType.FLOAT)
    y = g.conv_fprop(g.tensor([2, 16, 12, 12]), g.tensor([16, 16, 3, 3])).set_stride([1600, 100, 10, 1])
    y.set_output(True)
    g.build_operation_graph()
    g.create_execution_plans()
    first_of_each = {g.get_engine_and_knobs_at_index(i)[0]: i for i in reversed(range(g.get_execution_plan_count()))}
    assert len(first_of_each) > 3
    for engine, index in first_of_each.items():
        plan = g.compile(engine=engine, knobs=g.get_engine_and_knobs_at_index(index)[1])
        calls = [(random(2, 16, 12, 12, dtype=dtype), random(16, 16, 3, 3, dtype=dtype)) for _ in range(3)]
        for (x, w), result in [(call, plan(*call)) for call in calls]:
            expected = torch.nn.functional.conv2d(x.double(), w.double()).float()
            torch.testing.assert_close(result.float(), expected, rtol=0, atol=0.02 * expected.abs().max().item())
        assert (plan.path == "replay") == (plan.path_reason == "")
        print(plan, plan.path_reason)


@every_case
def test_a_plan_may_be_dropped_while_its_work_is_pending(case):
    plan, (arrays, expected) = case.compile(), case.call()
    plan.execute(*case.call()[0])
    keep_busy(100)
    plan.execute(*arrays)
    del plan
    gc.collect()
    fe._backend.device.get_device().collect()
    assert_matches(arrays[-1], expected)


@pytest.mark.slow
def test_memory_is_flat_over_a_million_calls():
    case = CASES["add"]
    calls = [case.call() for _ in range(20)]
    execute, launch = case.plan.execute, case.plan.bind(*calls[0][0]).launch

    def run(count):
        for index in range(count // 2):
            execute(*calls[index % 20][0])
            launch()
        torch.cuda.synchronize()
        return resident_bytes(), fe._backend.device.bytes_allocated()

    (host_before, device_before), (host, device) = run(50_000), run(1_000_000)
    assert host - host_before < 1_000_000  # under one byte a call
    assert device == device_before
    for arrays, expected in calls:
        assert_matches(arrays[-1], expected)
