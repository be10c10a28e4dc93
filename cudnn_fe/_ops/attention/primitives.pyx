"""The backend operations that only attention uses."""

from cudnn_fe._backend.enums import DataType, PointwiseMode
from cudnn_fe._graph.attributes import Attributes, Input, Option, Output
from cudnn_fe._graph.layout import row_major
from cudnn_fe._graph.registry import Subgraph, operation
from cudnn_fe._ops.attention.modifier import Modifier

cimport cython

from cudnn_fe._backend cimport cudnn as c
from cudnn_fe._backend.descriptor cimport Descriptor, create
from cudnn_fe._graph.attributes cimport Field
from cudnn_fe._graph.builder cimport Builder
from cudnn_fe._graph.node cimport Node
from cudnn_fe._graph.tensor cimport Context, Tensor_attributes, at_rank


@cython.final
cdef class PagedCacheLoadNode(Node):
    cpdef int infer(self) except -1:
        cdef Tensor_attributes container = self.port("container"), out = self.port("yOut")
        for port in ("container", "seqLen", "pageTable"):
            self.expect_rank(port, 4, 4)
        self.expect_same("seqLen", 0, "pageTable", 0)
        table, (_, heads, page_size, size) = self.port("pageTable").dim, container.dim
        if not out.dim:
            self.expect_dim("yOut", (table[0], heads, table[2] * page_size, size))
        self.expect_rank("yOut", 4, 4)
        self.default_stride("yOut", row_major(out.dim))
        self.default_type("yOut", container.data_type)
        self.expect_same("yOut", 0, "pageTable", 0)
        self.expect_same("yOut", 1, "container", 1)
        self.expect_same("yOut", 3 if out.stride[-1] == 1 else 2, "container", 3)


@operation("PAGED_CACHE_LOAD", PagedCacheLoadNode, c.BACKEND_OPERATION_PAGED_CACHE_LOAD_DESCRIPTOR, since=90500)
class PagedCacheLoad_attributes(Attributes):
    """Gathers each sequence's pages into (batch, heads, length, size), or its transpose if yOut's strides say so.

    cuDNN runs it only within attention.
    """

    container = Input(c.ATTR_OPERATION_PAGED_CACHE_LOAD_CONTAINER_DESC)
    seqLen = Input(c.ATTR_OPERATION_PAGED_CACHE_LOAD_SEQUENCE_DESC, keyword="seq_len")
    pageTable = Input(c.ATTR_OPERATION_PAGED_CACHE_LOAD_PAGE_TABLE_DESC, keyword="page_table")
    yOut = Output(c.ATTR_OPERATION_PAGED_CACHE_LOAD_YDESC, keyword="y_out")


