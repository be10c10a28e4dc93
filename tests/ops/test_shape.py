import numpy as np
import pytest
from support import (
    HALF,
    assert_close,
    assert_invalid,
    assert_reference,
    exact_graph,
    from_gpu,
    nhwc,
    profile,
    random_inputs,
    to_gpu,
    verify,
)

import cudnn_fe as fe
from cudnn_fe._graph.expansion import Target, primitives

IMAGE = (4, 32, 6, 6)


def test_two_slices_of_one_tensor(device):
    g = fe.Graph(io_data_type=HALF, device=device)
    x = g.tensor([4, 64, 128])
    verify(g, [g.matmul(g.slice(x, slices=np.s_[1:3, 8:40, :64]), g.slice(x, slices=[(2, 4), (0, 64), (64, 96)]))])


def test_a_slice_off_its_alignment(device):
    g = fe.Graph(io_data_type=HALF, device=device)
    verify(g, [g.relu(g.slice(g.tensor([4, 64, 128]), slices=np.s_[1:3, 8:40, 1:65])).set_stride([2048, 64, 1])])


def test_a_slice_that_is_an_output_is_copied(device):
    g = fe.Graph(io_data_type=HALF, device=device)
    y = g.slice(g.tensor([4, 64, 128]), slices=np.s_[1:3, -32:, 8:-56])
    verify(g, [y], tolerance=0)
    assert (y.dim, y.stride) == ((2, 32, 64), (2048, 64, 1))


def test_reshaped_and_transposed_inputs(device):
    g = fe.Graph(io_data_type=HALF, device=device)
    rows = g.reshape(g.tensor([4, 8, 64]), dim=[1, 32, 64])
    verify(g, [g.matmul(rows, g.reshape(g.tensor([48, 64]), dim=[1, 64, 48], stride=[3072, 1, 64]))])


@pytest.mark.cudnn
@pytest.mark.parametrize("is_output", [False, True])
def test_a_result_cannot_be_sliced_within_its_fusion(is_output):
    g = fe.Graph(io_data_type=HALF, device=profile())
    result = g.exp(g.tensor([4, 8])).set_output(is_output).set_name("e")
    g.relu(g.slice(result, slices=np.s_[:2, :])).set_output(True)
    reason = "outputs of different dims" if is_output else "it needs tensor 'e' as dims .2, 8."
    with pytest.raises(fe.NotSupportedError, match=reason):
        g.compile(single_fusion=True)


@pytest.mark.cudnn
def test_a_reshape_has_no_engine_alone():
    g = fe.Graph(io_data_type=HALF, device=profile())
    with pytest.raises(fe.NotSupportedError, match="cuDNN has no engine"):
        g.compile(outputs=[g.reshape(g.tensor([4, 8, 64]), dim=[1, 32, 64])], single_fusion=True)


@pytest.mark.parametrize(("data_type", "offset"), [(HALF, 36), (fe.DataType.INT4, 9)])
def test_the_offset_of_a_slice(data_type, offset):
    x = fe.Graph().tensor([4, 8], data_type=data_type)
    assert fe.Slice_attributes(x=x, slices=[(2, 4), (2, 6)]).get_offset() == offset


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("step", [1, -1], ids=["first", "last"])
def test_concatenate_with_a_convolution(device, axis, step):
    g = fe.Graph(io_data_type=HALF, device=device)
    y = g.conv_fprop(nhwc(g, IMAGE), nhwc(g, (32, 32, 3, 3)), padding=[1, 1])
    verify(g, [g.concatenate([y, nhwc(g, IMAGE)][::step], axis=axis)])


def test_concatenate_results_of_a_matmul(device):
    g = fe.Graph(io_data_type=HALF, device=device)
    product = g.matmul(g.tensor([2, 32, 64]), g.tensor([2, 64, 32]))
    verify(g, [g.concatenate([g.relu(product), g.neg(product)], axis=-1)])


def test_concatenate_inputs(device):
    g = fe.Graph(io_data_type=HALF, device=device)
    verify(g, [g.concatenate([g.tensor([2, 32, 64]) for _ in range(3)], axis=2)], tolerance=0)


