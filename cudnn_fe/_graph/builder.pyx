"""A list of nodes in the order of their dataflow, and the methods that add to it."""

from cudnn_fe._backend import limits
from cudnn_fe._backend.enums import DataType
from cudnn_fe._backend.errors import InvalidGraphError
from cudnn_fe._graph.layout import row_major

cimport cython

from cudnn_fe._graph.attributes cimport Operation, Output, Port
from cudnn_fe._graph.node cimport Node, check_owner
from cudnn_fe._graph.tensor cimport Tensor_attributes, blank, flag, integers, member, scalar

cdef object FLOAT = DataType.FLOAT
cdef tuple OWN_SCALAR_TYPES = (DataType.INT32, DataType.INT64, DataType.DOUBLE)
cdef Py_ssize_t MOST_NODES = limits.NODES, MOST_TENSORS = limits.TENSORS


@cython.auto_pickle(False)
cdef class Builder:
    def __cinit__(self):
        self.context = Context.__new__(Context)
        self.context.intermediate_data_type = self.context.compute_data_type = FLOAT
        self._nodes, self._used, self._declared = [], [], []

    def set_io_data_type(self, value):
        """The type of tensors that have memory and no type of their own."""
        value = member(value, DataType, "io_data_type")
        self.context.change()
        self.context.io_data_type = value
        return self

    def set_intermediate_data_type(self, value):
        """The type of virtual tensors that have none of their own."""
        value = member(value, DataType, "intermediate_data_type")
        self.context.change()
        self.context.intermediate_data_type = value
        return self

    def set_compute_data_type(self, value):
        """The type in which nodes compute, unless they have one of their own."""
        value = member(value, DataType, "compute_data_type")
        self.context.change()
        self.context.compute_data_type = value
        return self

    def get_io_data_type(self) -> DataType:
        return self.context.io_data_type or DataType.NOT_SET

    def get_intermediate_data_type(self) -> DataType:
        return self.context.intermediate_data_type or DataType.NOT_SET

    def get_compute_data_type(self) -> DataType:
        return self.context.compute_data_type or DataType.NOT_SET

    def tensor(
        self, dim=None, stride=None, data_type=None, *, name=None, is_virtual=None, is_pass_by_value=None,
        uid=None, alignment=None, ragged_offset=None, reordering_type=None,
    ) -> Tensor_attributes:
        """Declare a tensor, row-major unless `stride` says otherwise. In place of `dim`, a tensor is copied."""
        cdef Tensor_attributes tensor
        if isinstance(dim, Tensor_attributes):
            tensor = (<Tensor_attributes>dim).copy()
        else:
            tensor = blank(None, "")
            if dim is not None:
                tensor.dim = tensor.declared_dim = integers(dim, "dim")
                if stride is None:
                    stride = row_major(tensor.dim)
        if stride is not None:
            tensor.stride = tensor.declared_stride = integers(stride, "stride")
        if data_type is not None:
            tensor.data_type = tensor.declared_type = member(data_type, DataType, "data_type")
        if name is not None:
            tensor.set_name(name)
        if is_virtual is not None:
            tensor.is_virtual = flag(is_virtual, "is_virtual")
        if is_pass_by_value is not None:
            tensor.is_pass_by_value = flag(is_pass_by_value, "is_pass_by_value")
        if uid is not None:
            tensor.set_uid(uid)
        if alignment is not None:
            tensor.set_alignment(alignment)
        if ragged_offset is not None:
            tensor.set_ragged_offset(ragged_offset)
        if reordering_type is not None:
            tensor.set_reordering_type(reordering_type)
        if len(self._declared) >= MOST_TENSORS:
            raise InvalidGraphError(f"a graph can declare at most {MOST_TENSORS} tensors")
        self.context.change()
        tensor.context = self.context
        self._declared.append(tensor)
        return tensor

    def _owns(self, Tensor_attributes tensor not None) -> bool:
        return tensor.context is self.context

    def _written(self) -> set:
        """The tensors that nodes produce."""
        return {tensor for node in self._nodes for port in node.operation.outputs for tensor in node.tensors(port)}

    def _has_output(self) -> bool:
        cdef Node node
        cdef Output port
        for node in reversed(self._nodes):
            for port in node.operation.outputs:
                if port.name in node.declared.values and not node.declared.values[port.name].is_virtual:
                    return True
        return False

    def _change(self) -> None:
        self.context.change()

    def _freeze(self) -> None:
        """Number the tensors that have no uid, from 1, and refuse any further change."""
        cdef Tensor_attributes tensor
        self._resolve()
        taken, uid = {tensor.uid for tensor in self._used + self._declared}, 1
        for tensor in self._used:
            if tensor.uid is None:
                while uid in taken:
                    uid += 1
                tensor.uid, uid = uid, uid + 1
        self.context.frozen = True

    cpdef object _add(self, AttributesBase attributes, str stem=None):
        """Add a node, which takes over `attributes`, and return its outputs."""
        cdef Operation operation = attributes.operation
        cdef dict values = attributes.values
        cdef Node node = operation.node_type()
        cdef Port port
        cdef Output output
        cdef Tensor_attributes tensor
        if len(self._nodes) >= MOST_NODES:
            raise InvalidGraphError(f"a graph can have at most {MOST_NODES} nodes")
        self.context.change()
        node.operation, node.context, node.declared, node.attributes = operation, self.context, attributes, attributes
        node.name = values.get("name") or f"{stem or operation.tag.lower()}_{len(self._nodes)}"
        for port in operation.inputs:
            if port.name in values:
                values[port.name] = adopt(node, port, values[port.name])
        results = []
        for output in operation.outputs:
            tensor = values.get(output.name)
            if tensor is not None:
                check_owner(node, output, tensor)
            elif output.returned and (output.when is None or output.when(attributes)):
                tensor = values[output.name] = blank(self.context, f"{node.name}::{output.name}")
                tensor.is_virtual = True
            if output.returned:
                results.append(tensor)
        self._nodes.append(node)
        return results[0] if len(results) == 1 else tuple(results)

    cpdef int _resolve(self) except -1:
        """Validate every node and infer what is unset, unless nothing has changed since the last time."""
        cdef Node node
        cdef Tensor_attributes tensor
        cdef dict by_uid = {}
        if self.context.resolved:
            return 0
        self.context.epoch += 1
        used = []
        for node in self._nodes:
            node.resolve(used)
        for tensor in used:
            if tensor.uid is not None and by_uid.setdefault(tensor.uid, tensor) is not tensor:
                first = (<Tensor_attributes>by_uid[tensor.uid]).label()
                raise InvalidGraphError(f"{first} and {tensor.label()} both have the uid {tensor.uid}")
        self._used, self.context.resolved = used, True
        return 0


cdef object adopt(Node node, Port port, object value):
    """An input as the node keeps it: numbers and free-standing scalars become constants of its graph."""
    cdef Tensor_attributes tensor
    if type(value) is float or type(value) is int:
        compute = node.declared.values.get("compute_data_type", node.context.compute_data_type)
        exact = compute in OWN_SCALAR_TYPES and (type(value) is int or compute is DataType.DOUBLE)
        tensor = scalar(value, port.data_type or (compute if exact else FLOAT))
    elif isinstance(value, Tensor_attributes) and is_free_scalar(value):
        tensor = (<Tensor_attributes>value).copy()
    else:
        for tensor in port.tensors(value):
            check_owner(node, port, tensor)
        return value
    tensor.context = node.context
    return tensor


cdef inline bint is_free_scalar(Tensor_attributes tensor) noexcept:
    return tensor.context is None and tensor.value is not None
