"""Arrays that are used on a stream of which their library knows nothing. Once dropped, they would be reused at once."""

from collections import deque

from cudnn_fe._backend cimport cuda as cu
from cudnn_fe._backend.library cimport check_cuda, cuda, relax, restore
from cudnn_fe._runtime.captures cimport is_capturing
from cudnn_fe._runtime.streams cimport stream_id

cdef dict loans = {}  # a stream -> (an event, what is kept until then) for each of its calls, oldest first


cdef int keep_until_done(Device device, void* stream, object arrays) except -1:
    """Until the work that is now on the stream has finished. What a capture uses is its owner's to keep."""
    cdef void* event
    with device.activated():
        if is_capturing(stream):
            return 0
        key = device.index, stream_id(stream)
        check_cuda(cuda.cuEventCreate(&event, cu.EVENT_DISABLE_TIMING), "creating an event")
        status = cuda.cuEventRecord(event, stream)
        loan = <size_t>event, arrays
        loans.setdefault(key, deque()).append(loan)
        return check_cuda(status, "marking the end of a call")


cdef int return_loans() except -1:
    if not loans:
        return 0
    returned = []  # dropped only at the end, since that may let another thread in
    for key in list(loans):
        queue = loans.get(key)
        while queue and is_done(<void*><size_t>queue[0][0]):
            returned.append(queue.popleft())
            cuda.cuEventDestroy_v2(<void*><size_t>returned[-1][0])
        if not queue:
            loans.pop(key, None)
    return 0


cdef bint is_done(void* event) noexcept:
    cdef int mode = relax()  # or asking would break a capture
    cdef int status = cuda.cuEventQuery(event)
    restore(mode)
    return status != cu.ERROR_NOT_READY
