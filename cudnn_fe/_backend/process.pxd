cdef int keep_signals_from(void* library) except -1
cdef void begin_slow_call() noexcept
cdef int end_slow_call(int status) noexcept nogil
