"""Kernels in place of a CUDA graph's small memset nodes.

The driver launches a chain of kernels at a nearly constant cost, but each memset within it adds about a microsecond.
cuDNN clears a counter or a sum with one before many of its kernels.
"""

from cudnn_fe._backend.log import debug

from libc.string cimport memset

from cudnn_fe._backend cimport cuda as cu
from cudnn_fe._backend.library cimport check_cuda, cuda

ctypedef int (*Query)(void*, void**, void*, size_t*) noexcept nogil

cdef enum:
    MOST_BYTES = 1 << 18  # a thread for each byte does not suit a large fill
    BLOCK = 256

# Its parameter is the node's MemsetParams.
cdef bytes SOURCE = b"""
.version 6.0
.target sm_50
.address_size 64
.entry cudnn_fe_fill(.param .align 8 .b8 fill[40]) {
    .reg .u64 address, offset;
    .reg .u32 value, element, bytes, block, threads, index, shift;
    .reg .pred inside;
    ld.param.u64 address, [fill];
    ld.param.u32 value, [fill + 16];
    ld.param.u32 element, [fill + 20];
    ld.param.u32 bytes, [fill + 24];
    mul.lo.u32 bytes, bytes, element;
    mov.u32 block, %ctaid.x;
    mov.u32 threads, %ntid.x;
    mov.u32 index, %tid.x;
    mad.lo.u32 index, block, threads, index;
    sub.u32 shift, element, 1;
    and.b32 shift, shift, index;
    shl.b32 shift, shift, 3;
    shr.u32 value, value, shift;
    cvt.u64.u32 offset, index;
    add.u64 address, address, offset;
    setp.lt.u32 inside, index, bytes;
    @inside st.global.u8 [address], value;
}
"""

cdef dict kernels = {}  # by device; 0 where the driver cannot compile PTX


cdef int replace_fills(Device device, void* graph) except -1:
    """The device must be current."""
    cdef size_t index, count = 0
    cdef int kind
    check_cuda(cuda.cuGraphGetNodes(graph, NULL, &count), "listing a graph's nodes")
    if count < 2:
        return 0
    cdef bytearray room = bytearray(count * sizeof(void*))
    cdef void** nodes = <void**><char*>room
    check_cuda(cuda.cuGraphGetNodes(graph, nodes, &count), "listing a graph's nodes")
    for index in range(count):
        check_cuda(cuda.cuGraphNodeGetType(nodes[index], &kind), "reading a node")
        if kind == cu.GRAPH_NODE_TYPE_MEMSET:
            replace(device, graph, nodes[index])
    return 0


cdef int replace(Device device, void* graph, void* old) except -1:
    cdef cu.MemsetParams fill
    cdef cu.KernelParams kernel
    cdef void* parameter = &fill
    cdef void* new
    check_cuda(cuda.cuGraphMemsetNodeGetParams(old, &fill), "reading a memset node")
    cdef size_t index, size = fill.width * fill.elementSize
    if fill.height != 1 or not 0 < size <= MOST_BYTES or kernel_for(device) == NULL:
        return 0
    memset(&kernel, 0, sizeof(kernel))
    kernel.func, kernel.kernelParams = kernel_for(device), &parameter
    kernel.gridDimX, kernel.blockDimX = (size + BLOCK - 1) // BLOCK, BLOCK
    kernel.gridDimY = kernel.gridDimZ = kernel.blockDimY = kernel.blockDimZ = 1
    cdef bytearray before = neighbours(old, <Query>cuda.cuGraphNodeGetDependencies_v2)
    cdef bytearray after = neighbours(old, <Query>cuda.cuGraphNodeGetDependentNodes_v2)
    status = cuda.cuGraphAddKernelNode_v2(&new, graph, <void**><char*>before, len(before) // sizeof(void*), &kernel)
    for index in range(len(after) // sizeof(void*)):
        status = status or cuda.cuGraphAddDependencies_v2(graph, &new, <void**><char*>after + index, NULL, 1)
    return check_cuda(status or cuda.cuGraphDestroyNode(old), "replacing a memset node")


cdef bytearray neighbours(void* node, Query query):
    cdef size_t count = 0
    check_cuda(query(node, NULL, NULL, &count), "listing a node's edges")
    cdef bytearray nodes = bytearray(count * sizeof(void*))
    if count:
        check_cuda(query(node, <void**><char*>nodes, NULL, &count), "listing a node's edges")
    return nodes


cdef void* kernel_for(Device device) except? NULL:
    cdef const char* source = SOURCE
    cdef void* module
    cdef void* kernel = NULL
    cdef int status
    if device not in kernels:
        with nogil:
            status = cuda.cuModuleLoadData(&module, source)
            status = status or cuda.cuModuleGetFunction(&kernel, module, "cudnn_fe_fill")
        if status:
            debug("memsets stay as they are, since loading a kernel for them failed with CUDA error %d", status)
        kernels.setdefault(device, <size_t>kernel)
    return <void*><size_t>kernels[device]