def test_an_input_in_place_is_left_alone(device):
    g = fe.Graph(io_data_type=HALF, device=device)
    x, w, earlier = nhwc(g, IMAGE), nhwc(g, (32, 32, 3, 3)), g.tensor([4, 8, 4, 4], [640, 1, 160, 40])
    y = g.concatenate([earlier, g.conv_fprop(x, w)], axis=1, in_place_index=0)
    plan = g.compile(outputs=[y])
    assert [node.operation.tag for node in primitives(g, Target(90, 91900))] == ["CONV_FPROP", "POINTWISE"]
    if plan.path is not None:
        values, joined = random_inputs(plan.inputs), to_gpu(y)
        joined[:, :8] = to_gpu(earlier, values[earlier])
        plan.execute(to_gpu(x, values[x]), to_gpu(w, values[w]), joined[:, :8], joined)
        assert_close(from_gpu(y, joined), fe.reference.evaluate(g, values)[y], HALF)


@pytest.mark.parametrize(
    ("rows", "is_output", "message"), [(4, False, "Y must be an output"), (2, True, "copies tensors of one shape")]
)
def test_concatenations_that_one_fusion_cannot_do(rows, is_output, message):
    g = fe.Graph(io_data_type=HALF)
    g.concatenate([g.tensor([4, 8]), g.tensor([rows, 8])], axis=0).set_output(is_output)
    with pytest.raises(fe.NotSupportedError, match=message):
        primitives(g, Target(90, 91900))


def test_the_reference_against_pytorch():
    import torch

    g, a, b = exact_graph(), torch.randn(4, 6, 8), torch.randn(4, 2, 8)
    x, other = g.tensor(a.shape), g.tensor(b.shape)
    expected = {
        g.concatenate([other, x, other], axis=-2): torch.cat([b, a, b], 1),
        g.neg(g.slice(g.slice(x, slices=np.s_[1:, :-1, 2:5]), slices=np.s_[1:2, 2:, :])): -a[2:3, 2:-1, 2:5],
        g.reshape(x, dim=[24, 8]): a.reshape(24, 8),
        g.reshape(g.neg(x), dim=[4, 8, 6], stride=[48, 1, 8]): -a.transpose(1, 2),
    }
    assert_reference(g, [a, b], expected, 0)


@pytest.mark.parametrize(
    ("define", "message"),
    [
        (lambda g, x: g.slice(x, slices=[(0, 4)]), "slices has 1 values, but X has rank 2"),
        (lambda g, x: g.slice(x, slices=np.s_[:, 2:9]), "2:9 is empty or out of bounds: X has size 8 on axis 1"),
        (lambda g, x: g.slice(x, slices=np.s_[3:3, :]), "3:3 is empty or out of bounds"),
        (lambda g, x: g.slice(x, slices=np.s_[1, :]), "must be a slice or a .start, stop. pair, .* not int 1"),
        (lambda g, x: g.slice(x.set_data_type(fe.DataType.INT4), slices=np.s_[:, 1:]), "starts 4 bits into X"),
        (lambda g, x: g.slice(x, slices=np.s_[:, :4]).set_stride([4, 1]), "must have X's type and layout"),
        (lambda g, x: g.reshape(x), "Y has no dims"),
        (lambda g, x: g.reshape(x, dim=[5, 6]), "X has 32 elements .* but Y 30"),
        (lambda g, x: g.reshape(x, dim=[8, 4], stride=[8, 1]), "Y's strides reach 60 elements, but X's only 32"),
        (lambda g, x: g.concatenate([], axis=0), "X is not set"),
        (lambda g, x: g.concatenate([x, x]), "axis is not set"),
        (lambda g, x: g.concatenate([x, x], axis=2), r"axis is 2, but X\[0\] has rank 2"),
        (lambda g, x: g.concatenate([x, g.tensor([8])], axis=0), r"X\[1\] has rank 1, but X\[0\] has rank 2"),
        (
            lambda g, x: g.concatenate([x, g.tensor([4, 6])], axis=0),
            r"X\[1\] has size 6 on axis 1, but X\[0\] has size 8",
        ),
        (lambda g, x: g.concatenate([x, x], axis=0, in_place_index=2), "in_place_index is 2, but there are 2 inputs"),
    ],
)
def test_rules(define, message):
    assert_invalid(lambda g: define(g, g.tensor([4, 8])), message)
