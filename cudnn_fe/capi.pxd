# Launches a bound call without the GIL. See docs/serving.md.

cdef object prepare(object call)
cdef int launch(object prepared) except -1 nogil
