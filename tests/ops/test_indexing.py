"""The operations on indices: their rules, meaning and plans. tests/schedule runs their kernels on the host."""

import numpy as np
import pytest
from indexing_graphs import NAMED, named
from support import HALF, INT32, assert_invalid, exact_graph

import cudnn_fe as fe

INT64 = fe.DataType.INT64
RNG = np.random.default_rng(0)
X, SOURCE = RNG.standard_normal((4, 5, 6)), RNG.standard_normal((4, 3, 6))
PICKS, ROWS = RNG.random((3, 5, 4)).argsort(1)[:, :2].copy(), np.array([4, 0, 2])


def result(method, *arguments):
    g = exact_graph()
    y = getattr(g, method)(*(g.constant(x) if isinstance(x, np.ndarray) else x for x in arguments))
    assert fe.Graph.from_json(g.to_json()).key() == g.key()
    return fe.reference.evaluate(g)[y]


@pytest.mark.parametrize(
    ("method", "arguments"),
    [
        ("gather", (X, 1, PICKS)),
        ("gather", (X, -1, RNG.integers(0, 6, (4, 2, 9)))),
        ("embedding", (X[0], PICKS)),
        ("scatter", (X, 1, PICKS, SOURCE)),
        ("scatter", (X, -2, PICKS, 2.5)),
        ("index_copy", (X, 1, ROWS, SOURCE)),
        ("argmax", (X, 1)),
        ("argmax", (np.array([[1, np.nan, 3, np.nan], [2, 7, 7, 0]]), -1, True)),
        ("cumsum", (X, 0)),
        ("cumsum", (PICKS.astype(np.int8) * 30, 2)),
        ("cumsum", (X > 0, 1)),
    ],
)
def test_it_means_what_it_does_in_pytorch(method, arguments):
    torch = pytest.importorskip("torch")
    expected = getattr(torch, method)(*(torch.tensor(x) if isinstance(x, np.ndarray) else x for x in arguments))
    actual = result(method, *arguments)
    assert actual.dtype == expected.numpy().dtype and actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, atol=1e-14)


@pytest.mark.parametrize("arguments", [(5,), (2, 11, 3), (5, -5, -3), (2**62, 2**62 + 3), (0, 1, 0.3), (2.5,)])
def test_arange_is_numpys(arguments):
    expected = np.arange(*arguments)
    assert np.array_equal(
        result("arange", *arguments), expected.astype(np.float32) if expected.dtype == float else expected
    )


@pytest.mark.parametrize("widths", [1, (2,), (0, 3), [(1, 2)], ((0, 0), (1, 0), (2, 3)), [[1], [0], [2]]])
def test_pad_is_numpys(widths):
    assert np.array_equal(result("pad", X, widths), np.pad(X, widths))
    assert np.array_equal(result("pad", PICKS, widths, 2**60 + 1), np.pad(PICKS, widths, constant_values=2**60 + 1))


def test_a_negative_index_counts_from_the_end_and_one_out_of_range_does_nothing():
    x, index = np.array([10.0, 20, 30]), np.array([-1, 3, -3, -4, 2**40])
    assert result("gather", x, 0, index).tolist() == result("embedding", x, index).tolist() == [30, 0, 10, 0, 0]
    for method in ("scatter", "index_copy"):
        assert result(method, x, 0, index, np.arange(1.0, 6)).tolist() == [3, 20, 1]


def test_what_is_only_moved_keeps_its_type():
    g = fe.Graph(io_data_type=HALF)
    x, index = g.tensor([4], None, INT32), g.tensor([4], None, INT64)
    moved = [g.gather(x, 0, index), g.embedding(x, index), g.scatter(x, 0, index, 1), g.pad(x, 1)]
    computed = g.pad(g.exp(g.tensor([4])), 1).set_output(True)
    g.validate()
    assert {y.data_type for y in moved} == {INT32} and computed.data_type is HALF


@pytest.mark.gpu
@pytest.mark.parametrize("name", NAMED)
def test_on_the_gpu(name):
    named(name, 0).assert_right_on_gpu()


def index(g, *dim):
    return g.tensor(dim, None, INT32)


@pytest.mark.parametrize(
    ("define", "message"),
    [
        (lambda g, x: g.gather(x, 2, index(g, 4, 5)), "axis is 2, but X has rank 2"),
        (lambda g, x: g.gather(x, 0, x), "Index is HALF"),
        (lambda g, x: g.gather(x, 0, index(g, 4)), "Index has rank 1"),
        (lambda g, x: g.gather(x, 0, index(g, 9, 6)), "Index has size 6 on axis 1, but X only 5"),
        (lambda g, x: g.gather(x, index(g, 4, 5), 0), "axis must be an integer"),
        (lambda g, x: g.embedding(x, 1.5), "INT64 cannot hold 1.5"),
        (lambda g, x: g.scatter(x, 0, index(g, 9, 5), x), "Index has size 9 on axis 0, but Source only 4"),
        (lambda g, x: g.index_copy(x, 0, index(g, 2, 2), x), "Index has rank 2"),
        (lambda g, x: g.index_copy(x, 0, index(g, 2), x), "Source has size 4 on axis 0, where 2 is needed"),
        (lambda g, x: g.arange(), "needs a stop"),
        (lambda g, x: g.arange(3, 3), "is empty"),
        (lambda g, x: g.arange(0, 3, 0), "never lead"),
        (lambda g, x: g.arange(float("inf")), "never lead"),
        (lambda g, x: g.arange(1e300), "too large"),
        (lambda g, x: g.arange("3"), "must be a number"),
        (lambda g, x: g.pad(x, (1, -1)), "none negative"),
        (lambda g, x: g.pad(x, (1, 1, 2, 2)), "one or two numbers"),
        (lambda g, x: g.pad(x, [(1, 1)] * 3), "widths has 3 pairs, but X has rank 2"),
        (lambda g, x: g.argmax(x), "axis is not set"),
        (lambda g, x: g.cumsum(x, -3), "axis is -3"),
    ],
)
def test_rules(define, message):
    assert_invalid(lambda g: define(g, g.tensor([4, 5])), message)
