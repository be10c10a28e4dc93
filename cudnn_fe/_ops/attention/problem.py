"""An attention node as the rules and the expansions see it: its sizes, its target, and ports that cuDNN can take."""

from __future__ import annotations

from types import SimpleNamespace

from cudnn_fe._backend.library import version_text
from cudnn_fe._graph.attributes import Field, Output, Port, given_fields, operation_of
from cudnn_fe._graph.registry import OPERATIONS
from cudnn_fe._graph.tensor import Tensor_attributes, at_rank, view_of
from cudnn_fe._ops.attention.enums import AttentionImplementation, DiagonalAlignment
from cudnn_fe._ops.attention.primitives import UnifiedAttributes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from cudnn_fe._graph.expansion import Target

OPERANDS = ("Q", "K", "V", "O", "dO", "dQ", "dK", "dV", "Q_T", "K_T", "dO_T", "dO_f16")
STATISTICS = ("Stats", "Max", "Sum_exp")
SCORE_SHAPED = ("Bias", "dBias", "Dropout_mask", "RNG_DUMP")
ALL, FORWARD, BACKWARD = "f16 f8 b16 b8", "f16 f8", "b16 b8"  # forms: forward or backward, in 16 or 8 bits
# What the unified operation takes from cuDNN 9.21 on.
NEWER_PORTS = (
    *("CU_SEQ_LEN_Q", "CU_SEQ_LEN_KV", "SINK_TOKEN", "Amax_S", "Amax_O"),
    *("Descale_Q", "Descale_K", "Descale_V", "Descale_S", "Scale_S", "Scale_O"),
)
NEWER_OPTIONS = ("unfuse_fma", "stats_use_log2")
# What it takes too, but AUTO leaves to the pattern.
SCORE_FIELDS = (
    "Bias",
    "Seed",
    "Offset",
    "RNG_DUMP",
    "Max",
    "Sum_exp",
    "alibi_mask",
    "dropout_probability",
    "score_mod",
)

_TAGS = ("SDPA", "SDPA_BACKWARD", "SDPA_FP8_BACKWARD", "SDPA_MXFP8", "SDPA_MXFP8_BACKWARD")
_DEFAULTS = {field.name: field.default for tag in _TAGS for field in OPERATIONS[tag].fields}
_UNIFIED_PORTS = {field.name: field.since for field in operation_of(UnifiedAttributes).fields}
_UNIFIED_PORTS |= dict.fromkeys(("left_bound", "right_bound"), 92100)
_COMPOSITE_OPTIONS = ("alibi_mask", "left_bound", "right_bound", "dropout_probability", "score_mod")
# What attention may have, if its plan is to run on other shapes.
_OVERRIDABLE_PORTS = {"Q", "K", "V", "O", "Stats", "Attn_scale", "Page_table_K", "Page_table_V"}
_OVERRIDABLE_PORTS |= {"SEQ_LEN_Q", "SEQ_LEN_KV", "CU_SEQ_LEN_Q", "CU_SEQ_LEN_KV"}
# Where a vector's one axis goes. Otherwise axes are added in front, as in broadcasting.
_VECTOR_AXES = dict.fromkeys(("SEQ_LEN_Q", "SEQ_LEN_KV", "CU_SEQ_LEN_Q", "CU_SEQ_LEN_KV", "offsets"), 0)
_VECTOR_AXES |= {"SINK_TOKEN": 1, "DSINK_TOKEN": 1}


def _is_unwanted(field: Field, value: Any) -> bool:
    return isinstance(field, Output) and field.name in STATISTICS and value.is_virtual


