"""Orders our use of an array behind its producer's work, without breaking a capture.

DLPack has the producer make a stream of ours wait for its own, which it does not name. That breaks a capture unless
both streams are in it, or the wait can be joined back.
"""

from cudnn_fe._backend.device import get_device
from cudnn_fe._backend.errors import BackendError
from cudnn_fe._runtime.libraries import known_streams

from libc.stdint cimport uint64_t

from cudnn_fe._backend cimport cuda as cu
from cudnn_fe._backend cimport dlpack as dl
from cudnn_fe._backend.device cimport Device
from cudnn_fe._backend.library cimport check_cuda, cuda

cdef enum:
    LEGACY = 1  # DLPack's numbers for the legacy stream, and for none
    UNORDERED = -1

cdef dict probes = {}  # a GPU's index -> streams of ours that no thread is using
cdef dict captured_in = {}  # a type of array -> the last capture in which its producer was seen to take part


def export(array, size_t stream):
    """The array's capsule, for use on a stream."""
    kind, index = array.__dlpack_device__()
    if kind not in (dl.DEVICE_CUDA, dl.DEVICE_CUDA_MANAGED):
        return capsule_of(array, None)
    cdef Device device
    try:
        device = get_device(index)
    except BackendError:  # a graph may be described without a GPU
        return capsule_of(array, stream or LEGACY)
    if not stream:
        return capsule_of(array, UNORDERED if sees_a_capture(device) else LEGACY)
    cdef int status = cu.STREAM_CAPTURE_STATUS_NONE
    cdef uint64_t capture = 0
    with device.activated():
        cuda.cuStreamGetCaptureInfo_v2(<void*>stream, &status, &capture, NULL, NULL, NULL)
    if status == cu.STREAM_CAPTURE_STATUS_NONE or captured_in.get(type(array)) == capture:
        return capsule_of(array, stream)
    return probed(array, device, <void*>stream, capture)


def sees_a_capture(Device device not None) -> bool:
    """On a blocking stream, on the thread's current ones or on PyTorch's own. CUDA can tell no more."""
    streams = [0, *known_streams(device.index)]  # asking about the legacy stream covers all blocking ones
    with device.activated():
        for stream in streams:
            if is_unusable(<void*><size_t>stream):
                return True
    return False


def wait_for_constant(Device device not None) -> None:
    """A constant was read for the legacy stream, but it is folded and used on others."""
    if not sees_a_capture(device):
        with device.activated(), nogil:
            check_cuda(cuda.cuStreamSynchronize(NULL), "waiting for a constant")


cdef int wait_for(void* producer, void* consumer) except -1:
    """A wait into or out of a capture would break it, and has no use: what is captured does not run now."""
    cdef void* event
    if producer != consumer and capture_status(producer) == capture_status(consumer):
        check_cuda(cuda.cuEventCreate(&event, cu.EVENT_DISABLE_TIMING), "creating an event")
        status = cuda.cuEventRecord(event, producer) or cuda.cuStreamWaitEvent(consumer, event, 0)
        cuda.cuEventDestroy_v2(event)
        check_cuda(status, "waiting for the array's stream")
    return 0


cdef int capture_status(void* stream) noexcept:
    """CUDA's, or -1 for the legacy stream while a blocking one is captured, which any use of it would break."""
    cdef int status = cu.STREAM_CAPTURE_STATUS_NONE
    return -1 if cuda.cuStreamIsCapturing(stream, &status) and stream == NULL else status


cdef bint is_unusable(void* stream) noexcept:
    """Whether it is in a capture, or its use would break one."""
    cdef int status = cu.STREAM_CAPTURE_STATUS_NONE
    return cuda.cuStreamIsCapturing(stream, &status) != cu.SUCCESS or status != cu.STREAM_CAPTURE_STATUS_NONE


cdef object capsule_of(object array, object stream):
    try:
        return array.__dlpack__(stream=stream, max_version=(1, 1), copy=False)
    except TypeError:
        return array.__dlpack__(stream=stream)


cdef object probed(object array, Device device, void* stream, uint64_t capture):
    """The producer gets an idle stream. If its own is in the capture it draws that one in, which we then wait for.

    Otherwise there is nothing to wait for, since what is captured does not run now.
    """
    cdef void* probe = take_probe(device)
    try:
        capsule = capsule_of(array, <size_t>probe)
        with device.activated():
            if is_unusable(probe):
                wait_for(probe, stream)
                captured_in[type(array)] = capture
        return capsule
    finally:
        probes[device.index].append(<size_t>probe)


cdef void* take_probe(Device device) except NULL:
    """One that was drawn into a capture stays there until that ends."""
    cdef void* probe = NULL
    cdef list idle = probes.setdefault(device.index, [])
    with device.activated():
        for position in range(len(idle)):
            if not is_unusable(<void*><size_t>idle[position]):
                return <void*><size_t>idle.pop(position)
        check_cuda(cuda.cuStreamCreate(&probe, cu.STREAM_NON_BLOCKING), "creating a stream")
    return probe
