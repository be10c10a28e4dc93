cdef class Handle:
    cdef readonly int device
    cdef void* stream


cdef Handle handle_of(object number)
