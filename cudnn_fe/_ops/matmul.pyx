"""Matrix products."""

from cudnn_fe._backend import limits
from cudnn_fe._backend.enums import DataType, MoeGroupedMatmulMode, ReductionMode
from cudnn_fe._graph.attributes import Attributes, ComputeType, Input, Nested, Option, Output
from cudnn_fe._graph.layout import row_major
from cudnn_fe._graph.registry import operation

cimport cython

from cudnn_fe._backend cimport cudnn as c
from cudnn_fe._graph.attributes cimport Field
from cudnn_fe._graph.node cimport Node
from cudnn_fe._graph.tensor cimport Tensor_attributes, wrong_type

cdef tuple OVERRIDES = ("M_override", "N_override", "K_override")


cdef class ProductNode(Node):
    cdef tuple result_dim(self):
        """The dims of A @ B, once they and the overrides are known to agree."""
        self.expect_rank("A", 2, 8)
        self.expect_rank("B", 2, 8)
        cdef tuple a = self.port("A").dim, b = self.port("B").dim
        cdef Py_ssize_t axis, rank = max(len(a), len(b))
        if len(a) != len(b):
            self.raise_rank("A", rank)
            self.raise_rank("B", rank)
            a, b = self.port("A").dim, self.port("B").dim
        if a[rank - 1] != b[rank - 2]:
            self.expect_same("A", rank - 1, "B", rank - 2)
        for axis in range(rank - 2):
            shares_heads = rank == 4 and axis == 1 and a[axis] % b[axis] == 0  # grouped-query attention
            if a[axis] != 1 and b[axis] != 1 and not shares_heads:
                self.expect_same("A", axis, "B", axis)
        dim = (*[max(a[axis], b[axis]) for axis in range(rank - 2)], a[rank - 2], b[rank - 1])
        for port in OVERRIDES:
            if self.port(port) is not None:
                self.expect_per_batch(port, dim)
        return dim

    cdef int expect_per_batch(self, str port, tuple dim) except -1:
        self.expect_rank(port, len(dim), len(dim))
        for axis, size in enumerate(self.port(port).dim):
            most = dim[axis] if axis < len(dim) - 2 else 1
            if size != 1 and size != most:
                self.fail(f"{port} has size {size} on axis {axis}, where one value for each batch needs {most}")

    cdef bint needs_masks(self) except -1:
        """Only cuDNN's attention engines honour overrides. The others accept them, and compute the whole product."""
        if not self.context.is_expansion:
            for port in OVERRIDES:
                if self.port(port) is not None:
                    return True
        return False

    cdef object plain_compute_type(self):
        compute = self.attributes.compute_data_type
        return DataType.FLOAT if compute is DataType.FAST_FLOAT_FOR_FP8 else compute

    cdef object product(self, graph, target):
        """Add A @ B to an expansion."""
        a = self.attributes
        if not (self.needs_masks() and "matmul_overrides" in target.workarounds):
            overrides = {port.lower(): self.port(port) for port in OVERRIDES}
            return graph.matmul(a.A, a.B, name=self.name, padding=a.padding_value, **overrides)
        (rows, depth), columns, compute = a.A.dim[-2:], a.B.dim[-1], self.plain_compute_type()
        left, right = a.A, a.B
        if a.K_override is not None:
            # Before a product, most engines misplace a vector that they compute. Earlier releases compile nothing else.
            widens = target.cudnn_version >= 91900
            left = self.masked(graph, a.A, -1, depth, a.K_override, 0.0, widens).set_data_type(a.A.data_type)
            right = self.masked(graph, a.B, -2, depth, a.K_override, 0.0, widens).set_data_type(a.B.data_type)
        result = graph.matmul(left, right, name=self.name).set_data_type(compute)
        for axis, size, length in ((-2, rows, a.M_override), (-1, columns, a.N_override)):
            if length is not None:
                result = self.masked(graph, result, axis, size, length, a.padding_value).set_data_type(compute)
        return result

    cdef object masked(self, graph, x, int axis, size, length, double padding, bint widens=False):
        # Stored rather than generated: a prologue takes no GEN_INDEX, and an epilogue's rows were wrong in a batch.
        if size > limits.TABLE_LENGTH:
            self.refuse(f"an override applies to an axis of at most {limits.TABLE_LENGTH} elements, not {size}")
        dim = [1] * len(self.port("A").dim)
        dim[axis] = size
        cdef Tensor_attributes index = graph.tensor(dim, data_type=DataType.INT32)
        index.contents = b"".join([position.to_bytes(4, "little") for position in range(size)])
        if widens:
            zeros = graph.cmp_gt(x, float("inf"), compute_data_type=DataType.FLOAT).set_data_type(DataType.FLOAT)
            index = graph.add(zeros, index, compute_data_type=DataType.FLOAT).set_data_type(DataType.FLOAT)
        inside = graph.cmp_lt(index, length, compute_data_type=DataType.FLOAT).set_data_type(DataType.BOOLEAN)
        return graph.binary_select(x, padding, inside, compute_data_type=self.plain_compute_type())


