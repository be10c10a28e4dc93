"""The names of the C++ API are kept, and each operation states the first cuDNN that has it."""

import pytest
from support import HALF, ROOT, python

import cudnn_fe as fe
from cudnn_fe._graph.expansion import Target, primitives

PORTS_AND_METHODS = {
    "AdaLayernorm": "X SCALE BIAS EPSILON Y MEAN INV_VARIANCE set_forward_phase set_epsilon",
    "AdaLayernorm_backward": "DY X SCALE MEAN INV_VARIANCE EPSILON DX DSCALE DBIAS set_saved_mean_and_inv_variance",
    "BN_finalize": (
        "SUM SQ_SUM SCALE BIAS EPSILON ACCUM_COUNT PREV_RUNNING_MEAN PREV_RUNNING_VAR MOMENTUM EQ_SCALE EQ_BIAS "
        "MEAN INV_VARIANCE NEXT_RUNNING_MEAN NEXT_RUNNING_VAR set_previous_running_stats"
    ),
    "Batchnorm": (
        "X SCALE BIAS PREV_RUNNING_MEAN PREV_RUNNING_VAR EPSILON MOMENTUM Y MEAN INV_VARIANCE NEXT_RUNNING_MEAN "
        "NEXT_RUNNING_VAR set_previous_running_stats set_epsilon set_peer_stats"
    ),
    "Batchnorm_backward": (
        "DY X SCALE MEAN INV_VARIANCE DX DSCALE DBIAS set_saved_mean_and_inv_variance set_peer_stats"
    ),
    "Batchnorm_inference": "X MEAN INV_VARIANCE SCALE BIAS Y",
    "Block_scale_dequantize": "X scale Y set_block_size get_is_negative_scale set_is_negative_scale",
    "Block_scale_quantize": "X Y scale set_block_size set_axis set_transpose",
    "Concatenate": "Y set_axis set_in_place_index",
    "Conv_dgrad": (
        "DY W DX get_convolution_mode get_pre_padding get_post_padding set_padding set_pre_padding set_post_padding "
        "get_stride set_convolution_mode set_stride get_dilation set_dilation"
    ),
    "Conv_fprop": (
        "X W Y get_convolution_mode get_pre_padding get_post_padding set_padding set_pre_padding set_post_padding "
        "set_convolution_mode get_stride set_stride get_dilation set_dilation"
    ),
    "Conv_wgrad": (
        "DY X DW get_convolution_mode get_pre_padding get_post_padding set_convolution_mode set_padding "
        "set_pre_padding set_post_padding get_stride set_stride get_dilation set_dilation"
    ),
    "DBN_weight": "DY X SCALE MEAN INV_VARIANCE DSCALE DBIAS EQ_BIAS EQ_SCALE_DY EQ_SCALE_X",
    "Genstats": "X SUM SQ_SUM",
    "Instancenorm": "X SCALE BIAS EPSILON Y MEAN INV_VARIANCE set_forward_phase set_epsilon",
    "Instancenorm_backward": "DY X SCALE MEAN INV_VARIANCE DX DSCALE DBIAS set_saved_mean_and_inv_variance",
    "Layernorm": "X SCALE BIAS EPSILON Y MEAN INV_VARIANCE set_forward_phase set_epsilon",
    "Layernorm_backward": "DY X SCALE MEAN INV_VARIANCE EPSILON DX DSCALE DBIAS set_saved_mean_and_inv_variance",
    "Matmul": (
        "A B M_override N_override K_override C clone_fp8_attributes set_m_override set_n_override set_k_override "
        "set_padding"
    ),
    "Matmul_fp8": (
        "Descale_A Descale_B A B M_override N_override K_override Scale_C C Amax_C set_m_override set_n_override "
        "set_k_override set_padding get_padding"
    ),
    "Moe_grouped_matmul": "Token Weight FirstTokenOffset TokenIndex TokenKs Output set_mode set_top_k",
    "Pointwise": (
        "IN_0 IN_1 IN_2 OUT_0 set_mode get_axis set_axis set_relu_lower_clip_slope set_relu_lower_clip "
        "set_relu_upper_clip set_swish_beta set_elu_alpha set_softplus_beta"
    ),
    "Reduction": "X Y get_mode set_mode get_is_deterministic set_is_deterministic",
    "Resample": (
        "X Y Index set_resampling_mode set_padding_mode set_window set_stride set_pre_padding set_post_padding "
        "set_generate_index set_is_inference"
    ),
    "Reshape": "X Y get_dim set_dim get_stride set_stride",
    "Rmsnorm": "X SCALE BIAS EPSILON Y INV_VARIANCE set_forward_phase set_bias set_epsilon",
    "Rmsnorm_backward": "DY X SCALE INV_VARIANCE DX DSCALE DBIAS has_dbias",
    "Rng": (
        "Seed Offset Y get_dim set_dim get_stride set_stride get_distribution set_distribution get_seed set_seed "
        "get_bernoulli_probability set_bernoulli_probability"
    ),
    "Slice": "X Y set_slices get_offset",
}


@pytest.mark.parametrize("name", PORTS_AND_METHODS)
def test_every_port_setter_and_getter(name):
    attributes = getattr(fe, f"{name}_attributes")().set_name("n").set_compute_data_type(HALF)
    assert [member for member in PORTS_AND_METHODS[name].split() if not hasattr(attributes, member)] == []


@pytest.mark.parametrize(
    ("define", "first", "message"),
    [
        (lambda g, x: g.adalayernorm(x, g.tensor([1, 1, 32]), epsilon=0.1), 90900, "it needs cuDNN 9.9.0"),
        (lambda g, x: g.block_scale_quantize(x, block_size=32), 90700, "it needs cuDNN 9.7.0"),
        (
            lambda g, x: g.block_scale_dequantize(x, g.tensor([1, 32, 1]), block_size=[32], is_negative_scale=True),
            91400,
            "is_negative_scale needs cuDNN 9.14.0",
        ),
        (
            lambda g, x: g.moe_grouped_matmul(x, x, g.tensor([1, 1, 1], data_type=fe.DataType.INT32)),
            91500,
            "it needs cuDNN 9.15.0",
        ),
    ],
)
def test_version_gates(define, first, message):
    g = fe.Graph(io_data_type=HALF)
    define(g, g.tensor([1, 32, 32]))
    assert len(primitives(g, Target(90, first))) == 1
    with pytest.raises(fe.NotSupportedError, match=message):
        primitives(g, Target(90, first - 100))


def test_the_manual_is_current(tmp_path):
    result = python(tmp_path, ROOT / "tools" / "operations.py", "--check")
    assert result.returncode == 0, result.stderr
