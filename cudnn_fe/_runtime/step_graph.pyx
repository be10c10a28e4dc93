"""Steps that run as one call, laid out for launching: what plans of one structure can share."""

from cudnn_fe._backend.errors import NotSupportedError
from cudnn_fe._runtime.fence import fence_for
from cudnn_fe._runtime.steps import ARGUMENT, DEVICE_DATA, FOLDED, HOST_DATA, WORKSPACE

cimport cython
from cpython.mem cimport PyMem_Calloc
from libc.string cimport memcpy

from cudnn_fe._backend cimport cuda as cu
from cudnn_fe._backend cimport cudnn as c
from cudnn_fe._backend.descriptor cimport Descriptor
from cudnn_fe._backend.device cimport Buffer
from cudnn_fe._backend.library cimport check, check_cuda, cuda, cudnn
from cudnn_fe._runtime.modules cimport Module, launch_all
from cudnn_fe._runtime.slots cimport Slot


cdef void* allocate(size_t count, size_t size) except NULL:
    cdef void* memory = PyMem_Calloc(count + 1, size)
    if memory == NULL:
        raise MemoryError
    return memory


@cython.final
@cython.no_gc_clear
@cython.auto_pickle(False)
cdef class StepGraph:
    """Without a device, it cannot run."""

    def __cinit__(self, Device device, tuple slots not None, tuple steps not None, int64_t workspace_size):
        self.device, self.slots, self.steps, self.workspace_size, self.owned = device, slots, steps, workspace_size, []
        self.width, self.stage_count = len(slots) + 1, len(steps)
        self.stages = <Stage*>self.keep(len(steps), sizeof(Stage))
        self.scratch = <void**>self.keep(len(steps) * MOST_TAILS, sizeof(void*))
        for position in range(len(steps)):
            self.lay_out(position)

    def __dealloc__(self):
        if self.device is not None and self.steps is not None:
            self.device.retired.append(self.steps)

    def require_device(self) -> None:
        if self.device is None:
            raise NotSupportedError("this plan was built for a device profile, so it has no GPU to run on")

    def scratch_size(self) -> int:
        """The bytes that the first step's cuDNN plan needs for its overrides. cuDNN tells from 9.23."""
        cdef void* pack = NULL
        cdef size_t size = 0
        self.require_device()
        if not self.stage_count or self.stages.plan == NULL or not self.stages.override_count:
            raise ValueError("the first step has no overrides")
        cdef void* handle = self.device.worker().handle
        with self.device.activated():
            status = (
                cudnn.cudnnBackendCreateDescriptor(c.BACKEND_VARIANT_PACK_DESCRIPTOR, &pack)
                or put_overrides(pack, self.stages)
                or cudnn.cudnnBackendFinalize(pack)
                or cudnn.cudnnGetExecutionPlanWorkspaceSize(handle, self.stages.plan, pack, &size)
            )
            if pack != NULL:
                cudnn.cudnnBackendDestroyDescriptor(pack)
            check(status, "asking for the workspace of other shapes")
        return size

    def run_and_wait(self, list call not None) -> None:
        """Run one call, given as its words, on a stream of our own."""
        cdef bytearray room = bytearray(b"".join([word.to_bytes(8, "little") for word in call]))
        self.require_device()
        if len(call) != self.width:
            raise ValueError(f"the step graph takes {self.width} words, not {len(call)}")
        cdef void* stream = self.device.worker().stream
        with self.device.activated():
            self.run(<uint64_t*><char*>room, stream)
            with nogil:
                check_cuda(cuda.cuStreamSynchronize(stream), "running the plan")

    cdef void* keep(self, size_t count, size_t size) except NULL:
        """Zeroed memory that lives as long as the step graph."""
        cdef bytearray memory = bytearray((count + 1) * size)
        self.owned.append(memory)
        return <char*>memory

    cdef int64_t* integers(self, object values) except NULL:
        cdef int64_t* memory = <int64_t*>self.keep(len(values), sizeof(int64_t))
        for index, value in enumerate(values):
            memory[index] = value
        return memory

    cdef void* vectors(self, list rows) except NULL:
        """cuDNN takes overrides as a C++ vector of vectors, each of which is its begin, its end and its limit."""
        bounds = []
        for row in rows:
            begin = <size_t>self.integers(row)
            bounds += [begin, begin + 8 * len(row), begin + 8 * len(row)]
        begin = <size_t>self.integers(bounds)
        return self.integers([begin, begin + 8 * len(bounds), begin + 8 * len(bounds)])

    cdef int lay_out(self, Py_ssize_t position) except -1:
        cdef Stage* stage = &self.stages[position]
        cdef Py_ssize_t index
        code, sources, stage.workspace_offset, after, overrides, is_fenced = self.steps[position]
        if code is None or not all([0 <= earlier < position for earlier in after]) or len(set(after)) < len(after):
            raise ValueError(f"step {position} lacks its code, or cannot come after the steps {after}")
        if isinstance(code, Module):
            stage.entries, stage.entry_count = (<Module>code).entries, len((<Module>code).launches)
        else:
            stage.plan = (<Descriptor?>code).handle
        if is_fenced and self.device is not None:
            self.owned.append(fence_for(self.device))
            stage.fence = (<Module?>self.owned[-1]).entries
        stage.count = len(sources)
        stage.after, stage.after_count = self.integers(after), len(after)
        stage.override_uids, stage.override_count = self.integers([row[0] for row in overrides]), len(overrides)
        stage.override_shapes = self.vectors([row[1] for row in overrides])
        stage.override_strides = self.vectors([row[2] for row in overrides])
        stage.uids = self.integers([source[0] for source in sources])
        stage.pointers = <Pointer*>self.keep(len(sources), sizeof(Pointer))
        stage.addresses = <void**>self.keep(len(sources) + 1, sizeof(void*))
        stage.parameters = <void**>self.keep(len(sources) + 1, sizeof(void*))
        for index, (_, kind, datum, offset) in enumerate(sources):
            if kind == ARGUMENT and 0 <= datum < len(self.slots):
                stage.pointers[index] = Pointer(datum, offset, (<Slot?>self.slots[datum]).by_value)
            elif kind == FOLDED and self.slots:
                stage.pointers[index] = Pointer(len(self.slots) - 1, offset, False)
            elif kind == WORKSPACE:
                stage.pointers[index] = Pointer(len(self.slots), offset, False)
            elif kind == HOST_DATA:
                self.owned.append(datum.ljust(8, b"\0"))
                stage.pointers[index] = Pointer(-1, <int64_t><const char*><bytes?>self.owned[-1], False)
            elif kind != DEVICE_DATA:
                raise ValueError(f"step {position} has a pointer from {kind!r} {datum!r}")
            elif self.device is not None:
                self.owned.append(Buffer(self.device, len(datum), datum))
                stage.pointers[index] = Pointer(-1, self.owned[-1].address + offset, False)
        return 0

    cdef int enqueue(self, uint64_t* words, void* handle, void* stream, bint may_branch) noexcept nogil:
        """Launch the steps, and return a status for `check_launch`. One thread at a time may be here.

        `may_branch` is for a capture of our own, in which each step depends only on those that it comes after.
        """
        cdef int status = cudnn.cudnnSetStream(handle, stream)
        cdef Stage* stage = self.stages
        cdef bint is_alone = may_branch
        cdef void* unused = &stream
        may_branch = may_branch and self.stage_count > 1
        while not status and stage < self.stages + self.stage_count:
            if may_branch and not follow(self.stages, stage, self.scratch, stream):
                return c.STATUS_NOT_SUPPORTED
            aim(stage, words, words[self.width - 1])
            if stage.fence != NULL and (stage.after_count or not is_alone):
                status = -launch_all(stage.fence, 1, &unused, stream)
            status = status or (execute(stage, handle) if stage.plan != NULL else -launch(stage, stream))
            if may_branch and not status and not note_tails(stage, stream):
                return c.STATUS_NOT_SUPPORTED
            stage += 1
        return status

    cdef int run(self, uint64_t* words, void* stream) except -1:
        # The GIL stays held, so that threads which share a stream and its workspace cannot interleave kernels.
        return check_launch(self.enqueue(words, self.device.worker().handle, stream, False), "executing the plan")


