"""When shapes are inferred, when errors are raised, and what they say."""

import gc
import inspect
import pickle
import warnings
import weakref

import numpy as np
import pytest
import torch
from support import BFLOAT16, FLOAT, HALF, INT32, nhwc

import cudnn_fe as fe
from cudnn_fe._graph.builder import definition_of


@pytest.fixture
def g():
    return fe.Graph(io_data_type="float16")


def here():
    return f"{__file__}:{inspect.currentframe().f_back.f_lineno}"


def test_a_result_is_known_at_once_and_follows_later_changes(g):
    x = g.tensor([4, 8])
    y = g.relu(g.matmul(x, g.tensor([8, 3])))
    assert (x.shape, x.dtype, y.shape, y.ndim, y.dtype) == ((4, 8), HALF, (4, 3), 2, FLOAT)
    x.set_dim([2, 5, 8]).set_stride([40, 8, 1])
    assert (y.shape, y.set_output(True).dtype) == ((2, 5, 3), HALF)
    g.set_io_data_type("bfloat16")
    assert x.dtype is y.dtype is BFLOAT16


def test_asking_for_shapes_changes_no_graph():
    def define(ask):
        g = fe.Graph(io_data_type=HALF)
        x = g.tensor([4, 8])
        for step in (g.exp, lambda x: g.slice(x, slices=[(0, 2), (0, 8)]), lambda x: g.add(x, g.tensor([8]))):
            ask(x := step(x))
            ask(x.set_data_type(BFLOAT16) if step == g.exp else x)
        x.set_output(True)
        return g

    plain, asked = define(lambda x: None), define(lambda x: x.shape)
    assert plain.strictly_equals(asked) and plain.key() == asked.key()


def test_a_tensor_may_be_described_after_it_is_used(g):
    a, b = g.tensor([1]), g.tensor([8, 3])
    y = g.matmul(a, b).set_output(True)
    a.set_dim([4, 8]).set_stride([8, 1])
    g.validate()
    assert y.dim == (4, 3)


def test_an_error_that_is_found_later_names_its_line(g):
    y, line = g.matmul(g.tensor([4, 8]), g.tensor([7, 3])), here()
    for later in (g.validate, lambda: y.shape, lambda: y + 1):
        with pytest.raises(fe.InvalidGraphError, match="A has size 8 on axis 1, but B has size 7") as error:
            later()
        assert str(error.value).endswith(line)


def test_once_operators_are_used_every_operation_is_checked_at_once(g):
    x = g.tensor([4, 8]) * 2
    with pytest.raises(fe.InvalidGraphError, match="A has size 8"):
        g.matmul(x, g.tensor([7, 3]))
    total, blank = g.reduction(x, mode=fe.ReductionMode.ADD), g.tensor()
    y = g.add(total, blank)
    with pytest.raises(fe.InvalidGraphError, match="Y has no dims"):
        _ = y.shape
    total.set_dim([4, 1])
    blank.set_dim([5]).set_stride([1])
    assert y.shape == (4, 5)


def test_inference_takes_each_node_a_bounded_number_of_times(g):
    x = first = g.tensor([4, 8]) + 1
    attributes = definition_of(g).nodes[0].attributes
    for _ in range(20):
        x = (x * 2 + g.tensor([8])).set_data_type(HALF).sum(0, keepdims=True)
    x.set_output(True)
    g.validate()
    assert definition_of(g).nodes[0].attributes is attributes
    first.set_data_type(HALF)
    g.validate()
    assert definition_of(g).nodes[0].attributes is not attributes