@cython.final
cdef class MatmulNode(ProductNode):
    cpdef int infer(self) except -1:
        dim = self.dim_with_vector() if self.has_vector() else self.result_dim()
        self.expect_dim("C", dim)
        self.default_stride("C", row_major(dim))

    cdef bint has_vector(self) except -1:
        return len(self.port("A").dim) == 1 or len(self.port("B").dim) == 1

    cdef tuple dim_with_vector(self):
        """As in NumPy, a vector's axis is summed over, and is not in the result."""
        cdef tuple a = self.port("A").dim, b = self.port("B").dim
        cdef int depth = max(len(b) - 2, 0)
        for port in OVERRIDES:
            if self.port(port) is not None:
                self.fail(f"{port} needs A and B of rank 2 or more")
        self.expect_same("A", len(a) - 1, "B", depth)
        return a[:-1] + b[:depth] + b[depth + 1:] or (1,)

    def is_composite(self):
        return self.needs_masks() or self.has_vector()

    cpdef int expand(self, graph, target) except -1:
        if self.has_vector():
            self.refuse("cuDNN multiplies no vectors within a fusion; give A and B at least two axes")
        graph.identity(self.product(graph, target), out_0=self.port("C"), compute_data_type=self.plain_compute_type())

    cdef int attribute_of(self, Field field) except -2:
        return -1 if field.name == "padding_value" and field.name not in self.attributes.values else field.attribute


@operation("MATMUL", MatmulNode, c.BACKEND_OPERATION_MATMUL_DESCRIPTOR)
class Matmul_attributes(Attributes):
    """C = A @ B over the last two axes, broadcast over the others. Either may be a vector, as in NumPy.

    An override has an INT32 M, N or K for each batch. Beyond an M or N, C holds the padding value.
    """

    A = Input(c.ATTR_OPERATION_MATMUL_ADESC)
    B = Input(c.ATTR_OPERATION_MATMUL_BDESC)
    M_override = Input(c.ATTR_OPERATION_MATMUL_GEMM_M_OVERRIDE_DESC, optional=True)
    N_override = Input(c.ATTR_OPERATION_MATMUL_GEMM_N_OVERRIDE_DESC, optional=True)
    K_override = Input(c.ATTR_OPERATION_MATMUL_GEMM_K_OVERRIDE_DESC, optional=True)
    C = Output(c.ATTR_OPERATION_MATMUL_CDESC)
    _desc = Nested(c.BACKEND_MATMUL_DESCRIPTOR, c.ATTR_OPERATION_MATMUL_DESC)
    _compute = ComputeType(c.ATTR_MATMUL_COMP_TYPE, nested=True)
    padding_value = Option(float, c.ATTR_MATMUL_PADDING_VALUE, nested=True, default=0.0, keyword="padding")

    def clone_fp8_attributes(self, attributes):
        """Take the overrides and the padding value of an FP8 matmul."""
        if not isinstance(attributes, Matmul_fp8_attributes):
            raise wrong_type(attributes, "attributes", "a Matmul_fp8_attributes")
        for port in OVERRIDES:
            setattr(self, port, getattr(attributes, port) or getattr(self, port))
        return self.set_padding(attributes.padding_value)


