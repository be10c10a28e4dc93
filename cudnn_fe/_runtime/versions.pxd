from cudnn_fe._runtime.arrays cimport Reader


cdef int raise_versions(tuple arrays, Py_ssize_t first_output, Reader common) except -1
