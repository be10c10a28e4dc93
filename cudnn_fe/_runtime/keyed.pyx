"""A call whose buffers come by key, in any order, and need only be long enough and aligned.

Programs written for cuDNN's own frontend bind views, bytes and addresses in this way.
"""

from cudnn_fe._backend.errors import BindingError, InvalidGraphError

cimport cython
from cpython.mem cimport PyMem_Free
from cpython.number cimport PyNumber_Index
from libc.stdint cimport uint32_t
from libc.string cimport memcpy, memset
from posix.unistd cimport close, pipe, write

from cudnn_fe._backend cimport cuda as cu
from cudnn_fe._backend cimport dlpack as dl
from cudnn_fe._backend.device cimport Worker
from cudnn_fe._backend.library cimport check_cuda, cuda
from cudnn_fe._runtime.arrays cimport as_tuple, dense_bytes, element_name, element_of, on_host
from cudnn_fe._runtime.captures cimport run_captured
from cudnn_fe._runtime.loans cimport keep_until_done
from cudnn_fe._runtime.step_graph cimport StepGraph, allocate

cdef enum:
    WORDS_ON_STACK = 256
    WORKSPACE_ALIGNMENT = 16

cdef uint32_t BOOL = element_of("bool")


@cython.final
@cython.auto_pickle(False)
cdef class Number:
    """A value to bind, where a plain int would be taken for an address."""

    cdef readonly object value

    def __init__(self, value):
        self.value = value


cdef inline bint is_floating(uint32_t element) noexcept:
    cdef int code = element & 255  # DLPack's: 0 and 1 are the integers
    return code > 1 and element != BOOL


cdef bint is_misread(Slot slot, View* view) noexcept:
    """Whether an array of the tensor's own type and dims has one of its strides on no axis. Others may be loose."""
    cdef int axis, other
    cdef bint lacks = False, has
    if slot.ragged or slot.packed or view.element != slot.element or view.rank != slot.rank:
        return False
    for axis in range(slot.rank):
        if view.shape[axis] != slot.dims[axis]:
            return False
        has = slot.dims[axis] == 1 or slot.strides[axis] == 0
        for other in range(slot.rank):
            has |= view.strides[other] == slot.strides[axis]
        lacks |= not has
    return lacks


cdef bint is_readable(uint64_t address, size_t size) noexcept:
    """The kernel reports a bad address, where reading it ourselves would crash."""
    cdef int ends[2]
    if pipe(ends) != 0:
        return False
    cdef bint copied = write(ends[1], <void*>address, size) == <Py_ssize_t>size
    close(ends[0])
    close(ends[1])
    return copied


@cython.final
@cython.auto_pickle(False)
cdef class LooseSlot:
    """A slot, with what a buffer must certainly have to serve it: so many bytes, so aligned."""

    cdef object take(self, object buffer, uint64_t* word, int device, void* stream):
        """Check a buffer and give its word. What is returned must be kept while the word is in use."""
        cdef Slot slot = self.slot
        cdef View view
        cdef int ordinal
        if slot.by_value:
            return self.take_value(buffer, word)
        owner = None
        if isinstance(buffer, int):
            view.address = address_of(slot, buffer)
        else:
            owner = slot.view(buffer, &view, stream)
            if view.device_type == dl.DEVICE_CUDA:
                if view.device_id != device:
                    slot.check_place(&view, device)
            elif not on_host(&view) or cuda.cuPointerGetAttribute(
                &ordinal, cu.POINTER_ATTRIBUTE_DEVICE_ORDINAL, view.address
            ):  # the driver knows pinned memory, which a GPU can reach
                if view.device_type != dl.DEVICE_CUDA_MANAGED:
                    slot.check_place(&view, device)
            self.check_contents(&view)
        if view.address & (self.alignment - 1):
            slot.refuse(f"the address {view.address:#x} is not a multiple of {self.alignment}; copy the array")
        word[0] = view.address
        return owner

    cdef int check_contents(self, View* view) except -1:
        cdef Slot slot = self.slot
        if view.element != slot.element and is_floating(slot.element):
            if is_floating(view.element) or view.element == BOOL:
                slot.refuse(f"the array holds {element_name(view.element)}, but the tensor is {slot.data_type.name}")
        if view.read_only and slot.written:
            slot.refuse("the array is read-only, but the plan writes it")
        cdef int64_t size = dense_bytes(view)
        if 0 <= size < self.least_size:
            slot.refuse(f"it needs {slot.size} bytes, but the array has {size}")
        if size < 0 and is_misread(slot, view):
            slot.refuse(f"the array has strides {as_tuple(view.strides, view.rank)}, but the tensor has {slot.stride}")
        return 0

    cdef object take_value(self, object buffer, uint64_t* word):
        cdef Slot slot = self.slot
        cdef View view
        cdef const void* source
        cdef int64_t size = slot.size
        if type(buffer) is float or type(buffer) is Number:
            return slot.take_scalar(buffer if type(buffer) is float else (<Number>buffer).value, word, &source)
        owner = None
        if isinstance(buffer, int):
            view.address = address_of(slot, buffer)
            if view.address != self.readable and not is_readable(view.address, size):
                slot.refuse(f"it is passed by value, but {view.address:#x} is no address in host memory")
            self.readable = view.address
        else:
            owner = slot.view(buffer, &view, NULL)
            if not on_host(&view) or view.address == 0:
                slot.refuse("it is passed by value, so it takes an array in host memory")
            self.check_contents(&view)
            if dense_bytes(&view) >= 0:
                size = min(size, dense_bytes(&view))
        word[0] = 0
        memcpy(word, <void*>view.address, size)
        return owner


