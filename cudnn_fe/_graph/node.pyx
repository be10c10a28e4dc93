"""A node: an operation's attributes within a graph, and the steps of its validation."""

from cudnn_fe._backend.errors import IncompleteGraphError, InvalidGraphError, NotSupportedError
from cudnn_fe._graph.layout import overlapping_axes

cimport cython

from cudnn_fe._graph.tensor cimport at_rank

cdef str PACKAGE = __file__.rsplit("/", 2)[0] + "/"


@cython.auto_pickle(False)
cdef class Node:
    """The behaviour of an operation. Everything that its field table can say is left to the table."""

    def __repr__(self) -> str:
        return f"{self.operation.tag.lower()} node {self.name!r}" if self.operation is not None else "a blank node"

    cpdef int pre_validate(self) except -1:
        """Check the options, and fill in inputs that may be left undescribed. Inputs are not yet checked."""

    cpdef int infer(self) except -1:
        """Check the inputs against each other, and give the outputs dims and strides."""

    cpdef int post_validate(self) except -1:
        """Check what depends on the finished outputs."""

    cpdef int check_support(self, target) except -1:
        """Refuse what lies beyond the limits of the target's cuDNN or GPU, which reject it without a reason."""

    def is_composite(self):
        """Whether the node is expanded rather than lowered, as it must be if it has no descriptor."""
        return self.operation.descriptor < 0

    cpdef int expand(self, graph, target) except -1:
        """Add to `graph` the nodes that stand for this composite one."""

    cdef str caution(self):
        """What the user should be warned of, though the node is valid, or None."""

    cdef bint gives_condition(self) except -1:
        """Whether the result is true or false, whatever its type."""
        return False

    cdef int attribute_of(self, Field field) except -2:
        """The cuDNN attribute that a field goes to, for operations where it varies; -1 leaves the field out."""
        return field.attribute

    cpdef int fail(self, str problem) except -1:
        raise InvalidGraphError(located(self, problem))

    cpdef int lack(self, str problem) except -1:
        """Fail for want of something that the user may yet set on a tensor."""
        raise IncompleteGraphError(located(self, problem))

    cpdef int refuse(self, str problem) except -1:
        raise NotSupportedError(f"{self!r}: {problem}")

    cpdef Tensor_attributes port(self, str name):
        return self.attributes.values.get(name)

    def tensors(self, Port port not None) -> tuple:
        return port.tensors(self.attributes.values.get(port.name))

    cpdef int expect_dim(self, str port, tuple dim) except -1:
        """Give a port these dims, or check that it has them. An absent port passes."""
        cdef Tensor_attributes tensor = self.port(port)
        if tensor is None or tensor.dim == dim:
            return 0
        if not tensor.dim:
            tensor.dim = dim or ()
            return 0
        self.expect_rank(port, len(dim), len(dim))
        axis = [given == wanted for given, wanted in zip(tensor.dim, dim)].index(False)
        return self.fail(
            f"{port} has size {tensor.dim[axis]} on axis {axis}, where {dim[axis]} is needed "
            f"(dims {list(tensor.dim)}, not {list(dim)})"
        )

    cpdef int expect_rank(self, str port, int least, int most) except -1:
        cdef Tensor_attributes tensor = self.port(port)
        if tensor is None or least <= len(tensor.dim) <= most:
            return 0
        wanted = least if least == most else f"{least} to {most}"
        return self.fail(f"{port} has rank {len(tensor.dim)} (dims {list(tensor.dim)}), where {wanted} is needed")

    cpdef int expect_same(self, str port, int axis, str other_port, int other_axis) except -1:
        size, other_size = self.port(port).dim[axis], self.port(other_port).dim[other_axis]
        if size == other_size:
            return 0
        return self.fail(
            f"{port} has size {size} on axis {axis}, but {other_port} has size {other_size} on axis {other_axis}"
        )

    cpdef int default_stride(self, str port, tuple stride) except -1:
        cdef Tensor_attributes tensor = self.port(port)
        if tensor is not None and not tensor.stride:
            tensor.stride = stride or ()

    cpdef int default_type(self, str port, object data_type) except -1:
        """Give an output this type in place of the graph's, unless the user set one."""
        cdef Tensor_attributes tensor = self.port(port)
        if tensor is not None and tensor.declared_type is None and tensor.context is self.context:
            tensor.data_type, tensor.has_open_type = data_type, False

    cpdef int inherit_type(self, str port, Tensor_attributes source) except -1:
        """Give an output the type of its source, unless that is only what the graph gives its intermediates."""
        if not source.has_open_type or self.port(port).data_type is None:
            self.default_type(port, source.data_type)

    cpdef int raise_rank(self, str port, Py_ssize_t rank) except -1:
        """Let this node see an input with leading axes of size 1, since cuDNN wants equal ranks."""
        cdef Tensor_attributes tensor = self.port(port)
        if tensor is not None and len(tensor.dim) != rank:
            self.attributes.values[port] = at_rank(tensor, rank)

    cpdef int make_view(self, str port, Tensor_attributes base, long long byte_offset) except -1:
        """Let an output be a part of another tensor's memory: its pointer is replaced, and nothing runs."""
        cdef Tensor_attributes tensor = self.port(port)
        tensor.base, tensor.byte_offset = base.root(), base.byte_offset + byte_offset

    cdef int resolve(self, list used) except -1:
        """Validate the node and infer its outputs. Tensors seen for the first time are added to `used`."""
        cdef Field field
        cdef Port port
        cdef Tensor_attributes tensor
        cdef Py_ssize_t index, first = len(used)
        self.attributes = self.declared.copy()
        cdef dict values = self.attributes.values
        for field in self.operation.required:
            if field.name not in values and field.default is None:
                self.fail(f"{field.name} is not set; pass {field.keyword}= or call set_{field.keyword}")
        if values.setdefault("compute_data_type", self.context.compute_data_type) is None:
            self.fail("it has no compute type; set compute_data_type on it or on the graph")

        for port in self.operation.inputs:
            value = values.get(port.name)
            if value is not None and not port.many:
                read(self, port, value, used)
            elif value is not None:
                for tensor in <tuple>value:
                    read(self, port, tensor, used)
        self.pre_validate()
        for index in range(first, len(used)):
            check_complete(self, used[index])

        first = len(used)
        for port in self.operation.outputs:
            if (tensor := values.get(port.name)) is not None:
                write(self, <Output>port, tensor, used)
        self.infer()
        for index in range(first, len(used)):
            check_complete(self, used[index])
        for port in self.operation.outputs:
            if (tensor := values.get(port.name)) is not None:
                check_writable(self, port, tensor)
        return self.post_validate()

    cdef tuple source_line(self):
        """The file and line that added the node, or None unless they are the user's."""
        if self.code is None or self.code.co_filename.startswith(PACKAGE):
            return None
        lines = [line for start, end, line in self.code.co_lines() if start <= self.instruction < end and line]
        return (self.code.co_filename, lines[0]) if lines else None