@cython.final
cdef class UnifiedNode(Node):
    """From cuDNN 9.21 the operation holds a graph that changes its scores, and a softmax with the sink and Stats."""

    cdef int attribute_of(self, Field field) except -2:
        return -1 if field.name == "Stats" and self.attributes.has_softmax else field.attribute

    def lower_parts(self, lowering, Descriptor whole not None):
        a = self.attributes
        if a.Masked or a.Bias or a.alibi_mask or a.score_mod:
            self.add_subgraph(lowering, whole)
        if a.has_softmax:
            softmax = self.part(lowering, c.BACKEND_OPERATION_SOFTMAX_DESCRIPTOR, {
                c.ATTR_OPERATION_SOFTMAX_XDESC: self.scores(), c.ATTR_OPERATION_SOFTMAX_YDESC: self.scores(),
                c.ATTR_OPERATION_SOFTMAX_STATS_DESC: a.Stats, c.ATTR_OPERATION_SOFTMAX_SINK_DESC: a.SINK_TOKEN,
                c.ATTR_OPERATION_SOFTMAX_MAX_DESC: a.Max, c.ATTR_OPERATION_SOFTMAX_SUM_EXP_DESC: a.Sum_exp,
            })
            if a.stats_use_log2:
                softmax.put(c.ATTR_OPERATION_SOFTMAX_STATS_LOG2, c.TYPE_BOOLEAN, True)
            softmax.finalize()
            whole.put(c.ATTR_OPERATION_SDPA_FWD_SOFTMAX_DESC, c.TYPE_BACKEND_DESCRIPTOR, softmax)

    cdef tuple modified_scores(self):
        """The scores before and after the modifier, the bias and ALiBi, and the nodes between."""
        from cudnn_fe._ops.attention.terms import modified

        cdef Builder inner = Subgraph()
        cdef Context context = inner.definition.context
        context.parent, context.intermediate_data_type = self.context, self.context.intermediate_data_type
        cdef Tensor_attributes first = inner.tensor(self.scores(), is_virtual=False)
        last = modified(inner, self.attributes, first, list(self.attributes.Score_mod_inputs or ()))
        inner.definition.resolve()
        first.is_virtual = True  # which validation allows only of what a node writes
        return first, last, inner.definition.nodes

    cdef int add_subgraph(self, lowering, Descriptor whole) except -1:
        """It ends in a mask for each bound. One that is given the lengths aligns its diagonal at the bottom right."""
        cdef Descriptor mask, graph = create(c.BACKEND_OPERATIONGRAPH_DESCRIPTOR)
        a = self.attributes
        first, scores, nodes = self.modified_scores()
        steps = [lowering.operation(node) for node in nodes]
        lengths = {
            c.ATTR_OPERATION_DIAGONAL_BAND_MASK_SEQ_LEN_QDESC: a.SEQ_LEN_Q,
            c.ATTR_OPERATION_DIAGONAL_BAND_MASK_SEQ_LEN_KVDESC: a.SEQ_LEN_KV,
            c.ATTR_OPERATION_DIAGONAL_BAND_MASK_CU_SEQ_LEN_QDESC: a.CU_SEQ_LEN_Q,
            c.ATTR_OPERATION_DIAGONAL_BAND_MASK_CU_SEQ_LEN_KVDESC: a.CU_SEQ_LEN_KV,
        } if a.is_bottom_right else {}
        for bound, attribute, comparison in (
            (a.Right_bound, c.ATTR_OPERATION_DIAGONAL_BAND_MASK_SHIFT_RIGHT_BOUND_DESC, PointwiseMode.CMP_GE),
            (a.Left_bound, c.ATTR_OPERATION_DIAGONAL_BAND_MASK_LEFT_BOUND_DESC, PointwiseMode.CMP_GT),
        ):
            if bound is None:
                continue
            unmasked, scores = scores, self.scores()
            mask = self.part(lowering, c.BACKEND_OPERATION_DIAGONAL_BAND_MASK_DESCRIPTOR, lengths | {
                attribute: at_rank(bound, 4) if bound.get_pass_by_value() else None,
                c.ATTR_OPERATION_DIAGONAL_BAND_MASK_XDESC: unmasked,
                c.ATTR_OPERATION_DIAGONAL_BAND_MASK_BDESC: at_rank(a.Masked, 4),
                c.ATTR_OPERATION_DIAGONAL_BAND_MASK_YDESC: scores,
            })
            mask.put(c.ATTR_OPERATION_DIAGONAL_BAND_MASK_COMPARISON_MODE, c.TYPE_POINTWISE_MODE, comparison)
            mask.finalize()
            steps.append(mask)
        graph.put(c.ATTR_OPERATIONGRAPH_OPS, c.TYPE_BACKEND_DESCRIPTOR, tuple(steps))
        graph.finalize()
        whole.put(c.ATTR_OPERATION_SDPA_FWD_SUBGRAPH, c.TYPE_BACKEND_DESCRIPTOR, graph)
        whole.put(c.ATTR_OPERATION_SDPA_FWD_SUBGRAPH_INPUT_UID, c.TYPE_INT64, lowering.described(self, first)[1])
        whole.put(c.ATTR_OPERATION_SDPA_FWD_SUBGRAPH_OUTPUT_UID, c.TYPE_INT64, lowering.described(self, scores)[1])

    cdef Descriptor part(self, lowering, int kind, dict tensors):
        cdef Descriptor descriptor = create(kind)
        for attribute, tensor in tensors.items():
            if tensor is not None:
                descriptor.put(attribute, c.TYPE_BACKEND_DESCRIPTOR, lowering.described(self, tensor)[0])
        return descriptor

    cdef Tensor_attributes scores(self):
        dim = (*self.port("Q").dim[:3], self.attributes.key_length)
        tensor = Tensor_attributes().set_dim(dim).set_stride(row_major(dim))
        return tensor.set_data_type(DataType.FLOAT).set_is_virtual(True)


def _fp8(int attribute):
    return Input(attribute, optional=True, since=92500)


