"""Reductions of each group of rows."""

import numpy as np
import pytest
import torch
from interpreter import assert_kernels_right
from support import BFLOAT16, FLOAT, INT32, assert_invalid, assert_reference, exact_graph, profile, verify

import cudnn_fe as fe
from cudnn_fe._backend.library import cudnn_version
from cudnn_fe._graph.expansion import Target, primitives

Mode = fe.ReductionMode
STARTS = np.array([0, 3, 3, 4]).reshape(4, 1, 1)  # one group is empty, and one has one row


def by_groups(g, x, mode, dim):
    starts = g.tensor([dim[0], 1, 1], data_type=INT32)
    return starts, g.reduction(x, starts, mode=mode).set_dim(dim).set_data_type(FLOAT)


@pytest.mark.parametrize(
    ("mode", "name", "of_nothing"), [("ADD", "sum", 0), ("MAX", "max", -torch.inf), ("AVG", "mean", torch.nan)]
)
def test_the_reference(mode, name, of_nothing):
    x, g = torch.randn(1, 9, 5, dtype=torch.double), exact_graph()
    _, y = by_groups(g, g.tensor(x.shape), Mode[mode], [4, 1, 5])
    expected = torch.segment_reduce(x[0], name, lengths=torch.tensor([3, 0, 1, 5]))
    expected[1] = of_nothing
    assert_reference(g, [x, STARTS], {y: expected})


@pytest.mark.cudnn
@pytest.mark.parametrize("dim", [[4, 1, 1], [4, 1, 5], [4, 9, 1], [4, 9, 5], [1, 1, 5]])
def test_every_mode_in_our_kernels(dim):
    g = fe.Graph(io_data_type=FLOAT, device=profile())
    x = g.tensor([1, 9, 5])
    results = dict(by_groups(g, x, mode, dim) for mode in Mode if mode is not Mode.NOT_SET)
    assert_kernels_right(g, list(results.values()), dict.fromkeys(results, STARTS[: dim[0]]), source=dim[1:] == [1, 5])


def experts(device, mode=Mode.AMAX, columns=1):
    g = fe.Graph(io_data_type=BFLOAT16, device=device)
    starts = g.tensor([4, 1, 1], data_type=INT32)
    product = g.moe_grouped_matmul(g.tensor([1, 40, 64]), g.tensor([4, 64, 32], [2048, 1, 64]), starts)
    y = g.reduction(product, starts, mode=mode).set_dim([4, 1, columns]).set_data_type(FLOAT)
    return g, [y], {starts: STARTS * 7}


@pytest.mark.releases(since=91500)
def test_after_the_experts(device):
    assert verify(*experts(device), tolerance=1e-2).name.endswith("+kernel")


@pytest.mark.gpu
@pytest.mark.parametrize(("mode", "columns"), [(Mode.AMAX, 1), (Mode.ADD, 32)])
def test_as_one_fusion(mode, columns):
    if cudnn_version() < 92400:
        pytest.skip("it needs cuDNN 9.24")
    verify(*experts(0, mode, columns), tolerance=1e-2, single_fusion=True)


def test_one_fusion_needs_a_newer_cudnn():
    with pytest.raises(fe.NotSupportedError, match="Group_offset needs cuDNN 9.24"):
        primitives(experts(None)[0], Target(90, 91900))


@pytest.mark.parametrize(
    ("x", "starts", "y", "message"),
    [
        (([9, 5],), ([4, 1, 1], None, INT32), [4, 1], "X has rank 2"),
        (([2, 9, 5],), ([4, 1, 1], None, INT32), [4, 1, 1], "X has size 2 on axis 0"),
        (([1, 9, 5],), ([3, 1, 1], None, INT32), [4, 1, 1], "Group_offset has size 3"),
        (([1, 9, 5],), ([4, 1, 1],), [4, 1, 1], "Group_offset is HALF"),
        (([1, 9, 5], None, INT32), ([4, 1, 1], None, INT32), [4, 1, 1], "only for floating types"),
        (([1, 9, 5],), ([4, 1, 1], None, INT32), [4, 3, 1], "Y has size 3 on axis 1"),
    ],
)
def test_rules(x, starts, y, message):
    assert_invalid(lambda g: g.reduction(g.tensor(*x), g.tensor(*starts), mode=Mode.ADD).set_dim(y), message)
