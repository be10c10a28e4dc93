cimport cython
from libc.stdint cimport uint64_t


cdef struct Extent:
    Py_ssize_t position  # of its address among a call's words
    uint64_t size, begin, end
    uint64_t reach  # the greatest end of this one and of those before it


@cython.final
cdef class OverlapCheck:
    cdef Extent* extents
    cdef Extent* written  # in the order of their latest addresses
    cdef Py_ssize_t count, written_count
    cdef tuple slots
    cdef object may_share
    cdef set allowed

    cdef int check(self, const uint64_t* words) except -1
    cdef bint are_apart(self, const uint64_t* words) noexcept
    cdef int search(self, const uint64_t* words) except -1
    cdef void sort(self, const uint64_t* words) noexcept
    cdef int judge(self, tuple overlap) except -1