cdef int check_launch(int status, const char* action) except -1:
    """A negative status is the driver's, and any other is cuDNN's."""
    return check_cuda(-status, action) if status < 0 else check(status, action)


cdef bint follow(Stage* stages, Stage* stage, void** nodes, void* stream) noexcept nogil:
    cdef size_t count = 0
    cdef Stage* earlier
    for index in range(stage.after_count):
        earlier = &stages[stage.after[index]]
        memcpy(nodes + count, earlier.tails, earlier.tail_count * sizeof(void*))
        count += earlier.tail_count
    return not cuda.cuStreamUpdateCaptureDependencies(stream, nodes, count, cu.STREAM_SET_CAPTURE_DEPENDENCIES)


cdef bint note_tails(Stage* stage, void* stream) noexcept nogil:
    cdef int status
    cdef void** nodes
    if cuda.cuStreamGetCaptureInfo_v2(stream, &status, NULL, NULL, &nodes, &stage.tail_count):
        return False
    if stage.tail_count > MOST_TAILS:
        return False
    memcpy(stage.tails, nodes, stage.tail_count * sizeof(void*))
    return True


cdef void aim(Stage* stage, uint64_t* words, uint64_t workspace) noexcept nogil:
    """Work out a call's addresses for one step. The last is that of its scratch memory."""
    cdef Pointer* pointer
    stage.addresses[stage.count] = <void*>(workspace + stage.workspace_offset)
    for index in range(stage.count):
        pointer = &stage.pointers[index]
        if pointer.to_word:
            stage.addresses[index] = &words[pointer.word]
        else:
            stage.addresses[index] = <void*>((words[pointer.word] if pointer.word >= 0 else 0) + pointer.offset)