WRONG = {
    "IN_0 has size 3 on axis 1, but IN_1 has size 5": lambda g, x: x + g.tensor([5, 4]),
    "A has size 4 on axis 2, but B has size 3": lambda g, x: x @ x,
    "cannot broadcast the batches": lambda g, x: g.tensor([1, 4, 3, 3]) @ x,
    "an operand of @ must be a tensor": lambda g, x: 2 @ x,
    r"must be a number or a tensor \(see Graph.tensor_like": lambda g, x: np.ones(4) * x,
    "`in` cannot search it": lambda g, x: 0 in x,
    "belongs to another graph": lambda g, x: x + fe.Graph().tensor([4]),
    "belongs to no graph": lambda g, x: -fe.Tensor_attributes(),
    "no longer exists": lambda g, x: -fe.Graph().tensor([4]),
    "not the bits of integers": lambda g, x: g.tensor([4], data_type=INT32) & 1,
    r"24 elements \(dims \[2, 3, 4\]\) cannot take the dims \[5, -1\]": lambda g, x: x.reshape(5, -1),
    r"cannot take the dims \[-1, -1\]": lambda g, x: x.reshape(-1, -1),
    r"cannot take the dims \[0, -1\]": lambda g, x: x.reshape(0, -1),
    "a size must be an integer": lambda g, x: x.reshape(24.0),
    "has rank 9; the most is 8": lambda g, x: x.reshape(24, *[1] * 8),
    "but the tensor has rank 3": lambda g, x: x.permute(1, 0),
    "have one twice": lambda g, x: x.sum((1, -2)),
    "axis 3 is out of range for rank 3": lambda g, x: x.softmax(3),
    r"cannot be broadcast to \[2, 6, 4\]": lambda g, x: x.expand(-1, 6, 4),
    "cannot be squeezed out": lambda g, x: x.squeeze(0),
    "comes after its end axis": lambda g, x: x.flatten(2, 1),
    r"cannot be split into \[1, 1\]": lambda g, x: x.split([1, 1], 1),
    "index -3 is out of range for axis 0": lambda g, x: x[-3],
    "names 4 axes": lambda g, x: x[0, 0, 0, 0],
    "only one ellipsis": lambda g, x: x[..., 0, ...],
    "no tensor can be empty": lambda g, x: x[:, 3:],
    "step of a slice cannot be 0": lambda g, x: x[::0],
    "cannot have the list": lambda g, x: x[[0, 1]],
    "must be an integer, not bool": lambda g, x: x[True],
    "a mask cannot be an index": lambda g, x: x[1:, g.tensor([3], data_type=bool)],
    "must be of an integer type": lambda g, x: x[::-1, g.tensor([3])],
    "only one tensor": lambda g, x: x[(g.tensor([3], data_type=int),) * 2],
    "keepdims must be True or False": lambda g, x: x.sum(0, 2),
    "float32, float64, float16": lambda g, x: x.astype("float"),
    "dtype must be a type": lambda g, x: x.astype(None),
    "ragged, vectorised or reordered": lambda g, x: g.tensor([4, 4]).set_vector_count_and_dimension(4, 1).T,
    "needs min, max or both": lambda g, x: g.clamp(x),
    r"weight needs dims \[n, 4\]": lambda g, x: g.linear(x, g.tensor([4, 5])),
    "IN_1 has size 6": lambda g, x: g.linear(x, g.tensor([5, 4]), g.tensor([6])),
    "cannot be split into 2 groups": lambda g, x: g.groupnorm(x, 2),
    "x has 3 channels, but scale": lambda g, x: g.groupnorm(x, 3, g.tensor([4])),
}


@pytest.mark.parametrize("message", WRONG)
def test_a_wrong_call_raises_and_adds_nothing(g, message):
    x = g.tensor([2, 3, 4])
    with pytest.raises(fe.InvalidGraphError, match=message):
        WRONG[message](g, x)
    assert not definition_of(g).nodes and (x + 1).shape == (2, 3, 4)


def test_a_condition_is_no_bool_and_equality_is_identity(g):
    x, y = g.tensor([4]), g.tensor([4])
    assert g.cmp_gt(x, y) and x + y and x == x != y and {x: 1, y: 2}[y] == 2
    for condition in (x > 0, ~(x < y), (x >= 1)[:2], (x <= 1).max(), g.cmp_eq(x, y), g.cmp_eq(x, y)[0]):
        with pytest.raises(TypeError, match="neither true nor false"):
            bool(condition)


