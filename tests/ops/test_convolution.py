import pytest
from support import BFLOAT16, FLOAT, HALF, INT32, assert_reference, exact_graph, nhwc, profile, row_major, verify

import cudnn_fe as fe

INT8, FP8 = fe.DataType.INT8, fe.DataType.FP8_E4M3
GEOMETRIES = {
    "same": ((2, 16, 9, 9), (24, 16, 3, 3), {"padding": [1, 1]}),
    "strided": ((1, 8, 15, 12), (16, 8, 5, 3), {"padding": [2, 0], "stride": [2, 3]}),
    "dilated": ((1, 8, 12, 12), (8, 8, 3, 3), {"dilation": [2, 3]}),
    "uneven": ((1, 8, 8, 8), (8, 8, 2, 2), {"pre_padding": [0, 1], "post_padding": [1, 0]}),
    "grouped": ((2, 32, 7, 7), (16, 8, 3, 3), {}),
    "flipped": ((1, 8, 7, 7), (8, 8, 3, 2), {"convolution_mode": fe.ConvolutionMode.CONVOLUTION}),
    "1-D": ((2, 8, 20), (16, 8, 3), {"padding": [1]}),
    "3-D": ((1, 8, 5, 6, 7), (8, 8, 3, 3, 3), {"padding": [1, 0, 1]}),
}


def result_dim(x, w, options):
    g = fe.Graph(io_data_type=HALF)
    y = g.conv_fprop(g.tensor(x), g.tensor(w), **options).set_output(True)
    g.validate()
    return y.dim


def convolution(g, kind, x, w, options):
    if kind == "fprop":
        return g.conv_fprop(nhwc(g, x), nhwc(g, w), **options)
    dy = nhwc(g, result_dim(x, w, options))
    if kind == "dgrad":
        return g.conv_dgrad(dy, nhwc(g, w), **options).set_dim(x)
    return g.conv_wgrad(dy, nhwc(g, x), **options).set_dim(w)


@pytest.mark.quick(3)
@pytest.mark.parametrize("kind", ["fprop", "dgrad", "wgrad"])
@pytest.mark.parametrize("geometry", GEOMETRIES)
def test_geometries(device, kind, geometry):
    g = fe.Graph(io_data_type=HALF, device=device)
    verify(g, [convolution(g, kind, *GEOMETRIES[geometry])])


@pytest.mark.parametrize("kind", ["fprop", "dgrad", "wgrad"])
@pytest.mark.parametrize("geometry", GEOMETRIES)
def test_the_reference_against_pytorch(kind, geometry):
    import torch

    x_dim, w_dim, options = GEOMETRIES[geometry]
    x, w = (torch.randn(dim, dtype=torch.float64, requires_grad=True) for dim in (x_dim, w_dim))
    pre, post = (
        options.get(name, options.get("padding", [0] * (x.ndim - 2))) for name in ("pre_padding", "post_padding")
    )
    y = getattr(torch.nn.functional, f"conv{x.ndim - 2}d")(
        torch.nn.functional.pad(x, [size for pair in zip(pre[::-1], post[::-1], strict=True) for size in pair]),
        w.flip(2, 3) if "convolution_mode" in options else w,
        stride=options.get("stride", 1),
        dilation=options.get("dilation", 1),
        groups=x_dim[1] // w_dim[1],
    )
    y.backward(dy := torch.randn_like(y))
    *inputs, expected = {"fprop": (x, w, y), "dgrad": (dy, w, x.grad), "wgrad": (dy, x, w.grad)}[kind]
    g = exact_graph()
    assert_reference(g, inputs, {convolution(g, kind, x_dim, w_dim, options): expected})


@pytest.mark.parametrize("data_type", [INT8, INT32, FLOAT])
def test_int8(device, data_type):
    g = fe.Graph(io_data_type=INT8, compute_data_type=INT32, device=device)
    verify(g, [convolution(g, "fprop", (4, 32, 6, 6), (32, 32, 3, 3), {}).set_data_type(data_type)], tolerance=0)


