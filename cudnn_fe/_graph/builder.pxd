from cudnn_fe._graph.attributes cimport AttributesBase
from cudnn_fe._graph.tensor cimport Context


cdef class Builder:
    cdef Context context
    cdef readonly list _nodes
    cdef readonly list _used  # after validation: the tensors that nodes use, in order of first use
    cdef readonly list _declared  # what `tensor` has made

    cpdef object _add(self, AttributesBase attributes, str stem=*)
    cpdef int _resolve(self) except -1
