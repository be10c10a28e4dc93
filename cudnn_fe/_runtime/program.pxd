from libc.stdint cimport int64_t, uint64_t

from cudnn_fe._backend.descriptor cimport Descriptor
from cudnn_fe._backend.device cimport Device


cdef struct Pointer:
    int64_t word  # the word of the call that it is relative to, or -1 for an absolute address
    int64_t offset
    bint to_word  # a by-value argument: cuDNN gets the address of the word itself


cdef class Program:
    cdef readonly Device device
    cdef readonly tuple slots
    cdef readonly list sources
    cdef readonly Descriptor plan
    cdef readonly int64_t workspace_size
    cdef Py_ssize_t width  # a call is one word for each slot, and then the workspace's address
    cdef int64_t backend_offset, count
    cdef int64_t* uids
    cdef Pointer* pointers
    cdef void** addresses
    cdef list owned

    cdef int enqueue(self, uint64_t* words, void* handle, void* stream) noexcept nogil
    cdef int run(self, uint64_t* words, void* stream) except -1


cdef void* allocate(size_t count, size_t size) except NULL