cdef uint64_t address_of(Slot slot, object number) except 0:
    try:
        if <uint64_t>number:
            return number
    except OverflowError:
        pass
    slot.refuse(f"{number} is not an address")


@cython.final
@cython.auto_pickle(False)
cdef class KeyedCall:
    """`demands` has (keys, least size, alignment, default buffer) for each of the plan's arguments. A size of None
    is the tensor's own. Unless it `takes_workspace`, it ignores the caller's and uses ours."""

    def __cinit__(self, Launcher plan not None, list demands not None, bint takes_workspace):
        cdef LooseSlot loose
        if plan.step_graph is None or len(demands) != len(plan.slots):
            raise InvalidGraphError("a keyed call needs a built plan, and one demand for each of its arguments")
        self.plan, self.slots, self.by_key, self.workspace = plan, [], {}, LooseSlot()
        self.device, self.has_gpu = plan.device, plan.step_graph.device is not None
        self.takes_workspace = takes_workspace
        for index, (keys, least_size, alignment, default) in enumerate(demands):
            loose = LooseSlot()
            loose.slot, loose.position = plan.slots[index], plan.positions[index]
            loose.least_size = loose.slot.size if least_size is None else least_size
            loose.alignment, loose.default = alignment, default
            self.slots.append(loose)
            self.by_key.update(dict.fromkeys(keys, loose))
        self.workspace.slot, self.workspace.least_size = plan.workspace_slot, plan.step_graph.workspace_size
        self.workspace.alignment = WORKSPACE_ALIGNMENT
        sizes = {}
        for loose in self.slots:
            sizes[loose.position] = loose.least_size
        self.overlaps = OverlapCheck(plan.overlaps.slots, plan.overlaps.may_share, sizes)

    cdef LooseSlot slot_for(self, object key):
        """None for a key that the plan has no use for, which is ignored."""
        loose = self.by_key.get(key)
        if loose is not None or key is None or type(key) is int or type(key) is str:
            return <LooseSlot>loose
        if hasattr(key, "get_uid"):  # a tensor of the graph that this one was serialized from
            return self.by_key.get(key.get_uid())
        if hasattr(key, "__index__"):
            return self.by_key.get(PyNumber_Index(key))
        raise TypeError(f"buffers are bound to tensors, their uids or their names, not to {type(key).__name__}")

    cdef list fill(self, uint64_t* words, char* bound, object buffers, object uids, object workspace, void* stream):
        """Check a call and write its words. Returns what must be kept while they are in use."""
        cdef Launcher plan = self.plan
        cdef LooseSlot loose
        cdef Py_ssize_t index, width = plan.step_graph.width
        cdef list owners = None
        memcpy(words, plan.blank_call, width * 8)
        memset(bound, 0, width)
        if uids is None:
            if type(buffers) is not dict:
                if not hasattr(buffers, "items"):
                    raise TypeError(f"buffers must be a dict, or a list with tensor_uids, not {type(buffers).__name__}")
                buffers = dict(buffers.items())
            for key, buffer in (<dict>buffers).items():
                owners = self.bind(self.slot_for(key), buffer, words, bound, stream, owners)
        else:
            if not isinstance(buffers, (list, tuple)):
                raise TypeError(f"with tensor_uids the buffers are a list or a tuple, not {type(buffers).__name__}")
            if len(buffers) != len(uids):
                raise BindingError(f"there are {len(buffers)} buffers, but {len(uids)} tensor_uids")
            for index in range(len(buffers)):
                owners = self.bind(self.slot_for(uids[index]), buffers[index], words, bound, stream, owners)
        for loose in self.slots:
            if not bound[loose.position]:
                if loose.default is None:
                    loose.slot.refuse(f"no buffer is bound to its uid, {self.uid_of(loose)}")
                owners = self.bind(loose, loose.default, words, bound, stream, owners)
        if workspace is not None and plan.step_graph.workspace_size:
            owner = self.workspace.take(workspace, &words[width - 1], plan.device, stream)
            if owner is not None:
                owners = [owner, owners]
        self.overlaps.check(words)
        if plan.step_graph.device is None:
            plan.step_graph.require_device()
        return owners

    cdef inline list bind(self, LooseSlot loose, object buffer, uint64_t* words, char* bound, void* stream, owners):
        if loose is None or buffer is None:
            return owners
        owner = loose.take(buffer, &words[loose.position], self.plan.device, stream)
        bound[loose.position] = True
        return owners if owner is None else [owner, owners]

    cdef object uid_of(self, LooseSlot loose):
        return [key for key, value in self.by_key.items() if value is loose and type(key) is int][0]

    cdef int run(self, object buffers, object uids, object workspace, void* stream, void** recorded) except -1:
        """Launch a call or, given `recorded`, make a CUDA graph of it."""
        cdef uint64_t room[2 * WORDS_ON_STACK]  # the words, then a byte for each that says whether it is bound
        cdef uint64_t* words = room
        cdef Py_ssize_t width = self.plan.step_graph.width
        if not self.takes_workspace:
            workspace = None
        if width > WORDS_ON_STACK:
            words = <uint64_t*>allocate(width, 9)
        try:
            owners = self.fill(words, <char*>(words + width), buffers, uids, workspace, stream)
            if recorded != NULL:
                return capture(self.plan, words, workspace is not None, recorded)
            self.plan.submit(words, stream, workspace is not None, None, True)
            return 0 if owners is None else keep_until_done(self.plan.step_graph.device, stream, owners)
        finally:
            if words != room:
                PyMem_Free(words)