@cython.final
cdef class MatmulFp8Node(ProductNode):
    cdef bint sums_heads

    cpdef int infer(self) except -1:
        cdef tuple dim = self.result_dim(), given = self.port("C").dim
        self.sums_heads = len(given) == len(dim) == 4 and 0 < given[1] < dim[1] and dim[1] % given[1] == 0
        if self.sums_heads:
            dim = (dim[0], given[1], *dim[2:])
        for port in ("Descale_A", "Descale_B", "Scale_C"):
            self.expect_rank(port, 1, len(dim))
        self.expect_dim("C", dim)
        self.default_stride("C", row_major(dim))
        self.expect_dim("Amax_C", (1,) * len(dim))
        self.default_stride("Amax_C", (1,) * len(dim))

    cpdef int expand(self, graph, target) except -1:
        a, z = self.attributes, self.product(graph, target)
        compute = {"compute_data_type": self.plain_compute_type()}
        if self.sums_heads:
            z = graph.reduction(z, mode=ReductionMode.ADD, **compute).set_dim(a.C.dim).set_stride(row_major(a.C.dim))
        z = graph.mul(graph.mul(z, a.Descale_A, **compute), a.Descale_B, **compute)
        graph.mul(z, a.Scale_C, out_0=a.C, **compute)
        graph.reduction(z, mode=ReductionMode.AMAX, y=a.Amax_C, **compute)


@operation("MATMUL_FP8", MatmulFp8Node)
class Matmul_fp8_attributes(Attributes):
    """Z = A @ B * Descale_A * Descale_B; C = Z * Scale_C, and Amax_C is the largest magnitude in Z.

    At rank 4, a C with fewer heads (axis 1) than the product gets the sum over each group of heads.
    """

    A = Input()
    B = Input()
    Descale_A = Input()
    Descale_B = Input()
    Scale_C = Input()
    M_override = Input(optional=True)
    N_override = Input(optional=True)
    K_override = Input(optional=True)
    C = Output()
    Amax_C = Output(data_type=DataType.FLOAT)
    padding_value = Option(float, default=0.0, keyword="padding")


@cython.final
cdef class MoeGroupedMatmulNode(Node):
    cpdef int pre_validate(self) except -1:
        cdef dict values = self.attributes.values
        mode = self.attributes.mode
        scatters = mode is MoeGroupedMatmulMode.SCATTER
        for name, needed in (("TokenIndex", mode is not MoeGroupedMatmulMode.NONE), ("TokenKs", scatters)):
            if needed != (name in values):
                self.fail(f"the mode {mode.name} {'needs' if needed else 'takes no'} {name}")
        if scatters and self.attributes.top_k < 1:
            self.fail(f"top_k is {self.attributes.top_k}, but SCATTER needs at least 1")

    cpdef int infer(self) except -1:
        cdef Tensor_attributes tensor
        for port in ("Token", "Weight", "FirstTokenOffset", "TokenIndex", "TokenKs"):
            self.expect_rank(port, 3, 3)
        self.expect_same("Token", 2, "Weight", 1)
        (_, rows, depth), (experts, _, width) = self.port("Token").dim, self.port("Weight").dim
        groups = self.port("FirstTokenOffset").dim[0]
        if groups % experts:
            self.fail(f"FirstTokenOffset has {groups} groups on axis 0, which is no multiple of Weight's {experts}")
        self.expect_dim("Token", (1, rows, depth))
        if self.attributes.mode is MoeGroupedMatmulMode.GATHER:
            rows = self.port("TokenIndex").dim[1]
        for port in ("FirstTokenOffset", "TokenIndex", "TokenKs"):
            self.expect_dim(port, (groups, 1, 1) if port == "FirstTokenOffset" else (1, rows, 1))
            tensor, types = self.port(port), ("INT32", "INT64") if port == "TokenIndex" else ("INT32",)
            if tensor is not None and tensor.data_type.name not in types:
                self.fail(f"{port} is {tensor.data_type.name}, where {' or '.join(types)} is needed")
        self.expect_dim("Output", (1, rows, width))
        self.default_stride("Output", row_major((1, rows, width)))

    cdef int attribute_of(self, Field field) except -2:
        return -1 if field.name == "top_k" and "TokenKs" not in self.attributes.values else field.attribute


