"""For each row of the table of faults, graphs that it must find. If it says that it was seen, one of them shows it."""

from attention_cases import Case
from small_fusions import (
    COLUMN,
    FULL,
    IMAGE,
    as_factor,
    attention_gradients,
    batchnorm_gradient,
    by_image,
    convolution,
    copied_and_read,
    finalized,
    fp8_factors,
    gated,
    gathered,
    heads,
    indexed,
    instancenorm_gradient,
    masked,
    norm_gradient,
    normalised,
    overridden,
    pooled,
    product,
    residual,
    squared,
    total,
    wgrad,
    widened,
)  # fmt: skip
from support import BFLOAT16, FLOAT, HALF, INT32, nhwc, row_major
from trials import Attention, Fused

import cudnn_fe as fe

BOOLEAN, INT4, INT8, FP8 = (fe.DataType[name] for name in ("BOOLEAN", "INT4", "INT8", "FP8_E4M3"))
BACKWARD = Case(backward=True)
RAGGED = Case(b=3, layout="bshd", padding=True, ragged="INT32")
FP8_FORWARD = Case(data_type="FP8_E4M3", d_qk=128, d_v=128)
FP8_BACKWARD = FP8_FORWARD.but(backward=True)
CROPPED, GAPPED = [128, 1, 32, 8], [144, 1, 48, 16]  # strides of IMAGE: between its rows, and between its pixels
HEADS_FASTEST = [128, 1, 2, 1]  # strides of statistics
EPILOGUE_LAYOUTS = ("convolution_uneven_epilogue", "convolution_epilogue_gaps")


def with_stats(o, stats, *others):
    return o, stats.set_stride(HEADS_FASTEST)


def pooled_and_summed(g, x):
    return *g.resample(x, resampling_mode=fe.ResampleMode.MAXPOOL, window=[2, 2], stride=[2, 2]), *g.genstats(x)


def stored_and_widened(g, x):
    return x, g.add(x, g.tensor(FULL))


GENERAL = {
    "matmul_with_convolution": [
        Fused(lambda g: g.matmul(convolution(g).set_data_type(HALF), g.tensor([2, 8, 3, 8]))),
    ],
    "genstats_with_pooling": [Fused(lambda g: pooled_and_summed(g, nhwc(g, [1, 16, 8, 8])))],
    "detached_operation": [
        Fused(lambda g: (product(g), g.relu(g.tensor(FULL)))),
        Fused(lambda g: (convolution(g), g.relu(nhwc(g, IMAGE)))),
    ],
    "widened_result": [Fused(lambda g: g.add(g.matmul(g.tensor([1, 4, 16]), g.tensor([1, 16, 8])), g.tensor(FULL)))],
    "unwritten_copy": [
        Fused(lambda g: copied_and_read(g, g.tanh(convolution(g)))),
        Fused(lambda g: copied_and_read(g, g.tanh(product(g)))),
    ],
    "singular_prologue": [Fused(lambda g: as_factor(g, g.log(g.abs(g.tensor(FULL)))))],
    "deterministic_reduction": [
        Fused(
            lambda g: total(g, product(g), COLUMN, [4, 1, 1], is_deterministic=True), is_dangerous=True, compiles=False
        ),
    ],
}

