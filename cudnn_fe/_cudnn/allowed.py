"""The allow-list: what cuDNN may fuse with a core. Our own kernels take all else, unless a user asks for one fusion."""

from __future__ import annotations

from cudnn_fe._backend.data_types import REALS
from cudnn_fe._backend.enums import DataType, PointwiseMode

TAKE_AN_EPILOGUE = frozenset({"MATMUL", "CONV_FPROP", "CONV_DGRAD", "BATCHNORM"})
PROLOGUES = frozenset({PointwiseMode.IDENTITY, PointwiseMode.MUL, PointwiseMode.SUB})
_ACTIVATIONS = ("RELU", "GELU", "GELU_APPROX_TANH", "SWISH", "SIGMOID", "TANH")
EPILOGUES = PROLOGUES | {PointwiseMode.ADD, *(PointwiseMode[f"{x}_FWD"] for x in _ACTIVATIONS)}
LONGEST_EPILOGUE = 6
RESULT_TYPES = REALS | {DataType.FP8_E4M3, DataType.FP8_E5M2, DataType.INT8, DataType.UINT8}