cdef int capture(Launcher plan, uint64_t* words, bint has_workspace, void** graph) except -1:
    """Capturing serves every engine, and ties the plan's life to the graph's and to that of its copies."""
    cdef StepGraph step_graph = plan.step_graph
    cdef Worker worker = step_graph.device.worker()
    with step_graph.device.activated():
        check_cuda(cuda.cuStreamBeginCapture_v2(worker.stream, cu.STREAM_CAPTURE_MODE_RELAXED), "starting a capture")
        try:
            needs_workspace = step_graph.workspace_size and not has_workspace
            run_captured(step_graph, words, worker.stream, needs_workspace, plan)
        finally:
            status = cuda.cuStreamEndCapture(worker.stream, graph)
        return check_cuda(status, "capturing the plan")


def embed(KeyedCall call not None, buffers, workspace, cuda_graph, bint replaces) -> None:
    """Make a call the one node of the caller's CUDA graph."""
    cdef void* graph = <void*><size_t>PyNumber_Index(cuda_graph if isinstance(cuda_graph, int) else int(cuda_graph))
    cdef void* recorded = NULL
    cdef void* old = NULL
    cdef void* new
    cdef size_t count = 0
    cdef int kind = -1
    if <size_t>graph < 1 << 16 or not is_readable(<uint64_t>graph, 8):
        raise InvalidGraphError(f"{cuda_graph} is no CUDA graph")
    try:
        call.run(buffers, None, workspace, NULL, &recorded)
        with call.plan.step_graph.device.activated():
            check_cuda(cuda.cuGraphGetNodes(graph, NULL, &count), "listing the CUDA graph's nodes")
            if count == 1:
                check_cuda(cuda.cuGraphGetNodes(graph, &old, &count) or cuda.cuGraphNodeGetType(old, &kind), "a query")
            if replaces and kind != cu.GRAPH_NODE_TYPE_GRAPH:
                raise InvalidGraphError("update_cuda_graph takes a CUDA graph as populate_cuda_graph left it")
            if count and not replaces:
                raise InvalidGraphError(f"populate_cuda_graph takes an empty CUDA graph, but this has {count} nodes")
            check_cuda(cuda.cuGraphAddChildGraphNode(&new, graph, NULL, 0, recorded), "adding to the CUDA graph")
            if replaces:
                check_cuda(cuda.cuGraphDestroyNode(old), "removing the earlier call")
    finally:
        if recorded != NULL:
            cuda.cuGraphDestroy(recorded)