@operation("UNIFIED_SDPA", UnifiedNode, c.BACKEND_OPERATION_SDPA_FWD_DESCRIPTOR, method="_unified_sdpa", since=91301)
class UnifiedAttributes(Attributes):
    """What SDPA expands to in its unified form. That node has checked and inferred everything."""

    Q = Input(c.ATTR_OPERATION_SDPA_FWD_QDESC)
    K = Input(c.ATTR_OPERATION_SDPA_FWD_KDESC)
    V = Input(c.ATTR_OPERATION_SDPA_FWD_VDESC)
    Attn_scale = Input(c.ATTR_OPERATION_SDPA_FWD_SCALEDESC, optional=True)
    Block_mask = Input(c.ATTR_OPERATION_SDPA_FWD_BLOCK_MASK_DESC, optional=True, since=91400)
    SEQ_LEN_Q = Input(c.ATTR_OPERATION_SDPA_FWD_SEQ_LEN_QDESC, optional=True, since=91500)
    SEQ_LEN_KV = Input(c.ATTR_OPERATION_SDPA_FWD_SEQ_LEN_KVDESC, optional=True, since=91500)
    Page_table_K = Input(c.ATTR_OPERATION_SDPA_FWD_PAGE_TABLE_KDESC, optional=True, since=91500)
    Page_table_V = Input(c.ATTR_OPERATION_SDPA_FWD_PAGE_TABLE_VDESC, optional=True, since=91500)
    CU_SEQ_LEN_Q = Input(c.ATTR_OPERATION_SDPA_FWD_CU_SEQ_LEN_QDESC, optional=True, since=92400)
    CU_SEQ_LEN_KV = Input(c.ATTR_OPERATION_SDPA_FWD_CU_SEQ_LEN_KVDESC, optional=True, since=92400)
    Descale_Q = _fp8(c.ATTR_OPERATION_SDPA_FWD_DESCALE_QDESC)
    Descale_K = _fp8(c.ATTR_OPERATION_SDPA_FWD_DESCALE_KDESC)
    Descale_V = _fp8(c.ATTR_OPERATION_SDPA_FWD_DESCALE_VDESC)
    Descale_S = _fp8(c.ATTR_OPERATION_SDPA_FWD_DESCALE_SDESC)
    Scale_S = _fp8(c.ATTR_OPERATION_SDPA_FWD_SCALE_SDESC)
    Scale_O = _fp8(c.ATTR_OPERATION_SDPA_FWD_SCALE_ODESC)
    Seed = Input(c.ATTR_OPERATION_SDPA_FWD_DROPOUT_SEED_DESC, optional=True, since=92200)
    Offset = Input(c.ATTR_OPERATION_SDPA_FWD_DROPOUT_OFFSET_DESC, optional=True, since=92200)
    Bias = Input(optional=True, since=92100)
    Score_mod_inputs = Input(optional=True, many=True, since=92100)
    SINK_TOKEN = Input(optional=True, since=92100)
    Masked = Input(optional=True, data_type=DataType.FLOAT, since=92100)
    Left_bound = Input(optional=True, data_type=DataType.INT32)
    Right_bound = Input(optional=True, data_type=DataType.INT32)
    O = Output(c.ATTR_OPERATION_SDPA_FWD_ODESC)  # no-cython-lint
    Stats = Output(c.ATTR_OPERATION_SDPA_FWD_STATSDESC, returned=False)
    Amax_S = Output(c.ATTR_OPERATION_SDPA_FWD_AMAX_SDESC, returned=False, since=92500)
    Amax_O = Output(c.ATTR_OPERATION_SDPA_FWD_AMAX_ODESC, returned=False, since=92500)
    Max = Output(returned=False, since=92100)
    Sum_exp = Output(returned=False, since=92100)
    RNG_DUMP = Output(c.ATTR_OPERATION_SDPA_FWD_DROPOUT_RNG_DUMP_DESC, returned=False, since=92200)
    dropout_probability = Option(
        float, c.ATTR_OPERATION_SDPA_FWD_DROPOUT_PROBABILITY, backend_type=c.TYPE_FLOAT, since=92200
    )
    alibi_mask = Option(bool, default=False, since=92100)
    score_mod = Modifier(since=92100)
    unfuse_fma = Option(bool, c.ATTR_OPERATION_SDPA_FWD_UNFUSE_FMA, default=False, since=92200)
    stats_use_log2 = Option(bool, default=False)
    is_bottom_right = Option(bool, default=False)
    has_softmax = Option(bool, default=False)
    key_length = Option(int)
