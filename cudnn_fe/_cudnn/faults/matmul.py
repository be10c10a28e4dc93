"""Matrix products, and fusions around them."""

from __future__ import annotations

from cudnn_fe._backend.data_types import BITS
from cudnn_fe._backend.enums import BehaviorNote, DataType, KnobType, MoeGroupedMatmulMode
from cudnn_fe._cudnn.faults.fusion import (
    MATMUL,
    around_each,
    around_sole,
    inputs_of,
    is_in_memory,
    is_packed,
    nodes_of,
)
from cudnn_fe._cudnn.faults.pointwise import LATE_COLUMN, is_clipped_or_leaky, is_loaded_late
from cudnn_fe._cudnn.faults.row import (
    ALL_OFFERED,
    END,
    FROM_USERS,
    NOT_REPRODUCED,
    OLDER,
    ON_9_19,
    ON_9_29,
    ON_BOTH,
    Engines,
    Fault,
    all_but,
)
from cudnn_fe._graph.layout import row_major

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from cudnn_fe._cudnn.faults.fusion import Fusion, Kernel, Use
    from cudnn_fe._graph.node import Node
    from cudnn_fe._graph.tensor import Tensor_attributes

_CUBLASLT = Engines("cuBLASLt", lambda config: BehaviorNote.CUBLASLT_DEPENDENCY in config.notes)
_SPLITTING = Engines(
    "those that split K",
    lambda config: config.knobs.get(KnobType.SPLIT_K_SLC, 1) > 1 or config.knobs.get(KnobType.SPLIT_K, 0) > 0,
)


def _is_batched(node: Node) -> bool:
    return max(node.port("C").dim[:-2], default=1) > 1


def _computed_vectors(kernel: Kernel) -> Iterator[Node]:
    for factor in kernel.core.port("A"), kernel.core.port("B"):
        for node in kernel.fusion.leading_to(factor):
            if node.port("OUT_0").dim[-2:] not in ((1, 1), factor.dim[-2:]):
                yield node


def _strided(kernel: Kernel) -> Iterator[Tensor_attributes]:
    """Kernels step along a vector, and along a matrix's rows or its columns, by one element."""
    factors = [kernel.core.port(port) for port in "AB"]
    matrices = [x for x in factors if kernel.prologue or (kernel.is_fused and min(x.dim[-2:]) > 1)]
    places = [(x, False) for x in (*matrices, kernel.result)]
    places += [(use.x, _is_broadcast(use)) for use in kernel.uses]
    for x, is_vector in places:
        steps = [step for size, step in zip(x.dim[-2:], x.stride[-2:], strict=True) if size > 1 or not is_vector]
        if is_in_memory(x) and max(x.dim[-2:]) > 1 and 1 not in steps:
            yield x


def _is_broadcast(use: Use) -> bool:
    return use.x.dim[-2:] != use.full[-2:]


def _column_major_operands(kernel: Kernel) -> list[Use]:
    by_columns = [use for use in kernel.uses if not use.is_before and min(*use.x.dim[-2:], use.x.stride[-1]) > 1]
    is_row_major = kernel.result.stride[-1] == 1 and not any(use.port == "OUT_0" for use in by_columns)
    return by_columns if is_row_major else []


def _idle_reductions(kernel: Kernel) -> list[Node]:
    reductions = kernel.fusion.reductions if _is_batched(kernel.core) else []
    return [node for node in reductions if node.port("X").dim == node.port("Y").dim]


def _outer_indices(fusion: Fusion) -> Iterator[Node]:
    for node in fusion.pointwise if fusion.cores and any(map(_is_batched, fusion.tagged(*MATMUL))) else ():
        if not node.context.is_expansion and node.attributes.axis not in (None, len(node.port("IN_0").dim) - 1):
            yield node


def _narrow_tensors(kernel: Kernel) -> Iterator[Tensor_attributes]:
    if kernel.core.port("A").data_type is DataType.FLOAT:
        tensors = (kernel.result, *(use.x for use in kernel.uses))
        yield from (x for x in tensors if not x.is_virtual and x.data_type is not DataType.FLOAT)


def _fp8_into_bfloat16(kernel: Kernel) -> Iterator[Tensor_attributes]:
    if kernel.core.port("A").get_data_type().name.startswith("FP8"):
        results = (kernel.result, *(use.x for use in kernel.uses if use.port == "OUT_0"))
        yield from (x for x in results if x.data_type is DataType.BFLOAT16)


def _widened_odd_factors(kernel: Kernel) -> Iterator[Tensor_attributes]:
    if kernel.core.port("A").dim[-1] % 16:
        yield from (use.x for use in kernel.uses if use.is_before and BITS[use.x.get_data_type()] == 8)


def _gathers_by_int32(node: Node) -> bool:
    return node.attributes.mode is MoeGroupedMatmulMode.GATHER and node.port("TokenIndex").data_type is DataType.INT32


