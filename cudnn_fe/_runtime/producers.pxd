cdef int wait_for(void* producer, void* consumer) except -1
