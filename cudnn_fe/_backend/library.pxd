from cudnn_fe._backend.cuda cimport CudaApi
from cudnn_fe._backend.cudnn cimport CudnnApi

# Valid once cudnn_version() and driver_version(), respectively, have returned.
cdef CudnnApi cudnn
cdef CudaApi cuda

cpdef int cudnn_version() except -1
cpdef int driver_version() except -1
cpdef str last_reasons()
cdef object cudnn_error(int status, const char* action)
cdef object cuda_error(int status, const char* action)


cdef inline int check(int status, const char* action) except -1 nogil:
    if status:
        with gil:
            raise cudnn_error(status, action)
    return 0


cdef inline int check_cuda(int status, const char* action) except -1 nogil:
    if status:
        with gil:
            raise cuda_error(status, action)
    return 0
