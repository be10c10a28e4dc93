"""The ports and options of attention."""

from cudnn_fe._backend.enums import DataType
from cudnn_fe._backend.errors import ArgumentTypeError
from cudnn_fe._graph.attributes import Attributes, Input, Option, Output
from cudnn_fe._graph.registry import add_method, operation
from cudnn_fe._graph.tensor import Tensor_attributes
from cudnn_fe._ops.attention.enums import AttentionImplementation, DiagonalAlignment
from cudnn_fe._ops.attention.modifier import Modifier
from cudnn_fe._ops.attention.nodes import BackwardNode, ForwardNode, SoftmaxNode

cdef object FLOAT = DataType.FLOAT


def _amax():
    return Output(data_type=FLOAT, when=lambda a: a.mma_core_mode not in (None, DataType.HALF))


def _statistic(**options):
    return Output(data_type=FLOAT, returned=False, **options)


class Operands(Attributes):
    Q = Input()
    K = Input()
    V = Input()


class Masks(Attributes):
    """What forward and backward must agree on."""

    Attn_scale = Input(optional=True, data_type=FLOAT)
    Bias = Input(optional=True)
    SEQ_LEN_Q = Input(optional=True, data_type=DataType.INT32)
    SEQ_LEN_KV = Input(optional=True, data_type=DataType.INT32)
    Seed = Input(optional=True, data_type=DataType.INT64)
    Offset = Input(optional=True, data_type=DataType.INT64)
    Dropout_mask = Input(optional=True)
    Dropout_scale = Input(optional=True, data_type=FLOAT)
    padding_mask = Option(bool, default=False)
    causal_mask = Option(bool, default=False)
    causal_mask_bottom_right = Option(bool, default=False)
    diagonal_alignment = Option(DiagonalAlignment, default=DiagonalAlignment.TOP_LEFT)
    left_bound = Option(int, keyword="diagonal_band_left_bound")
    right_bound = Option(int, keyword="diagonal_band_right_bound")
    dropout_probability = Option(float)
    max_total_seq_len_q = Option(int)
    max_total_seq_len_kv = Option(int)

    def set_causal_mask(self, value):
        """Let each query see the keys up to its own position: TOP_LEFT, with a right bound of 0 unless one is set."""
        self.causal_mask = value
        if value:
            self.causal_mask_bottom_right, self.diagonal_alignment = False, DiagonalAlignment.TOP_LEFT
        return self

    def set_causal_mask_bottom_right(self, value):
        """As `set_causal_mask`, but the last query of each sequence is at its last key."""
        self.causal_mask_bottom_right = value
        if value:
            self.causal_mask = False
        return self

    def set_sliding_window_length(self, value):
        """The left bound: how many keys a query sees, up to and including the one on the diagonal."""
        self.left_bound = value
        return self

    def set_dropout(self, first, second=None, third=None):
        """(probability, seed, offset), or (mask, scale), to which backward adds the inverse of the scale."""
        if not isinstance(first, Tensor_attributes):
            self.dropout_probability, self.Seed, self.Offset = first, second, third
            return self
        if third is not None and not isinstance(self, Gradients):
            raise ArgumentTypeError("in forward, dropout is (probability, seed, offset) or (mask, scale)")
        self.Dropout_mask, self.Dropout_scale = first, second
        if isinstance(self, Gradients):
            self.Dropout_scale_inv = third
        return self


class ScoreTerms(Attributes):
    """Of plain forward and 16-bit backward. Validation fills Score_mod_inputs with what the modifiers capture."""

    SINK_TOKEN = Input(optional=True, since=91300)
    Score_mod_inputs = Input(optional=True, many=True)
    alibi_mask = Option(bool, default=False)
    score_mod = Modifier()


class ForwardScales(Operands):
    Descale_Q = Input(optional=True, data_type=FLOAT)
    Descale_K = Input(optional=True, data_type=FLOAT)
    Descale_V = Input(optional=True, data_type=FLOAT)
    Descale_S = Input(optional=True, data_type=FLOAT)
    Scale_S = Input(optional=True, data_type=FLOAT)
    Scale_O = Input(optional=True, data_type=FLOAT)


# Positional inputs come first in a table, and a table lists the fields of the last base first.
@operation("SDPA", ForwardNode)
class SDPA_attributes(ScoreTerms, Masks, ForwardScales):
    """O = softmax(Attn_scale * Q @ K.T, masked) @ V, with dims (batch, heads, length, size).

    There is no implicit scale. Stats, made if generate_stats is set, is the log-sum-exp of each row of scores.
    """

    Page_table_K = Input(optional=True, keyword="paged_attention_k_table", since=90500)
    Page_table_V = Input(optional=True, keyword="paged_attention_v_table", since=90500)
    Block_mask = Input(optional=True, since=91400)
    CU_SEQ_LEN_Q = Input(optional=True, since=92400)
    CU_SEQ_LEN_KV = Input(optional=True, since=92400)
    O = Output()  # no-cython-lint
    Stats = Output(data_type=FLOAT, when=lambda a: a.generate_stats)
    Amax_S = _amax()
    Amax_O = _amax()
    Max = _statistic(keyword="logit_max")
    Sum_exp = _statistic(keyword="score_sum_exp")
    RNG_DUMP = _statistic()
    generate_stats = Option(bool, default=False)
    max_seq_len_kv = Option(int, keyword="paged_attention_max_seq_len_kv")
    implementation = Option(AttentionImplementation, default=AttentionImplementation.AUTO)
    mma_core_mode = Option(DataType)
    unfuse_fma = Option(bool, default=False, since=92200)
    stats_use_log2 = Option(bool, default=False, since=92700)

    def set_is_inference(self, value):
        """The opposite of `set_generate_stats`."""
        self.generate_stats = value
        self.generate_stats = not self.generate_stats
        return self


