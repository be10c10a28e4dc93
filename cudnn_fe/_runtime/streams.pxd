from libc.stdint cimport int64_t, uint64_t

from cudnn_fe._backend.device cimport Buffer, Device
from cudnn_fe._backend.library cimport check_cuda, cuda
from cudnn_fe._runtime.replay cimport Instance, ReplayRecipe

cdef enum:
    MOST_INSTANCES = 8


cdef class Workspace:
    cdef Device device
    cdef Buffer buffer
    cdef object __weakref__

    cdef Buffer reserve(self, size_t size)


cdef class Lane:
    cdef ReplayRecipe recipe
    cdef Workspace workspace
    cdef list instances
    cdef bint is_foreign
    cdef int64_t calls, misses
    cdef uint64_t missed[MOST_INSTANCES]  # digests of the latest calls that no instance was aimed at

    cdef Buffer reserve(self, void* stream)
    cdef Instance instance_for(self, uint64_t* words)
    cdef Instance spare(self, uint64_t* words)


cdef Workspace workspace_of(Device device, object key)


cdef inline uint64_t stream_id(void* stream) except? 0:
    """A handle does not tell streams apart: the per-thread stream's is shared, and a destroyed one's is reused."""
    cdef uint64_t number = 0
    if stream == NULL:
        return 0
    check_cuda(cuda.cuStreamGetId(stream, &number), "identifying the stream")
    return number + 1
