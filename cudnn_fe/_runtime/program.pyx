"""A backend plan with the source of each of its pointers: what plans of one structure can share."""

from cudnn_fe._backend.errors import NotSupportedError

cimport cython
from cpython.mem cimport PyMem_Calloc, PyMem_Free

from cudnn_fe._backend cimport cudnn as c
from cudnn_fe._backend.device cimport Buffer
from cudnn_fe._backend.library cimport check, cudnn
from cudnn_fe._runtime.slots cimport Slot

# The sources of a pointer. Each comes with a datum: a slot's index, bytes, bytes, and a size.
ARGUMENT, HOST_DATA, DEVICE_DATA, WORKSPACE = "argument", "host data", "device data", "workspace"
WORKSPACE_ALIGNMENT = 256


cdef void* allocate(size_t count, size_t size) except NULL:
    cdef void* memory = PyMem_Calloc(count + 1, size)
    if memory == NULL:
        raise MemoryError
    return memory


def workspace_layout(list sources not None) -> tuple[dict, int]:
    """The offset of each piece that we put in the workspace, and of cuDNN's part after them."""
    offsets, end = {}, 0
    for uid, kind, size, _ in sources:
        if kind == WORKSPACE:
            offsets[uid], end = end, end + size + -size % WORKSPACE_ALIGNMENT
    return offsets, end


@cython.final
@cython.auto_pickle(False)
cdef class Program:
    """`sources` has (uid, kind, datum, byte offset) for each pointer. Without a device, it cannot run."""

    def __cinit__(self, Device device, tuple slots not None, Descriptor plan not None, list sources not None):
        cdef Py_ssize_t index
        cdef Pointer* pointer
        self.device, self.slots, self.plan, self.sources, self.owned = device, slots, plan, sources, []
        self.width, self.count = len(slots) + 1, len(sources)
        self.uids = <int64_t*>allocate(self.count, sizeof(int64_t))
        self.pointers = <Pointer*>allocate(self.count, sizeof(Pointer))
        self.addresses = <void**>allocate(self.count, sizeof(void*))
        pieces, self.backend_offset = workspace_layout(sources)
        self.workspace_size = self.backend_offset + plan.integers(c.ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, c.TYPE_INT64)[0]
        for index, (uid, kind, datum, offset) in enumerate(sources):
            self.uids[index], pointer = uid, &self.pointers[index]
            if kind == ARGUMENT:
                pointer[0] = Pointer(datum, offset, (<Slot?>slots[datum]).by_value)
            elif kind == WORKSPACE:
                pointer[0] = Pointer(len(slots), pieces[uid] + offset, False)
            elif kind == HOST_DATA:
                self.owned.append(datum)
                pointer[0] = Pointer(-1, <int64_t><const char*><bytes?>datum, False)
            elif device is not None:
                self.owned.append(Buffer(device, len(datum), datum))
                pointer[0] = Pointer(-1, self.owned[-1].address + offset, False)

    def __dealloc__(self):
        PyMem_Free(self.uids)
        PyMem_Free(self.pointers)
        PyMem_Free(self.addresses)

    def require_device(self) -> None:
        if self.device is None:
            raise NotSupportedError("this plan was built for a device profile, so it has no GPU to run on")

    cdef int enqueue(self, uint64_t* words, void* handle, void* stream) noexcept nogil:
        """Have cuDNN launch the plan, and return its status. One thread at a time may be here."""
        cdef void* pack = NULL
        cdef void* workspace = <void*>(words[self.width - 1] + self.backend_offset)
        cdef Pointer* pointer
        cdef Py_ssize_t index
        for index in range(self.count):
            pointer = &self.pointers[index]
            if pointer.to_word:
                self.addresses[index] = &words[pointer.word]
            else:
                self.addresses[index] = <void*>((words[pointer.word] if pointer.word >= 0 else 0) + pointer.offset)
        cdef int status = (
            cudnn.cudnnBackendCreateDescriptor(c.BACKEND_VARIANT_PACK_DESCRIPTOR, &pack)
            or cudnn.cudnnBackendSetAttribute(pack, c.ATTR_VARIANT_PACK_UNIQUE_IDS, c.TYPE_INT64, self.count, self.uids)
            or cudnn.cudnnBackendSetAttribute(
                pack, c.ATTR_VARIANT_PACK_DATA_POINTERS, c.TYPE_VOID_PTR, self.count, self.addresses
            )
            or cudnn.cudnnBackendSetAttribute(pack, c.ATTR_VARIANT_PACK_WORKSPACE, c.TYPE_VOID_PTR, 1, &workspace)
            or cudnn.cudnnBackendFinalize(pack)
            or cudnn.cudnnSetStream(handle, stream)
            or cudnn.cudnnBackendExecute(handle, self.plan.handle, pack)
        )
        if pack != NULL:
            cudnn.cudnnBackendDestroyDescriptor(pack)
        return status

    cdef int run(self, uint64_t* words, void* stream) except -1:
        # The GIL stays held, so that threads which share a stream and its workspace cannot interleave kernels.
        return check(self.enqueue(words, self.device.worker().handle, stream), "executing the plan")
