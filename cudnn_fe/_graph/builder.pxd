from cudnn_fe._graph.definition cimport Definition


cdef class Builder:
    cdef Definition definition
