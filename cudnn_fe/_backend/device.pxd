from libc.stdint cimport uint64_t

from cudnn_fe._backend.descriptor cimport Descriptor
from cudnn_fe._backend.library cimport check_cuda, cuda


cdef class Worker:
    cdef void* handle
    cdef void* stream


cdef class Device:
    cdef readonly int index, sm, multiprocessors
    cdef readonly str name
    cdef void* context
    cdef object leases
    cdef list idle, retired

    cpdef int collect(self) except -1
    cdef Worker worker(self)
    cdef bytes download(self, uint64_t address, size_t size, bint waits)


cdef class Activation:
    cdef Device device
    cdef bint pushed
    cdef int mode


cdef class Buffer:
    cdef Device device
    cdef readonly uint64_t address
    cdef readonly size_t size

    cdef int write(self, const char* source, size_t size) except -1
    cdef int require_within(self, size_t start, size_t size) except -1


cdef Descriptor describe_profile(bytes text)


cdef inline bint enter(void* context) except -1 nogil:
    """Make a context current. Pass the result to leave(), which restores the caller's."""
    cdef void* current = NULL
    cuda.cuCtxGetCurrent(&current)
    if current == context:
        return False
    check_cuda(cuda.cuCtxPushCurrent_v2(context), "activating the device")
    return True


cdef inline void leave(bint pushed) noexcept nogil:
    cdef void* popped
    if pushed:
        cuda.cuCtxPopCurrent_v2(&popped)
