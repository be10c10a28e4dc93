"""One module for each family of operations. Importing one registers its operations and their graph methods."""

from cudnn_fe._backend.enums import (
    ConvolutionMode,
    MoeGroupedMatmulMode,
    NormFwdPhase,
    PaddingMode,
    PointwiseMode,
    ReductionMode,
    ResampleMode,
    RngDistribution,
)
from cudnn_fe._ops.convolution import Conv_fprop_attributes
from cudnn_fe._ops.matmul import Matmul_attributes, Matmul_fp8_attributes, Moe_grouped_matmul_attributes
from cudnn_fe._ops.norm import Layernorm_attributes, Rmsnorm_attributes
from cudnn_fe._ops.pointwise import Pointwise_attributes
from cudnn_fe._ops.reduction import Reduction_attributes, Resample_attributes
from cudnn_fe._ops.rng import Rng_attributes
from cudnn_fe._ops.shape import Concatenate_attributes, Reshape_attributes, Slice_attributes

__all__ = [
    "Concatenate_attributes",
    "Conv_fprop_attributes",
    "ConvolutionMode",
    "Layernorm_attributes",
    "Matmul_attributes",
    "Matmul_fp8_attributes",
    "MoeGroupedMatmulMode",
    "Moe_grouped_matmul_attributes",
    "NormFwdPhase",
    "PaddingMode",
    "PointwiseMode",
    "Pointwise_attributes",
    "ReductionMode",
    "Reduction_attributes",
    "ResampleMode",
    "Resample_attributes",
    "Reshape_attributes",
    "Rmsnorm_attributes",
    "RngDistribution",
    "Rng_attributes",
    "Slice_attributes",
]
