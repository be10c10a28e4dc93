"""Arrays that calls write in place: the order of reads and writes, files, and mistakes."""

import pickle

import numpy as np
import pytest
from indexing_graphs import INT64, Example, random_example
from interpreter import interpret, labels, scheduled
from support import FLOAT, HALF, channels_last, profile

import cudnn_fe as fe
from cudnn_fe._schedule.arena import Arena

pytestmark = pytest.mark.cudnn


def checked(e, outputs):
    plan = scheduled(e.finish(outputs).g)
    e.assert_right(interpret(plan, e.values))
    return plan.call


def write_rows(e, state, source=None):
    source = source or e.input([2, *state.dim[1:]])
    return e.write(state, e.g.index_copy, 0, e.input([2], INT64, values=[1, -1]), source)


def test_a_write_visits_only_what_it_writes():
    e = Example()
    write_rows(e, e.state([4096, 8]))
    (part,) = checked(e, [])
    assert [np.prod(loop.dim) for loop in part.kernel.loops] == [16] and not Arena([part], [0]).size


def test_two_writes_of_one_product_to_one_state_keep_their_order():
    e = Example()
    state, rows = e.state([8, 16], HALF), e.g.linear(e.input([2, 8], HALF), e.input([32, 8], HALF))
    for source in (rows[:, :16], rows[:, 16:]):
        write_rows(e, state, source)
    assert max(sum(bool(x.previous) for x in part.writes) for part in checked(e, [])) == 1


def test_work_on_the_old_values_is_not_repeated_after_the_write():
    e = Example()
    state = e.state([8, 8])
    old = e.g.neg(state)
    parts = checked(e, e.g.add(e.g.abs(write_rows(e, state)), old))
    assert labels(parts) == ["ours: neg", "ours: index_copy", "ours: abs add"]


def test_a_write_waits_for_a_branch_that_only_reads():
    e = Example()
    state = e.state([8, 8])
    y = e.g.matmul(state, e.g.matmul(e.input([8, 8]), e.input([8, 8])))
    write_rows(e, state)
    parts = checked(e, y)
    assert labels(parts)[2] == "ours: index_copy" and Arena(parts, [0] * 3).after[2] == (1,)


def test_a_product_does_not_wait_for_an_epilogue_that_comes_after_the_write():
    e = Example()
    state = e.state([8, 8])
    before = e.g.matmul(state, e.input([8, 8]))
    parts = checked(e, e.g.add(before, write_rows(e, state)))
    assert labels(parts) == ["cuDNN: matmul", "ours: index_copy", "ours: add"]


def test_a_cast_of_the_old_values_is_no_prologue_after_the_write():
    e = Example()
    state = e.state([32, 32], fe.DataType.INT8)
    old = e.g.identity(state).set_data_type(HALF)
    write_rows(e, state)
    assert "cuDNN: matmul" in labels(checked(e, e.g.matmul(e.input([16, 32], HALF), old)))


def test_a_convolution_does_not_move_to_a_norm_after_the_write():
    e = Example()
    state, ones = e.state([4, 8, 3, 3], order=(1, 3, 2, 0)), np.ones((1, 8, 1, 1), np.float32)
    w = e.g.constant(np.ones((8, 8, 1, 1), np.float32), stride=channels_last((8, 8, 1, 1)))
    y = e.g.conv_fprop(state, w, padding=[0, 0], stride=[1, 1], dilation=[1, 1])
    write_rows(e, state)
    checked(e, e.g.batchnorm_inference(y, *(e.g.constant(ones) for _ in range(4))))


def test_a_state_may_be_written_with_its_own_values():
    e = Example()
    state = e.state([8], INT64)
    e.values[state][:] = [3, 0, 1, 2, 7, 4, 5, 6]
    e.write(state, e.g.scatter, 0, state, state)
    e.write(state, e.g.index_copy, 0, e.g.arange(1, 8), e.latest[state][:7])
    checked(e, [])


def test_the_result_of_a_write_may_be_an_output_and_be_written_again():
    e = Example()
    state = e.state([4, 8])
    first = write_rows(e, state)
    write_rows(e, state)
    checked(e, [first, e.g.neg(first)])


def counter(device, array, name="total"):
    """Adds its input to the state, and returns twice the sum."""
    g = fe.Graph(io_data_type=FLOAT, device=device)
    x, total = g.tensor([4], name="x"), g.state(array, name)
    (g.index_copy(total, 0, g.arange(4), total + x) * 2).set_output(True)
    return g


def start():
    return np.arange(4, dtype=np.float32)


def test_json_and_the_key_know_a_state_but_not_its_array():
    g, as_constant = counter(profile(), start()), fe.Graph(io_data_type=FLOAT)
    x, total = as_constant.tensor([4]), as_constant.constant(start())
    (as_constant.index_copy(total, 0, as_constant.arange(4), total + x) * 2).set_output(True)
    assert g.key() == counter(profile(), start() + 1).key() != as_constant.key()
    given = fe.Graph.from_json(g.to_json(), state={"total": (array := start())}, device=profile())
    assert given.strictly_equals(g) and given.compile().state["total"] is array
    passed = fe.Graph.from_json(g.to_json(), device=profile()).compile()
    assert [x.name for x in passed.inputs] == ["x", "total"] and not passed.state