def test_numbers_of_every_kind_and_tensors_as_objects(g):
    x = g.tensor([4], data_type="int32")
    assert [y.dtype for y in (np.int64(2) * x, np.float32(2) * x, fe.Tensor_attributes(2) * x)] == [INT32, FLOAT, INT32]
    assert np.array([x, x]).shape == (2,) and len(definition_of(g).nodes) == 3


def test_sizes_and_axes_may_be_a_range_or_an_array(g):
    x = g.tensor([2, 3, 4])
    results = x.reshape(np.array([6, 4])), x.permute(np.argsort([2, 0, 1])), x.sum(range(1, 3)), x.permute(range(3))
    assert [y.shape for y in results] == [(6, 4), (3, 4, 2), (2,), (2, 3, 4)]
    assert [y.shape for y in x.split(np.array([1, 2]), 1)] == [(2, 1, 4), (2, 2, 4)]


def test_the_layout_of_a_view_is_no_part_of_its_meaning():
    graphs = [fe.Graph(io_data_type=HALF) for _ in range(2)]
    for g, stride in zip(graphs, ([4, 1], [1, 4]), strict=True):
        (g.tensor([4, 4], stride).flatten() + 1).set_output(True)
    assert graphs[0].logically_equals(graphs[1]) and graphs[0].key() != graphs[1].key()


def test_tensors_do_not_keep_their_graph_alive():
    g = fe.Graph(io_data_type=HALF)
    y, graph = g.tensor([4, 2]).T + 1, weakref.ref(g)
    gc.disable()
    try:
        del g
        assert graph() is None and y.shape == (2, 4)
    finally:
        gc.enable()


@pytest.mark.parametrize("spelling", ["int32", np.int32, np.dtype("int32"), torch.int32])
def test_every_spelling_of_a_type(spelling):
    g = fe.Graph("", spelling, spelling, spelling)
    x = g.tensor([4], data_type=spelling)
    types = [g.get_io_data_type(), g.get_compute_data_type(), x.dtype, (x / 2).astype(spelling).dtype]
    types += [
        g.tensor([4]).set_data_type(spelling).dtype,
        fe.Matmul_attributes(compute_data_type=spelling).compute_data_type,
    ]
    assert set(types) == {INT32} and (x / 2).set_output(True).dtype is FLOAT


def test_one_number_serves_for_all_axes():
    def define(one):
        g = fe.Graph(io_data_type=HALF)
        y = g.conv_fprop(nhwc(g, [1, 8, 9, 9]), nhwc(g, [8, 8, 3, 3]), padding=one(1), stride=one(2), dilation=one(2))
        mode = fe.ResampleMode.MAXPOOL
        g.resample(y, resampling_mode=mode, window=one(3), stride=one(2), padding=one(1))[0].set_output(True)
        return pickle.loads(pickle.dumps(g))

    assert define(int).key() == define(np.int64).key() == define(lambda x: [x, x]).key()


def test_a_number_in_the_place_of_a_bias_is_told_so(g):
    g.rmsnorm(g.tensor([4, 8]), g.tensor([8]), 1e-5)
    with pytest.raises(fe.InvalidGraphError, match="a number is in the place of BIAS; pass it as epsilon="):
        g.validate()


def test_reinterpreting_memory_warns_once_where_the_order_differs(g):
    y = g.conv_fprop(nhwc(g, [1, 8, 5, 5]), nhwc(g, [8, 8, 3, 3]))
    g.reshape(y, dim=[1, 72], stride=[72, 1])
    g.reshape(y, dim=[1, 72]).set_stride([72, 1])
    g.reshape(y, dim=[1, 8, 9])
    g.reshape(g.tensor([4, 6]), dim=[2, 12])
    flat, line = g.reshape(y, dim=[1, 72]).set_output(True), here()
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        g.validate()
        flat.set_name("flat")
        g.validate()
        fe.Graph.from_json(g.to_json()).validate()
    assert [f"{x.filename}:{x.lineno}" for x in seen] == [line] and "x.reshape(...)" in str(seen[0].message)
