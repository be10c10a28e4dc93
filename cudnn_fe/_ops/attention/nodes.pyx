"""Validation and inference. The rules and the expansions are imported when a graph is first lowered."""

from cudnn_fe._backend.enums import DataType, KnobType, TensorReordering
from cudnn_fe._graph.layout import strides_agree
from cudnn_fe._graph.registry import Subgraph
from cudnn_fe._ops.attention.enums import DiagonalAlignment

cimport cython
from libc.stdint cimport INT32_MAX, int64_t

from cudnn_fe._graph.builder cimport Builder
from cudnn_fe._graph.node cimport Node
from cudnn_fe._graph.tensor cimport Tensor_attributes, view_of

cdef tuple ONE = (1, 1, 1, 1)
cdef tuple ROW_MAJOR = (3, 2, 1, 0), TOKEN_MAJOR = (3, 1, 2, 0)
cdef tuple FLOAT = (DataType.FLOAT,), INT32 = (DataType.INT32,), INTEGERS = (DataType.INT32, DataType.INT64)
cdef tuple FP8 = (DataType.FP8_E4M3, DataType.FP8_E5M2)
cdef tuple FORWARD_SCALES = ("Descale_Q", "Descale_K", "Descale_V", "Descale_S", "Scale_S", "Scale_O")
# The ports of one element, with the types that they may have; none means any.
cdef dict SCALARS = {
    **dict.fromkeys(("Attn_scale", "Dropout_scale", "Dropout_scale_inv"), ()),
    **dict.fromkeys(("Seed", "Offset"), INTEGERS),
    **dict.fromkeys(FORWARD_SCALES + ("Descale_O", "Descale_dO", "Descale_dP"), FLOAT),
    **dict.fromkeys(("Scale_dQ", "Scale_dK", "Scale_dV", "Scale_dP"), FLOAT),
}
cdef dict LEAST = {
    "left_bound": 1, "right_bound": 0, "max_seq_len_kv": 1, "max_total_seq_len_q": 1, "max_total_seq_len_kv": 1,
}


cdef tuple packed(tuple dim, fastest_first):
    cdef list stride = [1] * len(dim)
    step = 1
    for axis in fastest_first:
        stride[axis] = step
        step *= dim[axis]
    return tuple(stride)


cdef object key_length(dict values):
    """The most keys that a sequence can have. With paged caches, whichever setting or tensor states it first."""
    cdef Tensor_attributes tensor, k = values["K"], v = values["V"]
    cdef Tensor_attributes k_table = values.get("Page_table_K"), v_table = values.get("Page_table_V")
    if k_table is None or v_table is None:
        return (k if k_table is None else v).dim[2]
    if "max_seq_len_kv" in values:
        return values["max_seq_len_kv"]
    for tensor in (values.get("Bias"), values.get("RNG_DUMP")):
        if tensor is not None and tensor.dim and tensor.dim[-1] > 1:
            return tensor.dim[-1]
    return min(k_table.dim[2] * k.dim[2], v_table.dim[2] * v.dim[2])


