from libc.stdint cimport uint64_t

from cudnn_fe._backend.cuda cimport STREAM_CAPTURE_STATUS_NONE
from cudnn_fe._backend.device cimport Device
from cudnn_fe._backend.library cimport check_cuda, cuda
from cudnn_fe._runtime.step_graph cimport StepGraph


cdef int run_captured(StepGraph step_graph, uint64_t* words, void* stream, bint needs_workspace, object owner) except -1
cdef int release_finished_captures() except -1
cpdef int free_dropped(Device device) except -1


cdef inline bint is_capturing(void* stream) except -1 nogil:
    cdef int status = STREAM_CAPTURE_STATUS_NONE
    if stream != NULL:  # the legacy stream cannot be captured
        check_cuda(cuda.cuStreamIsCapturing(stream, &status), "using the stream")
    return status != STREAM_CAPTURE_STATUS_NONE
