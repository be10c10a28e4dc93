cimport cython
from libc.stdint cimport uint64_t

from cudnn_fe._backend.dlpack cimport ExchangeTable
from cudnn_fe._runtime.arrays cimport Reader
from cudnn_fe._runtime.overlaps cimport OverlapCheck
from cudnn_fe._runtime.step_graph cimport StepGraph
from cudnn_fe._runtime.replay cimport ReplayRecipe
from cudnn_fe._runtime.slots cimport Slot
from cudnn_fe._runtime.streams cimport Lane


cdef class Launcher:
    cdef StepGraph step_graph
    cdef ReplayRecipe recipe
    cdef int device
    cdef bint replays, was_called
    cdef tuple slots  # those that a call fills: the inputs, then the outputs
    cdef Py_ssize_t* positions  # of each among the step graph's
    cdef Py_ssize_t input_count
    cdef Slot workspace_slot
    cdef OverlapCheck overlaps
    cdef uint64_t* blank_call  # holds the constants' addresses
    cdef list constants
    cdef Reader constant_reader
    cdef object quick_type  # of the latest arrays that came with a table of DLPack's C functions
    cdef ExchangeTable* quick_table
    cdef Lane last_lane
    cdef uint64_t last_key
    cdef dict lanes, allocators
    cdef object __weakref__

    cdef object call(self, tuple inputs, object stream, object workspace, const uint64_t* known)
    cdef int check_count(self, tuple arguments, Py_ssize_t count) except -1
    cdef Reader library_of(self, tuple arguments)
    cdef void* choose_stream(self, tuple arguments, object stream) except? NULL
    cdef list fill(self, uint64_t* words, tuple arguments, void* stream, workspace, const uint64_t* known=*)
    cdef set other_streams(self, tuple arguments, void* stream, bint is_given)
    cdef int run(
        self, tuple arguments, void* stream, bint is_given, workspace, const uint64_t* known, bint may_overlap
    ) except -1
    cdef Lane lane_for(self, void* stream)
    cdef int submit(self, uint64_t* words, void* stream, bint has_workspace, Lane lane, bint launch) except -1


cdef struct Watched:  # a by-value argument that lives in a host array
    uint64_t* word
    const void* source
    size_t size


@cython.final
cdef class BoundCall:
    cdef Launcher launcher
    cdef Lane lane
    cdef uint64_t* words
    cdef void* stream
    cdef bint has_workspace
    cdef Watched* watched
    cdef Py_ssize_t watched_count
    cdef list kept
    cdef object __weakref__

    cdef int refresh(self) except -1