cdef class AttentionNode(Node):
    """What forward and backward check alike."""

    cdef int resolve(self, list used) except -1:
        """Score modifiers are traced before the inputs are read, since what they capture is among those."""
        cdef dict values = self.declared.values
        cdef Builder inner
        if callable(values.get("score_mod")) or callable(values.get("score_mod_bprop")):
            from cudnn_fe._ops.attention.tracing import trace

            self.attributes = self.declared
            self.check_ranks()
            inner = Subgraph()
            inner.definition.context.parent = self.context
            # Meanwhile, operators on the tensors that a modifier captures add to its graph too.
            outer, self.context.graph = self.context.graph, inner.definition.context.graph
            try:
                trace(self, inner, (*self.port("Q").dim[:3], key_length(values)))
            finally:
                self.context.graph = outer
                inner.definition.forget(0)
        return Node.resolve(self, used)

    cpdef int check_support(self, target) except -1:
        from cudnn_fe._ops.attention.rules import objection

        reason = objection(self, target)
        if reason is not None:
            self.refuse(reason)

    @staticmethod
    def view(Tensor_attributes tensor not None, tuple dim, tuple stride, Tensor_attributes offsets):
        """A tensor's memory under other dims, strides and ragged offsets."""
        cdef Tensor_attributes result = view_of(tensor, dim, stride)
        result.ragged_offset = offsets
        return result

    cdef int check_ranks(self) except -1:
        for port in ("Q", "K", "V"):
            if self.port(port) is None:
                self.fail(f"{port} is not set")
            self.expect_rank(port, 4, 4)
        self.expect_rank("Page_table_K", 4, 4)
        self.expect_rank("Page_table_V", 4, 4)

    cdef tuple check_inputs(self):
        """Check all that forms the scores, and return their dims."""
        cdef dict values = self.attributes.values
        cdef bint pages_k = "Page_table_K" in values, pages_v = "Page_table_V" in values
        self.check_ranks()
        cdef tuple q = self.port("Q").dim
        k_heads, v_heads = self.port("K").dim[1], self.port("V").dim[1]
        self.expect_same("K", 3, "Q", 3)
        self.expect_same("Page_table_K" if pages_k else "K", 0, "Q", 0)
        self.expect_same("Page_table_V" if pages_v else "V", 0, "Q", 0)
        if not pages_k and not pages_v:
            self.expect_same("V", 2, "K", 2)
        if q[1] % k_heads or q[1] % v_heads:
            self.fail(f"Q has {q[1]} heads, which must be a multiple of K's {k_heads} and of V's {v_heads}")
        cdef tuple full = (q[0], q[1], q[2], key_length(values))
        for name, value in values.items():
            if type(value) is Tensor_attributes:
                self.check_port(name, value, full)
            elif name in LEAST and not LEAST[name] <= value <= INT32_MAX:
                self.fail(f"{name} is {value}, but must be at least {LEAST[name]} and fit in 32 bits")
        for tensor in values.get("Score_mod_inputs", ()):
            if "score_mod" not in values and "score_mod_bprop" not in values:
                self.fail("Score_mod_inputs is filled in from the score modifiers; leave it unset")
            self.check_broadcasts("a tensor that a score modifier captures", tensor, full)
        self.check_masks(values)
        self.check_dropout(values)
        return full

    cdef int check_port(self, str port, Tensor_attributes tensor, tuple full) except -1:
        cdef Tensor_attributes offsets = tensor.ragged_offset
        if offsets is not None:
            if offsets.dim not in ((full[0] + 1,), (full[0] + 1, 1, 1, 1)) or offsets.data_type not in INTEGERS:
                self.fail(f"the ragged offset of {port} is {offsets!r}, not {full[0] + 1} INT32 or INT64 values")
        if len(port) == 1:
            return 0
        if port.startswith("Descale") and self.is_block_scaled():
            self.check_block_scales(port, tensor)
        elif port in SCALARS:
            self.check_small(port, tensor, ONE, SCALARS[port])
        elif port in ("SEQ_LEN_Q", "SEQ_LEN_KV"):
            self.check_small(port, tensor, (full[0], 1, 1, 1), INT32)
        elif port in ("CU_SEQ_LEN_Q", "CU_SEQ_LEN_KV"):
            self.check_small(port, tensor, (full[0] + 1, 1, 1, 1), INTEGERS)
        elif port in ("Bias", "Dropout_mask"):
            self.check_broadcasts(port, tensor, full)
        elif port == "SINK_TOKEN":
            self.check_small(port, tensor, (1, full[1], 1, 1), FLOAT)
        elif port == "Block_mask":
            tiles = (full[0], full[1], (full[2] + 127) // 128, (full[3] + 1023) // 1024)
            self.check_small(port, tensor, tiles, (DataType.UINT8,))

    cdef bint is_block_scaled(self) except -1:
        return "MXFP8" in self.operation.tag

    cdef int check_block_scales(self, str port, Tensor_attributes scales) except -1:
        """One for each 32 elements along the size or the length, padded to tiles of 128 by 4."""
        scaled, is_forward_v = port.removeprefix("Descale_"), port == "Descale_V" and self.port("dO") is None
        self.expect_rank(scaled, 4, 4)
        if self.port(scaled).data_type not in FP8:
            self.fail(f"{scaled} is {self.port(scaled).data_type.name}, but must be FP8_E4M3 or FP8_E5M2")
        cdef list dim = list(self.port(scaled).dim)
        blocked, other = (2, 3) if is_forward_v or port.endswith("_T") else (3, 2)
        dim[blocked], dim[other] = (dim[blocked] + 127) // 128 * 4, (dim[other] + 127) // 128 * 128
        self.expect_dim(port, tuple(dim))
        if scales.data_type is not DataType.FP8_E8M0 or scales.reordering is not TensorReordering.F8_128x4:
            self.fail(f"{port} must be FP8_E8M0, and have the reordering F8_128x4")
        stride = packed(scales.dim, (2, 3, 1, 0) if is_forward_v else ROW_MAJOR)
        if not strides_agree(scales.dim, scales.stride, stride):
            self.fail(f"{port} has strides {list(scales.stride)}, where {list(stride)} are needed")

    cdef int check_small(self, str port, Tensor_attributes tensor, tuple dim, tuple types) except -1:
        """A vector may stand for a tensor with one value for each sequence or head, and any rank for a scalar."""
        cdef tuple given = tensor.dim
        if given != dim and not (dim == ONE and given == ONE[:len(given)]):
            if len(given) != 1 or dim not in ((given[0], 1, 1, 1), (1, given[0], 1, 1)):
                self.expect_dim(port, dim)
        if types and tensor.data_type not in types:
            self.fail(f"{port} is {tensor.data_type.name}, but must be {' or '.join([x.name for x in types])}")

    cdef int check_broadcasts(self, str what, Tensor_attributes tensor, tuple full) except -1:
        if len(tensor.dim) > 4 or any([size not in (1, most) for size, most in zip(tensor.dim[::-1], full[::-1])]):
            self.fail(f"{what} has dims {list(tensor.dim)}, which do not broadcast to the scores' {list(full)}")

    cdef int check_masks(self, dict values) except -1:
        """The causal flags are replaced by what they stand for, so that equal masks have equal keys."""
        cdef bint is_causal = values.pop("causal_mask", False)
        if values.pop("causal_mask_bottom_right", False):
            if is_causal:
                self.fail("causal_mask and causal_mask_bottom_right are both set; choose one")
            is_causal, values["diagonal_alignment"] = True, DiagonalAlignment.BOTTOM_RIGHT
        if is_causal:
            values.setdefault("right_bound", 0)
        cdef int lengths = 0
        for plain, cumulative in (("SEQ_LEN_Q", "CU_SEQ_LEN_Q"), ("SEQ_LEN_KV", "CU_SEQ_LEN_KV")):
            if plain in values and cumulative in values:
                self.fail(f"{plain} and {cumulative} are both set; choose one")
            lengths += plain in values or cumulative in values
        if "padding_mask" in values and lengths < 2:
            self.fail("padding_mask needs both SEQ_LEN_Q and SEQ_LEN_KV")
        if lengths and "padding_mask" not in values and "score_mod" not in values:
            self.fail("sequence lengths mask nothing by themselves; set padding_mask too")

    cdef int check_dropout(self, dict values) except -1:
        probability = values.get("dropout_probability")
        cdef int seeds = ("Seed" in values) + ("Offset" in values)
        if probability is None:
            if seeds:
                self.fail("Seed and Offset need a dropout_probability; see set_dropout")
        elif not 0 <= probability < 1:
            self.fail(f"dropout_probability is {probability}, but must be at least 0 and below 1")
        elif seeds < 2 or "Dropout_mask" in values:
            self.fail("dropout by probability needs Seed and Offset, and excludes Dropout_mask")
        if ("Dropout_mask" in values) != ("Dropout_scale" in values):
            self.fail("Dropout_mask and Dropout_scale go together; see set_dropout")
        if "RNG_DUMP" in values and not probability:
            self.fail("RNG_DUMP needs a dropout_probability above 0")

    cdef int infer_output(self, str port, tuple dim, Tensor_attributes model=None) except -1:
        """By default a result has its model's type and order of axes, or is row-major; if ragged, token-major."""
        cdef Tensor_attributes tensor = self.port(port)
        if tensor is None:
            return 0
        self.expect_dim(port, dim)
        if model is not None and not self.is_block_scaled():
            self.default_type(port, model.data_type)
            tensor.has_open_type = model.has_open_type and tensor.is_virtual and tensor.declared_type is None
        if not tensor.stride:
            order = TOKEN_MAJOR if tensor.ragged_offset is not None else ROW_MAJOR
            if model is not None and tensor.ragged_offset is None:
                order = [3] + [-axis for _, axis in sorted(zip(model.stride, (0, -1, -2)))]
            tensor.stride = packed((ONE + dim)[-4:], order)[4 - len(dim):]


@cython.final
cdef class ForwardNode(AttentionNode):
    cpdef int infer(self) except -1:
        cdef dict values = self.attributes.values
        cdef tuple full = self.check_inputs()
        cdef bint is_fp8 = values.get("mma_core_mode") in FP8
        if "Page_table_K" in values or "Page_table_V" in values:
            self.check_pages(values, full)
        elif "max_seq_len_kv" in values:
            self.fail("max_seq_len_kv is only for paged caches")
        for port in FORWARD_SCALES:
            if (port in values) != is_fp8 and not self.is_block_scaled():
                self.fail(f"{port} is not set" if is_fp8 else f"{port} belongs to sdpa_fp8")
        self.infer_output("O", (full[0], full[1], full[2], self.port("V").dim[3]), self.port("Q"))
        for port in ("Stats", "Max", "Sum_exp"):
            self.infer_output(port, (full[0], full[1], full[2], 1))
        for port in ("Amax_S", "Amax_O"):
            self.infer_output(port, ONE)
        self.infer_output("RNG_DUMP", full)

    cdef int check_pages(self, dict values, tuple full) except -1:
        cdef Tensor_attributes table
        cdef int64_t page_size
        if ("SEQ_LEN_Q" not in values and "CU_SEQ_LEN_Q" not in values) or "SEQ_LEN_KV" not in values:
            self.fail("paged caches need SEQ_LEN_Q and SEQ_LEN_KV, and padding_mask")
        if values.setdefault("max_seq_len_kv", full[3]) != full[3]:
            self.fail(f"max_seq_len_kv is {values['max_seq_len_kv']}, but the unpaged cache has {full[3]} keys")
        for port, pages in (("Page_table_K", "K"), ("Page_table_V", "V")):
            table, page_size = self.port(port), self.port(pages).dim[2]
            if table is not None:
                self.check_small(port, table, (full[0], 1, table.dim[2], 1), INT32)
                if table.dim[2] * page_size < full[3] and table.ragged_offset is None:
                    self.fail(f"{port} lists {table.dim[2]} pages of {page_size}, too few for {full[3]} keys")

    cpdef int expand(self, graph, target) except -1:
        from cudnn_fe._ops.attention.forward import expand

        expand(self, graph, target)


@cython.final
cdef class BackwardNode(AttentionNode):
    cpdef int infer(self) except -1:
        cdef dict values = self.attributes.values
        cdef tuple full = self.check_inputs()
        for port in ("O", "dO", "dO_T", "dO_f16", "Stats"):
            self.expect_dim(port, (*full[:3], 1 if port == "Stats" else self.port("V").dim[3]))
        for port in ("Q", "K"):
            self.expect_dim(f"{port}_T", self.port(port).dim)
        if ("Dropout_mask" in values) != ("Dropout_scale_inv" in values):
            self.fail("Dropout_mask and Dropout_scale_inv go together; see set_dropout")
        for port, model in (("dQ", "Q"), ("dK", "K"), ("dV", "V"), ("dBias", "Bias"), ("DSINK_TOKEN", "SINK_TOKEN")):
            if port in values and model not in values:
                self.fail(f"{port} needs {model}")
        for port, model in (("dQ", "Q"), ("dK", "K"), ("dV", "V")):
            self.infer_output(port, self.port(model).dim, self.port(model))
        if "dBias" in values:
            self.default_type("dBias", self.port("Bias").data_type)
            self.check_broadcasts("dBias", self.port("dBias"), full)
            self.infer_output("dBias", self.port("dBias").dim or self.port("Bias").dim)
        if "DSINK_TOKEN" in values:
            self.infer_output("DSINK_TOKEN", self.port("SINK_TOKEN").dim)
        for port in ("Amax_dQ", "Amax_dK", "Amax_dV", "Amax_dP"):
            self.infer_output(port, ONE)
        self.infer_output("RNG_DUMP", full)

    cpdef int expand(self, graph, target) except -1:
        from cudnn_fe._ops.attention.backward import expand

        expand(self, graph, target)

    def pinned_engine(self, target):
        """On sm10x the heuristics do not offer the deterministic kernel, which FP8 always takes."""
        a = self.attributes
        is_wanted, since = (True, 91900) if self.port("Descale_Q") else (a.is_deterministic_algorithm, 91800)
        if not is_wanted or target.sm // 10 != 10 or target.cudnn_version < since:
            return None
        knobs = {"STAGES": 2, "KERNEL_CFG": 31}
        if target.cudnn_version >= 92300:
            knobs = {"TILE_M": 3, "TILE_N": 2, "KERNEL_CFG": 2, "STREAM_K": 0, "TILE_CGA_M": 0}
            knobs["STAGES"] = 3 if a.Q.dim[3] == 256 else 2
        return 5 if target.sm <= 103 else 17, {KnobType[name]: value for name, value in knobs.items()}


@cython.final
cdef class SoftmaxNode(Node):
    cpdef int infer(self) except -1:
        cdef tuple full = self.port("P").dim, row = (*full[:-1], 1)
        if self.port("SINK") is not None:
            self.expect_rank("P", 4, 4)
            self.expect_dim("SINK", (1, full[1], 1, 1))
        for port, dim in (("S", full), ("Stats", row), ("Max", row), ("Sum_exp", row)):
            self.expect_dim(port, dim)
            self.default_stride(port, packed(dim, range(len(dim))[::-1]))

    cpdef int expand(self, graph, target) except -1:
        from cudnn_fe._ops.attention.steps import softmax

        a = self.attributes
        if len(a.P.dim) != 4:
            self.refuse("cuDNN runs it only within attention, at rank 4")
        softmax(graph, a.P, (*a.P.dim[:3], 1), a.SINK, a.Stats, a.Max, a.Sum_exp, out=a.S)