POINTWISE = {
    "tensor_ir_relu": [
        Fused(lambda g: g.relu(nhwc(g, [2, 16, 4, 8]), relu_lower_clip_slope=0.1)),
        Fused(lambda g: g.relu(nhwc(g, [2, 16, 4, 8]), relu_upper_clip=0.5)),
        Fused(lambda g: g.relu(nhwc(g, [2, 16, 4, 8]), relu_lower_clip=-0.5)),
    ],
    "tensor_ir_relu_with_product": [Fused(lambda g: g.relu(product(g), relu_upper_clip=0.5))],
    "tensor_ir_unproven": [
        Fused(lambda g: total(g, g.tensor([1, 3, 5]), [1, 3, 1], [12, 4, 1])),
        Fused(lambda g: total(g, g.tensor([3, 5]), [3, 1], [4, 1])),
        Fused(lambda g: total(g, nhwc(g, IMAGE), [2, 1, 3, 3], [36, 1, 12, 4])),
    ],
    "pointwise_rank_2": [
        Fused(lambda g: g.tanh(g.tensor([4, 8]))),
        Fused(lambda g: g.tanh(g.add(g.tensor([40, 64]), g.tensor([1, 64])))),
    ],
    "pointwise_grid": [
        Fused(lambda g: g.tanh(g.tensor([65536, 1, 8]))),
        Fused(lambda g: g.tanh(g.tensor([1, 1, 32 << 16]))),
    ],
    "pointwise_strided_rows": [
        Fused(lambda g: g.tanh(g.tensor(FULL, [64, 16, 2])).set_stride([32, 8, 1])),
        Fused(lambda g: g.sub(g.tensor(FULL), g.tensor(FULL, [8, 0, 1]))),
        Fused(lambda g: g.sub(g.tensor(FULL), g.tensor(FULL, [32, 1, 4]))),
    ],
    "pointwise_vector_over_batch": [
        Fused(lambda g: g.sub(g.tensor(FULL), g.tensor([1, 1, 8]))),
        Fused(lambda g: g.sub(g.tensor([3, 40, 72]), g.tensor([1, 40, 1]))),
    ],
    "pointwise_two_shapes": [
        Fused(lambda g: (g.tanh(g.tensor([1, 4, 8])), g.tanh(g.tensor([1, 40, 72])))),
        Fused(lambda g: stored_and_widened(g, g.tanh(g.tensor([1, 4, 8])))),
    ],
    "pointwise_unpacked": [
        Fused(lambda g: g.sub(g.tensor(FULL), g.tensor(COLUMN, [1, 2, 1]))),
        Fused(lambda g: g.sub(g.tensor(FULL), g.tensor([2, 1, 8], [16, 8, 1]))),
        Fused(lambda g: g.sub(nhwc(g, IMAGE), g.tensor([1, 8, 1, 1], [16, 2, 1, 1]))),
        Fused(lambda g: g.neg(g.tensor([8, 3, 3, 3], [1, 72, 24, 8])).set_stride([27, 1, 9, 3])),
        Fused(lambda g: total(g, g.tensor([4, 8]), [4, 1], [2, 1])),
    ],
    "pointwise_column": [
        Fused(lambda g: masked(g, g.tensor(FULL))),
        Fused(lambda g: g.relu_backward(g.tensor(FULL), g.tensor(COLUMN))),
        Fused(lambda g: g.relu_backward(0.5, g.tensor(FULL))),
        Fused(lambda g: g.max(g.tensor(FULL), g.sub(g.tensor([1, 4, 8]), g.tensor([1, 4, 1])))),
    ],
    "pointwise_batch_index": [Fused(lambda g: indexed(g, g.tensor(FULL), 0))],
    "reduction_of_half_a_plane": [
        Fused(lambda g: total(g, nhwc(g, [2, 8, 2, 3, 4]), [2, 1, 2, 3, 1], [6, 1, 3, 1, 1]))
    ],
}

