from fractions import Fraction

import pytest
from support import FLOAT, HALF, assert_reference, exact_graph, nhwc, profile, verify

import cudnn_fe as fe
from cudnn_fe._graph.expansion import Target, primitives

Reduction, Resample = fe.ReductionMode, fe.ResampleMode


@pytest.mark.parametrize("dim", [(1, 16, 1, 1), (4, 1, 6, 6), (1, 1, 1, 1)], ids=str)
@pytest.mark.parametrize("mode", [Reduction.ADD, Reduction.MIN, Reduction.MAX, Reduction.AMAX])
def test_reduction_alone(device, mode, dim):
    g = fe.Graph(io_data_type=HALF, device=device)
    verify(g, [g.reduction(nhwc(g, (4, 16, 6, 6)), mode=mode).set_dim(dim).set_data_type(FLOAT)], tolerance=1e-5)


def test_reduction_after_a_matmul(device):
    g = fe.Graph(io_data_type=HALF, device=device)
    product = g.matmul(g.tensor([2, 32, 64]), g.tensor([2, 64, 48]))
    verify(g, [g.reduction(product, mode=Reduction.ADD).set_dim([2, 32, 1]).set_data_type(FLOAT)])


@pytest.mark.cudnn
@pytest.mark.parametrize("mode", [Reduction.AVG, Reduction.NORM1, Reduction.NORM2, Reduction.MUL_NO_ZEROS])
def test_modes_that_cudnn_refuses(mode):
    g = fe.Graph(io_data_type=FLOAT, device=profile())
    y = g.reduction(nhwc(g, (4, 16, 6, 6)), mode=mode, name="r").set_dim([1, 16, 1, 1])
    with pytest.raises(fe.NotSupportedError, match="reduction node 'r': cuDNN refuses it"):
        g.compile(outputs=[y], single_fusion=True)


def test_a_deterministic_reduction_needs_a_newer_cudnn():
    g = fe.Graph(io_data_type=FLOAT)
    g.reduction(g.tensor([4, 8]), mode=Reduction.ADD, is_deterministic=True).set_dim([4, 1])
    assert len(primitives(g, Target(90, 91100))) == 1
    with pytest.raises(fe.NotSupportedError, match="is_deterministic needs cuDNN 9.11.0, but this is 9.10.2"):
        primitives(g, Target(90, 91002))


@pytest.mark.parametrize(
    ("dim", "message"),
    [([], "Y has no dims; set them"), ([4, 2], "Y has size 2 on axis 1, but X has size 8"), ([4], "Y has rank 1")],
)
def test_reduction_rules(dim, message):
    g = fe.Graph(io_data_type=FLOAT)
    g.reduction(g.tensor([4, 8]), mode=Reduction.ADD).set_dim(dim).set_output(True)
    with pytest.raises(fe.InvalidGraphError, match=message):
        g.validate()


@pytest.mark.parametrize("mode", [Resample.MAXPOOL, Resample.AVGPOOL_INCLUDE_PADDING, Resample.AVGPOOL_EXCLUDE_PADDING])
@pytest.mark.parametrize(("window", "stride", "padding"), [([3, 3], [2, 2], [1, 1]), ([2, 3], [2, 1], [0, 0])], ids=str)
def test_pooling(device, mode, window, stride, padding):
    g = fe.Graph(io_data_type=HALF, device=device)
    y, index = g.resample(nhwc(g, (2, 16, 9, 11)), resampling_mode=mode, window=window, stride=stride, padding=padding)
    assert index is None
    verify(g, [y])


def test_pooling_index(device):
    g = fe.Graph(io_data_type=HALF, device=device)
    attributes = fe.Resample_attributes(window=[2, 3], stride=[2, 2], padding=[1, 1]).set_is_inference(False)
    verify(g, g.resample(nhwc(g, (2, 16, 8, 8)), attributes.set_resampling_mode(Resample.MAXPOOL)), tolerance=0)


def test_bilinear_doubling(device):
    g = fe.Graph(io_data_type=FLOAT, device=device)
    half = [Fraction(1, 2), (1, 2)]
    options = {"window": [2, 2], "stride": half, "pre_padding": half, "post_padding": [1, 1]}
    y, _ = g.resample(nhwc(g, (2, 8, 5, 6)), resampling_mode=Resample.BILINEAR, **options)
    verify(g, [y], tolerance=1e-5)
    assert y.get_dim() == [2, 8, 10, 12]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"window": [2, 2]}, "stride is not set"),
        ({"window": [2, 2, 2], "stride": 1}, "window has 3 values, but X has 2 spatial axes"),
        ({"window": [2, 2], "stride": [0, 1]}, "stride cannot have the value 0"),
        ({"window": [2, 9], "stride": [1, 1]}, "the window spans 9 on axis 3, but X, padded, only 6"),
        ({"window": [2, 2], "stride": [(1, 0), 1]}, "positive denominator"),
    ],
)
def test_resample_rules(options, message):
    g = fe.Graph(io_data_type=HALF)
    with pytest.raises(fe.InvalidGraphError, match=message):
        g.resample(g.tensor([1, 8, 6, 6]), resampling_mode=Resample.MAXPOOL, **options)[0].set_output(True)
        g.validate()