cdef int launch(Stage* stage, void* stream) noexcept nogil:
    """A kernel is given a by-value argument's word itself, where cuDNN is given its address."""
    cdef int64_t index
    for index in range(stage.count + 1):
        if index < stage.count and stage.pointers[index].to_word:
            stage.parameters[index] = stage.addresses[index]
        else:
            stage.parameters[index] = &stage.addresses[index]
    return launch_all(stage.entries, stage.entry_count, stage.parameters, stream)


cdef int execute(Stage* stage, void* handle) noexcept nogil:
    cdef void* pack = NULL
    cdef int status = (
        cudnn.cudnnBackendCreateDescriptor(c.BACKEND_VARIANT_PACK_DESCRIPTOR, &pack)
        or put(pack, c.ATTR_VARIANT_PACK_UNIQUE_IDS, c.TYPE_INT64, stage.count, stage.uids)
        or put(pack, c.ATTR_VARIANT_PACK_DATA_POINTERS, c.TYPE_VOID_PTR, stage.count, stage.addresses)
        or put(pack, c.ATTR_VARIANT_PACK_WORKSPACE, c.TYPE_VOID_PTR, 1, &stage.addresses[stage.count])
    )
    if stage.override_count and not status:
        status = put_overrides(pack, stage)
    status = status or cudnn.cudnnBackendFinalize(pack) or cudnn.cudnnBackendExecute(handle, stage.plan, pack)
    if pack != NULL:
        cudnn.cudnnBackendDestroyDescriptor(pack)
    return status


cdef int put_overrides(void* pack, Stage* stage) noexcept nogil:
    return (
        put(pack, c.ATTR_VARIANT_PACK_OVERRIDE_UNIQUE_IDS, c.TYPE_INT64, stage.override_count, stage.override_uids)
        or put(pack, c.ATTR_VARIANT_PACK_OVERRIDE_SHAPES, c.TYPE_VOID_PTR, 1, stage.override_shapes)
        or put(pack, c.ATTR_VARIANT_PACK_OVERRIDE_STRIDES, c.TYPE_VOID_PTR, 1, stage.override_strides)
    )


cdef inline int put(void* pack, int attribute, int kind, int64_t count, const void* data) noexcept nogil:
    return cudnn.cudnnBackendSetAttribute(pack, attribute, kind, count, data)
