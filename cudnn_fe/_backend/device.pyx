"""A GPU: its primary context, a cuDNN handle for each thread, and memory on it."""

from _thread import RLock, _local
from os import register_at_fork

from cudnn_fe._backend.errors import BackendError
from cudnn_fe._backend.library import abandon

cimport cython
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize

from cudnn_fe._backend cimport cuda as cu
from cudnn_fe._backend cimport cudnn as c
from cudnn_fe._backend.descriptor cimport create
from cudnn_fe._backend.library cimport check, cudnn, cudnn_version, driver_version, relax, restore
from cudnn_fe._backend.process cimport begin_slow_call, end_slow_call

NO_GPU_ADVICE = 'To build plans without a GPU, pass device=DeviceProfile.named("h100").'

cdef dict devices = {}
cdef size_t allocated = 0
cdef object creating = RLock()  # cuDNN asks that its first handle be made before threads race to make theirs


def device_count() -> int:
    """The number of GPUs. Raises BackendError, with the cause, where CUDA cannot start."""
    cdef int count
    driver_version()
    with nogil:
        check_cuda(cuda.cuInit(0), "starting CUDA")
    check_cuda(cuda.cuDeviceGetCount(&count), "counting GPUs")
    return count


def bytes_allocated() -> int:
    """The device memory that workspaces and uploaded constants now hold."""
    return allocated


def get_device(index: int | None = None) -> Device:
    """The GPU with this index; by default the calling thread's current one."""
    cdef int current = 0
    if not devices:
        try:
            device_count()
        except BackendError as error:
            raise BackendError(f"there is no usable GPU: {error}. {NO_GPU_ADVICE}") from None
    if index is None:
        index = current if cuda.cuCtxGetDevice(&current) == cu.SUCCESS else 0
    if index not in devices:
        if not 0 <= index < device_count():
            raise BackendError(f"there is no GPU {index}: CUDA sees {device_count()}")
        devices.setdefault(index, Device(index))
        register_at_fork(after_in_child=abandon)
    return devices[index]


@cython.final
cdef class Worker:
    """A cuDNN handle and a private stream, used by one thread at a time.

    Operation graphs keep pointing at the handle that made them, so workers are reused and never destroyed.
    """


@cython.final
cdef class Lease:
    """Gives a worker back when its thread ends."""

    cdef Worker worker
    cdef list idle

    def __dealloc__(self):
        if self.idle is not None and self.worker is not None:
            self.idle.append(self.worker)


@cython.final
cdef class Device:
    def __cinit__(self, int index):
        cdef int ordinal, major, minor
        cdef char name[256]
        driver_version()
        check_cuda(cuda.cuDeviceGet(&ordinal, index), "opening the GPU")
        check_cuda(cuda.cuDeviceGetName(name, sizeof(name), ordinal), "naming the GPU")
        check_cuda(cuda.cuDeviceGetAttribute(&major, cu.DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, ordinal), "a query")
        check_cuda(cuda.cuDeviceGetAttribute(&minor, cu.DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, ordinal), "a query")
        status = cuda.cuDeviceGetAttribute(&self.multiprocessors, cu.DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, ordinal)
        check_cuda(status, "a query")
        with nogil:
            check_cuda(cuda.cuDevicePrimaryCtxRetain(&self.context, ordinal), "creating the GPU's context")
        self.index, self.sm, self.name = index, major * 10 + minor, name.decode(errors="replace")
        self.leases, self.idle, self.retired = _local(), [], []

    def __repr__(self) -> str:
        return f"GPU {self.index} ({self.name})"

    def activated(self) -> Activation:
        return Activation(self)

    def properties(self) -> bytes:
        """The device's profile, as cuDNN writes it."""
        cdef Descriptor descriptor
        with self.activated():
            descriptor = create(c.BACKEND_DEVICEPROP_DESCRIPTOR)
            descriptor.put(c.ATTR_DEVICEPROP_DEVICE_ID, c.TYPE_INT32, self.index)
            descriptor.finalize()
            return descriptor.text(c.ATTR_DEVICEPROP_JSON_REPRESENTATION)

    def prepare(self) -> None:
        """Make this thread's handle. The first one loads most of cuDNN, and here does so without the GIL."""
        self.worker()

    cpdef int collect(self) except -1:
        """Free the buffers and backend plans that have been dropped.

        That waits for the GPU, which makes it safe for work in flight, but can break any thread's stream capture, in
        any mode. So no destructor does it, and the runtime picks the moment.
        """
        with self.activated():
            while self.retired:
                self.retired.pop()
        return 0

    def free_bytes(self) -> int:
        cdef size_t free, total
        with self.activated(), nogil:
            check_cuda(cuda.cuMemGetInfo_v2(&free, &total), "asking for the free memory")
        return free

    def backlog(self) -> int:
        return len(self.retired)

    cdef bytes download(self, uint64_t address, size_t size, bint waits):
        """A copy of device memory. If it `waits` for all work that may be writing that, it breaks any capture."""
        cdef bytes copy = PyBytes_FromStringAndSize(NULL, size)
        cdef char* target = PyBytes_AS_STRING(copy)
        cdef void* stream = self.worker().stream
        with self.activated(), nogil:
            check_cuda(
                (cuda.cuCtxSynchronize() if waits else 0)
                or cuda.cuMemcpyDtoHAsync_v2(target, address, size, stream)
                or cuda.cuStreamSynchronize(stream),
                "a download",
            )
        return copy

    cdef Worker worker(self):
        cdef Lease lease = getattr(self.leases, "lease", None)
        if lease is None:
            lease = Lease()
            with creating:
                lease.worker = self.idle.pop() if self.idle else new_worker(self)
            lease.idle, self.leases.lease = self.idle, lease
        return lease.worker


