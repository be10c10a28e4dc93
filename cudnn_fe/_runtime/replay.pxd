from libc.stdint cimport int64_t, uint64_t

from cudnn_fe._runtime.step_graph cimport StepGraph
from cudnn_fe._runtime.recording cimport Recording

cdef enum Path:
    UNPROVEN, REPLAY, RECAPTURE, DIRECT


cdef struct Patch:  # parameter word `index` is, within `mask`, call word `source` plus `addend`
    size_t index, source
    uint64_t addend, mask


cdef class ReplayRecipe:
    cdef readonly StepGraph step_graph
    cdef Path path
    cdef readonly str reason
    cdef Recording model
    cdef Patch* patches
    cdef size_t count
    cdef list scalars
    cdef object lock

    cdef int prove(self) except -1
    cdef int examine(self) except -1
    cdef int learn(self, uint64_t* words, Recording other, uint64_t* other_words) except -1
    cdef bint predicts(self, Recording recording, uint64_t* words, bint wholly) noexcept
    cdef int demote(self, Path path, str reason) except -1


cdef class Instance:
    cdef ReplayRecipe recipe
    cdef void* executable
    cdef Recording origin  # the executable's nodes are known by this graph's
    cdef Recording current
    cdef uint64_t* words  # the call that a launch now makes
    cdef bint ready
    cdef int64_t last_use

    cdef bint aim(self, uint64_t* words) except -1
    cdef bint patch(self, uint64_t* words) noexcept
    cdef bint recapture(self, uint64_t* words) except -1
