# Written by tools/stubs.py.
from enum import Enum

UNSET: int
BACKEND_TYPES: dict[type, int]

class DataType(Enum):
    NOT_SET = -1
    FLOAT = 0
    DOUBLE = 1
    HALF = 2
    INT8 = 3
    INT32 = 4
    INT8x4 = 5
    UINT8 = 6
    UINT8x4 = 7
    INT8x32 = 8
    BFLOAT16 = 9
    INT64 = 10
    BOOLEAN = 11
    FP8_E4M3 = 12
    FP8_E5M2 = 13
    FAST_FLOAT_FOR_FP8 = 14
    FP8_E8M0 = 15
    FP4_E2M1 = 16
    INT4 = 17
    BYTE_BOOLEAN = 22
    UINT32 = 19
    FP8_E5M3 = 23

class TensorReordering(Enum):
    NONE = 0
    INT8x32 = 1
    F16x16 = 2
    F8_128x4 = 3

class PointwiseMode(Enum):
    NOT_SET = -1
    ADD = 0
    MUL = 1
    MIN = 2
    MAX = 3
    SQRT = 4
    ADD_SQUARE = 5
    DIV = 6
    MOD = 7
    POW = 8
    SUB = 9
    ABS = 10
    CEIL = 11
    COS = 12
    EXP = 13
    FLOOR = 14
    LOG = 15
    NEG = 16
    RSQRT = 17
    SIN = 18
    TAN = 19
    ERF = 20
    IDENTITY = 21
    RECIPROCAL = 22
    ATAN2 = 23
    RELU_FWD = 100
    TANH_FWD = 101
    SIGMOID_FWD = 102
    ELU_FWD = 103
    GELU_FWD = 104
    SOFTPLUS_FWD = 105
    SWISH_FWD = 106
    GELU_APPROX_TANH_FWD = 107
    RELU_BWD = 200
    TANH_BWD = 201
    SIGMOID_BWD = 202
    ELU_BWD = 203
    GELU_BWD = 204
    SOFTPLUS_BWD = 205
    SWISH_BWD = 206
    GELU_APPROX_TANH_BWD = 207
    CMP_EQ = 300
    CMP_NEQ = 301
    CMP_GT = 302
    CMP_GE = 303
    CMP_LT = 304
    CMP_LE = 305
    LOGICAL_AND = 400
    LOGICAL_OR = 401
    LOGICAL_NOT = 402
    GEN_INDEX = 501
    BINARY_SELECT = 601

class ReductionMode(Enum):
    NOT_SET = -1
    ADD = 0
    MUL = 1
    MIN = 2
    MAX = 3
    AMAX = 4
    AVG = 5
    NORM1 = 6
    NORM2 = 7
    MUL_NO_ZEROS = 8

class ConvolutionMode(Enum):
    CONVOLUTION = 0
    CROSS_CORRELATION = 1

class ResampleMode(Enum):
    NOT_SET = -1
    NEAREST = 0
    BILINEAR = 1
    AVGPOOL_INCLUDE_PADDING = 2
    MAXPOOL = 3
    AVGPOOL_EXCLUDE_PADDING = 4

class PaddingMode(Enum):
    NOT_SET = -1
    ZERO_PAD = 0
    NEG_INF_PAD = 1
    EDGE_VAL_PAD = 2

class NormFwdPhase(Enum):
    NOT_SET = -1
    INFERENCE = 0
    TRAINING = 1

class RngDistribution(Enum):
    NOT_SET = -1
    BERNOULLI = 0
    UNIFORM = 1
    NORMAL = 2

class MoeGroupedMatmulMode(Enum):
    NOT_SET = -1
    NONE = 0
    GATHER = 1
    SCATTER = 2

class ReshapeMode(Enum):
    VIEW_ONLY = 0
    LOGICAL = 1

class HeurMode(Enum):
    B = 1
    FALLBACK = 2
    A = 3

class NumericalNote(Enum):
    TENSOR_CORE = 0
    DOWN_CONVERT_INPUTS = 1
    REDUCED_PRECISION_REDUCTION = 2
    FFT = 3
    NONDETERMINISTIC = 4
    WINOGRAD = 5
    WINOGRAD_TILE_4x4 = 6
    WINOGRAD_TILE_6x6 = 7
    WINOGRAD_TILE_13x13 = 8
    STRICT_NAN_PROP = 9
    FULL_PRECISION_MATH = 10

class BehaviorNote(Enum):
    RUNTIME_COMPILATION = 0
    REQUIRES_FILTER_INT8x32_REORDER = 1
    REQUIRES_BIAS_INT8x32_REORDER = 2
    SUPPORTS_CUDA_GRAPH_NATIVE_API = 3
    CUBLASLT_DEPENDENCY = 4

class KnobType(Enum):
    SPLIT_K = 0
    SWIZZLE = 1
    TILE_SIZE = 2
    USE_TEX = 3
    EDGE = 4
    KBLOCK = 5
    LDGA = 6
    LDGB = 7
    CHUNK_K = 8
    SPLIT_H = 9
    WINO_TILE = 10
    MULTIPLY = 11
    SPLIT_K_BUF = 12
    TILEK = 13
    STAGES = 14
    REDUCTION_MODE = 15
    CTA_SPLIT_K_MODE = 16
    SPLIT_K_SLC = 17
    IDX_MODE = 18
    SLICED = 19
    SPLIT_RS = 20
    SINGLEBUFFER = 21
    LDGC = 22
    SPECFILT = 23
    KERNEL_CFG = 24
    WORKSPACE = 25
    TILE_CGA = 26
    TILE_CGA_M = 27
    TILE_CGA_N = 28
    BLOCK_SIZE = 29
    OCCUPANCY = 30
    ARRAY_SIZE_PER_THREAD = 31
    NUM_C_PER_BLOCK = 32
    SPLIT_COLS = 33
    TILE_ROWS = 34
    TILE_COLS = 35
    LOAD_SIZE = 36
    CTA_COUNT = 37
    STREAM_K = 38
    SPLIT_P_SLC = 39
    TILE_M = 40
    TILE_N = 41
    WARP_SPEC_CFG = 42
    SWAP_AB = 43
