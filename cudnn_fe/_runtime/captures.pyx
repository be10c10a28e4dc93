"""The caller's stream captures: running within one, and not breaking one."""

from _thread import get_ident
from time import monotonic

from cudnn_fe._runtime.producers import sees_a_capture

from libc.stdlib cimport calloc, free

from cudnn_fe._backend cimport cuda as cu
from cudnn_fe._runtime.streams cimport workspace_of


cdef extern from "<stdatomic.h>" nogil:
    ctypedef int atomic_int
    int atomic_exchange(atomic_int*, int)
    int atomic_load(atomic_int*)

cdef dict holds = {}  # the address of a flag -> what a captured graph needs until that flag is raised
cdef atomic_int any_released = 0

# CUDA cannot say whether another thread is capturing. One that did so within these seconds is taken to be at it still.
cdef double QUIET_SECONDS = 5
cdef dict capturers = {}  # a thread -> when it last made a call within a capture


cdef void raise_flag(void* flag) noexcept nogil:
    # The driver calls this on a thread of its own, where neither Python nor CUDA may be used.
    atomic_exchange(<atomic_int*>flag, 1)
    atomic_exchange(&any_released, 1)


cdef int run_captured(StepGraph step_graph, uint64_t* words, void* stream, bint needs_workspace, owner) except -1:
    """Call cuDNN within the caller's capture, and make the captured graph keep alive all that it uses.

    The graph may be launched on any stream at any time, so it does not get the stream's own workspace.
    """
    cdef int status
    cdef uint64_t capture
    cdef void* graph
    cdef void* user_object
    cdef bytearray call = bytearray((<char*>words)[:step_graph.width * 8])  # cuDNN may keep a by-value address
    words, needs = <uint64_t*><char*>call, [owner, call]
    capturers[get_ident()] = monotonic()
    with step_graph.device.activated():
        check_cuda(cuda.cuStreamGetCaptureInfo_v2(stream, &status, &capture, &graph, NULL, NULL), "reading a capture")
        if needs_workspace:
            workspace = workspace_of(step_graph.device, (<size_t>stream, capture))
            needs += [workspace, workspace.reserve(step_graph.workspace_size)]
            words[step_graph.width - 1] = needs[-1].address
        step_graph.run(words, stream)
        flag = calloc(1, sizeof(atomic_int))
        if flag == NULL:
            raise MemoryError
        holds[<size_t>flag] = needs
        check_cuda(
            cuda.cuUserObjectCreate(&user_object, flag, raise_flag, 1, cu.USER_OBJECT_NO_DESTRUCTOR_SYNC)
            or cuda.cuGraphRetainUserObject(graph, user_object, 1, cu.GRAPH_USER_OBJECT_MOVE),
            "tying the plan to the captured graph",
        )
    return 0


cdef int release_finished_captures() except -1:
    if atomic_load(&any_released) and atomic_exchange(&any_released, 0):
        for flag in list(holds):
            if flag in holds and atomic_load(<atomic_int*><size_t>flag):
                del holds[flag]
                free(<void*><size_t>flag)
    return 0


cdef bint may_free(Device device) except -1:
    for thread, when in capturers.copy().items():
        if monotonic() - when > QUIET_SECONDS:
            capturers.pop(thread, None)
        elif thread != get_ident():
            return False
    return not sees_a_capture(device)


cpdef int free_dropped(Device device) except -1:
    """`Device.collect`, unless there is a sign of a capture. It looks again after each wait for the GPU."""
    with device.activated():
        while device.retired and may_free(device):
            del device.retired[-1:]
    return 0
