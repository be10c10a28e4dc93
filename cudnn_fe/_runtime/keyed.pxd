cimport cython
from libc.stdint cimport int64_t, uint64_t

from cudnn_fe._runtime.arrays cimport View
from cudnn_fe._runtime.launcher cimport Launcher
from cudnn_fe._runtime.overlaps cimport OverlapCheck
from cudnn_fe._runtime.slots cimport Slot


@cython.final
cdef class LooseSlot:
    cdef Slot slot
    cdef int64_t least_size, alignment
    cdef object default
    cdef Py_ssize_t position
    cdef uint64_t readable

    cdef object take(self, object buffer, uint64_t* word, int device, void* stream)
    cdef int check_contents(self, View* view) except -1
    cdef object take_value(self, object buffer, uint64_t* word)


@cython.final
cdef class KeyedCall:
    cdef readonly Launcher plan
    cdef int device
    cdef bint has_gpu, takes_workspace
    cdef list slots
    cdef dict by_key
    cdef LooseSlot workspace
    cdef OverlapCheck overlaps

    cdef LooseSlot slot_for(self, object key)
    cdef list fill(self, uint64_t* words, char* bound, object buffers, object uids, object workspace, void* stream)
    cdef inline list bind(self, LooseSlot loose, object buffer, uint64_t* words, char* bound, void* stream, owners)
    cdef object uid_of(self, LooseSlot loose)
    cdef int run(self, object buffers, object uids, object workspace, void* stream, void** recorded) except -1
