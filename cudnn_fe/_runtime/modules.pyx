"""Compiled kernels of our own, loaded on a GPU."""

cimport cython
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from libc.string cimport memcpy

from cudnn_fe._backend cimport cuda as cu
from cudnn_fe._backend.library cimport check_cuda, cuda

cdef enum:
    FIRST_PROGRAMMATIC_SM = 90


@cython.final
cdef class Unloading:
    """A module that has been dropped. Like freeing memory, unloading it waits for `Device.collect`."""

    cdef void* handle

    def __dealloc__(self):
        if self.handle != NULL:
            with nogil:
                cuda.cuModuleUnload(self.handle)


@cython.final
@cython.no_gc
@cython.auto_pickle(False)
cdef class Module:
    """Kernels that are launched in order, with the same parameters. Without a device, they cannot run.

    A launch is (name, grid, block, bytes of shared memory, blocks in a cluster). From sm90 a kernel may start before
    the one ahead of it has ended, so each must wait for that one itself.
    """

    def __cinit__(self, Device device, bytes image not None, tuple launches not None):
        cdef const char* code = image
        self.device, self.image, self.launches = device, image, launches
        if device is None:
            return
        self.entries = <Entry*>PyMem_Calloc(len(launches) + 1, sizeof(Entry))
        if self.entries == NULL:
            raise MemoryError
        with device.activated():
            with nogil:
                check_cuda(cuda.cuModuleLoadData(&self.handle, code), "loading a kernel")
            for index, launch in enumerate(launches):
                describe(&self.entries[index], self.handle, tuple(launch), device.sm)

    def __dealloc__(self):
        cdef Unloading unloading
        PyMem_Free(self.entries)
        if self.handle != NULL:
            unloading = Unloading()
            unloading.handle = self.handle
            self.device.retired.append(unloading)


cdef int describe(Entry* entry, void* module, tuple launch, int sm) except -1:
    cdef LaunchConfig* config = &entry.config
    name, grid, block, config.sharedMemBytes, cluster = launch
    check_cuda(cuda.cuModuleGetFunction(&entry.function, module, name.encode()), "finding a kernel")
    config.gridDimX, config.gridDimY, config.gridDimZ = grid
    config.blockDimX, config.blockDimY, config.blockDimZ = block
    config.attrs = entry.settings
    if sm >= FIRST_PROGRAMMATIC_SM:
        add_setting(config, cu.LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, [1, 0, 0])
    if cluster > 1:
        add_setting(config, cu.LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, [cluster, 1, 1])
    return 0


cdef void add_setting(LaunchConfig* config, int kind, unsigned[3] value) noexcept:
    config.attrs[config.numAttrs].id = kind
    memcpy(&config.attrs[config.numAttrs].value, value, 3 * sizeof(unsigned))
    config.numAttrs += 1


cdef int launch_all(Entry* entries, size_t count, void** parameters, void* stream) noexcept nogil:
    """Returns the driver's status."""
    cdef LaunchConfig config
    cdef int status = 0
    for index in range(count):
        config = entries[index].config
        config.hStream = stream
        status = status or cuda.cuLaunchKernelEx(&config, entries[index].function, parameters, NULL)
    return status