MATMUL = {
    "matmul_overrides": [Fused(lambda g: overridden(g, "m"))],
    "matmul_selecting_prologue": [
        Fused(lambda g: overridden(g, "k")),
        Fused(lambda g: as_factor(g, masked(g, g.tensor(FULL), FULL))),
    ],
    "matmul_widened_tail": [
        Fused(lambda g: widened(g, g.tensor([1, 1, 33]), g.tensor([1, 33, 8], None, INT8))),
        Fused(
            lambda g: widened(g, g.tensor([1, 1, 1], None, fe.DataType.FP8_E5M2), g.tensor([1, 1, 7])), data_type=FLOAT
        ),
    ],
    "matmul_vector_prologue": [Fused(gated, beside=("matmul_vector_mask",))],
    "matmul_vector_mask": [Fused(gated, beside=("matmul_vector_prologue",))],
    "matmul_strided": [
        Fused(lambda g: g.add(product(g), g.tensor([1, 1, 8], [16, 16, 2]))),
        Fused(lambda g: g.sub(product(g), g.tensor(COLUMN, [32, 8, 1]))),
        Fused(lambda g: g.tanh(product(g)).set_stride([64, 16, 2]), is_dangerous=True),
        Fused(lambda g: g.neg(g.matmul(g.tensor(FULL, [64, 16, 2]), g.tensor([2, 8, 8]))), is_dangerous=True),
        Fused(lambda g: as_factor(g, masked(g, g.tensor(FULL, [64, 16, 2]), FULL)), is_dangerous=True),
    ],
    "matmul_column_major_operand": [Fused(lambda g: total(g, residual(g), [1, 8, 1], [8, 1, 1]))],
    "matmul_idle_reduction": [Fused(lambda g: total(g, product(g), FULL, [32, 8, 1]))],
    "matmul_index": [Fused(lambda g: indexed(g, product(g), 0)), Fused(lambda g: indexed(g, product(g), 1))],
    "matmul_unpacked_sums": [Fused(lambda g: total(g, product(g), COLUMN, [8, 1, 1]))],
    "matmul_unpacked_operand": [
        Fused(lambda g: g.sub(product(g), g.tensor(COLUMN, [16, 1, 1]))),
        Fused(lambda g: g.sub(product(g), g.tensor([2, 1, 8], [16, 8, 1]))),
    ],
    "matmul_column": [
        Fused(lambda g: masked(g, product(g))),
        Fused(lambda g: g.relu_backward(product(g), g.tensor(COLUMN))),
    ],
    "cublaslt_narrow_tensor": [
        Fused(lambda g: g.matmul(g.tensor([2, 24, 40], None, FLOAT), g.tensor([2, 40, 48], None, FLOAT))),
    ],
    "cublaslt_relu": [
        Fused(lambda g: g.relu(product(g), relu_upper_clip=0.5)),
        Fused(lambda g: g.relu(g.add(product(g), g.tensor([1, 1, 8])), relu_lower_clip_slope=0.5)),
        Fused(lambda g: g.relu(product(g), relu_lower_clip=0.5)),
    ],
    "cublaslt_scalar": [
        Fused(lambda g: g.matmul_fp8(*fp8_factors(g), 0.5, 0.25, 2.0), data_type=FP8),
        Fused(lambda g: g.mul(g.mul(g.matmul(*fp8_factors(g)), 0.5), 0.25)),
        Fused(lambda g: g.mul(product(g), 0.5)),
    ],
    "moe_int32_gather": [Fused(gathered, compiles=False)],
    "fp8_into_bfloat16": [Fused(lambda g: g.matmul(*fp8_factors(g)), data_type=BFLOAT16)],
    "split_k": [Fused(product)],
}

