"""The backend operations that only attention uses."""

from cudnn_fe._graph.attributes import Attributes, Input, Output
from cudnn_fe._graph.layout import row_major
from cudnn_fe._graph.registry import operation

cimport cython

from cudnn_fe._backend cimport cudnn as c
from cudnn_fe._graph.node cimport Node
from cudnn_fe._graph.tensor cimport Tensor_attributes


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


@operation("UNIFIED_SDPA", Node, c.BACKEND_OPERATION_SDPA_FWD_DESCRIPTOR, method="_unified_sdpa", since=91301)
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
    O = Output(c.ATTR_OPERATION_SDPA_FWD_ODESC)  # no-cython-lint
    Stats = Output(c.ATTR_OPERATION_SDPA_FWD_STATSDESC, returned=False)
