from libc.stdint cimport int64_t


cdef class Descriptor:
    cdef void* handle
    cdef bint holds_kernels
    cdef list parts  # descriptors that cuDNN may still refer to

    cdef int put_raw(self, int attribute, int kind, int64_t count, const void* data) except -1
    cdef int put(self, int attribute, int kind, object value) except -1
    cdef int finalize(self) except -1
    cdef int finalize_without_gil(self, const char* action) except -1
    cdef int64_t count(self, int attribute, int kind) except -1
    cdef list integers(self, int attribute, int kind)
    cdef bytes text(self, int attribute)
    cdef list descriptors(self, int attribute, int kind, int64_t most)


cdef Descriptor create(int kind)
