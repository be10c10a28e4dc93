import numpy as np
import pytest
from interpreter import assert_kernels_right
from support import HALF, INT32, assert_invalid, assert_reference, column_major, exact_graph, profile, verify

import cudnn_fe as fe
from cudnn_fe._graph.expansion import Target, primitives

Mode = fe.MoeGroupedMatmulMode
ROWS, WEIGHT = 64, (3, 128, 128)
STARTS = [0, 10, 10, 40, 41, 50]  # two batches of three experts, one of them idle
ORDER = np.random.default_rng(0).permutation(ROWS).reshape(1, ROWS, 1)


def routed(g, mode, weight=None):
    """The result, and the routing's tensors with their values."""
    token = g.tensor([1, ROWS // 2 if mode is Mode.GATHER else ROWS, 128])
    weight = weight or g.tensor(WEIGHT, column_major(WEIGHT))
    arrays = [np.reshape(STARTS, (-1, 1, 1)), ORDER // 2, ORDER % 2][: 1 + mode.value]
    types = [INT32, fe.DataType.INT64 if mode is Mode.GATHER else INT32, INT32]
    routing = {g.tensor(array.shape, data_type=kind): array for array, kind in zip(arrays, types, strict=False)}
    return g.moe_grouped_matmul(token, weight, *routing, mode=mode, top_k=2 * (mode is Mode.SCATTER)), routing


@pytest.mark.parametrize("mode", [Mode.NONE, Mode.GATHER])
def test_modes(device, mode):
    g = fe.Graph(io_data_type=HALF, device=device)
    result, routing = routed(g, mode)
    verify(g, [result], routing)


@pytest.mark.releases(since=91500)
def test_int4_weights(device):
    g = fe.Graph(io_data_type=HALF, device=device)
    weight, scale = g.tensor(WEIGHT, column_major(WEIGHT), fe.DataType.INT4), g.tensor([3, 1, 128], [128, 1, 1])
    result, routing = routed(
        g, Mode.NONE, g.block_scale_dequantize(weight, scale, block_size=[128, 1]).set_data_type(HALF)
    )
    verify(g, [result], routing)


@pytest.mark.cudnn
@pytest.mark.releases(since=91500, before=92000)
def test_scatter_is_lowered_but_has_no_engine():
    g = fe.Graph(io_data_type=HALF, device=profile())
    with pytest.raises(fe.NotSupportedError, match="cuDNN has no engine"):
        g.compile(outputs=[routed(g, Mode.SCATTER)[0]], single_fusion=True)


@pytest.mark.parametrize("mode", [Mode.NONE, Mode.GATHER, Mode.SCATTER])
def test_the_reference_against_pytorch(mode):
    import torch

    g = exact_graph()
    result, routing = routed(g, mode)
    token, weight, order = torch.randn(g.tensors[0].dim), torch.randn(WEIGHT), torch.tensor(ORDER.ravel())
    experts = (torch.bucketize(torch.arange(ROWS), torch.tensor(STARTS), right=True) - 1) % 3
    expected = torch.einsum("rk,rkn->rn", token[0, order // 2] if mode is Mode.GATHER else token[0], weight[experts])
    expected = expected[order.argsort()] if mode is Mode.SCATTER else expected
    assert_reference(g, [token, weight, *routing.values()], {result: expected}, 1e-5)


@pytest.mark.parametrize(
    ("token", "offset", "options", "message"),
    [
        ([1, 8, 64], ([3, 1, 1], INT32), {}, "Token has size 64 on axis 2, but Weight has size 128 on axis 1"),
        ([2, 8, 128], ([3, 1, 1], INT32), {}, "Token has size 2 on axis 0, where 1 is needed"),
        ([1, 8, 128], ([4, 1, 1], INT32), {}, "has 4 groups on axis 0, which is no multiple of Weight's 3"),
        ([1, 8, 128], ([3, 1, 1], HALF), {}, "FirstTokenOffset is HALF, where INT32 is needed"),
        ([1, 8, 128], ([3, 1, 1], INT32), {"mode": Mode.GATHER}, "the mode GATHER needs TokenIndex"),
    ],
)
def test_rules(token, offset, options, message):
    def define(g):
        g.moe_grouped_matmul(g.tensor(token), g.tensor(WEIGHT), g.tensor(offset[0], data_type=offset[1]), **options)

    assert_invalid(define, message)


def gradient_of_weights(g, starts, groups, rows=ROWS, depth=24, width=40):
    offsets = g.tensor([len(starts), 1, 1], data_type=INT32)
    result = g.moe_grouped_matmul_backward(g.tensor([1, rows, width]), g.tensor([1, rows, depth]), offsets)
    return [result.set_dim([groups, depth, width])], {offsets: np.reshape(starts, (-1, 1, 1))}


@pytest.mark.parametrize("groups", [6, 5])
def test_backward_against_autograd(groups):
    import torch

    g = exact_graph()
    (result,), routing = gradient_of_weights(g, STARTS, groups)
    gradient, token, weight = torch.randn(1, ROWS, 40), torch.randn(1, ROWS, 24), torch.randn(6, 24, 40)
    experts = torch.bucketize(torch.arange(ROWS), torch.tensor(STARTS), right=True) - 1
    torch.einsum("rk,rkn->rn", token[0], weight.requires_grad_()[experts]).backward(gradient[0])
    assert_reference(g, [*routing.values(), gradient, token], {result: weight.grad[:groups]}, 1e-5)


@pytest.mark.cudnn
@pytest.mark.parametrize("problem", [(STARTS, 6), (STARTS, 5), ([0], 1, 1, 1, 1), ([0, 2], 2, 7, 3, 5)], ids=str)
def test_backward_as_masked_products(problem):
    g = fe.Graph(io_data_type=HALF, device=profile())
    assert_kernels_right(g, *gradient_of_weights(g, *problem), source=problem[1] == 2)


@pytest.mark.parametrize("groups", [6, 5])
def test_backward(device, groups):
    g = fe.Graph(io_data_type=HALF, device=device)
    verify(g, *gradient_of_weights(g, STARTS, groups, depth=64, width=128))


@pytest.mark.parametrize(("groups", "version", "message"), [(6, 91900, "9.22"), (5, 92700, "9.28")])
def test_backward_as_one_fusion_needs_a_newer_cudnn(groups, version, message):
    gradient_of_weights(g := fe.Graph(io_data_type=HALF), STARTS, groups)[0][0].set_output(True)
    with pytest.raises(fe.NotSupportedError, match=f"needs cuDNN {message}"):
        primitives(g, Target(90, version))


def test_the_rules_of_backward():
    assert_invalid(lambda g: gradient_of_weights(g, STARTS, 4), "DWeight has size 4 on axis 0, where 6 is needed")
    for rows, offsets, message in ((9, INT32, "DOutput has size 9 on axis 1"), (8, HALF, "INT32 is needed")):
        inputs = [([1, rows, 4],), ([1, 8, 4],), ([3, 1, 1], None, offsets)]
        assert_invalid(lambda g, x=inputs: g.moe_grouped_matmul_backward(*(g.tensor(*y) for y in x)), message)
