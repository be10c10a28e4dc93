from libc.stdint cimport int64_t

from cudnn_fe._graph.array_methods cimport ArrayMethods


cdef class Context:
    cdef readonly object io_data_type, intermediate_data_type, compute_data_type
    cdef Context parent
    cdef object graph  # a weak reference to the builder that operators add to
    cdef Py_ssize_t inferred  # the number of nodes, from the first, whose inference still holds
    cdef bint resolved, frozen

    cdef int change(self, Py_ssize_t first_affected=*) except -1
    cdef bint can_see(self, Context other) noexcept


cdef class Tensor_attributes(ArrayMethods):
    cdef object __weakref__
    # What the user said, and what holds after inference. Keeping both lets a graph be validated again.
    cdef object declared_type
    cdef tuple declared_dim, declared_stride
    cdef readonly object data_type
    cdef readonly tuple dim, stride

    cdef readonly str name
    cdef readonly bint is_virtual, is_pass_by_value
    cdef object reordering, uid
    cdef Tensor_attributes ragged_offset
    cdef int64_t alignment, vector_count, vector_dimension, offset_multiplier

    cdef Context context
    cdef Py_ssize_t position  # of the node that resolved it, or -1
    cdef bint is_result, is_condition
    cdef bint has_open_type  # it is only what the graph gives its intermediates

    cdef object value  # a scalar constant
    # See `Storage`.
    cdef object array
    cdef bint is_frozen, is_state
    cdef bytes contents
    cdef int64_t workspace_size, byte_offset
    cdef Tensor_attributes base

    cdef int change(self) except -1
    cdef Tensor_attributes copy(self)
    cdef Tensor_attributes root(self)
    cdef int settle(self) except -1
    cdef object element_type(self)
    cdef int resolve(self, Context context, object default_type) except -1
    cdef str defect(self)
    cdef str label(self)


cpdef Tensor_attributes view_of(Tensor_attributes tensor, tuple dim, tuple stride, int64_t byte_offset=*)
cpdef Tensor_attributes at_rank(Tensor_attributes tensor, Py_ssize_t rank)
cdef Tensor_attributes blank(Context context, str name)
cdef Tensor_attributes scalar(object value, object data_type)
cdef object integer(object value, str what)
cdef tuple integers(object values, str what)
cdef bint flag(object value, str what) except -1
cdef object member(object value, object kind, str what)
cdef object wrong_type(object value, str what, str wanted)