FAULTS = [
    Fault(
        "matmul_overrides",
        graph="an M, N or K override outside attention",
        harm="computes the whole product",
        remedy="pointwise operations mask the factors or the result",
        is_worked_around=True,
        seen=ON_BOTH,
    ),
    Fault(
        "matmul_selecting_prologue",
        graph="binary_select before a matmul, as in the mask of a K override",
        finds=around_sole(MATMUL, lambda kernel: (node for node in kernel.prologue if node.port("IN_2") is not None)),
        harm="gives wrong values, if the kernel compiles",
        remedy="select in a graph of its own",
        releases=[range(92000, END)],
        source="found with 9.29, but no graph in the tests shows it",
    ),
    Fault(
        "matmul_widened_tail",
        graph="a factor that a prologue widens from 8 bits, and a K that is no multiple of 16",
        finds=around_sole(MATMUL, _widened_odd_factors),
        harm="gives wrong values",
        remedy="widen it in a graph of its own",
        seen=ON_9_19,
    ),
    Fault(
        "matmul_vector_prologue",
        graph="a prologue that computes on a row or a column",
        finds=around_sole(MATMUL, lambda kernel: (x for x in _computed_vectors(kernel) if not x.context.is_expansion)),
        harm="misplaces the vector",
        remedy="compute it in a graph of its own",
        seen=ON_BOTH,
    ),
    Fault(
        "matmul_vector_mask",
        graph="a prologue that computes on a row or a column, in the mask of a K override or among several matmuls",
        finds=around_each(MATMUL, _computed_vectors),
        engines=all_but(4),
        harm="misplaces the vector",
        remedy="use engine 4",
        seen=ON_BOTH,
    ),
    Fault(
        "matmul_strided",
        graph="a fused matmul, and a tensor whose rows and columns both have gaps",
        finds=around_sole(MATMUL, _strided),
        harm="takes it for contiguous, crashes, or never ends",
        remedy="pack it",
        seen=ON_BOTH,
    ),
    Fault(
        "matmul_column_major_operand",
        graph="a column-major operand in the epilogue of a row-major result",
        finds=around_sole(MATMUL, _column_major_operands),
        harm="takes it for row-major",
        remedy="lay it out as the result is",
        source=NOT_REPRODUCED,
    ),
    Fault(
        "matmul_idle_reduction",
        graph="a batched matmul, and a reduction over no axis",
        finds=around_sole(MATMUL, _idle_reductions),
        harm="reduces the batch",
        remedy="leave the reduction out",
        seen=ON_BOTH,
    ),
    Fault(
        "matmul_index",
        graph="a batched matmul, and gen_index of any axis but the last",
        finds=_outer_indices,
        harm="miscounts",
        remedy="use a constant",
        seen=ON_BOTH,
    ),
    Fault(
        "matmul_unpacked_sums",
        graph="a reduction of a matmul into a tensor with gaps",
        finds=around_each(MATMUL, lambda k: (use for use in k.uses if use.is_sum and not is_packed(use.x, row_major))),
        engines=ALL_OFFERED,
        harm="overwrites the gaps",
        remedy="pack it",
        seen=ON_BOTH,
    ),
    Fault(
        "matmul_unpacked_operand",
        graph="a matmul, and a broadcast operand that is not packed",
        finds=around_each(MATMUL, lambda k: (u for u in k.uses if _is_broadcast(u) and not is_packed(u.x, row_major))),
        engines=OLDER,
        harm="ignores the strides",
        remedy="pack it",
        source=NOT_REPRODUCED,
    ),
    Fault(
        "matmul_column",
        graph=LATE_COLUMN,
        finds=around_each(MATMUL, lambda kernel: (use for use in kernel.uses if is_loaded_late(use, -1))),
        engines=OLDER,
        harm="loads it too late, or out of bounds",
        remedy="give it the result's dims",
        source=NOT_REPRODUCED,
    ),
    Fault(
        "cublaslt_narrow_tensor",
        graph="a FLOAT matmul, and a result or an operand of another type",
        finds=around_each(MATMUL, _narrow_tensors),
        engines=_CUBLASLT,
        harm="takes it for FLOAT",
        remedy="use another engine",
        seen=ON_9_19,
    ),
    Fault(
        "cublaslt_relu",
        graph="a matmul, and a ReLU with clips or a slope",
        finds=nodes_of(("POINTWISE",), is_clipped_or_leaky),
        engines=_CUBLASLT,
        harm="computes a plain ReLU",
        remedy="use another engine",
        seen=ON_BOTH,
    ),
    Fault(
        "cublaslt_scalar",
        graph="a scalar from the host, such as an FP8 scale",
        finds=nodes_of(("POINTWISE",), lambda node: any(x.is_pass_by_value for x in inputs_of(node))),
        engines=_CUBLASLT,
        harm="takes its address for one on the GPU",
        remedy="use another engine",
        seen=ON_BOTH,
    ),
    Fault(
        "moe_int32_gather",
        graph="moe_grouped_matmul that gathers by an INT32 TokenIndex",
        finds=nodes_of(("MOE_GROUPED_MATMUL",), _gathers_by_int32),
        harm="reads out of bounds",
        remedy="make that INT64",
        releases=[range(91900, 92000)],
        seen=ON_9_19,
        mended=ON_9_29,
    ),
    Fault(
        "fp8_into_bfloat16",
        graph="an FP8 matmul into BFLOAT16",
        finds=around_sole(MATMUL, _fp8_into_bfloat16),
        harm="gives zeros",
        remedy="use another type for the result, or another release",
        gpus=[range(100, 130)],
        releases=[range(92400, 92500)],
        source=FROM_USERS,
    ),
    Fault(
        "split_k",
        graph="a matmul",
        finds=around_each(MATMUL, lambda kernel: [kernel.core]),
        engines=_SPLITTING,
        harm="gives wrong values",
        remedy="use other knobs",
        releases=[range(92300, 92301)],
        source=FROM_USERS,
    ),
]