class Problem(SimpleNamespace):
    """Has each field of each attention class by name, with its default if this node lacks it."""

    Attn_scale: Any
    Bias: Any
    Score_mod_inputs: Any

    def __init__(self, node: Any, target: Target) -> None:
        given = [(field, x) for field, x in given_fields(node.attributes) if not _is_unwanted(field, x)]
        vars(self).update(_DEFAULTS)
        vars(self).update({field.name: value for field, value in given})
        self.sm, self.version, self.dynamic_shapes = target.sm, target.cudnn_version, target.dynamic_shapes
        self.view, self.workarounds = node.view, target.workarounds
        self.b, self.h_q, self.s_q, self.d_qk = self.Q.dim
        self.s_kv, self.d_v = self.max_seq_len_kv or self.K.dim[2], self.V.dim[3]
        self.is_backward, self.is_fp8 = self.dO is not None, self.Descale_Q is not None
        self.is_block_scaled = self.is_fp8 and self.Scale_S is None
        self.form = ("b" if self.is_backward else "f") + ("8" if self.is_fp8 else "16")
        self.is_bottom_right = self.diagonal_alignment is DiagonalAlignment.BOTTOM_RIGHT
        self.has_band = self.left_bound is not None or self.right_bound is not None
        self.has_dropout = bool(self.dropout_probability or self.Dropout_mask)
        self.ports = [field.name for field, _ in given if isinstance(field, Port) and not field.many]
        self.ragged = [port for port in self.ports if getattr(self, port).get_ragged_offset() is not None]
        self._offsets: dict[Tensor_attributes, Tensor_attributes] = {}
        self._seen: set[Tensor_attributes] = set()
        for port in self.ports:
            setattr(self, port, self._at_rank_4(port, getattr(self, port)))
        self.Score_mod_inputs = [at_rank(tensor, 4) for tensor in self.Score_mod_inputs or ()]
        if "attention_value_per_batch" in self.workarounds:
            self.Bias, *self.Score_mod_inputs = (x and self._by_query(x) for x in (self.Bias, *self.Score_mod_inputs))
        needs_scale = self.is_fp8 or self.dBias or self.score_mod
        if "attention_without_scale" in self.workarounds and needs_scale and self.Attn_scale is None:
            self.Attn_scale = Tensor_attributes(1.0)

    def _at_rank_4(self, port: str, tensor: Tensor_attributes) -> Tensor_attributes:
        """cuDNN tells an operand's role by its uid, so a tensor that serves twice is also given a view."""
        offsets = tensor.get_ragged_offset()
        if offsets is not None and len(offsets.dim) == 1:
            offsets = self._offsets.setdefault(offsets, self._at_rank_4("offsets", offsets))
        if len(tensor.dim) == 1 and port in _VECTOR_AXES:
            axis, (size,), (step,) = _VECTOR_AXES[port], tensor.dim, tensor.stride
            return view_of(tensor, ((1,) * axis + (size, 1, 1, 1))[:4], ((size * step,) * axis + (step, 1, 1, 1))[:4])
        if len(tensor.dim) < 4:
            return at_rank(tensor, 4)
        if offsets is not tensor.get_ragged_offset() or tensor in self._seen:
            view: Tensor_attributes = self.view(tensor, tensor.dim, tensor.stride, offsets)
            return view
        self._seen.add(tensor)
        return tensor

    def _by_query(self, x: Tensor_attributes) -> Tensor_attributes:
        """But for the lengths, cuDNN misreads a value for each batch unless it repeats for each query."""
        if 1 in (x.dim[0], self.s_q) or x.dim[2:] != (1, 1) or x is self.SEQ_LEN_Q or x is self.SEQ_LEN_KV:
            return x
        return view_of(x, (*x.dim[:2], self.s_q, 1), (*x.stride[:2], 0, 1))

    def beyond_unified(self) -> str | None:
        """The first thing that the unified operation cannot do."""
        for name in (*self.ports, *_COMPOSITE_OPTIONS):
            if getattr(self, name) is not _DEFAULTS[name] and _UNIFIED_PORTS.get(name, 1 << 30) > self.version:
                since = _UNIFIED_PORTS.get(name)
                return f"{name} before cuDNN {version_text(since)}" if since else name
        if self.is_bottom_right and not (self.has_band and self.padding_mask):
            return "BOTTOM_RIGHT without a bound and lengths"
        if self.Q.data_type.name not in ("HALF", "BFLOAT16") and not self.is_fp8:
            return f"{self.Q.data_type.name} data"
        if self.dropout_probability and self.Stats and self.version < 92800:
            return "dropout with Stats before cuDNN 9.28"
        if self.compute_data_type.name != "FLOAT":
            return f"{self.compute_data_type.name} compute"
        return "cuDNN before 9.13.1" if self.version < 91301 else None

    def only_unified(self) -> str | None:
        """The first thing that nothing but the unified operation can do."""
        given = [name for name in ("CU_SEQ_LEN_Q", "CU_SEQ_LEN_KV", *NEWER_OPTIONS) if getattr(self, name)]
        return given[0] if given else self.multiplied()

    def multiplied(self) -> str | None:
        ports = [port for port in self.ragged if getattr(self, port).get_ragged_offset_multiplier() != 1]
        return f"the ragged_offset_multiplier of {ports[0]}" if ports else None

    @property
    def takes_overrides(self) -> bool:
        """Whether the unified operation can be built to run on smaller batches and lengths too.

        Its kernels keep the strides and the bounds that they were built for, so lengths must mask the keys, and a
        longer O must be ragged. Before 9.23, cuDNN cannot tell the workspace that other shapes need.
        """
        if not self.dynamic_shapes or self.version < 92300 or not _OVERRIDABLE_PORTS.issuperset(self.ports):
            return False
        is_bounded = bool(self.padding_mask) and (self.s_q == 1 or "O" in self.ragged)
        is_plain = not any(getattr(self, name) for name in SCORE_FIELDS) and not self.loses_stats
        return is_bounded and is_plain and self.beyond_unified() is None

    @property
    def is_unified(self) -> bool:
        """AUTO leaves all but the plainest to the pattern, which every cuDNN runs, unless something else decides."""
        if self.implementation is AttentionImplementation.AUTO:
            is_plain = not (self.has_band or self.SINK_TOKEN or self.is_fp8)
            is_plain &= not any(getattr(self, x) for x in SCORE_FIELDS)
            is_preferred = (is_plain or self.is_block_scaled or bool(self.Block_mask)) and not self.dynamic_shapes
            return bool(self.only_unified()) or self.takes_overrides or (is_preferred and self.beyond_unified() is None)
        return self.implementation is AttentionImplementation.UNIFIED

    @property
    def loses_stats(self) -> bool:
        """With one query, cuDNN packs the heads of a group into rows, and then misplaces ragged statistics."""
        is_grouped = self.K.dim[1] < self.h_q or self.V.dim[1] < self.h_q
        is_ragged = not {*STATISTICS}.isdisjoint(self.ragged)
        is_affected = not self.is_backward and is_ragged and is_grouped and self.s_q == 1
        return is_affected and "attention_ragged_stats" in self.workarounds
