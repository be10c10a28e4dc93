from cudnn_fe._backend.device cimport Device


cdef int keep_until_done(Device device, void* stream, object arrays) except -1
cdef int return_loans() except -1
