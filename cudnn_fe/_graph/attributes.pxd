from cudnn_fe._graph.tensor cimport Tensor_attributes


cdef class Field:
    cdef readonly str name, keyword
    cdef readonly object default
    cdef readonly int attribute, backend_type, since
    cdef readonly bint required, nested, many

    cpdef object convert(self, object value)
    cpdef object backend_value(self, AttributesBase attributes)


cdef class Port(Field):
    cdef readonly object data_type

    cpdef tuple tensors(self, object value)


cdef class Input(Port):
    pass


cdef class Output(Port):
    cdef readonly object when
    cdef readonly bint returned


cdef class Option(Field):
    cdef readonly object kind
    cdef readonly bint per_axis


cdef class Fixed(Field):
    cdef readonly object value


cdef class Nested(Field):
    cdef readonly int kind


cdef class Operation:
    cdef readonly str tag
    cdef readonly object attributes_type, node_type
    cdef readonly int descriptor, since
    cdef readonly tuple fields, inputs, outputs, options, required, lowered
    cdef readonly dict keywords
    cdef Nested nested


cdef class AttributesBase:
    cdef Operation operation
    cdef dict values

    cdef AttributesBase copy(self)
    cdef int put(self, Field field, object value) except -1
    cdef int configure(self, dict keywords) except -1


cdef inline object get(AttributesBase attributes, Field field):
    return attributes.values.get(field.name, field.default)
