"""Which graphs go to cuDNN whole, without being scheduled. Every `compile` asks, also one that a cache answers."""

from math import prod

from cudnn_fe._backend.data_types import REALS
from cudnn_fe._backend.enums import DataType
from cudnn_fe._cudnn.allowed import EPILOGUES, LONGEST_EPILOGUE, RESULT_TYPES, TAKE_AN_EPILOGUE
from cudnn_fe._graph.layout import channels_last, is_ordered, strides_agree
from cudnn_fe._graph.tags import VIEWS

from cudnn_fe._graph.attributes cimport Port
from cudnn_fe._graph.node cimport Node
from cudnn_fe._graph.tensor cimport Tensor_attributes

cdef object FLOAT = DataType.FLOAT
cdef tuple ATTENTION = ("SDPA", "SDPA_BACKWARD", "SDPA_FP8_BACKWARD", "SDPA_MXFP8", "SDPA_MXFP8_BACKWARD")
cdef set CORES = {"CONV_WGRAD", "MATMUL_FP8", "MOE_GROUPED_MATMUL", *ATTENTION, *TAKE_AN_EPILOGUE} - {"BATCHNORM"}


def is_one_core(list nodes not None) -> bool:
    """Whether a graph is a core and an allowed epilogue, with nothing to fold."""
    cdef Node core, node
    core, *epilogue = [node for node in nodes if not is_view_of_argument(node)] or nodes
    tag = core.operation.tag
    if tag not in CORES or (tag == "MATMUL" and has_overrides(core)) or (tag == "CONV_FPROP" and needs_relaying(core)):
        return False
    if not epilogue:
        return True
    if tag not in TAKE_AN_EPILOGUE or len(epilogue) > LONGEST_EPILOGUE:
        return False
    cdef Tensor_attributes result = core.port((<Port>core.operation.outputs[0]).name)
    for node in epilogue:
        if not (result.is_virtual and result.data_type in REALS and follows(node, result)):
            return False
        result = node.port("OUT_0")
    return result.data_type in RESULT_TYPES


def may_be_attention(list nodes not None) -> bool:
    """Attention may be written out as products of rank 4, which cuDNN then runs without storing the scores."""
    products = [x for x in nodes if x.operation.tag == "MATMUL" and len(x.attributes.C.dim) == 4]
    return len(products) > 1 and any([x.operation.tag in ("SOFTMAX", "REDUCTION", "POINTWISE") for x in nodes])


cdef bint is_view_of_argument(Node node) except -1:
    cdef Tensor_attributes base = node.port("Y").base if node.operation.tag in VIEWS else None
    return base is not None and not base.is_virtual


cdef bint has_overrides(Node product) except -1:
    return not (product.port("M_override") is product.port("N_override") is product.port("K_override") is None)


cdef bint needs_relaying(Node convolution) except -1:
    """Whether its filter is a constant that the scheduler would lay out as the image is."""
    x, w = convolution.port("X"), convolution.port("W")
    return w.root().is_frozen and is_channels_last(x) and not is_channels_last(w)


cdef bint follows(Node node, Tensor_attributes x) except -1:
    if node.operation.tag != "POINTWISE" or node.attributes.values["mode"] not in EPILOGUES:
        return False
    first, second = node.port("IN_0"), node.port("IN_1")
    if node.attributes.values["compute_data_type"] is not FLOAT or (x is not first and x is not second):
        return False
    other = second if x is first else first
    if not is_like(node.port("OUT_0"), x):
        return False
    return other is None or other is x or other.is_pass_by_value or is_beside(other, x)


cdef bint is_beside(Tensor_attributes other, Tensor_attributes x) except -1:
    """A residual, a value for each channel or column, or one value."""
    if other.is_virtual or other.data_type not in REALS:
        return False
    count = prod(other.dim)
    return count == 1 or (count, 1) in zip(other.dim, x.stride) or is_like(other, x)


cdef bint is_like(Tensor_attributes other, Tensor_attributes x) except -1:
    return other.dim == x.dim and (other.stride == x.stride or strides_agree(x.dim, x.stride, other.stride))


cdef bint is_channels_last(Tensor_attributes x) except -1:
    return is_ordered(x.dim, x.stride, channels_last)
