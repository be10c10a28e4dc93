from libc.stdint cimport int64_t, uint64_t

from cudnn_fe._backend.device cimport Buffer, Device
from cudnn_fe._runtime.program cimport Program
from cudnn_fe._runtime.replay cimport Instance, Template

cdef enum:
    MOST_INSTANCES = 8


cdef class Workspace:
    cdef Device device
    cdef Buffer buffer
    cdef object __weakref__

    cdef Buffer reserve(self, size_t size)


cdef class Lane:
    cdef Template template
    cdef void* stream
    cdef Workspace workspace
    cdef list instances
    cdef int64_t calls, misses
    cdef uint64_t missed[MOST_INSTANCES]  # digests of the latest calls that no instance was aimed at

    cdef Instance instance_for(self, uint64_t* words)
    cdef Instance spare(self, uint64_t* words)


cdef object stream_key(void* stream)
cdef Lane new_lane(Template template, void* stream)
cdef int run_captured(Program program, uint64_t* words, void* stream, bint needs_workspace, object owner) except -1
cdef int release_finished_captures() except -1
