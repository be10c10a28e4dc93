import pytest
from support import BFLOAT16, FLOAT, HALF, column_major, row_major, verify

import cudnn_fe as fe


@pytest.mark.parametrize("data_type", [HALF, BFLOAT16, FLOAT])
@pytest.mark.parametrize(
    ("a", "b", "layout"),
    [
        ((1, 16, 256), (1, 256, 128), column_major),
        ((3, 33, 64), (3, 64, 72), row_major),
        ((4, 1, 64), (64, 8), row_major),
    ],
)
def test_plain(device, data_type, a, b, layout):
    g = fe.Graph(io_data_type=data_type, device=device)
    verify(g, [g.matmul(g.tensor(a), g.tensor(b, layout(b)))])


def test_with_bias_activation_and_two_outputs(device):
    g = fe.Graph(io_data_type=BFLOAT16, device=device)
    biased = g.add(g.matmul(g.tensor([2, 48, 64]), g.tensor([1, 64, 96], column_major((1, 64, 96)))), g.tensor([96]))
    verify(g, [g.gelu(biased), biased])


def test_with_a_prologue(device):
    g = fe.Graph(io_data_type=HALF, device=device)
    verify(g, [g.matmul(g.relu(g.tensor([1, 64, 64])).set_data_type(HALF), g.tensor([1, 64, 32]))])


def test_inference():
    g = fe.Graph(io_data_type=HALF)
    c = g.matmul(g.tensor([1, 5, 3, 4]), g.tensor([2, 1, 4, 6])).set_output(True)
    g.validate()
    assert (c.get_dim(), c.get_stride()) == ([2, 5, 3, 6], [90, 18, 6, 1])


@pytest.mark.parametrize(
    ("a", "b", "message"),
    [
        ([1, 3, 4], [1, 5, 6], "A has size 4 on axis 2, but B has size 5 on axis 1"),
        ([2, 3, 4], [3, 4, 6], "A has size 2 on axis 0, but B has size 3 on axis 0"),
        ([4], [4, 6], "A has rank 1"),
    ],
)
def test_rules(a, b, message):
    g = fe.Graph(io_data_type=HALF)
    g.matmul(g.tensor(a), g.tensor(b), name="projection").set_output(True)
    with pytest.raises(fe.InvalidGraphError, match=f"matmul node 'projection': {message}"):
        g.validate()
