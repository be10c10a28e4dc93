"""One module for each family of operations. Importing one registers its operations and their graph methods."""

from cudnn_fe._backend.enums import (
    ConvolutionMode,
    MoeGroupedMatmulMode,
    NormFwdPhase,
    PaddingMode,
    PointwiseMode,
    ReductionMode,
    ResampleMode,
    ReshapeMode,
    RngDistribution,
)
from cudnn_fe._ops import arrays as arrays
from cudnn_fe._ops.block_scale import Block_scale_dequantize_attributes, Block_scale_quantize_attributes
from cudnn_fe._ops.convolution import Conv_dgrad_attributes, Conv_fprop_attributes, Conv_wgrad_attributes
from cudnn_fe._ops.indexing import (
    Arange_attributes,
    Argmax_attributes,
    Cumsum_attributes,
    Embedding_attributes,
    Gather_attributes,
    Index_copy_attributes,
    Pad_attributes,
    Scatter_attributes,
)
from cudnn_fe._ops.matmul import (
    Matmul_attributes,
    Matmul_fp8_attributes,
    Moe_grouped_matmul_attributes,
    Moe_grouped_matmul_backward_attributes,
)
from cudnn_fe._ops.norm import (
    AdaLayernorm_attributes,
    AdaLayernorm_backward_attributes,
    Batchnorm_attributes,
    Batchnorm_backward_attributes,
    Batchnorm_inference_attributes,
    BN_finalize_attributes,
    DBN_weight_attributes,
    Genstats_attributes,
    Instancenorm_attributes,
    Instancenorm_backward_attributes,
    Layernorm_attributes,
    Layernorm_backward_attributes,
    Rmsnorm_attributes,
    Rmsnorm_backward_attributes,
)
from cudnn_fe._ops.pointwise import Pointwise_attributes
from cudnn_fe._ops.reduction import Reduction_attributes, Resample_attributes
from cudnn_fe._ops.rng import Rng_attributes
from cudnn_fe._ops.rope import Rope_attributes, Rope_backward_attributes
from cudnn_fe._ops.shape import (
    Concatenate_attributes,
    Reshape_attributes,
    Slice_attributes,
    Transpose_attributes,
)

__all__ = [
    "AdaLayernorm_attributes",
    "AdaLayernorm_backward_attributes",
    "Arange_attributes",
    "Argmax_attributes",
    "BN_finalize_attributes",
    "Batchnorm_attributes",
    "Batchnorm_backward_attributes",
    "Batchnorm_inference_attributes",
    "Block_scale_dequantize_attributes",
    "Block_scale_quantize_attributes",
    "Concatenate_attributes",
    "Conv_dgrad_attributes",
    "Conv_fprop_attributes",
    "Conv_wgrad_attributes",
    "ConvolutionMode",
    "Cumsum_attributes",
    "DBN_weight_attributes",
    "Embedding_attributes",
    "Gather_attributes",
    "Genstats_attributes",
    "Index_copy_attributes",
    "Instancenorm_attributes",
    "Instancenorm_backward_attributes",
    "Layernorm_attributes",
    "Layernorm_backward_attributes",
    "Matmul_attributes",
    "Matmul_fp8_attributes",
    "MoeGroupedMatmulMode",
    "Moe_grouped_matmul_attributes",
    "Moe_grouped_matmul_backward_attributes",
    "NormFwdPhase",
    "Pad_attributes",
    "PaddingMode",
    "PointwiseMode",
    "Pointwise_attributes",
    "ReductionMode",
    "Reduction_attributes",
    "ResampleMode",
    "Resample_attributes",
    "ReshapeMode",
    "Reshape_attributes",
    "Rmsnorm_attributes",
    "Rmsnorm_backward_attributes",
    "RngDistribution",
    "Rng_attributes",
    "Rope_attributes",
    "Rope_backward_attributes",
    "Scatter_attributes",
    "Slice_attributes",
    "Transpose_attributes",
]
