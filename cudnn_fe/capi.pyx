"""For servers written in Cython: `from cudnn_fe.capi cimport launch, prepare`."""

from cudnn_fe._backend.errors import ArgumentTypeError, NotSupportedError

cimport cython
from cpython.pythread cimport (
    WAIT_LOCK,
    PyThread_acquire_lock,
    PyThread_allocate_lock,
    PyThread_free_lock,
    PyThread_release_lock,
    PyThread_type_lock,
)
from libc.stdint cimport uint64_t

from cudnn_fe._backend.device cimport Buffer, enter, leave
from cudnn_fe._backend.library cimport check_cuda, cuda
from cudnn_fe._runtime.captures cimport is_capturing, run_captured
from cudnn_fe._runtime.launcher cimport BoundCall
from cudnn_fe._runtime.step_graph cimport StepGraph
from cudnn_fe._runtime.replay cimport DIRECT, Instance


cdef extern from *:
    bint is_exactly "Py_IS_TYPE"(void* instance, void* kind) nogil


@cython.final
@cython.no_gc
@cython.auto_pickle(False)
cdef class _Prepared:
    """What the GIL guards elsewhere, the CUDA graph and the workspace, is this call's alone and never changes."""

    cdef BoundCall call
    cdef Instance instance
    cdef Buffer workspace
    cdef void* context
    cdef void* stream
    cdef void* executable
    cdef PyThread_type_lock lock  # the driver lets one thread at a time use a graph

    def __dealloc__(self):
        if self.lock != NULL:
            PyThread_free_lock(self.lock)


cdef void* PREPARED = <void*>_Prepared


cdef object prepare(object call):
    """What `launch` takes, from what `Plan.bind` returned. By-value arguments keep the values that they have now."""
    if type(call) is not BoundCall:
        raise ArgumentTypeError(f"prepare takes what Plan.bind returned, not {type(call).__name__}")
    cdef BoundCall bound = call
    cdef _Prepared prepared = _Prepared()
    bound.refresh()
    cdef StepGraph step_graph = bound.launcher.step_graph
    cdef bytearray room = bytearray((<char*>bound.words)[:step_graph.width * 8])
    cdef uint64_t* words = <uint64_t*><char*>room
    prepared.call, prepared.instance = bound, Instance(bound.launcher.recipe)
    if step_graph.workspace_size and not bound.has_workspace:
        prepared.workspace = Buffer(step_graph.device, step_graph.workspace_size)
        words[step_graph.width - 1] = prepared.workspace.address
    with step_graph.device.activated():
        if not bound.launcher.replays or bound.launcher.recipe.path == DIRECT or not prepared.instance.aim(words):
            raise NotSupportedError(f"this plan calls cuDNN, and so needs the GIL: {bound.launcher.path_reason}")
    prepared.lock = PyThread_allocate_lock()
    if prepared.lock == NULL:
        raise MemoryError
    prepared.context, prepared.stream = step_graph.device.context, bound.stream
    prepared.executable = prepared.instance.executable
    return prepared


cdef int launch(object prepared) except -1 nogil:
    """Enqueue the call on its stream, from any thread. It takes the GIL only to raise, or within a stream capture."""
    if not is_exactly(<void*>prepared, PREPARED) or (<_Prepared>prepared).executable == NULL:
        return refuse(prepared)
    cdef int status
    cdef bint pushed = enter((<_Prepared>prepared).context)
    try:
        if is_capturing((<_Prepared>prepared).stream):
            return launch_captured(<_Prepared>prepared)
        PyThread_acquire_lock((<_Prepared>prepared).lock, WAIT_LOCK)
        status = cuda.cuGraphLaunch((<_Prepared>prepared).executable, (<_Prepared>prepared).stream)
        PyThread_release_lock((<_Prepared>prepared).lock)
        return check_cuda(status, "launching the plan")
    finally:
        leave(pushed)


cdef int refuse(object prepared) except -1 with gil:
    raise ArgumentTypeError(f"launch takes what prepare returned, not {type(prepared).__name__}")


cdef int launch_captured(_Prepared prepared) except -1 with gil:
    cdef Instance instance = prepared.instance
    cdef bint needs_workspace = prepared.workspace is not None
    return run_captured(instance.recipe.step_graph, instance.words, prepared.stream, needs_workspace, prepared)
