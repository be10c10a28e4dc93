cdef int wait_for(void* producer, void* consumer) except -1
cdef bint is_unusable(void* stream) noexcept
