from libc.stdint cimport int64_t, uint64_t

from cudnn_fe._backend.device cimport Device
from cudnn_fe._runtime.modules cimport Entry

cdef enum:
    MOST_TAILS = 8


cdef struct Pointer:
    int64_t word  # the word of the call that it is relative to, or -1 for an absolute address
    int64_t offset
    bint to_word  # a by-value argument: cuDNN gets the address of the word itself


cdef struct Stage:  # a Step, laid out for use without the GIL
    void* plan  # cuDNN's, or NULL for kernels of ours
    Entry* entries
    size_t entry_count
    Entry* fence  # or NULL
    int64_t workspace_offset, count, override_count, after_count
    int64_t* uids
    Pointer* pointers
    void** addresses
    void** parameters
    int64_t* override_uids
    void* override_shapes
    void* override_strides
    int64_t* after
    void* tails[MOST_TAILS]  # during a capture, the nodes that it ended with
    size_t tail_count


cdef class StepGraph:
    cdef readonly Device device
    cdef readonly tuple slots, steps
    cdef readonly int64_t workspace_size
    cdef Py_ssize_t width  # a call is one word for each slot, and then the workspace's address
    cdef Py_ssize_t stage_count
    cdef Stage* stages
    cdef void** scratch
    cdef list owned

    cdef void* keep(self, size_t count, size_t size) except NULL
    cdef int64_t* integers(self, object values) except NULL
    cdef void* vectors(self, list rows) except NULL
    cdef int lay_out(self, Py_ssize_t position) except -1
    cdef int enqueue(self, uint64_t* words, void* handle, void* stream, bint may_branch) noexcept nogil
    cdef int run(self, uint64_t* words, void* stream) except -1


cdef void* allocate(size_t count, size_t size) except NULL
cdef int check_launch(int status, const char* action) except -1
