cimport cython

from cudnn_fe._graph.attributes cimport AttributesBase
from cudnn_fe._graph.tensor cimport Context, Tensor_attributes


@cython.final
cdef class Definition:
    cdef readonly Context context
    cdef readonly list nodes
    cdef readonly list used  # after validation: the tensors that nodes use, in order of first use
    cdef readonly list declared  # what `Builder.tensor` has made
    cdef list used_before  # for each node that inference has begun: how many tensors were used before it
    cdef bint is_inferring
    cdef bint is_eager  # nodes are checked as they are added; see `eager`

    cdef public str name
    cdef public int sm_count  # 0 for all
    cdef public bint dynamic_shapes
    cdef public object device, kernel_cache  # as the user gave them
    cdef public object device_of_arrays  # the GPU of the first array that the graph saw

    cdef int declare(self, Tensor_attributes tensor) except -1
    cpdef object add(self, AttributesBase attributes, str stem=*)
    cdef int infer(self) except -1
    cdef int forget(self, Py_ssize_t first) except -1
    cdef int check_from(self, Py_ssize_t first) except -1
    cdef int remove_from(self, Py_ssize_t first) except -1
    cpdef int resolve(self) except -1
