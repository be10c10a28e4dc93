from libc.stdint cimport uint64_t


cdef extern from "cuda_abi.h" nogil:
    ctypedef struct KernelParams:
        void* func
        unsigned gridDimX, gridDimY, gridDimZ, blockDimX, blockDimY, blockDimZ, sharedMemBytes
        void** kernelParams
        void** extra
        void* kern
        void* ctx

    ctypedef struct MemsetParams:
        uint64_t dst
        unsigned elementSize
        size_t width, height

    ctypedef struct UpdateResult:
        int result

    ctypedef struct LaunchAttribute:
        uint64_t pad[8]

    ctypedef struct LaunchSetting:
        int id
        LaunchAttribute value

    ctypedef struct LaunchConfig:
        unsigned gridDimX, gridDimY, gridDimZ, blockDimX, blockDimY, blockDimZ, sharedMemBytes
        void* hStream
        LaunchSetting* attrs
        unsigned numAttrs

    enum:
        LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
        SUCCESS, ERROR_INVALID_VALUE, ERROR_OUT_OF_MEMORY, ERROR_NOT_READY, STREAM_NON_BLOCKING, EVENT_DISABLE_TIMING
        STREAM_CAPTURE_MODE_RELAXED, STREAM_CAPTURE_STATUS_NONE, GRAPH_NODE_TYPE_KERNEL, GRAPH_NODE_TYPE_MEMSET
        GRAPH_NODE_TYPE_EMPTY, GRAPH_USER_OBJECT_MOVE, USER_OBJECT_NO_DESTRUCTOR_SYNC, LAUNCH_PARAM_END_AS_INT
        LAUNCH_PARAM_BUFFER_POINTER_AS_INT, LAUNCH_PARAM_BUFFER_SIZE_AS_INT, GRAPH_NODE_TYPE_GRAPH
        LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW
        POINTER_ATTRIBUTE_DEVICE_ORDINAL, DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR
        DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR
        DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, STREAM_SET_CAPTURE_DEPENDENCIES, ERROR_STREAM_CAPTURE_INVALIDATED

    void* LEGACY_STREAM
    void* PER_THREAD_STREAM
    const char* CUDA_SYMBOLS

    ctypedef struct CudaApi:
        int cuInit(unsigned) nogil
        int cuDriverGetVersion(int*) nogil
        int cuGetErrorName(int, const char**) nogil
        int cuDeviceGetCount(int*) nogil
        int cuDeviceGet(int*, int) nogil
        int cuDeviceGetName(char*, int, int) nogil
        int cuDeviceGetAttribute(int*, int, int) nogil
        int cuDevicePrimaryCtxRetain(void**, int) nogil
        int cuCtxGetCurrent(void**) nogil
        int cuCtxGetDevice(int*) nogil
        int cuCtxSynchronize() nogil
        int cuCtxPushCurrent_v2(void*) nogil
        int cuCtxPopCurrent_v2(void**) nogil
        int cuMemAlloc_v2(uint64_t*, size_t) nogil
        int cuMemFree_v2(uint64_t) nogil
        int cuMemcpyHtoDAsync_v2(uint64_t, const void*, size_t, void*) nogil
        int cuMemcpyDtoHAsync_v2(void*, uint64_t, size_t, void*) nogil
        int cuMemsetD8Async(uint64_t, unsigned char, size_t, void*) nogil
        int cuPointerGetAttribute(void*, int, uint64_t) nogil
        int cuEventCreate(void**, unsigned) nogil
        int cuEventQuery(void*) nogil
        int cuEventRecord(void*, void*) nogil
        int cuEventElapsedTime(float*, void*, void*) nogil
        int cuEventDestroy_v2(void*) nogil
        int cuStreamCreate(void**, unsigned) nogil
        int cuStreamGetId(void*, uint64_t*) nogil
        int cuStreamSynchronize(void*) nogil
        int cuStreamWaitEvent(void*, void*, unsigned) nogil
        int cuStreamIsCapturing(void*, int*) nogil
        int cuStreamBeginCapture_v2(void*, int) nogil
        int cuStreamEndCapture(void*, void**) nogil
        int cuStreamGetCaptureInfo_v2(void*, int*, uint64_t*, void**, void***, size_t*) nogil
        int cuStreamUpdateCaptureDependencies(void*, void**, size_t, unsigned) nogil
        int cuThreadExchangeStreamCaptureMode(int*) nogil
        int cuModuleLoadData(void**, const void*) nogil
        int cuModuleGetFunction(void**, void*, const char*) nogil
        int cuModuleUnload(void*) nogil
        int cuLaunchKernelEx(const LaunchConfig*, void*, void**, void**) nogil
        int cuFuncGetParamInfo(void*, size_t, size_t*, size_t*) nogil
        int cuGraphGetNodes(void*, void**, size_t*) nogil
        int cuGraphGetEdges_v2(void*, void**, void**, void*, size_t*) nogil
        int cuGraphNodeGetType(void*, int*) nogil
        int cuGraphNodeGetDependencies_v2(void*, void**, void*, size_t*) nogil
        int cuGraphNodeGetDependentNodes_v2(void*, void**, void*, size_t*) nogil
        int cuGraphKernelNodeGetParams_v2(void*, KernelParams*) nogil
        int cuGraphKernelNodeGetAttribute(void*, int, LaunchAttribute*) nogil
        int cuGraphMemsetNodeGetParams(void*, MemsetParams*) nogil
        int cuGraphAddChildGraphNode(void**, void*, void**, size_t, void*) nogil
        int cuGraphAddKernelNode_v2(void**, void*, void**, size_t, const KernelParams*) nogil
        int cuGraphAddDependencies_v2(void*, void**, void**, void*, size_t) nogil
        int cuGraphDestroyNode(void*) nogil
        int cuGraphInstantiateWithFlags(void**, void*, uint64_t) nogil
        int cuGraphExecKernelNodeSetParams_v2(void*, void*, const KernelParams*) nogil
        int cuGraphExecMemsetNodeSetParams(void*, void*, const MemsetParams*, void*) nogil
        int cuGraphExecUpdate_v2(void*, void*, UpdateResult*) nogil
        int cuGraphLaunch(void*, void*) nogil
        int cuGraphExecDestroy(void*) nogil
        int cuGraphDestroy(void*) nogil
        int cuUserObjectCreate(void**, void*, void (*)(void*) noexcept nogil, unsigned, unsigned) nogil
        int cuGraphRetainUserObject(void*, void*, unsigned, unsigned) nogil
        int cuMemGetInfo_v2(size_t*, size_t*) nogil
        int cuMemcpyDtoDAsync_v2(uint64_t, uint64_t, size_t, void*) nogil
        int cuStreamGetCtx(void*, void**) nogil