@pytest.mark.parametrize(("lanes", "reordering"), [(4, None), (32, None), (32, fe.TensorReordering.INT8x32)])
def test_vectorised_int8(device, lanes, reordering):
    g = fe.Graph(io_data_type=INT8, compute_data_type=INT32, device=device)
    x, w = g.tensor([2, 64 // lanes, 6, 6]), g.tensor([96, 64 // lanes, 3, 3], reordering_type=reordering)
    y = g.conv_fprop(x, w).set_stride(row_major((2, 96 // lanes, 4, 4)))
    for tensor in (x, w, y):
        tensor.set_vector_count_and_dimension(lanes, 1)
    verify(g, [y], {x: (-2, 2), w: (-2, 2)})
    assert y.get_dim() == [2, 96 // lanes, 4, 4]


def test_fp8_fprop(device):
    g = fe.Graph(io_data_type=FP8, device=device)
    y = convolution(g, "fprop", (4, 32, 6, 6), (32, 32, 3, 3), {"padding": [1, 1]})
    amax = g.reduction(y, mode=fe.ReductionMode.AMAX).set_dim([1, 1, 1, 1]).set_data_type(FLOAT)
    verify(g, [g.mul(y, nhwc(g, (1, 1, 1, 1), FLOAT)), amax])


@pytest.mark.parametrize("kind", ["dgrad", "wgrad"])
def test_fp8_gradients(device, kind):
    """The engines that build without a GPU want the summed axis fastest."""
    g = fe.Graph(io_data_type=FP8, device=device)
    if kind == "dgrad":
        result = g.conv_dgrad(nhwc(g, (4, 32, 4, 4)), g.tensor((32, 32, 3, 3), (1, 288, 96, 32))).set_dim((4, 32, 6, 6))
    else:
        dy, x = g.tensor((32, 32, 4, 4), (1, 512, 128, 32)), g.tensor((32, 32, 6, 6), (1, 1152, 192, 32))
        result = g.conv_wgrad(dy, x).set_dim((32, 32, 3, 3))
    verify(g, [result.set_data_type(FLOAT)])


@pytest.mark.cudnn
@pytest.mark.parametrize("kind", ["dgrad", "wgrad"])
def test_cudnn_has_no_int8_gradients(kind):
    g = fe.Graph(io_data_type=INT8, compute_data_type=INT32, device=profile())
    with pytest.raises(fe.NotSupportedError, match="cuDNN has no engine"):
        g.compile(outputs=[convolution(g, kind, (4, 32, 6, 6), (32, 32, 3, 3), {})], single_fusion=True)


@pytest.mark.parametrize(
    ("method", "dim", "message"),
    [
        ("conv_dgrad", [], "DX has no dims, and they cannot be inferred"),
        ("conv_dgrad", [1, 8, 6, 7], "DY has size 4 on axis 3, where 5 is needed"),
        ("conv_wgrad", [8, 0, 3, 3], "DW, .* has size 0 on axis 1"),
        ("conv_wgrad", [4, 8, 3, 3], "DY has size 8 on axis 1, where 4 is needed"),
    ],
)
def test_rules_of_gradients(method, dim, message):
    g = fe.Graph(io_data_type=HALF)
    other = g.tensor([8, 8, 3, 3] if method == "conv_dgrad" else [1, 8, 6, 6])
    getattr(g, method)(g.tensor([1, 8, 4, 4]), other).set_dim(dim).set_output(True)
    with pytest.raises(fe.InvalidGraphError, match=message):
        g.validate()


@pytest.mark.parametrize("data_type", [FLOAT, BFLOAT16, fe.DataType.DOUBLE])
def test_fprop_row_major(device, data_type):
    g = fe.Graph(io_data_type=data_type, compute_data_type=FLOAT if data_type is BFLOAT16 else data_type, device=device)
    y = g.conv_fprop(g.tensor([2, 3, 10, 10]), g.tensor([4, 3, 3, 3])).set_stride([256, 64, 8, 1])
    verify(g, [y])


@pytest.mark.cudnn
@pytest.mark.parametrize("row_major_one", ["X", "W", "Y"])
@pytest.mark.releases(since=91900)
def test_a_fusion_that_would_misread_a_layout_is_refused(row_major_one):
    g = fe.Graph(io_data_type=FLOAT, device=profile())
    dims = {"X": (3, 16, 12, 12), "W": (32, 16, 3, 3)}
    y = g.relu(g.conv_fprop(*(g.tensor(dim) if x == row_major_one else nhwc(g, dim) for x, dim in dims.items())))
    y.set_output(True).set_stride(row_major((3, 32, 10, 10)) if row_major_one == "Y" else ())
    with pytest.raises(fe.NotSupportedError, match="for channels-last"):
        g.build()


def test_fprop_with_bias_residual_and_relu(device):
    g = fe.Graph(io_data_type=HALF, device=device)
    y = g.conv_fprop(nhwc(g, (1, 64, 14, 14)), nhwc(g, (64, 64, 3, 3)), fe.Conv_fprop_attributes().set_padding([1, 1]))
    verify(g, [g.relu(g.add(g.add(y, nhwc(g, (1, 64, 14, 14))), nhwc(g, (1, 64, 1, 1))))])


def test_inference():
    g = fe.Graph(io_data_type=HALF)
    y = g.conv_fprop(g.tensor([1, 3, 224, 224]), g.tensor([64, 3, 7, 7]), padding=[3, 3], stride=[2, 2])
    y.set_output(True)
    g.validate()
    assert (y.get_dim(), y.get_stride()) == ([1, 64, 112, 112], [802816, 1, 7168, 64])


@pytest.mark.parametrize(
    ("w", "options", "message"),
    [
        ([8, 3, 3, 3], {}, "X has 8 channels on axis 1, which is no multiple of W's 3"),
        ([7, 4, 3, 3], {}, "W has 7 filters on axis 0, which is no multiple of the 2 groups"),
        ([8, 8, 3], {}, "W has rank 3"),
        ([8, 8, 3, 3], {"padding": [1, 1, 1]}, "pre_padding has 3 values, but X has 2 spatial axes"),
        ([8, 8, 3, 3], {"stride": [1, 0]}, "stride is \\[1, 0\\]"),
        ([8, 8, 3, 3], {"dilation": [1, 3]}, "W spans 7 on axis 3, but X, padded, only 6"),
    ],
)
def test_rules(w, options, message):
    g = fe.Graph(io_data_type=HALF)
    g.conv_fprop(g.tensor([1, 8, 6, 6]), g.tensor(w), **options).set_output(True)
    with pytest.raises(fe.InvalidGraphError, match=message):
        g.validate()


@pytest.mark.cudnn
def test_a_filter_past_32_bit_offsets_is_refused():
    g = fe.Graph(io_data_type=HALF, device=fe.DeviceProfile.named("h100"))
    y = g.conv_fprop(nhwc(g, (1, 65536, 1, 1)), nhwc(g, (32768, 65536, 1, 1)))
    with pytest.raises(fe.NotSupportedError, match="a filter of 2\\^31 elements or more"):
        g.compile(outputs=[y], single_fusion=True)


@pytest.mark.cudnn
def test_an_unconnected_operation_is_refused_rather_than_left_out():
    g = fe.Graph(io_data_type=HALF, device=profile())
    outputs = [convolution(g, "fprop", *GEOMETRIES["same"]), g.relu(nhwc(g, (2, 24, 9, 9)), name="apart")]
    with pytest.raises(fe.NotSupportedError, match="'apart': with an operation that shares no result"):
        g.compile(outputs=outputs, single_fusion=True)
