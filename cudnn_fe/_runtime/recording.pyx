"""What one call launches, captured on a private stream as a CUDA graph and read back."""

from cudnn_fe._backend.errors import NotSupportedError

cimport cython
from cpython.mem cimport PyMem_Free, PyMem_Realloc
from libc.string cimport memcpy, memset

from cudnn_fe._backend cimport cuda as cu
from cudnn_fe._backend.device cimport Worker
from cudnn_fe._backend.library cimport check_cuda, cuda, relax, restore
from cudnn_fe._runtime.fills cimport replace_fills
from cudnn_fe._runtime.step_graph cimport allocate, check_launch

cdef enum:
    MOST_PARAMETERS = 256
    ATTEMPTS = 8
    LAST_ATTRIBUTE = 18  # of a launch, with room for CUDA 13's; a driver refuses those that it does not know


cdef int capture(StepGraph step_graph, uint64_t* words, int repeats, void** graph) except -1:
    """Make a CUDA graph of a call, `repeats` times over. Nothing runs, so the addresses need not hold data.

    Synchronizing the device during any capture fails, and voids the capture. Keeping the GIL stops Python threads
    from starting to; one that has just done so costs another attempt.
    """
    cdef Worker worker = step_graph.device.worker()
    cdef int status = 0, ended = 0
    with step_graph.device.activated():
        for _ in range(ATTEMPTS):
            check_cuda(cuda.cuStreamBeginCapture_v2(worker.stream, cu.STREAM_CAPTURE_MODE_RELAXED), "a capture")
            status = 0
            for _repeat in range(repeats):
                status = status or step_graph.enqueue(words, worker.handle, worker.stream, repeats == 1)
            ended = cuda.cuStreamEndCapture(worker.stream, graph)
            if ended != cu.ERROR_STREAM_CAPTURE_INVALIDATED:
                break
        check_launch(status, "executing the plan in a capture")
        check_cuda(ended, "capturing the plan")
        return replace_fills(step_graph.device, graph[0])


cdef Recording record(StepGraph step_graph, uint64_t* words):
    """Raises NotSupportedError for what cannot be replayed."""
    cdef Recording recording = Recording.__new__(Recording)
    with step_graph.device.activated():
        capture(step_graph, words, 1, &recording.graph)
        recording.inspect()
    return recording


