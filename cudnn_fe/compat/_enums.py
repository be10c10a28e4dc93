"""The peer's enums. They keep its numbering, since programs store `int(member)`, and match ours by name."""

from __future__ import annotations

from enum import Enum
from typing import Any

import cudnn_fe as fe

_UNNAMED_KNOBS = 1 << 20  # a knob that the peer has no name for is this plus cuDNN's number


class Spelling(Enum):
    __hash__ = object.__hash__  # Enum's own is written in Python, and every operation looks members up

    def __index__(self) -> int:
        return int(self.value)

    def __int__(self) -> int:
        return int(self.value)


class data_type(Spelling):
    NOT_SET = 0
    FLOAT = 1
    DOUBLE = 2
    HALF = 3
    INT8 = 4
    INT32 = 5
    INT8x4 = 6
    UINT8 = 7
    UINT8x4 = 8
    INT8x32 = 9
    BFLOAT16 = 10
    INT64 = 11
    BOOLEAN = 12
    FP8_E4M3 = 13
    FP8_E5M2 = 14
    FAST_FLOAT_FOR_FP8 = 15
    FP8_E8M0 = 16
    FP4_E2M1 = 17
    INT4 = 18
    BYTE_BOOLEAN = 22
    UINT32 = 23
    FP8_E5M3 = 24


class tensor_reordering(Spelling):
    NONE = 0
    INT8x32 = 1
    F16x16 = 2
    F8_128x4 = 3


class heur_mode(Spelling):
    A = 0
    B = 1
    FALLBACK = 2
    OPENSOURCE = 3


class build_plan_policy(Spelling):
    HEURISTICS_CHOICE = 0
    ALL = 1


class norm_forward_phase(Spelling):
    NOT_SET = 0
    INFERENCE = 1
    TRAINING = 2


class reduction_mode(Spelling):
    NOT_SET = 0
    ADD = 1
    MUL = 2
    MIN = 3
    MAX = 4
    AMAX = 5
    AVG = 6
    NORM1 = 7
    NORM2 = 8
    MUL_NO_ZEROS = 9


class numerical_note(Spelling):
    TENSOR_CORE = 1
    DOWN_CONVERT_INPUTS = 2
    REDUCED_PRECISION_REDUCTION = 3
    FFT = 4
    NONDETERMINISTIC = 5
    WINOGRAD = 6
    WINOGRAD_TILE_4x4 = 7
    WINOGRAD_TILE_6x6 = 8
    WINOGRAD_TILE_13x13 = 9
    STRICT_NAN_PROP = 10
    FULL_PRECISION_MATH = 11


class behavior_note(Spelling):
    RUNTIME_COMPILATION = 1
    REQUIRES_FILTER_INT8x32_REORDER = 2
    REQUIRES_BIAS_INT8x32_REORDER = 3
    SUPPORTS_CUDA_GRAPH_NATIVE_API = 4
    CUBLASLT_DEPENDENCY = 5


class knob_type(Spelling):
    NOT_SET = 0
    SWIZZLE = 1
    TILE_SIZE = 2
    EDGE = 3
    MULTIPLY = 4
    SPLIT_K_BUF = 5
    TILEK = 6
    STAGES = 7
    REDUCTION_MODE = 8
    SPLIT_K_SLC = 9
    IDX_MODE = 10
    SPECFILT = 11
    KERNEL_CFG = 12
    WORKSPACE = 13
    TILE_CGA_M = 14
    TILE_CGA_N = 15
    BLOCK_SIZE = 16
    OCCUPANCY = 17
    ARRAY_SIZE_PER_THREAD = 18
    SPLIT_COLS = 19
    TILE_ROWS = 20
    TILE_COLS = 21
    LOAD_SIZE = 22
    CTA_COUNT = 23
    STREAM_K = 24
    SPLIT_P_SLC = 25
    TILE_M = 26
    TILE_N = 27
    WARP_SPEC_CFG = 28
    SWAP_AB = 29
    INPUT_TMA_ENABLE = 30
    OUTPUT_TMA_ENABLE = 31
    TILE_CGA = 32
    FULL_PRECISION_MATH = 33
    SPLIT_K = 34
    USE_TEX = 35
    KBLOCK = 36
    LDGA = 37
    LDGB = 38
    CHUNK_K = 39
    SPLIT_H = 40
    WINO_TILE = 41
    CTA_SPLIT_K_MODE = 42
    SLICED = 43
    SPLIT_RS = 44
    SINGLEBUFFER = 45
    LDGC = 46
    NUM_C_PER_BLOCK = 47

    @classmethod
    def _missing_(cls, value: object) -> Any:
        if not isinstance(value, int) or value < _UNNAMED_KNOBS:
            return None
        member = object.__new__(cls)
        member._name_, member._value_ = f"KNOB_{value - _UNNAMED_KNOBS}", value
        NATIVE[member] = value - _UNNAMED_KNOBS
        return cls._value2member_map_.setdefault(value, member)


class diagonal_alignment(Spelling):
    TOP_LEFT = 0
    BOTTOM_RIGHT = 1


class attention_implementation(Spelling):
    AUTO = 0
    COMPOSITE = 1
    UNIFIED = 2


class convolution_mode(Spelling):
    CONVOLUTION = 1
    CROSS_CORRELATION = 2


class moe_grouped_matmul_mode(Spelling):
    NONE = 1
    GATHER = 2
    SCATTER = 3


class scalar_type(Spelling):
    RUNTIME_PARAM = 0
    COMPILE_TIME_CONST = 1


class reshape_mode(Spelling):
    VIEW_ONLY = 1
    LOGICAL = 2


class cuda_graph_retention(Spelling):
    PER_GRAPH = 0
    NONE = 1


_NATIVE_KINDS: dict[type[Spelling], type[Enum]] = {
    data_type: fe.DataType,
    tensor_reordering: fe.TensorReordering,
    heur_mode: fe.HeurMode,
    build_plan_policy: fe.BuildPlanPolicy,
    norm_forward_phase: fe.NormFwdPhase,
    reduction_mode: fe.ReductionMode,
    numerical_note: fe.NumericalNote,
    behavior_note: fe.BehaviorNote,
    knob_type: fe.KnobType,
    diagonal_alignment: fe.DiagonalAlignment,
    attention_implementation: fe.AttentionImplementation,
    convolution_mode: fe.ConvolutionMode,
    moe_grouped_matmul_mode: fe.MoeGroupedMatmulMode,
    reshape_mode: fe.ReshapeMode,
}
NATIVE: dict[Spelling, Any] = {
    member: getattr(_NATIVE_KINDS.get(kind), member.name, None) for kind in Spelling.__subclasses__() for member in kind
}
# The native API knows these knobs only by cuDNN's numbers.
NATIVE |= {knob_type.INPUT_TMA_ENABLE: 44, knob_type.OUTPUT_TMA_ENABLE: 45, knob_type.FULL_PRECISION_MATH: 46}
_SPELLED = {ours: member for member, ours in NATIVE.items()}


def native(member: object, kind: type[Spelling]) -> Any:
    """Our member for one of the peer's, or None if we have none."""
    if not isinstance(member, kind):
        raise TypeError(f"a member of {kind.__name__} is needed, not {type(member).__name__} {member!r:.60}")
    return NATIVE[member]


def spelled(member: Any) -> Any:
    """The peer's member for one of ours."""
    return _SPELLED.get(member) or knob_type(_UNNAMED_KNOBS + getattr(member, "value", member))
