from cudnn_fe._backend.cuda cimport STREAM_CAPTURE_MODE_RELAXED, CudaApi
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


cdef inline int relax() noexcept nogil:
    """Let this thread allocate, load and free without breaking a stream capture. Undo it with restore()."""
    cdef int mode = STREAM_CAPTURE_MODE_RELAXED
    if cuda.cuThreadExchangeStreamCaptureMode != NULL:
        cuda.cuThreadExchangeStreamCaptureMode(&mode)
    return mode


cdef inline void restore(int mode) noexcept nogil:
    if cuda.cuThreadExchangeStreamCaptureMode != NULL:
        cuda.cuThreadExchangeStreamCaptureMode(&mode)
