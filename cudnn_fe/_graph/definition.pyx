"""All that has been declared in a graph: its settings, its tensors, and its nodes in the order of their dataflow."""

from cudnn_fe._backend import limits
from cudnn_fe._backend.enums import DataType
from cudnn_fe._backend.errors import IncompleteGraphError, InvalidGraphError
from cudnn_fe._graph import tags

cimport cython

from cudnn_fe._graph.attributes cimport Operation, Output, Port
from cudnn_fe._graph.node cimport Node, check_owner
from cudnn_fe._graph.tensor cimport blank, scalar

cdef object FLOAT = DataType.FLOAT, BOOL = DataType.BYTE_BOOLEAN, BIT = DataType.BOOLEAN
cdef tuple OWN_SCALAR_TYPES = (DataType.INT32, DataType.INT64, DataType.DOUBLE)
cdef frozenset WRITE_IN_PLACE = frozenset(tags.WRITES)
cdef Py_ssize_t MOST_NODES = limits.NODES, MOST_TENSORS = limits.TENSORS


@cython.final
@cython.auto_pickle(False)
cdef class Definition:
    """A graph as the compiler sees it. Users see the `Builder` that fills it."""

    def __cinit__(self):
        self.context = Context.__new__(Context)
        self.context.intermediate_data_type = self.context.compute_data_type = FLOAT
        self.nodes, self.used, self.used_before, self.declared, self.name = [], [], [], [], ""

    cdef int declare(self, Tensor_attributes tensor) except -1:
        if len(self.declared) >= MOST_TENSORS:
            raise InvalidGraphError(f"a graph can declare at most {MOST_TENSORS} tensors")
        self.context.change(len(self.nodes))
        tensor.context = self.context
        self.declared.append(tensor)
        return 0

    def tensors(self) -> list:
        """The graph's own tensors: the declared ones, and then the others in the order of their first use."""
        tensors = dict.fromkeys(self.declared)
        for node in self.nodes:
            for port in node.operation.inputs + node.operation.outputs:
                tensors.update(dict.fromkeys(filter(self.owns, port.tensors(getattr(node.declared, port.name)))))
        return list(tensors)

    def owns(self, Tensor_attributes tensor not None) -> bool:
        return tensor.context is self.context

    def written(self) -> set:
        """The tensors that nodes produce."""
        cdef Node node
        cdef Port port
        cdef set written = set()
        for node in self.nodes:
            for port in node.operation.outputs:
                written.update(port.tensors(node.attributes.values.get(port.name)))
        return written

    def written_states(self) -> set:
        """The states that nodes write in place."""
        cdef Node node
        targets = [node.port("X") for node in self.nodes if node.operation.tag in WRITE_IN_PLACE]
        return {x for x in targets if isinstance(x, Tensor_attributes) and (<Tensor_attributes>x).is_state}

    def validate(self) -> None:
        """Resolve the graph, and require that it has something to compute."""
        cdef Node node
        cdef Output port
        self.resolve()
        for node in reversed(self.nodes):
            for port in node.operation.outputs:
                if port.name in node.declared.values and not node.declared.values[port.name].is_virtual:
                    return
        if self.written_states():
            return
        problem = "no real output; call set_output(True) on a result" if self.nodes else "no operations"
        raise InvalidGraphError(f"the graph has {problem}")

    def change(self) -> None:
        """Announce a change, which a frozen graph refuses."""
        self.context.change()

    def freeze(self) -> None:
        """Number the tensors that have no uid, from 1, and refuse any further change."""
        cdef Tensor_attributes tensor
        self.resolve()
        taken, uid = {tensor.uid for tensor in self.used + self.declared}, 1
        for tensor in self.used:
            if tensor.uid is None:
                while uid in taken:
                    uid += 1
                tensor.uid, uid = uid, uid + 1
        self.context.frozen = True

    cpdef object add(self, AttributesBase attributes, str stem=None):
        """Add a node, which takes over `attributes`, and return its outputs."""
        cdef Operation operation = attributes.operation
        cdef dict values = attributes.values
        cdef Node node = operation.node_type()
        cdef Port port
        cdef Output output
        cdef Tensor_attributes tensor
        cdef Context own = self.context
        if len(self.nodes) >= MOST_NODES:
            raise InvalidGraphError(f"a graph can have at most {MOST_NODES} nodes")
        self.context.change(len(self.nodes))
        node.operation, node.context, node.declared, node.attributes = operation, self.context, attributes, attributes
        node.name = values.get("name") or f"{stem or operation.tag.lower()}_{len(self.nodes)}"
        for port in operation.inputs:
            value = values.get(port.name)
            if type(value) is Tensor_attributes and (<Tensor_attributes>value).context is own:
                continue
            if value is not None:
                values[port.name] = adopt(node, port, value)
        results = []
        for output in operation.outputs:
            tensor = values.get(output.name)
            if tensor is not None:
                check_owner(node, output, tensor)
            elif output.returned and (output.when is None or output.when(attributes)):
                tensor = values[output.name] = blank(self.context, f"{node.name}::{output.name}")
                tensor.is_virtual = True
            if tensor is not None and tensor.context is own:
                tensor.is_result = True
            if output.returned:
                results.append(tensor)
        self.nodes.append(node)
        return results[0] if len(results) == 1 else tuple(results)

    cdef int infer(self) except -1:
        """Validate the nodes and infer what is unset, from the first that is new or that a change has affected."""
        cdef Py_ssize_t position = self.context.inferred
        if self.is_inferring:  # a score modifier is being traced
            return 0
        self.forget(position)
        self.is_inferring = True
        try:
            while position < len(self.nodes):
                self.used_before.append(len(self.used))
                (<Node>self.nodes[position]).resolve(self.used)
                position = self.context.inferred = position + 1
        finally:
            self.is_inferring = False
        return 0

    cdef int forget(self, Py_ssize_t first) except -1:
        """Undo the inference of the nodes from this one on."""
        cdef Tensor_attributes tensor
        if first < len(self.used_before):
            for tensor in self.used[self.used_before[first]:]:
                tensor.position = -1
            del self.used[self.used_before[first]:], self.used_before[first:]
        return 0

    cdef int check_from(self, Py_ssize_t first) except -1:
        """Check the latest nodes, and remove them if they are wrong. What is only incomplete is left for later."""
        cdef Node node
        cdef Tensor_attributes result
        try:
            self.infer()
        except IncompleteGraphError:
            pass
        except BaseException:
            self.remove_from(first)
            raise
        for first in range(first, len(self.nodes)):
            node = self.nodes[first]
            result = node.declared.values.get((<Port>node.operation.outputs[0]).name)
            if result is not None:
                result.is_condition = result.data_type is BOOL or result.data_type is BIT or node.gives_condition()
        return 0

    cdef int remove_from(self, Py_ssize_t first) except -1:
        if first < len(self.nodes):
            self.context.change(first)
            self.forget(first)
            del self.nodes[first:]
        return 0

    cpdef int resolve(self) except -1:
        """Infer all, and check the graph as a whole, unless nothing has changed since the last time."""
        cdef Node node
        cdef Tensor_attributes tensor
        cdef dict by_uid = {}
        if self.context.resolved:
            return 0
        self.infer()
        for tensor in self.used:
            if tensor.uid is not None and by_uid.setdefault(tensor.uid, tensor) is not tensor:
                first = (<Tensor_attributes>by_uid[tensor.uid]).label()
                raise InvalidGraphError(f"{first} and {tensor.label()} both have the uid {tensor.uid}")
        for node in self.nodes:
            if (caution := node.caution()) is not None:
                warn_once(node, caution)
        self.context.resolved = not self.is_inferring
        return 0


cdef int warn_once(Node node, str caution) except -1:
    """At the line that added the node. One that was loaded, or that we added, has none and gives no warning."""
    place = node.source_line()
    if place is not None and not node.has_warned:
        from warnings import warn_explicit

        warn_explicit(f"{node!r}: {caution}", UserWarning, *place)
        node.has_warned = True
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
