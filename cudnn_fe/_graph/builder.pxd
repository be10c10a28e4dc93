from cudnn_fe._graph.definition cimport Definition


cdef class Builder:
    cdef object __weakref__
    cdef Definition definition
