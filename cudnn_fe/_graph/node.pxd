from cudnn_fe._graph.attributes cimport AttributesBase, Field, Operation, Output, Port
from cudnn_fe._graph.tensor cimport Context, Tensor_attributes


cdef class Node:
    cdef readonly Operation operation
    cdef readonly AttributesBase declared  # as the user gave them
    cdef readonly AttributesBase attributes  # a copy, filled in by validation
    cdef readonly str name
    cdef readonly Context context
    cdef object code, instruction  # of the call that added it
    cdef bint has_warned

    # What an operation overrides, in the order of the calls.
    cpdef int pre_validate(self) except -1
    cpdef int infer(self) except -1
    cpdef int post_validate(self) except -1
    cpdef int check_support(self, target) except -1
    cpdef int expand(self, graph, target) except -1
    cdef str caution(self)
    cdef bint gives_condition(self) except -1
    cdef int attribute_of(self, Field field) except -2

    # What it calls.
    cpdef int fail(self, str problem) except -1
    cpdef int lack(self, str problem) except -1
    cpdef int refuse(self, str problem) except -1
    cpdef Tensor_attributes port(self, str name)
    cpdef int expect_dim(self, str port, tuple dim) except -1
    cpdef int expect_rank(self, str port, int least, int most) except -1
    cpdef int expect_same(self, str port, int axis, str other_port, int other_axis) except -1
    cpdef int default_stride(self, str port, tuple stride) except -1
    cpdef int default_type(self, str port, object data_type) except -1
    cpdef int inherit_type(self, str port, Tensor_attributes source) except -1
    cpdef int raise_rank(self, str port, Py_ssize_t rank) except -1
    cpdef int make_view(self, str port, Tensor_attributes base, long long byte_offset) except -1

    cdef int resolve(self, list used) except -1
    cdef tuple source_line(self)


cdef int check_owner(Node node, Port port, Tensor_attributes tensor) except -1
