"""The structural key: all that can change a result or a kernel, with no names and no uids."""

from enum import Enum

cimport cython
from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.mem cimport PyMem_Free, PyMem_Realloc
from cpython.object cimport PyObject_TypeCheck, PyTypeObject
from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memcpy

from cudnn_fe._graph.attributes cimport Field, get
from cudnn_fe._graph.builder cimport Builder
from cudnn_fe._graph.node cimport Node
from cudnn_fe._graph.tensor cimport Tensor_attributes

cdef object ENUM = Enum

# Every value starts with its kind and says where it ends, so that different graphs cannot give equal bytes.
cdef enum:
    NOTHING, INTEGER, REAL, MEMBER, SEQUENCE, TEXT, NEW_TENSOR, KNOWN_TENSOR, OTHER


@cython.final
cdef class Writer:
    cdef char* data
    cdef size_t size, capacity
    cdef dict numbers  # tensor -> its rank by first use
    cdef list arguments
    cdef bint without_layout

    def __cinit__(self):
        self.numbers, self.arguments = {}, []

    def __dealloc__(self):
        PyMem_Free(self.data)

    cdef int reserve(self, size_t more) except -1:
        cdef void* grown
        if self.size + more > self.capacity:
            grown = PyMem_Realloc(self.data, 2 * (self.size + more) + 256)
            if grown == NULL:
                raise MemoryError
            self.data, self.capacity = <char*>grown, 2 * (self.size + more) + 256
        return 0

    cdef int number(self, char kind, uint64_t value) except -1:
        self.reserve(11)
        self.data[self.size] = kind
        self.size += 1
        while value > 127:
            self.data[self.size] = <char>(value | 128)
            self.size += 1
            value >>= 7
        self.data[self.size] = <char>value
        self.size += 1
        return 0

    cdef int text(self, bytes value) except -1:
        self.number(TEXT, len(value))
        self.reserve(len(value))
        memcpy(self.data + self.size, <const char*>value, len(value))
        self.size += len(value)
        return 0

    cdef int value(self, object value) except -1:
        cdef double real
        cdef uint64_t bits
        if value is None:
            return self.number(NOTHING, 0)
        if type(value) is int or type(value) is bool:
            try:
                return self.number(INTEGER, <int64_t>value)
            except OverflowError:  # a scalar constant of a floating type
                return self.value(float(value))
        if type(value) is tuple:
            self.number(SEQUENCE, len(<tuple>value))
            for item in <tuple>value:
                self.value(item)
            return 0
        if isinstance(value, Tensor_attributes):
            return self.tensor(value)
        if type(value) is float:
            real = value
            memcpy(&bits, &real, sizeof(bits))
            return self.number(REAL, bits)
        if PyObject_TypeCheck(value, <PyTypeObject*>ENUM):  # isinstance would ask the metaclass
            return self.number(MEMBER, <int64_t>value._value_)
        if type(value) is str or type(value) is bytes:
            return self.text(value.encode() if type(value) is str else value)
        if isinstance(value, Builder):
            return self.graph(value)
        self.number(OTHER, 0)
        return self.value(value.structure() if hasattr(value, "structure") else (value.numerator, value.denominator))

    cdef int tensor(self, Tensor_attributes tensor) except -1:
        if tensor.value is not None:  # a scalar is its value, whether or not nodes share the object
            self.number(NEW_TENSOR, 0)
            self.value(tensor.value)
        elif tensor in self.numbers:
            return self.number(KNOWN_TENSOR, self.numbers[tensor])
        else:
            self.numbers[tensor] = len(self.numbers)
            self.number(NEW_TENSOR, 1 + tensor.is_virtual + 2 * tensor.is_pass_by_value + 4 * tensor.is_state)
            if not tensor.is_virtual and tensor.base is None:
                self.arguments.append(tensor)
        self.number(MEMBER, <int64_t>tensor.data_type._value_)
        self.value(tensor.dim)
        self.number(MEMBER, <int64_t>tensor.reordering._value_)
        self.number(INTEGER, tensor.vector_count)
        self.number(INTEGER, tensor.vector_dimension + 1)
        if not self.without_layout:
            self.value(tensor.stride)
            self.number(INTEGER, tensor.alignment)
            self.number(INTEGER, tensor.byte_offset)
            self.value(tensor.base)
        if tensor.offset_multiplier != 1:
            self.number(INTEGER, tensor.offset_multiplier)
        return self.value(tensor.ragged_offset)

    cdef int graph(self, Builder graph) except -1:
        cdef Node node
        cdef Field field
        self.number(SEQUENCE, len(graph.definition.nodes))
        for node in graph.definition.nodes:
            self.text(node.operation.tag.encode())
            for field in node.operation.fields:
                if field.name != "name":
                    self.value(get(node.attributes, field))
            if node.operation.descriptor < 0:  # its expansion takes types from the graph
                self.value(node.context.intermediate_data_type)
            if self.without_layout:
                self.value(tuple([node.port(port).stride for port in getattr(node, "ports_read_by_stride", ())]))
        return 0


def structure(Builder graph not None, tuple settings=()) -> tuple[bytes, list]:
    """A graph's key, and the tensors that a call supplies, in an order that is the same for all with that key.

    A field's value of a type of its own takes part through its `structure()`, which gives plain values, tensors
    and builders.
    """
    cdef Writer writer = Writer()
    graph.definition.resolve()
    writer.value(settings)
    writer.graph(graph)
    return PyBytes_FromStringAndSize(writer.data, writer.size), writer.arguments


def logical_structure(Builder graph not None) -> bytes:
    """The key less alignment and strides, but for those of a node's `ports_read_by_stride`, which decide values."""
    cdef Writer writer = Writer()
    graph.definition.resolve()
    writer.without_layout = True
    writer.graph(graph)
    return PyBytes_FromStringAndSize(writer.data, writer.size)
