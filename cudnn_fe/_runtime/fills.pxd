from cudnn_fe._backend.device cimport Device


cdef int replace_fills(Device device, void* graph) except -1