@operation("MOE_GROUPED_MATMUL", MoeGroupedMatmulNode, c.BACKEND_OPERATION_MOE_GROUPED_MATMUL_DESCRIPTOR, since=91500)
class Moe_grouped_matmul_attributes(Attributes):
    """Multiplies each group of the rows of Token (1, rows, K) by its expert in Weight (experts, K, N).

    Group g starts at row FirstTokenOffset[g] and uses expert g % experts. GATHER first takes row r from
    Token[TokenIndex[r]]. SCATTER writes the result of row r to row TokenIndex[r] * top_k + TokenKs[r].
    """

    Token = Input(c.ATTR_OPERATION_MOE_GROUPED_MATMUL_TOKEN_DESC)
    Weight = Input(c.ATTR_OPERATION_MOE_GROUPED_MATMUL_WEIGHT_DESC)
    FirstTokenOffset = Input(c.ATTR_OPERATION_MOE_GROUPED_MATMUL_FIRST_TOKEN_OFFSET_DESC, keyword="first_token_offset")
    TokenIndex = Input(c.ATTR_OPERATION_MOE_GROUPED_MATMUL_TOKEN_INDEX_DESC, optional=True, keyword="token_index")
    TokenKs = Input(c.ATTR_OPERATION_MOE_GROUPED_MATMUL_TOKEN_KS_DESC, optional=True, keyword="token_ks")
    Output = Output(c.ATTR_OPERATION_MOE_GROUPED_MATMUL_OUTPUT_DESC)
    _compute = ComputeType(c.ATTR_OPERATION_MOE_GROUPED_MATMUL_MATH_PREC)
    mode = Option(MoeGroupedMatmulMode, c.ATTR_OPERATION_MOE_GROUPED_MATMUL_MODE, default=MoeGroupedMatmulMode.NONE)
    top_k = Option(int, c.ATTR_OPERATION_MOE_GROUPED_MATMUL_TOP_K, backend_type=c.TYPE_INT32, default=0)


@cython.final
cdef class MoeBackwardNode(Node):
    cpdef int infer(self) except -1:
        for port in ("DOutput", "Token", "FirstTokenOffset"):
            self.expect_rank(port, 3, 3)
        (_, rows, depth), width = self.port("Token").dim, self.port("DOutput").dim[2]
        offsets, given = self.port("FirstTokenOffset"), self.port("DWeight").dim
        self.expect_dim("Token", (1, rows, depth))
        self.expect_dim("DOutput", (1, rows, width))
        self.expect_dim("FirstTokenOffset", (offsets.dim[0], 1, 1))
        if offsets.data_type is not DataType.INT32:
            self.fail(f"FirstTokenOffset is {offsets.data_type.name}, where INT32 is needed")
        groups = offsets.dim[0] - (given[:1] == (offsets.dim[0] - 1,))
        self.expect_dim("DWeight", (groups, depth, width))
        self.default_stride("DWeight", (depth * width, 1, depth))

    cpdef int check_support(self, target) except -1:
        if self.port("DWeight").dim[0] < self.port("FirstTokenOffset").dim[0] and target.cudnn_version < 92800:
            self.refuse("an offset that ends the last group needs cuDNN 9.28")


@operation(
    "MOE_GROUPED_MATMUL_BACKWARD", MoeBackwardNode, c.BACKEND_OPERATION_MOE_GROUPED_MATMUL_BWD_DESCRIPTOR, since=92200
)
class Moe_grouped_matmul_backward_attributes(Attributes):
    """The gradient of `moe_grouped_matmul`'s weights: for each group, its rows of Token, transposed, times DOutput's.

    DWeight is (groups, K, N). If you set its dims with one group fewer than there are offsets, the last offset ends
    the last group. Where cuDNN has no engine, `compile` masks the other rows, so each group costs as much as all rows.
    """

    DOutput = Input(c.ATTR_OPERATION_MOE_GROUPED_MATMUL_BWD_DOUTPUT_DESC)
    Token = Input(c.ATTR_OPERATION_MOE_GROUPED_MATMUL_BWD_TOKEN_DESC)
    FirstTokenOffset = Input(
        c.ATTR_OPERATION_MOE_GROUPED_MATMUL_BWD_FIRST_TOKEN_OFFSET_DESC, keyword="first_token_offset"
    )
    DWeight = Output(c.ATTR_OPERATION_MOE_GROUPED_MATMUL_BWD_DWEIGHT_DESC)
    _compute = ComputeType(c.ATTR_OPERATION_MOE_GROUPED_MATMUL_BWD_MATH_PREC)
