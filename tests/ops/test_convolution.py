import pytest
from support import BFLOAT16, FLOAT, HALF, nhwc, verify

import cudnn_fe as fe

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


@pytest.mark.parametrize("geometry", GEOMETRIES)
def test_fprop(device, geometry):
    x, w, options = GEOMETRIES[geometry]
    g = fe.Graph(io_data_type=HALF, device=device)
    verify(g, [g.conv_fprop(nhwc(g, x), nhwc(g, w), **options)])


@pytest.mark.parametrize("data_type", [FLOAT, BFLOAT16, fe.DataType.DOUBLE])
def test_fprop_row_major(device, data_type):
    g = fe.Graph(io_data_type=data_type, compute_data_type=FLOAT if data_type is BFLOAT16 else data_type, device=device)
    y = g.conv_fprop(g.tensor([2, 3, 10, 10]), g.tensor([4, 3, 3, 3])).set_stride([256, 64, 8, 1])
    verify(g, [y])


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
        ([8, 8, 3, 3], {"padding": [1]}, "pre_padding has 1 values, but X has 2 spatial axes"),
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
    with pytest.raises(fe.NotSupportedError, match="W has 2147483648 elements"):
        g.compile(outputs=[y])
