from libc.stdint cimport uint64_t

from cudnn_fe._backend.cuda cimport KernelParams
from cudnn_fe._runtime.step_graph cimport StepGraph


cdef struct Launch:
    void* node
    int kind
    KernelParams kernel
    size_t first, end  # its parameters among the recording's words
    size_t size  # of the parameters, in bytes
    size_t* offsets  # of each parameter, unless the kernel was given them as one buffer
    size_t count


cdef class Recording:
    cdef void* graph
    cdef Launch* launches
    cdef size_t count
    cdef uint64_t* words  # every node's parameters
    cdef size_t length
    cdef bytearray shape  # all else: kinds, functions, grids, attributes and edges

    cdef int inspect(self) except -1
    cdef int add_kernel(self, Launch* launch) except -1
    cdef char* extend(self, Launch* launch, size_t size) except NULL
    cdef int note(self, const void* data, size_t size) except -1
    cdef int send(self, size_t index, void* executable, void* node, void* context) noexcept nogil


cdef int capture(StepGraph step_graph, uint64_t* words, int repeats, void** graph) except -1
cdef Recording record(StepGraph step_graph, uint64_t* words)