cdef Worker new_worker(Device device):
    cdef Worker worker = Worker()
    cudnn_version()
    with device.activated():
        begin_slow_call()
        with nogil:
            check(end_slow_call(cudnn.cudnnCreate(&worker.handle)), "creating a cuDNN handle")
            check_cuda(cuda.cuStreamCreate(&worker.stream, cu.STREAM_NON_BLOCKING), "creating a stream")
    return worker


@cython.final
cdef class Activation:
    """Within it the device is current, and what we allocate or load breaks nobody's stream capture."""

    def __cinit__(self, Device device not None):
        self.device = device

    def __enter__(self) -> None:
        self.pushed = enter(self.device.context)
        self.mode = relax()

    def __exit__(self, kind, error, traceback, /) -> None:
        restore(self.mode)
        leave(self.pushed)
        self.pushed = False


@cython.final
cdef class Allocation:
    """The memory of a buffer that has been dropped."""

    cdef uint64_t address
    cdef size_t size

    def __dealloc__(self):
        global allocated
        allocated -= self.size
        with nogil:
            cuda.cuMemFree_v2(self.address)


@cython.final
@cython.no_gc
cdef class Buffer:
    """Device memory that we own. Once dropped, it is freed by the next `Device.collect`."""

    def __cinit__(self, Device device not None, size_t size, bytes contents=None):
        global allocated
        self.device, self.size = device, size
        with device.activated():
            with nogil:
                status = cuda.cuMemAlloc_v2(&self.address, max(size, 1))
            if status == cu.ERROR_OUT_OF_MEMORY and device.retired:
                device.collect()
                status = cuda.cuMemAlloc_v2(&self.address, max(size, 1))
            check_cuda(status, "allocating device memory")
            allocated += size
        if contents is not None:
            self.write(contents, min(size, <size_t>len(contents)))

    cdef int write(self, const char* source, size_t size) except -1:
        cdef void* stream = self.device.worker().stream
        with self.device.activated(), nogil:
            status = cuda.cuMemcpyHtoDAsync_v2(self.address, source, size, stream)
            check_cuda(status or cuda.cuStreamSynchronize(stream), "an upload")
        return 0

    def repeat(self, size_t start, size_t size, bytes pattern not None) -> None:
        """Fill a range with copies of a pattern. Only the first comes from the host."""
        cdef size_t step, done = min(size, <size_t>len(pattern))
        cdef uint64_t first = self.address + start
        cdef const char* source = pattern
        self.require_within(start, size)
        if not done:
            raise ValueError("the range and the pattern must not be empty")
        cdef void* stream = self.device.worker().stream
        with self.device.activated(), nogil:
            status = cuda.cuMemcpyHtoDAsync_v2(first, source, done, stream)
            while not status and done < size:
                step = min(done, size - done)
                status = cuda.cuMemcpyDtoDAsync_v2(first + done, first, step, stream)
                done += step
            check_cuda(status or cuda.cuStreamSynchronize(stream), "an upload")

    def read(self, size_t start=0, size=None, bint waits=False) -> bytes:
        """Unless it `waits` for the whole GPU, whatever wrote these bytes must have finished."""
        size = self.size - start if size is None else size
        self.require_within(start, size)
        return self.device.download(self.address + start, size, waits)

    cdef int require_within(self, size_t start, size_t size) except -1:
        if start > self.size or size > self.size - start:
            raise ValueError(f"{size} bytes from {start} on do not lie within a buffer of {self.size}")
        return 0

    def fill(self, unsigned char value, size=None) -> None:
        """All of it, or its first `size` bytes."""
        cdef size_t count = self.size if size is None else size
        self.require_within(0, count)
        cdef void* stream = self.device.worker().stream
        with self.device.activated(), nogil:
            status = cuda.cuMemsetD8Async(self.address, value, count, stream) or cuda.cuStreamSynchronize(stream)
            check_cuda(status, "filling device memory")

    def __dealloc__(self):
        cdef Allocation allocation
        if self.address and self.device is not None:
            allocation = Allocation()
            allocation.address, allocation.size = self.address, self.size
            self.device.retired.append(allocation)


cdef Descriptor describe_profile(bytes text):
    cdef Descriptor descriptor = create(c.BACKEND_DEVICEPROP_DESCRIPTOR)
    descriptor.put_raw(c.ATTR_DEVICEPROP_JSON_REPRESENTATION, c.TYPE_CHAR, len(text), <const char*>text)
    descriptor.finalize()
    return descriptor