CONVOLUTION = {
    "convolution_filter_order": [Fused(lambda g: convolution(g, [3, 24, 1, 192]))],
    "convolution_huge_filter": [
        Fused(
            lambda g: g.conv_fprop(nhwc(g, [1, 1 << 16, 1, 1]), nhwc(g, [1 << 15, 1 << 16, 1, 1])),
            is_dangerous=True,
            compiles=False,
        ),
    ],
    "convolution_into_int32": [
        Fused(
            lambda g: g.conv_fprop(nhwc(g, [4, 32, 6, 6]), nhwc(g, [32, 32, 3, 3])).set_data_type(INT32),
            data_type=INT8,
            compute_type=INT32,
        ),
    ],
    "convolution_partial_operand": [
        Fused(lambda g: g.mul(convolution(g), nhwc(g, [2, 8, 1, 1]))),
        Fused(lambda g: g.add(convolution(g), nhwc(g, [1, 8, 3, 3]))),
        Fused(lambda g: g.add(wgrad(g, nhwc(g, IMAGE)), nhwc(g, [1, 8, 1, 1]))),
    ],
    "convolution_unpacked_operand": [
        Fused(lambda g: g.mul(convolution(g), g.tensor([1, 8, 1, 1], [16, 2, 1, 1]))),
        Fused(lambda g: total(g, convolution(g), [2, 1, 3, 3], [18, 1, 6, 2])),
    ],
    "convolution_input_order": [
        Fused(lambda g: g.tanh(g.conv_fprop(g.tensor([2, 8, 4, 8]), nhwc(g, [8, 8, 3, 3])))),
        Fused(
            lambda g: g.conv_fprop(
                g.add(nhwc(g, [2, 8, 4, 8]), g.tensor([2, 8, 4, 8])).set_data_type(HALF), nhwc(g, [8, 8, 1, 1])
            )
        ),
        Fused(lambda g: g.tanh(g.conv_fprop(nhwc(g, [2, 8, 4, 8]), g.tensor([8, 8, 3, 3])))),
    ],
    "convolution_output_order": [
        Fused(lambda g: g.tanh(convolution(g)).set_stride([72, 1, 8, 24]), beside=EPILOGUE_LAYOUTS),
    ],
    "convolution_input_gaps": [
        Fused(lambda g: g.tanh(g.conv_fprop(g.tensor(IMAGE, [81, 1, 27, 9]), nhwc(g, [8, 8, 3, 3])))),
        Fused(lambda g: g.tanh(g.conv_fprop(g.tensor(IMAGE, [108, 1, 36, 12]), nhwc(g, [8, 8, 1, 1])))),
        Fused(
            lambda g: g.conv_wgrad(nhwc(g, [3, 32, 3, 8]), g.tensor([3, 8, 3, 8], [256, 32, 8, 1])).set_dim(
                [32, 8, 1, 1]
            )
        ),
    ],
    "convolution_batch_stride": [
        Fused(
            lambda g: g.conv_fprop(
                g.relu(g.tensor([1, 16, 3, 3], [1, 1, 48, 16])).set_data_type(HALF), nhwc(g, [16, 8, 1, 1])
            )
        ),
    ],
    "convolution_gradient_copies": [
        Fused(
            lambda g: (
                g.conv_wgrad(g.tensor([2, 24, 3, 2]), g.tensor([2, 16, 5, 4]))
                .set_dim([24, 16, 3, 3])
                .set_data_type(FLOAT)
            )
        ),
    ],
    "convolution_uneven_pixels": [
        Fused(lambda g: wgrad(g, g.tensor(IMAGE, CROPPED)).set_data_type(FLOAT)),
        Fused(lambda g: convolution(g).set_stride(CROPPED)),
    ],
    "convolution_uneven_epilogue": [
        Fused(lambda g: g.add(convolution(g), g.tensor(IMAGE, CROPPED))),
        Fused(lambda g: g.add(g.conv_fprop(nhwc(g, [3, 16, 1, 1]), nhwc(g, [32, 16, 1, 1])), g.tensor([3, 32, 1, 1]))),
    ],
    "convolution_epilogue_gaps": [
        Fused(lambda g: g.relu(convolution(g)).set_stride(GAPPED)),
        Fused(lambda g: g.sub(convolution(g), g.tensor(IMAGE, GAPPED))),
    ],
    "convolution_column": [
        Fused(lambda g: g.relu_backward(convolution(g), nhwc(g, [2, 1, 3, 3]))),
        Fused(lambda g: masked(g, convolution(g), [2, 1, 3, 3], [9, 1, 3, 1])),
    ],
    "convolution_summed_channels": [
        Fused(
            lambda g: total(
                g,
                g.exp(g.mul(g.conv_dgrad(nhwc(g, IMAGE), nhwc(g, [8, 3, 1, 1])).set_dim([2, 3, 3, 3]), 0.1)),
                [2, 1, 3, 3],
                [9, 1, 3, 1],
            )
        ),
    ],
    "convolution_channel_index": [Fused(lambda g: indexed(g, convolution(g), 1))],
    "convolution_filter_index": [Fused(lambda g: indexed(g, wgrad(g, nhwc(g, IMAGE)), 3))],
    "convolution_group_index": [
        Fused(lambda g: indexed(g, g.conv_fprop(nhwc(g, [4, 32, 5, 5]), nhwc(g, [32, 16, 3, 3])), 0)),
        Fused(
            lambda g: indexed(g, g.conv_fprop(nhwc(g, [2, 32, 5, 5]), nhwc(g, [32, 16, 3, 3])), 1),
            beside=("convolution_channel_index",),
        ),
    ],
    "convolution_few_filters": [
        Fused(lambda g: g.mul(g.min(wgrad(g, nhwc(g, [2, 4, 3, 3])), 0.5), g.tensor([1, 1, 1, 1]))),
    ],
    "convolution_stored_mask": [
        Fused(lambda g: g.binary_select(convolution(g), nhwc(g, IMAGE), nhwc(g, IMAGE, BOOLEAN))),
    ],
    "convolution_forward_input": [
        Fused(lambda g: g.tanh_backward(nhwc(g, IMAGE), convolution(g))),
    ],
}

