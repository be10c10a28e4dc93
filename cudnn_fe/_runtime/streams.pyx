"""What belongs to a stream: its workspace, a plan's CUDA graphs for it, and a capture that the caller has begun."""

from _thread import get_ident
from weakref import WeakValueDictionary

cimport cython
from libc.stdlib cimport calloc, free
from libc.string cimport memcmp

from cudnn_fe._backend cimport cuda as cu
from cudnn_fe._backend.library cimport check_cuda, cuda


cdef extern from "<stdatomic.h>" nogil:
    ctypedef int atomic_int
    int atomic_exchange(atomic_int*, int)
    int atomic_load(atomic_int*)

cdef object workspaces = WeakValueDictionary()  # one lives as long as a plan or a captured graph uses it
cdef dict holds = {}  # the address of a flag -> what a captured graph needs until that flag is raised
cdef atomic_int any_released = 0


cdef object stream_key(void* stream):
    """The per-thread stream has one handle, but is another stream in each thread."""
    return (get_ident(),) if stream == cu.PER_THREAD_STREAM else <size_t>stream


@cython.final
cdef class Workspace:
    """Scratch memory that the plans of one stream share, since their kernels never overlap."""

    cdef Buffer reserve(self, size_t size):
        """The caller keeps the buffer until its launch is enqueued, in case another thread replaces it."""
        cdef Buffer buffer = self.buffer
        if buffer is None or buffer.size < size:
            buffer = Buffer(self.device, size if buffer is None else max(size, buffer.size + buffer.size // 2))
            self.buffer = buffer
        return buffer


cdef Workspace workspace_of(Device device, void* stream, object capture):
    cdef Workspace workspace = Workspace()
    workspace.device = device
    return workspaces.setdefault((device.index, stream_key(stream), capture), workspace)


cdef Lane new_lane(Template template, void* stream):
    cdef Lane lane = Lane.__new__(Lane)
    lane.template, lane.stream, lane.instances = template, stream, []
    lane.workspace = workspace_of(template.program.device, stream, None)
    return lane


@cython.final
cdef class Lane:
    """A plan on one stream. Launches of one CUDA graph never overlap, so streams do not share instances."""

    cdef Instance instance_for(self, uint64_t* words):
        """An instance that is aimed at this call, or None if it must run directly."""
        cdef size_t size = self.template.program.width * 8
        cdef Instance instance
        self.calls += 1
        for instance in self.instances:
            if instance.ready and memcmp(instance.words, words, size) == 0:
                break
        else:
            instance = self.spare(words)
            if not instance.aim(words):
                return None
        instance.last_use = self.calls
        return instance

    cdef Instance spare(self, uint64_t* words):
        """Allocators cycle through few addresses. A call that comes back soon earns an instance, to save patching."""
        cdef Instance instance, oldest = None
        cdef uint64_t digest = 0
        cdef bint recurs = False
        cdef Py_ssize_t index
        for index in range(self.template.program.width):
            digest = (digest ^ words[index]) * 0x9E3779B97F4A7C15ULL
        for index in range(MOST_INSTANCES):
            recurs |= self.missed[index] == digest
        self.missed[self.misses % MOST_INSTANCES] = digest
        self.misses += 1
        if not self.instances or (recurs and len(self.instances) < MOST_INSTANCES):
            instance = Instance(self.template)
            self.instances.append(instance)
            return instance
        for instance in self.instances:
            if oldest is None or instance.last_use < oldest.last_use:
                oldest = instance
        return oldest


cdef void raise_flag(void* flag) noexcept nogil:
    # The driver calls this on a thread of its own, where neither Python nor CUDA may be used.
    atomic_exchange(<atomic_int*>flag, 1)
    atomic_exchange(&any_released, 1)


cdef int run_captured(Program program, uint64_t* words, void* stream, bint needs_workspace, object owner) except -1:
    """Call cuDNN within the caller's capture, and make the captured graph keep alive all that it uses.

    The graph may be launched on any stream at any time, so it does not get the stream's own workspace.
    """
    cdef int status
    cdef uint64_t capture
    cdef void* graph
    cdef void* user_object
    cdef bytearray call = bytearray((<char*>words)[:program.width * 8])  # cuDNN may keep a by-value address
    words, needs = <uint64_t*><char*>call, [owner, call]
    with program.device.activated():
        check_cuda(cuda.cuStreamGetCaptureInfo_v2(stream, &status, &capture, &graph, NULL, NULL), "reading a capture")
        if needs_workspace:
            workspace = workspace_of(program.device, stream, capture)
            needs += [workspace, workspace.reserve(program.workspace_size)]
            words[program.width - 1] = needs[-1].address
        program.run(words, stream)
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
