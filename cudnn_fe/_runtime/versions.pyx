"""Tells a call's array libraries that its outputs were overwritten, so that autograd does not trust saved values."""

cimport cython

from cudnn_fe._runtime.arrays cimport reader_of


@cython.final
@cython.internal
@cython.no_gc
@cython.freelist(2)
@cython.auto_pickle(False)
cdef class Outputs:
    """Iterates over the last of a call's arrays. A slice and its iterator would make `execute` 3% slower."""

    cdef tuple arrays
    cdef Py_ssize_t position

    def __iter__(self):
        return self

    def __next__(self):
        if self.arrays is None or self.position >= len(self.arrays):
            raise StopIteration
        self.position += 1
        return self.arrays[self.position - 1]


cdef int raise_versions(tuple arrays, Py_ssize_t first_output, Reader common) except -1:
    """`common` is the reader of all the outputs, or None if they may be of several kinds."""
    cdef Outputs outputs
    if common is None:
        for output in arrays[first_output:]:
            if type(output) is not int:
                raise_versions((output,), 0, reader_of(output))
    elif common.version_raiser is not None:
        outputs = Outputs.__new__(Outputs)
        outputs.arrays, outputs.position = arrays, first_output
        common.version_raiser(outputs)
    return 0