cdef str located(Node node, str problem):
    place = node.source_line()
    return f"{node!r}: {problem}" + ("" if place is None else f"\n  added at {place[0]}:{place[1]}")


cdef int check_owner(Node node, Port port, Tensor_attributes tensor) except -1:
    if tensor.context is None:
        node.fail(f"{port.name}, {tensor.label()}, belongs to no graph; use the result of Graph.tensor")
    if not node.context.can_see(tensor.context):
        node.fail(f"{port.name}, {tensor.label()}, belongs to another graph")


cdef int read(Node node, Port port, Tensor_attributes tensor, list used) except -1:
    cdef Context owner = tensor.context
    if owner is not node.context:
        check_owner(node, port, tensor)
    if tensor.position >= 0 or tensor.base is not None:
        return 0
    if tensor.is_virtual:
        node.fail(f"{port.name}, {tensor.label()}, is virtual, but no earlier node produces it")
    tensor.resolve(owner, None)
    used.append(tensor)
    return read_offset(node, port, tensor, used)


cdef int write(Node node, Output port, Tensor_attributes tensor, list used) except -1:
    if tensor.context is not node.context:  # an expansion writes the outputs of its node, which are resolved
        return check_owner(node, port, tensor)
    if tensor.position >= 0:
        node.fail(f"{port.name}, {tensor.label()}, is already read or written by this node or an earlier one")
    if tensor.is_pass_by_value or tensor.array is not None or tensor.is_state:
        kinds = "a constant or passed by value" if not tensor.is_state else "a state; write that with index_copy"
        node.fail(f"{port.name}, {tensor.label()}, is an output, so it cannot be {kinds}")
    tensor.resolve(node.context, port.data_type)
    tensor.base, tensor.byte_offset = None, 0
    used.append(tensor)
    return read_offset(node, port, tensor, used)


cdef int read_offset(Node node, Port port, Tensor_attributes tensor, list used) except -1:
    if tensor.ragged_offset is None:
        return 0
    if tensor.ragged_offset.ragged_offset is not None:
        node.fail(f"the ragged offset of {port.name}, {tensor.label()}, cannot be ragged itself")
    return read(node, port, tensor.ragged_offset, used)


cdef str port_of(Node node, Tensor_attributes tensor):
    for port in node.operation.inputs + node.operation.outputs:
        if tensor in port.tensors(node.declared.values.get(port.name)):
            return port.name
    return "a ragged offset"


cdef int check_complete(Node node, Tensor_attributes tensor) except -1:
    problem = tensor.defect()
    if problem is None and tensor.data_type is None:
        default = "intermediate" if tensor.is_virtual else "io"
        problem = f"has no data type; set it, or the graph's {default}_data_type"
    elif problem is not None and 0 < len(tensor.dim) == len(tensor.stride):
        node.fail(f"{port_of(node, tensor)}, {tensor.label()}, {problem}")
    if problem is not None:
        node.lack(f"{port_of(node, tensor)}, {tensor.label()}, {problem}")


cdef int check_writable(Node node, Port port, Tensor_attributes tensor) except -1:
    if tensor.is_virtual or tensor.ragged_offset is not None or tensor.context is not node.context:
        return 0
    axes = overlapping_axes(tensor.dim, tensor.stride)
    if axes is not None:
        where = f"axis {axes[0]}" if axes[0] == axes[1] else f"axes {min(axes)} and {max(axes)}"
        node.fail(
            f"{port.name}, {tensor.label()}, overlaps itself on {where}: "
            f"dims {list(tensor.dim)}, strides {list(tensor.stride)}"
        )
