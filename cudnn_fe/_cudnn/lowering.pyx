"""Turns tensors and nodes into cuDNN descriptors by their field tables."""

from cudnn_fe._backend.data_types import SINCE
from cudnn_fe._backend.errors import Error, InvalidGraphError, NotSupportedError
from cudnn_fe._backend.log import debug_logger
from cudnn_fe._graph.expansion import too_old

cimport cython
from libc.stdint cimport int64_t

from cudnn_fe._backend cimport cudnn as c
from cudnn_fe._backend.descriptor cimport Descriptor, create
from cudnn_fe._backend.library cimport last_reasons
from cudnn_fe._graph.attributes cimport Field, Operation, Output, Port
from cudnn_fe._graph.node cimport Node
from cudnn_fe._graph.tensor cimport Tensor_attributes


@cython.final
cdef class Lowering:
    """The descriptors of some primitive nodes, and the tensor behind each uid that needs a pointer.

    cuDNN gets uids of ours, numbered by first use, so graphs with one key can share a plan whatever their own uids.
    """

    cdef readonly list operations
    cdef readonly dict tensors
    cdef dict descriptors
    cdef dict written  # a tensor with memory -> it, or the view of it, that a node writes
    cdef int version

    def __init__(self, list nodes not None, target not None):
        cdef Node node
        self.operations, self.tensors, self.descriptors, self.version = [], {}, {}, target.cudnn_version
        self.written = {}
        last_reasons()  # cuDNN's error text accumulates
        log = debug_logger()
        for node in nodes:
            if log is not None:
                log.debug("lowering %r: %r", node, node.attributes)
            try:
                self.operations.append(self.operation(node))
            except Error as error:
                if error.status is None:
                    raise
                raise blamed(error, f"{node!r}: cuDNN refuses it") from None

    cpdef Descriptor operation(self, Node node):
        cdef Operation operation = (<Node?>node).operation
        cdef Descriptor outer = create(operation.descriptor), inner = None
        cdef Field field
        cdef int attribute
        if operation.nested is not None:
            inner = create(operation.nested.kind)
        for field in operation.lowered:
            value = field.backend_value(node.attributes)
            if value is None or field.since > self.version:
                continue
            attribute = node.attribute_of(field)
            if attribute < 0:
                continue
            if isinstance(field, Output):
                value = self.result(node, value)
            elif isinstance(field, Port):
                value = tuple([self.operand(node, x) for x in value]) if field.many else self.operand(node, value)
            (inner if field.nested else outer).put(attribute, field.backend_type, value)
        if inner is not None:
            inner.finalize()
            outer.put(operation.nested.attribute, c.TYPE_BACKEND_DESCRIPTOR, inner)
        if hasattr(node, "lower_parts"):  # descriptors within its own, which no table describes
            node.lower_parts(self, outer)
        outer.finalize()
        return outer

    def described(self, Node node not None, Tensor_attributes tensor not None) -> tuple[Descriptor, int]:
        """The descriptor of a tensor, and the uid that cuDNN knows it by."""
        return self.tensor(node, tensor), list(self.descriptors).index(tensor) + 1

    cdef Descriptor result(self, Node node, Tensor_attributes tensor):
        self.written[tensor.root()] = tensor
        return self.tensor(node, tensor)

    cdef Descriptor operand(self, Node node, Tensor_attributes tensor):
        """cuDNN orders operations by their descriptors, so a result can be read only as it was written."""
        cdef Tensor_attributes base = tensor.root(), written = self.written.get(base, tensor)
        if written is not tensor:
            node.refuse(
                f"it needs {base.label()} as dims {list(tensor.dim)}, not {list(written.dim)}, "
                "but within one fusion the result of a node cannot be viewed otherwise"
            )
        return self.tensor(node, tensor)

    cdef Descriptor tensor(self, Node node, Tensor_attributes tensor):
        cdef Descriptor descriptor = self.descriptors.get(tensor)
        if descriptor is not None:
            return descriptor
        if SINCE.get(tensor.data_type, 0) > self.version:
            node.refuse(too_old(tensor.data_type.name, SINCE[tensor.data_type], self.version))
        cdef int64_t alignment = tensor.alignment, offset = tensor.byte_offset
        if tensor.base is not None:
            alignment = min(alignment, tensor.base.alignment, offset & -offset if offset else alignment)
        descriptor = self.descriptors[tensor] = create(c.BACKEND_TENSOR_DESCRIPTOR)
        cdef int64_t uid = len(self.descriptors)
        cdef char yes = 1
        descriptor.put(c.ATTR_TENSOR_DATA_TYPE, c.TYPE_DATA_TYPE, tensor.data_type)
        descriptor.put(c.ATTR_TENSOR_DIMENSIONS, c.TYPE_INT64, tensor.dim)
        descriptor.put(c.ATTR_TENSOR_STRIDES, c.TYPE_INT64, tensor.stride)
        descriptor.put_raw(c.ATTR_TENSOR_UNIQUE_ID, c.TYPE_INT64, 1, &uid)
        descriptor.put_raw(c.ATTR_TENSOR_BYTE_ALIGNMENT, c.TYPE_INT64, 1, &alignment)
        if tensor.is_virtual and tensor.base is None and not tensor.workspace_size:
            descriptor.put_raw(c.ATTR_TENSOR_IS_VIRTUAL, c.TYPE_BOOLEAN, 1, &yes)
        else:
            self.tensors[uid] = tensor
        if tensor.is_pass_by_value:
            descriptor.put_raw(c.ATTR_TENSOR_IS_BY_VALUE, c.TYPE_BOOLEAN, 1, &yes)
        if tensor.vector_count > 1:
            descriptor.put_raw(c.ATTR_TENSOR_VECTOR_COUNT, c.TYPE_INT64, 1, &tensor.vector_count)
            descriptor.put_raw(c.ATTR_TENSOR_VECTORIZED_DIMENSION, c.TYPE_INT64, 1, &tensor.vector_dimension)
        if tensor.reordering._value_ != c.TENSOR_REORDERING_NONE:
            descriptor.put(c.ATTR_TENSOR_REORDERING_MODE, c.TYPE_TENSOR_REORDERING_MODE, tensor.reordering)
        if tensor.ragged_offset is not None:
            ragged_offset = self.tensor(node, tensor.ragged_offset)
            descriptor.put(c.ATTR_TENSOR_RAGGED_OFFSET_DESC, c.TYPE_BACKEND_DESCRIPTOR, ragged_offset)
        if tensor.offset_multiplier != 1:
            descriptor.put(c.ATTR_TENSOR_RAGGED_OFFSET_MULTIPLIER, c.TYPE_INT64, tensor.offset_multiplier)
        descriptor.finalize()
        return descriptor


def blamed(error, str subject):
    """cuDNN's complaint about a description, as an error of the graph rather than of the library."""
    kind = NotSupportedError if isinstance(error, NotSupportedError) else type(error)
    if error.status // 1000 == c.STATUS_BAD_PARAM // 1000:
        kind = InvalidGraphError
    result = kind(f"{subject}: {error}")
    result.status = error.status
    return result
