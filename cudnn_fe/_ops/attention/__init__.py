"""Attention: `declarations` has the field tables, `nodes` the inference, `rules` what is refused, and `forward`,
`backward` and `steps` the patterns that cuDNN recognises."""

from cudnn_fe._ops.attention.declarations import (
    SDPA_attributes,
    SDPA_backward_attributes,
    SDPA_fp8_backward_attributes,
    SDPA_mxfp8_attributes,
    SDPA_mxfp8_backward_attributes,
    Softmax_attributes,
)
from cudnn_fe._ops.attention.enums import AttentionImplementation, DiagonalAlignment
from cudnn_fe._ops.attention.primitives import PagedCacheLoad_attributes

SDPA_fp8_attributes = SDPA_attributes

__all__ = [
    "AttentionImplementation",
    "DiagonalAlignment",
    "PagedCacheLoad_attributes",
    "SDPA_attributes",
    "SDPA_backward_attributes",
    "SDPA_fp8_attributes",
    "SDPA_fp8_backward_attributes",
    "SDPA_mxfp8_attributes",
    "SDPA_mxfp8_backward_attributes",
    "Softmax_attributes",
]
