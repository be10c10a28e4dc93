"""The allow-list: what cuDNN may fuse with a core. Our own kernels take all else, unless a user asks for one fusion."""

from __future__ import annotations

from math import prod

from cudnn_fe._backend.enums import DataType, PointwiseMode
from cudnn_fe._graph.layout import channels_last, is_ordered, strides_agree
from cudnn_fe._graph.storage import Storage
from cudnn_fe._graph.tags import VIEWS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from cudnn_fe._graph.node import Node
    from cudnn_fe._graph.tensor import Tensor_attributes

TAKE_AN_EPILOGUE = frozenset({"MATMUL", "CONV_FPROP", "CONV_DGRAD", "BATCHNORM"})
PROLOGUES = frozenset({PointwiseMode.IDENTITY, PointwiseMode.MUL, PointwiseMode.SUB})
_ACTIVATIONS = ("RELU", "GELU", "GELU_APPROX_TANH", "SWISH", "SIGMOID", "TANH")
EPILOGUES = PROLOGUES | {PointwiseMode.ADD, *(PointwiseMode[f"{x}_FWD"] for x in _ACTIVATIONS)}
LONGEST_EPILOGUE = 6
_REALS = frozenset({DataType.HALF, DataType.BFLOAT16, DataType.FLOAT})
RESULT_TYPES = _REALS | {DataType.FP8_E4M3, DataType.FP8_E5M2, DataType.INT8, DataType.UINT8}

_ATTENTION = ("SDPA", "SDPA_BACKWARD", "SDPA_FP8_BACKWARD", "SDPA_MXFP8", "SDPA_MXFP8_BACKWARD")
_CORES = frozenset({"CONV_WGRAD", "MATMUL_FP8", "MOE_GROUPED_MATMUL", *_ATTENTION}) | TAKE_AN_EPILOGUE - {"BATCHNORM"}


def is_one_core(nodes: Sequence[Node]) -> bool:
    """Whether a graph is a core and an allowed epilogue, with nothing to fold. It then needs no scheduling."""
    core, *epilogue = [x for x in nodes if not _is_view_of_argument(x)] or nodes
    tag, a = core.operation.tag, core.attributes
    if tag not in _CORES or (tag == "MATMUL" and (a.M_override or a.N_override or a.K_override)):
        return False
    if tag == "CONV_FPROP" and _is_frozen(a.W) and _is_channels_last(a.X) and not _is_channels_last(a.W):
        return False
    if not epilogue:
        return True
    if tag not in TAKE_AN_EPILOGUE or len(epilogue) > LONGEST_EPILOGUE:
        return False
    (result,) = core.tensors(core.operation.outputs[0])
    for node in epilogue:
        if not (result.is_virtual and result.data_type in _REALS and _follows(node, result)):
            return False
        result = node.attributes.OUT_0
    return result.data_type in RESULT_TYPES


def may_be_attention(nodes: Sequence[Node]) -> bool:
    """Attention may be written out as products of rank 4, which cuDNN then runs without storing the scores."""
    products = [x for x in nodes if x.operation.tag == "MATMUL" and len(x.attributes.C.dim) == 4]
    return len(products) > 1 and any(x.operation.tag in ("SOFTMAX", "REDUCTION", "POINTWISE") for x in nodes)


def _is_view_of_argument(node: Node) -> bool:
    base = Storage(node.attributes.Y).base if node.operation.tag in VIEWS else None
    return base is not None and not base.is_virtual


def _follows(node: Node, x: Tensor_attributes) -> bool:
    a = node.attributes
    if node.operation.tag != "POINTWISE" or a.mode not in EPILOGUES or a.compute_data_type is not DataType.FLOAT:
        return False
    if x is not a.IN_0 and x is not a.IN_1:
        return False
    other = a.IN_1 if x is a.IN_0 else a.IN_0
    return _is_like(a.OUT_0, x) and (other is None or other is x or other.is_pass_by_value or _is_beside(other, x))


def _is_beside(other: Tensor_attributes, x: Tensor_attributes) -> bool:
    """A residual, a value for each channel or column, or one value."""
    if other.is_virtual or other.data_type not in _REALS:
        return False
    count = prod(other.dim)
    return count == 1 or (count, 1) in zip(other.dim, x.stride, strict=True) or _is_like(other, x)


def _is_like(other: Tensor_attributes, x: Tensor_attributes) -> bool:
    return other.dim == x.dim and (other.stride == x.stride or strides_agree(x.dim, x.stride, other.stride))


def _is_frozen(x: Tensor_attributes) -> bool:
    return Storage(Storage(x).root).is_frozen


def _is_channels_last(x: Tensor_attributes) -> bool:
    return is_ordered(x.dim, x.stride, channels_last)
