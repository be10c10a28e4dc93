"""Validation and inference. The rules and the expansions are imported when a graph is first lowered."""

from __future__ import annotations

from cudnn_fe._backend.enums import DataType, KnobType
from cudnn_fe._graph.layout import axis_order, packed, row_major
from cudnn_fe._graph.node import Node
from cudnn_fe._ops.attention.enums import DiagonalAlignment
from cudnn_fe._ops.attention.primitives import TracingNode

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from cudnn_fe._graph.layout import Shape
    from cudnn_fe._graph.lowering import Target
    from cudnn_fe._graph.tensor import Tensor_attributes

ONE = (1, 1, 1, 1)
TOKEN_MAJOR = [3, 1, 2, 0]
INTEGERS = (DataType.INT32, DataType.INT64)
FP8 = (DataType.FP8_E4M3, DataType.FP8_E5M2)
FORWARD_SCALES = ("Descale_Q", "Descale_K", "Descale_V", "Descale_S", "Scale_S", "Scale_O")
# For the ports that need no more than this: their types, and their dims in terms of the scores' dims.
SMALL_PORTS: dict[str, tuple[tuple[DataType, ...], Any]] = {
    "SEQ_LEN_Q": ((DataType.INT32,), lambda full: (full[0], 1, 1, 1)),
    "SEQ_LEN_KV": ((DataType.INT32,), lambda full: (full[0], 1, 1, 1)),
    "Seed": (INTEGERS, lambda full: ONE),
    "Offset": (INTEGERS, lambda full: ONE),
    "SINK_TOKEN": ((DataType.FLOAT,), lambda full: (1, full[1], 1, 1)),
    "Block_mask": ((DataType.UINT8,), lambda full: (*full[:2], -(-full[2] // 128), -(-full[3] // 1024))),
}


def key_length(a: Any) -> int:
    """The most keys that a sequence can have. With paged caches, whichever setting or tensor states it first."""
    k_table, v_table = getattr(a, "Page_table_K", None), getattr(a, "Page_table_V", None)
    if k_table is None or v_table is None:
        return int((a.K if k_table is None else a.V).dim[2])
    if getattr(a, "max_seq_len_kv", None) is not None:
        return int(a.max_seq_len_kv)
    for tensor in (getattr(a, "Bias", None), getattr(a, "RNG_DUMP", None)):
        if tensor is not None and len(tensor.dim) == 4 and tensor.dim[3] > 1:
            return int(tensor.dim[3])
    pairs = ((k_table, a.K), (v_table, a.V))
    return min((int(table.dim[2] * pages.dim[2]) for table, pages in pairs if len(table.dim) == 4), default=1)


class AttentionNode(TracingNode):
    """What forward and backward check alike."""

    __slots__ = ()

    def check_support(self, target: Target) -> int:
        from cudnn_fe._ops.attention.rules import objection

        if (reason := objection(self, target)) is not None:
            self.refuse(reason)
        return 0

    def check_operands(self, a: Any, key_port: str | None, value_port: str | None) -> Shape:
        """Check all that forms the scores, and return their dims. The ports are those that give K's and V's batch."""
        q, k, v = a.Q.dim, a.K.dim, a.V.dim
        if not len(q) == len(k) == len(v) == 4:
            for port in "QKV":
                self.expect_rank(port, 4, 4)
        self.expect_same("K", 3, "Q", 3)
        for port in (key_port or "K", value_port or "V"):
            self.expect_rank(port, 4, 4)
            self.expect_same(port, 0, "Q", 0)
        if not key_port and not value_port:
            self.expect_same("V", 2, "K", 2)
        if q[1] % k[1] or q[1] % v[1]:
            self.fail(f"Q has {q[1]} heads, which must be a multiple of K's {k[1]} and of V's {v[1]}")
        full = (q[0], q[1], q[2], key_length(a))
        for field, value in a._given():
            name = field.name
            if name in SMALL_PORTS:
                self.check_small(name, value, SMALL_PORTS[name][1](full), SMALL_PORTS[name][0])
            elif "cale" in name:
                self.check_small(name, value, ONE, (DataType.FLOAT,) if "scale_" in name.lower()[:8] else ())
            elif name in ("Bias", "Dropout_mask", "Score_mod_inputs"):
                for tensor in value if field.many else (value,):
                    self.check_broadcasts(name, tensor, full)
            elif name.startswith("max_") and value < 1:
                self.fail(f"{name} is {value}; the least is 1")
        self.check_masks(a)
        return full

    def check_small(self, port: str, tensor: Tensor_attributes, dim: Shape, types: tuple[DataType, ...]) -> None:
        """A vector may stand for a tensor that has only one axis longer than 1."""
        if tensor.dim != dim and (tensor.dim != ONE[: len(tensor.dim)] or dim != ONE):
            if len(tensor.dim) != 1 or sorted(dim) != [1, 1, 1, tensor.dim[0]]:
                self.expect_dim(port, dim)
        if types and tensor.data_type not in types:
            self.fail(f"{port} is {tensor.get_data_type().name}, but must be {' or '.join(x.name for x in types)}")

    def check_broadcasts(self, port: str, tensor: Tensor_attributes, full: Shape) -> None:
        sizes = zip(reversed(tensor.dim), reversed(full), strict=False)
        if len(tensor.dim) > 4 or any(size not in (1, wanted) for size, wanted in sizes):
            self.fail(f"{port} has dims {list(tensor.dim)}, which do not broadcast to the scores' {list(full)}")

    def check_masks(self, a: Any) -> None:
        if a.causal_mask or a.causal_mask_bottom_right:  # shorthands, so that equal masks have equal keys
            if a.causal_mask_bottom_right:
                if a.causal_mask:
                    self.fail("causal_mask and causal_mask_bottom_right are both set; choose one")
                a.diagonal_alignment = DiagonalAlignment.BOTTOM_RIGHT
            a.right_bound, a.causal_mask, a.causal_mask_bottom_right = a.right_bound or 0, None, None
        for name, least in (("left_bound", 1), ("right_bound", 0)):
            if (bound := getattr(a, name)) is not None and not least <= bound < 1 << 31:
                self.fail(f"{name} is {bound}, but must be at least {least} and fit in 32 bits")
        if a.SEQ_LEN_Q is None or a.SEQ_LEN_KV is None:
            if a.padding_mask:
                self.fail("padding_mask needs both SEQ_LEN_Q and SEQ_LEN_KV")
        if (a.SEQ_LEN_Q or a.SEQ_LEN_KV) and not a.padding_mask and not getattr(a, "score_mod", None):
            self.fail("sequence lengths mask nothing by themselves; set padding_mask too")
        if a.dropout_probability is not None:
            if not 0 <= a.dropout_probability < 1:
                self.fail(f"dropout_probability is {a.dropout_probability}, but must be at least 0 and below 1")
            if a.Seed is None or a.Offset is None or a.Dropout_mask is not None:
                self.fail("dropout by probability needs Seed and Offset, and excludes Dropout_mask")
        elif a.Seed or a.Offset:
            self.fail("Seed and Offset need a dropout_probability; see set_dropout")
        if (a.Dropout_mask is None) != (a.Dropout_scale is None):
            self.fail("Dropout_mask and Dropout_scale go together; see set_dropout")

    def infer_like(self, port: str, dim: Shape, model: Tensor_attributes) -> None:
        """By default a result has its model's type and order of axes, and is token-major if ragged."""
        tensor: Any = self.port(port)
        self.expect_dim(port, dim)
        self.default_type(port, model.data_type)
        if not tensor.stride:
            order = [3, *(axis for axis in axis_order(model.dim, model.stride) if axis != 3)]
            self.default_stride(port, packed(dim, TOKEN_MAJOR if tensor.get_ragged_offset() else order))

    def infer_plain(self, dim: Shape, *ports: str) -> None:
        for port in ports:
            if (tensor := self.port(port)) is not None:
                self.expect_dim(port, dim)
                self.default_stride(port, packed(dim, TOKEN_MAJOR) if tensor.get_ragged_offset() else row_major(dim))

    def infer_dump(self, a: Any, full: Shape) -> None:
        if self.port("RNG_DUMP") is not None:
            if not a.dropout_probability:
                self.fail("RNG_DUMP needs a dropout_probability above 0")
            self.infer_plain(full, "RNG_DUMP")

    def check_offsets(self, batch: int, *ports: str) -> None:
        for port in ports:
            if (tensor := self.port(port)) is not None and (offsets := tensor.get_ragged_offset()) is not None:
                if offsets.dim not in ((batch + 1,), (batch + 1, 1, 1, 1)) or offsets.data_type not in INTEGERS:
                    self.fail(f"the ragged offset of {port} is {offsets!r}, not {batch + 1} INT32 or INT64 values")


class ForwardNode(AttentionNode):
    __slots__ = ()

    def infer(self) -> int:
        a: Any = self.attributes
        k_table, v_table = a.Page_table_K and "Page_table_K", a.Page_table_V and "Page_table_V"
        full = self.check_operands(a, k_table, v_table)
        if k_table or v_table:
            self.check_pages(a, full)
        elif a.max_seq_len_kv is not None:
            self.fail("max_seq_len_kv is only for paged caches")
        is_fp8 = a.mma_core_mode in FP8
        for port in FORWARD_SCALES:
            if (self.port(port) is None) == is_fp8:
                self.fail(f"{port} is not set" if is_fp8 else f"{port} belongs to sdpa_fp8")
        self.infer_like("O", (*full[:3], a.V.dim[3]), a.Q)
        self.infer_plain((*full[:3], 1), "Stats", "Max", "Sum_exp")
        self.infer_plain(ONE, "Amax_S", "Amax_O")
        self.infer_dump(a, full)
        self.check_offsets(full[0], "Q", "K", "V", "O", "Stats", "Max", "Sum_exp", "Page_table_K", "Page_table_V")
        return 0

    def check_pages(self, a: Any, full: Shape) -> None:
        if a.SEQ_LEN_Q is None or a.SEQ_LEN_KV is None:
            self.fail("paged caches need SEQ_LEN_Q and SEQ_LEN_KV, and padding_mask")
        if a.max_seq_len_kv not in (None, full[3]):
            self.fail(f"max_seq_len_kv is {a.max_seq_len_kv}, but the cache that is not paged has {full[3]} keys")
        for port, table, pages in (("Page_table_K", a.Page_table_K, a.K), ("Page_table_V", a.Page_table_V, a.V)):
            if table is not None:
                self.check_small(port, table, (full[0], 1, table.dim[2], 1), (DataType.INT32,))
                if table.dim[2] * pages.dim[2] < full[3] and table.get_ragged_offset() is None:
                    self.fail(f"{port} lists {table.dim[2]} pages of {pages.dim[2]}, too few for {full[3]} keys")

    def expand(self, graph: Any, target: Target) -> int:
        from cudnn_fe._ops.attention.forward import expand

        expand(self, graph, target)
        return 0


class BackwardNode(AttentionNode):
    __slots__ = ()

    def infer(self) -> int:
        a: Any = self.attributes
        full = self.check_operands(a, None, None)
        for port, size in (("O", a.V.dim[3]), ("dO", a.V.dim[3]), ("Stats", 1)):
            self.expect_dim(port, (*full[:3], size))
        if (a.Dropout_mask is None) != (a.Dropout_scale_inv is None):
            self.fail("Dropout_mask and Dropout_scale_inv go together; see set_dropout")
        for port, model in (("dQ", a.Q), ("dK", a.K), ("dV", a.V)):
            self.infer_like(port, model.dim, model)
        if (dbias := self.port("dBias")) is not None:
            if a.Bias is None:
                self.fail("dBias needs Bias")
            self.default_type("dBias", a.Bias.data_type)
            self.infer_plain(dbias.dim or a.Bias.dim, "dBias")
            self.check_broadcasts("dBias", dbias, full)
        if self.port("DSINK_TOKEN") is not None:
            if a.SINK_TOKEN is None:
                self.fail("DSINK_TOKEN needs SINK_TOKEN")
            self.infer_plain(a.SINK_TOKEN.dim, "DSINK_TOKEN")
        self.infer_plain(ONE, "Amax_dQ", "Amax_dK", "Amax_dV", "Amax_dP")
        self.infer_dump(a, full)
        self.check_offsets(full[0], "Q", "K", "V", "O", "dO", "Stats", "dQ", "dK", "dV")
        return 0

    def expand(self, graph: Any, target: Target) -> int:
        from cudnn_fe._ops.attention.backward import expand

        expand(self, graph, target)
        return 0

    def pinned_engine(self, target: Target) -> tuple[int, dict[KnobType, int]] | None:
        """On sm10x the heuristics do not offer the deterministic kernel, which FP8 always takes."""
        a: Any = self.attributes
        is_wanted, since = (True, 91900) if self.port("Scale_dP") else (a.is_deterministic_algorithm, 91800)
        if not is_wanted or target.sm // 10 != 10 or target.cudnn_version < since:
            return None
        engine = 5 if target.sm <= 103 else 17
        if target.cudnn_version < 92300:
            return engine, {KnobType.KERNEL_CFG: 31, KnobType.STAGES: 2}
        knobs = {"TILE_M": 3, "TILE_N": 2, "KERNEL_CFG": 2, "STREAM_K": 0, "TILE_CGA_M": 0}
        return engine, {KnobType[x]: y for x, y in knobs.items()} | {KnobType.STAGES: 3 if a.Q.dim[3] == 256 else 2}


class SoftmaxNode(Node):
    __slots__ = ()

    def infer(self) -> int:
        a: Any = self.attributes
        self.expect_rank("P", 4, 4)
        self.expect_dim("SINK", (1, a.P.dim[1], 1, 1))
        row = (*a.P.dim[:3], 1)
        for port, dim in (("S", a.P.dim), ("Stats", row), ("Max", row), ("Sum_exp", row)):
            self.expect_dim(port, dim)
            self.default_stride(port, row_major(dim))
        return 0

    def expand(self, graph: Any, target: Target) -> int:
        from cudnn_fe._ops.attention.steps import softmax

        a: Any = self.attributes
        softmax(graph, a.P, (*a.P.dim[:3], 1), a.SINK, a.Stats, a.Max, a.Sum_exp, out=a.S)
        return 0