POOLING = {
    "pooling_bfloat16": [
        Fused(lambda g: pooled(g, nhwc(g, IMAGE)), data_type=BFLOAT16),
        Fused(lambda g: pooled(g, g.tensor([2, 16, 9, 9])).set_stride([1024, 64, 8, 1]), data_type=BFLOAT16),
    ],
    "pooling_prologue": [Fused(lambda g: pooled(g, g.neg(nhwc(g, IMAGE))))],
    "pooling_reduction": [Fused(lambda g: total(g, pooled(g, nhwc(g, [1, 4, 4, 3])), [1, 1, 3, 2], [6, 1, 2, 1]))],
    "pooling_unpacked_operand": [
        Fused(lambda g: g.add(pooled(g, nhwc(g, [2, 8, 4, 4])), g.tensor(IMAGE, GAPPED))),
        Fused(lambda g: g.add(pooled(g, nhwc(g, [2, 8, 4, 4])), g.tensor([1, 8, 1, 1], [16, 2, 1, 1]))),
    ],
    "pooling_column": [
        Fused(lambda g: masked(g, pooled(g, nhwc(g, [2, 8, 4, 4])), [2, 1, 3, 3], [9, 1, 3, 1])),
        Fused(lambda g: g.relu_backward(pooled(g, nhwc(g, [2, 8, 4, 4])), nhwc(g, [2, 1, 3, 3]))),
    ],
}

NORM = {
    "norm_slow_axes": [Fused(lambda g: norm_gradient(g, [4, 8, 8], [64, 1, 8]))],
    "norm_backward_mode": [Fused(lambda g: g.tanh_backward(normalised(g), g.tensor([2, 4, 32], None, FLOAT)))],
    "norm_second_operand": [
        Fused(lambda g: squared(g, normalised(g))),
        Fused(lambda g: g.add(g.tensor([2, 4, 32], None, FLOAT), normalised(g))),
    ],
    "norm_broadcast_residual": [Fused(lambda g: g.relu(g.add(by_image(g), nhwc(g, [1, 8, 3, 3]))))],
    "norm_fused_gradient": [
        Fused(lambda g: g.relu(norm_gradient(g, [2, 4, 32], None, FLOAT))),
        Fused(lambda g: norm_gradient(g, [2, 4, 32], summed=True)),
    ],
    "batchnorm_gradient_type": [Fused(lambda g: batchnorm_gradient(g).set_data_type(FLOAT))],
    "instancenorm_gradient": [
        Fused(lambda g: instancenorm_gradient(g, (4, 32, 8, 8))),
        Fused(lambda g: instancenorm_gradient(g, (16, 32, 64, 64), row_major)),
        Fused(lambda g: instancenorm_gradient(g, (3, 24, 5, 7)), data_type=FLOAT),
    ],
    "bn_finalize_channels": [Fused(lambda g: finalized(g, 1 << 32), compiles=False)],
}

