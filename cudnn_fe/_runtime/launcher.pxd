cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport uint64_t

from cudnn_fe._runtime.arrays cimport Reader
from cudnn_fe._runtime.overlaps cimport OverlapCheck
from cudnn_fe._runtime.step_graph cimport StepGraph
from cudnn_fe._runtime.replay cimport ReplayRecipe
from cudnn_fe._runtime.slots cimport Slot
from cudnn_fe._runtime.streams cimport Lane


cdef struct Call:
    void* stream
    bint is_given  # the stream, by the caller
    const uint64_t* known  # NULL, or as for `Launcher.call`
    bint is_mixed  # `fill` sets it, unless all but the by-value arguments are of the type that chose the stream


cdef class Launcher:
    cdef StepGraph step_graph
    cdef ReplayRecipe recipe
    cdef int device
    cdef bint replays, was_called
    cdef tuple slots  # those that a call fills: the inputs, then the outputs
    cdef PyObject** borrowed_slots  # the same. From Python 3.12, a reference that is soon dropped stalls the CPU
    cdef Py_ssize_t* positions  # of each among the step graph's
    cdef Py_ssize_t input_count
    cdef Slot workspace_slot
    cdef OverlapCheck overlaps
    cdef uint64_t* blank_call  # holds the constants' addresses
    cdef list constants
    cdef Reader constant_reader
    cdef Lane last_lane
    cdef uint64_t last_key
    cdef dict lanes, allocators
    cdef object __weakref__

    cdef object call(self, tuple inputs, object stream, object workspace, const uint64_t* known)
    cdef list allocators_for(self, Reader reader, Call* call, tuple inputs)
    cdef set other_streams(self, tuple arguments, void* stream, bint is_given)
    cdef int run_among(self, set others, Call* call, uint64_t* words, bint has_workspace, kept) except -1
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