add_method("sdpa", SDPA_attributes, 3, 2, mma_core_mode=DataType.HALF)
add_method("sdpa_fp8", SDPA_attributes, 9, mma_core_mode=DataType.FP8_E4M3)


class BlockScales(Operands):
    Descale_Q = Input()
    Descale_K = Input()
    Descale_V = Input()


@operation("SDPA_MXFP8", ForwardNode, since=92100)
class SDPA_mxfp8_attributes(Masks, BlockScales):
    """`sdpa` on FP8 data in which each 32 elements share a scale: along the size in Q and K, and the length in V.

    The descales are FP8_E8M0, reordered as F8_128x4. On their last two axes, the one that counts blocks is the fastest
    and is padded to a multiple of 4, and the other to one of 128. It needs sm10x, and takes no bias or dropout.
    """

    SINK_TOKEN = Input(optional=True)
    CU_SEQ_LEN_Q = Input(optional=True, since=92500)
    CU_SEQ_LEN_KV = Input(optional=True, since=92500)
    O = Output()  # no-cython-lint
    Stats = Output(data_type=FLOAT, when=lambda a: a.generate_stats)
    Amax_O = Output(data_type=FLOAT)
    generate_stats = Option(bool, default=False)
    implementation = Option(AttentionImplementation, default=AttentionImplementation.AUTO)
    unfuse_fma = Option(bool, default=False, since=92500)


add_method("sdpa_mxfp8", SDPA_mxfp8_attributes, 6)


class BackwardOperands(Operands):
    O = Input()  # no-cython-lint
    dO = Input()
    Stats = Input()


class Gradients(Masks):
    Dropout_scale_inv = Input(optional=True, data_type=FLOAT)
    dQ = Output()
    dK = Output()
    dV = Output()
    is_deterministic_algorithm = Option(bool, default=False, keyword="deterministic_algorithm")


@operation("SDPA_BACKWARD", BackwardNode)
class SDPA_backward_attributes(ScoreTerms, Gradients, BackwardOperands):
    """The gradients of `sdpa`, whose scale, masks and dropout must be repeated exactly."""

    dBias = Output(returned=False)
    DSINK_TOKEN = _statistic(since=91300)
    RNG_DUMP = _statistic()
    score_mod_bprop = Modifier()


add_method("sdpa_backward", SDPA_backward_attributes, 6)


class BackwardScales(BackwardOperands):
    Descale_Q = Input(data_type=FLOAT)
    Descale_K = Input(data_type=FLOAT)
    Descale_V = Input(data_type=FLOAT)
    Descale_O = Input(data_type=FLOAT)
    Descale_dO = Input(data_type=FLOAT)
    Descale_S = Input(data_type=FLOAT)
    Descale_dP = Input(data_type=FLOAT)
    Scale_S = Input(data_type=FLOAT)
    Scale_dQ = Input(data_type=FLOAT)
    Scale_dK = Input(data_type=FLOAT)
    Scale_dV = Input(data_type=FLOAT)
    Scale_dP = Input(data_type=FLOAT)


@operation("SDPA_FP8_BACKWARD", BackwardNode)
class SDPA_fp8_backward_attributes(Gradients, BackwardScales):
    """The gradients of `sdpa_fp8`. Each amax is the largest magnitude of a result before it is scaled."""

    SINK_TOKEN = Input(optional=True, since=91300)
    Amax_dQ = Output(data_type=FLOAT)
    Amax_dK = Output(data_type=FLOAT)
    Amax_dV = Output(data_type=FLOAT)
    Amax_dP = Output(data_type=FLOAT)
    DSINK_TOKEN = _statistic(since=91300)


add_method("sdpa_fp8_backward", SDPA_fp8_backward_attributes, 18)


class BackwardBlockScales(BackwardOperands):
    Q_T = Input()
    K_T = Input()
    dO_T = Input()
    dO_f16 = Input()
    Descale_Q = Input()
    Descale_K = Input()
    Descale_V = Input()
    Descale_dO = Input()
    Descale_Q_T = Input()
    Descale_K_T = Input()
    Descale_dO_T = Input()


@operation("SDPA_MXFP8_BACKWARD", BackwardNode, since=92100)
class SDPA_mxfp8_backward_attributes(Gradients, BackwardBlockScales):
    """The gradients of `sdpa_mxfp8`, which repeat exactly. O and dO_f16 have 16 bits, and all else is MXFP8.

    Q, K, V and dO have their blocks along the size. Each `_T` has the same values and dims again, with its blocks along
    the length. All descales are row-major, and padded as in forward.
    """

    SINK_TOKEN = Input(optional=True)
    Amax_dQ = Output(data_type=FLOAT)
    Amax_dK = Output(data_type=FLOAT)
    Amax_dV = Output(data_type=FLOAT)
    DSINK_TOKEN = _statistic()


add_method("sdpa_mxfp8_backward", SDPA_mxfp8_backward_attributes, 17)


@operation("SOFTMAX", SoftmaxNode)
class Softmax_attributes(Attributes):
    """S = softmax(P) along the last axis, with SINK as one more logit for each head of a P of rank 4."""

    P = Input()
    SINK = Input(optional=True, since=91300)
    S = Output()
    Stats = _statistic()
    Max = _statistic()
    Sum_exp = _statistic()
