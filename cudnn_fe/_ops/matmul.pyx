"""Matrix products."""

from cudnn_fe._graph.attributes import Attributes, ComputeType, Input, Nested, Option, Output
from cudnn_fe._graph.layout import row_major
from cudnn_fe._graph.registry import operation

cimport cython

from cudnn_fe._backend cimport cudnn as c
from cudnn_fe._graph.attributes cimport Field
from cudnn_fe._graph.node cimport Node


@cython.final
cdef class MatmulNode(Node):
    cpdef int infer(self) except -1:
        self.expect_rank("A", 2, 8)
        self.expect_rank("B", 2, 8)
        cdef Py_ssize_t axis, rank = max(len(self.port("A").dim), len(self.port("B").dim))
        self.raise_rank("A", rank)
        self.raise_rank("B", rank)
        self.expect_same("A", rank - 1, "B", rank - 2)
        a, b = self.port("A").dim, self.port("B").dim
        for axis in range(rank - 2):
            shares_heads = rank == 4 and axis == 1 and a[axis] % b[axis] == 0  # grouped-query attention
            if a[axis] != 1 and b[axis] != 1 and not shares_heads:
                self.expect_same("A", axis, "B", axis)
        dim = (*[max(a[axis], b[axis]) for axis in range(rank - 2)], a[rank - 2], b[rank - 1])
        self.expect_dim("C", dim)
        self.default_stride("C", row_major(dim))

    cdef int attribute_of(self, Field field) except -2:
        return -1 if field.name == "padding_value" and field.name not in self.attributes.values else field.attribute


@operation("MATMUL", MatmulNode, c.BACKEND_OPERATION_MATMUL_DESCRIPTOR)
class Matmul_attributes(Attributes):
    """C = A @ B over the last two axes, broadcast over the others. An override gives each batch's M, N or K."""

    A = Input(c.ATTR_OPERATION_MATMUL_ADESC)
    B = Input(c.ATTR_OPERATION_MATMUL_BDESC)
    M_override = Input(c.ATTR_OPERATION_MATMUL_GEMM_M_OVERRIDE_DESC, optional=True)
    N_override = Input(c.ATTR_OPERATION_MATMUL_GEMM_N_OVERRIDE_DESC, optional=True)
    K_override = Input(c.ATTR_OPERATION_MATMUL_GEMM_K_OVERRIDE_DESC, optional=True)
    C = Output(c.ATTR_OPERATION_MATMUL_CDESC)
    _desc = Nested(c.BACKEND_MATMUL_DESCRIPTOR, c.ATTR_OPERATION_MATMUL_DESC)
    _compute = ComputeType(c.ATTR_MATMUL_COMP_TYPE, nested=True)
    padding_value = Option(float, c.ATTR_MATMUL_PADDING_VALUE, nested=True, default=0.0, keyword="padding")