@cython.final
@cython.no_gc
cdef class Recording:
    def __dealloc__(self):
        if self.graph != NULL:
            mode = relax()
            cuda.cuGraphDestroy(self.graph)
            restore(mode)
        for index in range(self.count if self.launches != NULL else 0):
            PyMem_Free(self.launches[index].offsets)
        PyMem_Free(self.launches)
        PyMem_Free(self.words)

    cdef int inspect(self) except -1:
        cdef size_t index, edges = 0
        cdef Launch* launch
        self.shape = bytearray()
        check_cuda(cuda.cuGraphGetNodes(self.graph, NULL, &self.count), "listing a graph's nodes")
        check_cuda(cuda.cuGraphGetEdges_v2(self.graph, NULL, NULL, NULL, &edges), "listing a graph's edges")
        if self.count == 0:
            raise NotSupportedError("it launches nothing")
        self.launches = <Launch*>allocate(self.count, sizeof(Launch))
        cdef bytearray room = bytearray((self.count + 3 * edges) * sizeof(void*))
        cdef void** nodes = <void**><char*>room
        cdef void** ends = nodes + self.count  # every source, every target, then eight bytes of data for each edge
        check_cuda(cuda.cuGraphGetNodes(self.graph, nodes, &self.count), "listing a graph's nodes")
        for index in range(self.count):
            launch = &self.launches[index]
            launch.node, launch.first, launch.end = nodes[index], self.length, self.length
            check_cuda(cuda.cuGraphNodeGetType(launch.node, &launch.kind), "reading a node")
            if launch.kind == cu.GRAPH_NODE_TYPE_KERNEL:
                self.add_kernel(launch)
            elif launch.kind == cu.GRAPH_NODE_TYPE_MEMSET:
                fill = <cu.MemsetParams*>self.extend(launch, sizeof(cu.MemsetParams))
                check_cuda(cuda.cuGraphMemsetNodeGetParams(launch.node, fill), "reading a memset node")
            elif launch.kind != cu.GRAPH_NODE_TYPE_EMPTY:
                raise NotSupportedError(f"it enqueues more than kernels and fills (CUDA node type {launch.kind})")
            self.note(&launch.kind, sizeof(int))
            self.note(&launch.size, sizeof(size_t))
        if edges:
            check_cuda(cuda.cuGraphGetEdges_v2(self.graph, ends, ends + edges, ends + 2 * edges, &edges), "a query")
            positions = {<size_t>nodes[index]: index for index in range(self.count)}
            for index in range(2 * edges):
                ends[index] = <void*><size_t>positions[<size_t>ends[index]]
            self.note(ends, 3 * edges * sizeof(void*))
        return 0

    cdef int add_kernel(self, Launch* launch) except -1:
        cdef cu.KernelParams* kernel = &launch.kernel
        cdef cu.LaunchAttribute value
        cdef size_t offsets[MOST_PARAMETERS]
        cdef size_t sizes[MOST_PARAMETERS]
        cdef size_t index, count = 0, size = 0
        cdef void** extra
        cdef void* whole = NULL
        cdef char* parameters
        cdef int status, attribute
        check_cuda(cuda.cuGraphKernelNodeGetParams_v2(launch.node, kernel), "reading a kernel node")
        if kernel.kernelParams != NULL:
            while True:
                if count == MOST_PARAMETERS:
                    raise NotSupportedError(f"a kernel has more than {MOST_PARAMETERS} parameters")
                status = cuda.cuFuncGetParamInfo(kernel.func, count, &offsets[count], &sizes[count])
                if status == cu.ERROR_INVALID_VALUE and count:
                    break
                check_cuda(status, "asking for a kernel's parameters")
                size, count = max(size, offsets[count] + sizes[count]), count + 1
            parameters = self.extend(launch, size)
            for index in range(count):
                memcpy(parameters + offsets[index], kernel.kernelParams[index], sizes[index])
            launch.offsets = <size_t*>memcpy(allocate(count, sizeof(size_t)), offsets, count * sizeof(size_t))
            launch.count = count
        else:
            extra = kernel.extra
            while extra != NULL and <size_t>extra[0] != cu.LAUNCH_PARAM_END_AS_INT:
                if <size_t>extra[0] == cu.LAUNCH_PARAM_BUFFER_POINTER_AS_INT:
                    whole = extra[1]
                elif <size_t>extra[0] == cu.LAUNCH_PARAM_BUFFER_SIZE_AS_INT:
                    size = (<size_t*>extra[1])[0]
                extra += 2
            if whole == NULL:
                raise NotSupportedError("a kernel's parameters cannot be read")
            memcpy(self.extend(launch, size), whole, size)
        kernel.kernelParams = kernel.extra = NULL
        self.note(&kernel.func, sizeof(void*))
        self.note(&kernel.gridDimX, 7 * sizeof(unsigned))  # the grid, the block and the shared memory
        for attribute in range(cu.LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW, LAST_ATTRIBUTE + 1):
            memset(&value, 0, sizeof(value))
            if cuda.cuGraphKernelNodeGetAttribute(launch.node, attribute, &value) == cu.SUCCESS:
                self.note(&value, sizeof(value))
        return 0

    cdef char* extend(self, Launch* launch, size_t size) except NULL:
        """Zeroed room for a node's parameters."""
        cdef size_t more = (size + 7) // 8
        cdef void* grown = PyMem_Realloc(self.words, (self.length + more + 1) * 8)
        if grown == NULL:
            raise MemoryError
        self.words, self.length = <uint64_t*>grown, self.length + more
        launch.size, launch.end = size, self.length
        return <char*>memset(self.words + launch.first, 0, more * 8)

    cdef int note(self, const void* data, size_t size) except -1:
        self.shape += (<const char*>data)[:size]
        return 0

    cdef int send(self, size_t index, void* executable, void* node, void* context) noexcept nogil:
        """Give a node of an instantiated graph the parameters that are now among the words."""
        cdef Launch* launch = &self.launches[index]
        cdef cu.KernelParams kernel = launch.kernel
        cdef void* pointers[MOST_PARAMETERS]
        cdef char* parameters = <char*>(self.words + launch.first)
        if launch.kind == cu.GRAPH_NODE_TYPE_MEMSET:
            return cuda.cuGraphExecMemsetNodeSetParams(executable, node, <cu.MemsetParams*>parameters, context)
        if launch.offsets != NULL:  # in the form that was captured, since a cooperative kernel takes no other
            for index in range(launch.count):
                pointers[index] = parameters + launch.offsets[index]
            kernel.kernelParams = pointers
        else:
            pointers[0], pointers[1] = <void*><size_t>cu.LAUNCH_PARAM_BUFFER_POINTER_AS_INT, parameters
            pointers[2], pointers[3] = <void*><size_t>cu.LAUNCH_PARAM_BUFFER_SIZE_AS_INT, &launch.size
            pointers[4], kernel.extra = <void*><size_t>cu.LAUNCH_PARAM_END_AS_INT, pointers
        return cuda.cuGraphExecKernelNodeSetParams_v2(executable, node, &kernel)
