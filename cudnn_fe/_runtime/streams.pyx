"""What belongs to a stream: its workspace, and a plan's CUDA graphs for it."""

from weakref import WeakValueDictionary

cimport cython
from cpython.list cimport PyList_GET_ITEM

from cudnn_fe._backend cimport cuda as cu

cdef object workspaces = WeakValueDictionary()  # one lives as long as a plan or a captured graph uses it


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


cdef Workspace workspace_of(Device device, object key):
    cdef Workspace workspace = Workspace()
    workspace.device = device
    return workspaces.setdefault((device.index, key), workspace)


cdef bint is_foreign(void* stream, Device device) except -1:
    """Whether it is of another context, such as a green one. A replay would not keep to that one's share of the GPU."""
    cdef void* context = NULL
    if stream == NULL or stream == cu.PER_THREAD_STREAM:
        return False
    with device.activated():
        status = cuda.cuStreamGetCtx(stream, &context)  # some drivers refuse to answer for a green context
    return status != cu.SUCCESS or context != device.context


cdef inline bint is_aimed_at(Instance instance, uint64_t* words, Py_ssize_t width) noexcept:
    """Word by word, since `memcmp`'s wide loads would stall on words that have just been stored."""
    cdef Py_ssize_t index
    for index in range(width):
        if instance.words[index] != words[index]:
            return False
    return instance.ready


@cython.final
cdef class Lane:
    """A plan on one stream. Launches of one CUDA graph never overlap, so streams do not share instances."""

    def __cinit__(self, ReplayRecipe recipe not None, size_t stream):
        self.recipe, self.instances = recipe, []
        self.is_foreign = is_foreign(<void*>stream, recipe.step_graph.device)

    cdef Buffer reserve(self, void* stream):
        if self.workspace is None:
            self.workspace = workspace_of(self.recipe.step_graph.device, stream_id(stream))
        return self.workspace.reserve(self.recipe.step_graph.workspace_size)

    cdef Instance instance_for(self, uint64_t* words):
        """An instance that is aimed at this call, or None if it must run directly."""
        cdef Py_ssize_t index, width = self.recipe.step_graph.width
        cdef Instance instance
        if self.is_foreign:
            return None
        self.calls += 1
        for index in range(len(self.instances)):
            if is_aimed_at(<Instance>PyList_GET_ITEM(self.instances, index), words, width):
                instance = self.instances[index]
                break
        else:
            instance = self.spare(words)
            if not instance.aim(words):
                return None
        instance.last_use = self.calls
        return instance

    cdef Instance spare(self, uint64_t* words):
        """Allocators cycle through few addresses. A call that comes back soon earns an instance, to save patching.

        All others take the first, which the CPU's caches then hold.
        """
        cdef Instance instance, oldest = None
        cdef uint64_t digest = 0
        cdef bint recurs = False
        cdef Py_ssize_t index
        for index in range(self.recipe.step_graph.width):
            digest = (digest ^ words[index]) * 0x9E3779B97F4A7C15ULL
        for index in range(MOST_INSTANCES):
            recurs |= self.missed[index] == digest
        self.missed[self.misses % MOST_INSTANCES] = digest
        self.misses += 1
        if not self.instances or (recurs and len(self.instances) < MOST_INSTANCES):
            instance = Instance(self.recipe)
            self.instances.append(instance)
            return instance
        if not recurs:
            return self.instances[0]
        for instance in self.instances:
            if oldest is None or instance.last_use < oldest.last_use:
                oldest = instance
        return oldest
