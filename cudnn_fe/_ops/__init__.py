"""One module for each family of operations. Importing one registers its operations and their graph methods."""

from cudnn_fe._backend.enums import (
    ConvolutionMode,
    NormFwdPhase,
    PaddingMode,
    PointwiseMode,
    ReductionMode,
    ResampleMode,
)
from cudnn_fe._ops.convolution import Conv_fprop_attributes
from cudnn_fe._ops.matmul import Matmul_attributes
from cudnn_fe._ops.norm import Layernorm_attributes, Rmsnorm_attributes
from cudnn_fe._ops.pointwise import Pointwise_attributes
from cudnn_fe._ops.reduction import Reduction_attributes, Resample_attributes

__all__ = [
    "Conv_fprop_attributes",
    "ConvolutionMode",
    "Layernorm_attributes",
    "Matmul_attributes",
    "NormFwdPhase",
    "PaddingMode",
    "PointwiseMode",
    "Pointwise_attributes",
    "ReductionMode",
    "Reduction_attributes",
    "ResampleMode",
    "Resample_attributes",
    "Rmsnorm_attributes",
]