def test_a_product_after_a_matmul(device):
    g = fe.Graph(io_data_type=HALF, device=device)
    product = g.matmul(g.tensor([2, 32, 64]), g.tensor([2, 64, 16]))
    verify(g, [g.reduction(product, mode=Reduction.MUL).set_dim([2, 32, 1]).set_data_type(FLOAT)])


def test_pooling_in_three_dimensions(device):
    g = fe.Graph(io_data_type=HALF, device=device)
    y, _ = g.resample(nhwc(g, (2, 8, 6, 6, 6)), resampling_mode=Resample.MAXPOOL, window=[2] * 3, stride=[2] * 3)
    verify(g, [y], tolerance=0)


def doubled(g, x, mode):
    """With the windows centred on the output's cells, as PyTorch has them."""
    return g.resample(x, resampling_mode=mode, window=[2, 2], stride=[(1, 2)] * 2, padding=[(3, 4)] * 2)[0]


@pytest.mark.cudnn
def test_nearest_has_no_engine():
    g = fe.Graph(io_data_type=FLOAT, device=profile())
    with pytest.raises(fe.NotSupportedError, match="cuDNN has no engine"):
        g.compile(outputs=[doubled(g, nhwc(g, (2, 8, 5, 6)), Resample.NEAREST)], single_fusion=True)


def test_the_reference_of_reductions_against_pytorch():
    import torch

    g, x = exact_graph(), torch.randn(3, 5, 4).index_fill(1, torch.tensor([2]), 0)
    results = {
        "ADD": x.sum(1),
        "MUL": x.prod(2),
        "MIN": x.amin(1),
        "MAX": x.amax(1),
        "AMAX": x.norm(torch.inf, 1),
        "AVG": x.mean(1),
        "NORM1": x.norm(1, 1),
        "NORM2": x.norm(2, 1),
        "MUL_NO_ZEROS": x[:, [0, 1, 3, 4]].prod(1),
    }
    tensor, expected = g.tensor(x.shape), {}
    for mode in list(Reduction)[1:]:
        dim = [3, 5, 1] if mode is Reduction.MUL else [3, 1, 4]
        expected[g.reduction(tensor, mode=mode).set_dim(dim)] = results[mode.name]
    assert_reference(g, [x], expected)


def test_the_reference_of_resampling_against_pytorch():
    import torch
    from torch.nn import functional

    g, x = exact_graph(), torch.randn(2, 3, 9, 8)
    tensor, geometry = g.tensor(x.shape), {"window": [3, 2], "stride": [2, 1], "padding": [1, 1]}
    y, index = g.resample(tensor, resampling_mode=Resample.MAXPOOL, generate_index=True, **geometry)
    windows = functional.pad(x, [1] * 4, value=-torch.inf).unfold(2, 3, 2).unfold(3, 2, 1).flatten(-2)
    expected = {
        y: functional.max_pool2d(x, *geometry.values()),
        index: windows.argmax(-1),
        doubled(g, tensor, Resample.NEAREST): functional.interpolate(x, scale_factor=2, mode="nearest"),
        doubled(g, tensor, Resample.BILINEAR): functional.interpolate(x, scale_factor=2, mode="bilinear"),
    }
    for mode, counts in ((Resample.AVGPOOL_INCLUDE_PADDING, True), (Resample.AVGPOOL_EXCLUDE_PADDING, False)):
        y, _ = g.resample(tensor, resampling_mode=mode, **geometry)
        expected[y] = functional.avg_pool2d(x, *geometry.values(), count_include_pad=counts)
    assert_reference(g, [x], expected)


@pytest.mark.cudnn
def test_a_deterministic_reduction_in_a_fusion_needs_blackwell():
    def compiled(sm):
        g = fe.Graph(io_data_type=HALF, device=profile(sm))
        product = g.matmul(g.tensor([2, 128, 64]), g.tensor([2, 64, 128]))
        verify(
            g,
            [g.reduction(product, mode=Reduction.ADD, is_deterministic=True).set_dim([2, 128, 1]).set_data_type(FLOAT)],
            single_fusion=True,
        )

    compiled(100)
    with pytest.raises(fe.NotSupportedError, match="it never ends"):
        compiled(90)
