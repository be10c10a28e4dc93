"""Reductions by a function of the user's."""

import numpy as np
import pytest
from interpreter import assert_kernels_right, interpret, scheduled
from support import FLOAT, HALF, profile, verify

import cudnn_fe as fe


def first_largest(g, left, right):
    """Of (value, position) pairs."""
    wins = (left[0] > right[0]) | ((left[0] >= right[0]) & (left[1] < right[1]))
    return [g.where(wins, x, y) for x, y in zip(left, right, strict=True)]


@pytest.mark.cudnn
@pytest.mark.parametrize("size", [1, 2, 3, 7, 16, 77, 1000])
def test_a_pair_of_value_and_position(size):
    g, rng = fe.Graph(io_data_type=HALF, device=profile()), np.random.default_rng(size)
    x, places = g.tensor([3, size]), g.tensor([3, size], data_type="int64")
    largest, place = (y.set_output(True) for y in g.custom_reduction([x, places], first_largest, -1))
    given = {x: rng.integers(0, 9, x.shape).astype(np.float16), places: np.tile(np.arange(size) + 2**60, (3, 1))}
    for results in (fe.reference.evaluate(g, given), interpret(scheduled(g), given)):
        np.testing.assert_array_equal(results[largest], given[x].max(1, keepdims=True))
        np.testing.assert_array_equal(results[place], given[x].argmax(1, keepdims=True) + 2**60)


@pytest.mark.cudnn
@pytest.mark.parametrize(("name", "first"), [("uint32", 2**25 + 1), ("float32", 2049)])
def test_no_step_has_the_graphs_narrow_intermediates(name, first):
    g = fe.Graph(io_data_type=name, intermediate_data_type=HALF, device=profile())
    x = g.tensor([5, 2, 7])
    (y,) = g.custom_reduction([x], lambda g, left, right: [g.identity(g.add(*left, *right))], (0, 2))
    values = (np.arange(70).reshape(x.shape) + first).astype(name)
    y.set_output(True)
    np.testing.assert_array_equal(interpret(scheduled(g), {x: values})[y], values.sum((0, 2), keepdims=True))


def log_sum_exp(device):
    def reducer(g, left, right):
        top = g.max(*left, *right)
        return [top + g.log(g.exp(left[0] - top) + g.exp(right[0] - top))]

    g = fe.Graph(io_data_type=FLOAT, device=device)
    return g, list(g.custom_reduction([g.tensor([3, 45])], reducer, 1))


@pytest.mark.cudnn
def test_as_source():
    assert_kernels_right(*log_sum_exp(profile()))


def test_compiled(device):
    g, outputs = log_sum_exp(device)
    assert set(verify(g, outputs).name.split("+")) == {"kernel"}
    assert fe.Graph.from_json(g.to_json()).key() == g.key()


@pytest.mark.parametrize(
    ("dims", "reducer", "axes", "message"),
    [
        ([], first_largest, 0, "one set of dims"),
        ([[4], [5]], first_largest, 0, "one set of dims"),
        ([[4]], None, 0, "must be a function"),
        ([[4]], lambda g, left, right: left, 1, "axis 1 is out of range"),
        ([[4]], lambda g, left, right: left + right, 0, "2 tensors for 1 inputs"),
        ([[4]], lambda g, left, right: [3], 0, "the reducer's result"),
        ([[4]], lambda g, left, right: [left[0].sum()], 0, "only pointwise"),
        ([[4]], lambda g, left, right: [left[0] + g.tensor([3, 1])], 0, r"dims \[3, 2\], not \[2\]"),
    ],
)
def test_misuse_adds_no_node(dims, reducer, axes, message):
    g = fe.Graph(io_data_type=HALF)
    with pytest.raises(fe.InvalidGraphError, match=message):
        g.custom_reduction([g.tensor(dim) for dim in dims], reducer, axes)
    with pytest.raises(fe.InvalidGraphError, match="no operations"):
        g.validate()