def test_files_and_pickles_keep_the_values_that_a_state_has_when_they_are_written():
    g = counter(profile(), array := start(), name="")
    plan = g.compile()
    array += 10
    loaded = fe.Plan.from_bytes(plan.to_bytes(), device=profile())
    for copy in (loaded, pickle.loads(pickle.dumps(plan)), pickle.loads(pickle.dumps(g)).compile()):
        assert copy.state[0] is not array and copy.state[0].tolist() == [10, 11, 12, 13] and len(copy.inputs) == 1
    assert fe.Plan.from_bytes(plan.to_bytes(), device=profile(), state=plan.state).state[0] is array


@pytest.mark.parametrize(
    ("state", "error", "message"),
    [
        ({"sum": start()}, fe.InvalidGraphError, r"'sum', but the graph's states are \['total'\]"),
        ({"total": start()[:3]}, fe.BindingError, "state 'total': the array has size 3"),
        ({"total": 3}, TypeError, "is no array"),
        ([start()], TypeError, "must map"),
    ],
)
def test_a_loaded_plan_is_given_the_wrong_state(state, error, message):
    data = counter(profile(), start()).compile().to_bytes()
    with pytest.raises(error, match=message):
        fe.Plan.from_bytes(data, device=profile(), state=state)


def written(g, state):
    return g.index_copy(state, 0, 1, 5.0, name="write")


def stale_view(g, state):
    row = state[1]
    written(g, state)
    return row + 1


MISTAKES = {
    "as it was before index_copy node 'write'": lambda g, state: written(g, state) + state,
    "it reads the state": stale_view,
    "index_copy node 'again': it reads": lambda g, state: (
        written(g, state) + g.index_copy(state, 0, 0, 1, name="again")
    ),
    "is a view of the state": lambda g, state: written(g, state[2:]),
    "cannot be a state": lambda g, state: g.neg(g.tensor([4, 4]), out_0=state),
    "the plan keeps a state's array": lambda g, state: [written(g, state), state],
    "overlaps itself": lambda g, state: written(g, g.state(np.broadcast_to(start(), (4, 4)))),
    "have one array": lambda g, state: g.state(array := start()) + g.constant(array),
    "made from an array": lambda g, state: g.state(state),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_mistakes(message):
    g = fe.Graph(io_data_type=FLOAT, device=profile())
    with pytest.raises(fe.InvalidGraphError, match=message):
        outputs = MISTAKES[message](g, g.state(np.zeros((4, 4), np.float32), "cache"))
        g.compile(outputs=outputs if isinstance(outputs, list) else [outputs])


@pytest.mark.parametrize("build", [lambda g: g.compile(single_fusion=True), lambda g: g.build_operation_graph()])
def test_one_fusion_reads_a_state_but_cannot_write_it(build):
    for writes in (False, True):
        g = fe.Graph(io_data_type=HALF, device=profile())
        state = g.state(np.zeros((1, 16, 16), np.float16))
        g.matmul(written(g, state) if writes else state, g.tensor([1, 16, 16])).set_output(True)
        if not writes:
            build(g)
    with pytest.raises(fe.NotSupportedError, match="index_copy node 'write': cuDNN has no such operation"):
        build(g)


@pytest.mark.gpu
def test_plans_share_a_state_that_only_calls_change():
    import cupy

    total, x = cupy.asarray(start()), cupy.ones(4, np.float32)
    plan, tuned = counter(0, total).compile(), counter(0, total).compile(autotune=True)
    call = plan.bind(x, y := cupy.zeros_like(x))
    assert plan.path == "replay" and (total.get() == start()).all()
    plan(x), tuned(x), call.launch()
    assert (total.get() == start() + 3).all() and (y.get() == 2 * start() + 6).all()
    with pytest.raises(fe.BindingError, match="in host memory"):
        counter(0, start()).compile()


@pytest.mark.gpu
def test_a_loaded_plan_starts_from_the_saved_state_or_is_given_one():
    import cupy

    total, x = cupy.asarray(start()), cupy.ones(4, np.float32)
    (plan := counter(0, total).compile())(x)
    own = fe.Plan.from_bytes(plan.to_bytes())
    assert (own(x).get() == 2 * start() + 4).all() and (total.get() == start() + 1).all()
    fe.Plan.from_bytes(plan.to_bytes(), state=own.state)(x)
    assert (own.state["total"].get() == start() + 3).all()
    assert (cupy.asarray(pickle.loads(pickle.dumps(own)).state["total"]).get() == start() + 3).all()


@pytest.mark.gpu
@pytest.mark.parametrize("seed", [1, 2, 4, 5])
def test_random_graphs_on_the_gpu(seed):
    random_example(seed, 0).assert_right_on_gpu()


def test_a_position_that_every_layer_reads_is_copied_once(device):
    g, xp = fe.Graph(io_data_type="float16", device=device), pytest.importorskip("cupy") if device == 0 else np
    position, x = g.tensor([1], data_type="int64"), g.tensor([1, 4])
    caches = [xp.zeros((3, 4), np.float16) for _ in range(9)]
    y = x
    for cache in caches:
        y = g.index_copy(g.state(cache), 0, position, y + 1)[2:] @ g.constant(np.eye(4, dtype=np.float16))
    plan = g.compile([position, x], [y])
    assert sum(any(memory.tensor is position for memory in part.reads) for part in scheduled(g).call) == 1
    if device == 0:
        assert plan(xp.array([2]), xp.ones((1, 4), np.float16)).tolist() == [[10] * 4]
        assert [cache[:, 0].tolist() for cache in caches] == [[0, 0, count] for count in range(2, 11)]
