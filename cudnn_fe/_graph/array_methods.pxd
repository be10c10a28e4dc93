cdef class ArrayMethods:
    pass


cdef dict FUNCTIONS
