import pytest
from support import (
    BFLOAT16,
    FLOAT,
    HALF,
    INT32,
    assert_invalid,
    assert_reference,
    column_major,
    exact_graph,
    row_major,
    verify,
    verify_every_engine,
)

import cudnn_fe as fe

INT8, E4M3, E5M2 = fe.DataType.INT8, fe.DataType.FP8_E4M3, fe.DataType.FP8_E5M2


def operands(g, a_type=None, b_type=None):
    return g.tensor([3, 32, 64], data_type=a_type), g.tensor([3, 64, 48], column_major((3, 64, 48)), b_type)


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
        ([4], [5, 6], "A has size 4 on axis 0, but B has size 5 on axis 0"),
    ],
)
def test_rules(a, b, message):
    g = fe.Graph(io_data_type=HALF)
    g.matmul(g.tensor(a), g.tensor(b), name="projection").set_output(True)
    with pytest.raises(fe.InvalidGraphError, match=f"matmul node 'projection': {message}"):
        g.validate()


def test_mixed_inputs(device):
    g = fe.Graph(io_data_type=HALF, device=device)
    a, b = operands(g, INT8)
    verify(g, [g.matmul(g.identity(a).set_data_type(HALF), b)])


@pytest.mark.parametrize(("a", "b", "compute"), [(INT8, INT8, INT32), (E4M3, E5M2, FLOAT)])
def test_8_bit_inputs(device, a, b, compute):
    g = fe.Graph(io_data_type=compute, compute_data_type=compute, device=device)
    verify(g, [g.matmul(*operands(g, a, b))])


@pytest.mark.parametrize("by_value", [False, True])
def test_fp8_with_its_amax(device, by_value):
    g = fe.Graph(io_data_type=E4M3, device=device)
    scales = [g.tensor([1, 1, 1], data_type=FLOAT, is_pass_by_value=by_value) for _ in range(3)]
    verify(g, g.matmul_fp8(*operands(g), *scales), dict.fromkeys(scales, (0.5, 2)))


@pytest.mark.parametrize("axes", ["m", "n", "k", "mnk"])
def test_overrides(device, axes):
    g = fe.Graph(io_data_type=HALF, device=device)
    lengths = {f"{axis}_override": g.tensor([3, 1, 1], data_type=INT32) for axis in axes}
    verify(g, [g.matmul(*operands(g), padding=2.5, **lengths)], dict.fromkeys(lengths.values(), (4, 28)))


@pytest.mark.releases(before=92900)  # which has no right engine for it in one fusion
@pytest.mark.parametrize("batch", [1, 3])
def test_every_engine_honours_a_k_override(device, batch):
    g = fe.Graph(io_data_type=HALF, device=device)
    depth = g.tensor([batch, 1, 1], data_type=INT32)
    c = g.matmul(g.tensor([batch, 24, 200]), g.tensor([batch, 200, 48]), k_override=depth)
    assert verify_every_engine(g, [c], {depth: (100, 190)})


def test_the_reference_of_overrides_against_pytorch():
    import torch

    g, a, b = exact_graph(), torch.randn(3, 32, 64), torch.randn(3, 64, 48)
    lengths = torch.tensor([[8, 32, 17], [48, 1, 20], [5, 64, 33]])
    c = g.matmul(*operands(g), *(g.tensor([3, 1, 1], data_type=INT32) for _ in lengths), padding=2.5)
    expected = torch.full((3, 32, 48), 2.5)
    for batch, (m, n, k) in enumerate(lengths.T):
        expected[batch, :m, :n] = a[batch, :m, :k] @ b[batch, :k, :n]
    assert_reference(g, [a, b, *lengths.reshape(3, 3, 1, 1)], {c: expected})


def test_the_reference_of_fp8_against_pytorch():
    import torch

    g, a, b = exact_graph(), torch.randn(2, 4, 3, 8), torch.randn(2, 4, 8, 5)
    c, amax = g.matmul_fp8(g.tensor(a.shape), g.tensor(b.shape), 0.5, 0.25, 3.0)
    z = (a @ b).reshape(2, 2, 2, 3, 5).sum(2) / 8
    assert_reference(g, [a, b], {c.set_dim(z.shape): 3 * z, amax: z.abs().max()})


def test_an_override_has_one_value_for_each_batch():
    message = "K_override has size 2 on axis 0, where one value for each batch needs 3"
    assert_invalid(lambda g: g.matmul(*operands(g), k_override=g.tensor([2, 1, 1], data_type=INT32)), message)