ATTENTION = {
    "attention_value_per_batch": [
        Attention(Case(bias="b", statistics=("stats",))),
        Attention(Case(modifier="per batch", s_q=200)),
    ],
    "attention_value_per_head": [
        Attention(Case(s_q=1, modifier="per batch and head")),
        Attention(Case(s_q=1, bias="bh", statistics=("stats",))),
    ],
    "attention_bias_over_queries": [Attention(BACKWARD.but(bias="bk", s_kv=77))],
    "attention_without_scale": [
        Attention(Case(modifier="per head", scale=None)),
        Attention(Case(modifier="soft cap", scale=None)),
    ],
    "attention_ragged_stats": [
        Attention(RAGGED.but(s_q=1, s_kv=200, h_q=8, h_k=2, h_v=2, ragged_stats=True, statistics=("stats",))),
    ],
    "attention_partial_key_tile": [Attention(BACKWARD.but(s_kv=77))],
    "attention_low_scores": [Attention(BACKWARD.but(s_kv=320))],
    "attention_packed_workspace": [
        Attention(RAGGED.but(backward=True, packed_workspace=True, d_qk=40, d_v=72, s_q=200, s_kv=150)),
        Attention(RAGGED.but(backward=True, packed_workspace=True, d_qk=8, d_v=8, h_k=2, h_v=2, s_q=200, seed=1)),
    ],
    "attention_packed_workspace_on_ampere": [Attention(RAGGED.but(backward=True, packed_workspace=True))],
    "attention_narrow_bias": [Fused(lambda g: g.sdpa(*heads(g, 3), bias=heads(g, 1, FP8)[0])[0], compiles=False)],
    "attention_narrow_gradient": [
        Fused(lambda g: [y.set_data_type(INT4) for y in attention_gradients(g)], compiles=False),
    ],
    "attention_reads_unpacked_stats": [Fused(lambda g: attention_gradients(g, HEADS_FASTEST), compiles=False)],
    "attention_writes_unpacked_stats": [
        Fused(lambda g: with_stats(*g.sdpa(*heads(g, 3), attn_scale=0.1, generate_stats=True))),
    ],
    "attention_max_and_sum": [
        Attention(Case(statistics=("logit_max",))),
        Attention(Case(statistics=("stats", "logit_max", "score_sum_exp"))),
    ],
    "attention_negative_scale": [
        Fused(lambda g: g.sdpa(*heads(g, 3), attn_scale=-0.1, diagonal_band_right_bound=0)[0], compiles=False),
        Fused(lambda g: g.sdpa(*heads(g, 3), attn_scale=-0.1)[0], compiles=False),
    ],
    "attention_dropout_mask": [Attention(BACKWARD.but(dropout="mask"))],
    "attention_sink_with_dropout": [Attention(BACKWARD.but(dropout="random", sink=True))],
    "attention_partial_dbias": [
        Attention(BACKWARD.but(bias="hq", dbias=True)),
        Attention(BACKWARD.but(bias="bk", dbias=True)),
    ],
    "attention_fp8_features": [
        Attention(FP8_FORWARD.but(alibi=True, right=0)),
        Attention(FP8_FORWARD.but(sink=True)),
        Attention(FP8_FORWARD.but(modifier="per head")),
        Attention(FP8_BACKWARD.but(bias="qk")),
    ],
    "attention_fp8_sink_gradient": [Attention(FP8_BACKWARD.but(sink=True))],
    "attention_fp8_last_queries": [Attention(FP8_BACKWARD.but(s_q=72)), Attention(FP8_BACKWARD.but(s_q=131))],
    "attention_fp8_groups": [Attention(FP8_BACKWARD.but(h_k=1))],
    "attention_ragged_sink": [Attention(RAGGED.but(backward=True, sink=True))],
    "attention_ragged_sink_gradient": [Attention(RAGGED.but(backward=True, sink=True))],
    "attention_block_mask": [Attention(Case(block_mask=True))],
    "attention_one_query_on_blackwell": [Attention(Case(s_q=1))],
    "attention_left_bound": [Attention(Case(s_kv=1025, left=9))],
    "attention_in_9_10": [Attention(Case())],
    "attention_fp8_in_9_10": [Attention(FP8_FORWARD)],
}

REPRODUCERS = GENERAL | POINTWISE | MATMUL | CONVOLUTION | POOLING | NORM | ATTENTION
