"""Transposes, slices with steps, and the logical reshape."""

import random

import numpy as np
import pytest
from interpreter import assert_kernels_right, interpret, scheduled
from support import FLOAT, HALF, assert_invalid, column_major, profile, verify

import cudnn_fe as fe
from cudnn_fe._compile.sharing import may_share
from cudnn_fe._graph.layout import packed

LOGICAL = {"reshape_mode": fe.ReshapeMode.LOGICAL}


def rearranged(rng, g, x, array):
    """One random step, on a tensor and on NumPy's array."""
    kind = rng.choice(["transpose", "slice", "reshape", "neg"])
    if kind == "transpose":
        axes = rng.sample(range(array.ndim), array.ndim)
        return g.transpose(x, axes), array.transpose(axes)
    if kind == "slice":
        slices = [slice(rng.randrange((size + 2) // 3), None, rng.choice([None, 1, 2, 3])) for size in array.shape]
        return g.slice(x, slices=slices), array[tuple(slices)]
    if kind == "reshape":
        array = array.reshape(rng.choice([n for n in range(1, 7) if array.size % n == 0]), -1, *[1] * rng.randrange(2))
        stride = rng.choice([None, column_major(array.shape)])
        return g.reshape(x, dim=array.shape, stride=stride, **LOGICAL), array
    return g.neg(x), -array


@pytest.mark.cudnn
def test_random_chains_are_numpys():
    for seed in range(200):
        rng, g = random.Random(seed), fe.Graph(io_data_type=FLOAT, device=profile())
        dim = tuple(rng.choice([1, 4, 5, 6, 9]) for _ in range(3))
        y = x = g.tensor(dim, packed(dim, rng.sample(range(3), 3)))
        expected = given = np.random.default_rng(seed).random(dim, np.float32)
        for _ in range(rng.randint(1, 4)):
            y, expected = rearranged(rng, g, y, expected)
        y.set_output(True)
        assert fe.Graph.from_json(g.to_json()).key() == g.key()
        for results in (fe.reference.evaluate(g, {x: given}), interpret(scheduled(g), {x: given})):
            np.testing.assert_array_equal(results[y], expected, f"seed {seed}")


def chain(device):
    g = fe.Graph(io_data_type=HALF, device=device)
    x = g.slice(g.relu(g.tensor([5, 33, 18])), slices=[slice(None), slice(1, None, 2), (2, 17, 3)])
    return g, [g.reshape(g.transpose(x, [2, 0, 1]), dim=[25, 16], **LOGICAL)]


@pytest.mark.cudnn
def test_as_source():
    assert_kernels_right(*chain(profile()))


def test_a_chain_is_one_kernel(device):
    assert verify(*chain(device)).name == "kernel"


def test_views_of_inputs_are_free_within_one_fusion(device):
    g = fe.Graph(io_data_type=HALF, device=device)
    a = g.slice(g.reshape(g.tensor([64, 32]), dim=[2, 32, 32], **LOGICAL), slices=[(0, 2), (1, 32, 2), (0, 32)])
    verify(g, [g.matmul(a, g.transpose(g.tensor([2, 24, 32]), [0, 2, 1]))], single_fusion=True)


@pytest.mark.cudnn
@pytest.mark.parametrize(
    "define",
    [
        lambda g: g.transpose(g.relu(g.tensor([2, 8, 16])), [0, 2, 1]),
        lambda g: g.reshape(g.tensor([2, 8, 16], [128, 1, 8]), dim=[2, 16, 8], **LOGICAL),
    ],
)
def test_what_one_fusion_cannot_do(define):
    g = fe.Graph(io_data_type=HALF, device=profile())
    with pytest.raises(fe.NotSupportedError, match="or use compile"):
        g.compile(outputs=[define(g)], single_fusion=True)


@pytest.mark.cudnn
def test_an_output_may_not_lie_over_what_is_read_in_another_order():
    def may_lie_over_x(define, dim):
        g = fe.Graph(io_data_type=HALF, device=profile())
        plan = g.compile(outputs=[define(g, g.tensor([1, 8, 8])).set_stride(packed(dim, [2, 1, 0]))])
        return may_share(plan._contents, 0, 1, 0)

    assert not may_lie_over_x(lambda g, x: g.add(x, g.transpose(x, [0, 2, 1])), (1, 8, 8))
    assert not may_lie_over_x(lambda g, x: g.neg(g.slice(x, slices=[(0, 1), (0, 8, 2), (0, 8)])), (1, 4, 8))
    assert may_lie_over_x(lambda g, x: g.neg(g.slice(x, slices=[(0, 1), (0, 4), (0, 8)])), (1, 4, 8))


@pytest.mark.parametrize(
    ("define", "message"),
    [
        (lambda g, x: g.transpose(x, [0, 0]), "each of X's axes 0 to 1 once"),
        (lambda g, x: g.transpose(x, [1, 0]).set_dim([4, 8]), "Y has size 4 on axis 0"),
        (lambda g, x: g.transpose(x.set_ragged_offset(g.tensor([5], None, "int32")), [1, 0]), "ragged"),
        (lambda g, x: g.slice(x, slices=[(0, 4), slice(None, None, -1)]), "the step -1"),
        (lambda g, x: g.slice(x, slices=[(0, 4, 0), (0, 8)]), "the step 0"),
        (lambda g, x: g.reshape(x, dim=[5, 6], **LOGICAL), "X has 32 elements"),
    ],
)
def test_rules(define, message):
    assert_invalid(lambda g: define(g, g.tensor([4, 8])).set_output(True), message)
