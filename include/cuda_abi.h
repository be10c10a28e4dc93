/* The part of the CUDA driver ABI that cudnn_fe uses. A constant's name is CUDA's without "CU_" or "CUDA_".
 * tests/test_abi.py checks every value, layout and signature against NVIDIA's headers. */
#pragma once

#include "symbols.h"

typedef struct { /* CUDA_KERNEL_NODE_PARAMS_v2 */
    void *func;
    unsigned gridDimX, gridDimY, gridDimZ, blockDimX, blockDimY, blockDimZ, sharedMemBytes;
    void **kernelParams, **extra;
    void *kern, *ctx;
} KernelParams;

typedef struct { /* CUDA_MEMSET_NODE_PARAMS */
    uint64_t dst;
    size_t pitch;
    unsigned value, elementSize;
    size_t width, height;
} MemsetParams;

typedef struct { /* CUgraphExecUpdateResultInfo */
    int result;
    void *errorNode, *errorFromNode;
} UpdateResult;

typedef struct { /* CUlaunchAttributeValue */
    uint64_t pad[8];
} LaunchAttribute;

typedef struct { /* CUlaunchAttribute */
    int id;
    LaunchAttribute value;
} LaunchSetting;

typedef struct { /* CUlaunchConfig */
    unsigned gridDimX, gridDimY, gridDimZ, blockDimX, blockDimY, blockDimZ, sharedMemBytes;
    void *hStream;
    LaunchSetting *attrs;
    unsigned numAttrs;
} LaunchConfig;

enum {
    SUCCESS = 0,
    ERROR_INVALID_VALUE = 1,
    ERROR_OUT_OF_MEMORY = 2,
    ERROR_NOT_READY = 600,
    ERROR_STREAM_CAPTURE_INVALIDATED = 901,
    STREAM_NON_BLOCKING = 1,
    EVENT_DISABLE_TIMING = 2,
    STREAM_CAPTURE_MODE_RELAXED = 2,
    STREAM_CAPTURE_STATUS_NONE = 0,
    STREAM_SET_CAPTURE_DEPENDENCIES = 1,
    GRAPH_NODE_TYPE_KERNEL = 0,
    GRAPH_NODE_TYPE_MEMSET = 2,
    GRAPH_NODE_TYPE_GRAPH = 4,
    GRAPH_NODE_TYPE_EMPTY = 5,
    GRAPH_USER_OBJECT_MOVE = 1,
    USER_OBJECT_NO_DESTRUCTOR_SYNC = 1,
    LAUNCH_PARAM_END_AS_INT = 0,
    LAUNCH_PARAM_BUFFER_POINTER_AS_INT = 1,
    LAUNCH_PARAM_BUFFER_SIZE_AS_INT = 2,
    LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW = 1,
    LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION = 4,
    LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION = 6,
    POINTER_ATTRIBUTE_DEVICE_ORDINAL = 9,
    DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT = 16,
    DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR = 75,
    DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR = 76,
};

/* CUDA defines these as pointers. */
#define LEGACY_STREAM ((void *)1)
#define PER_THREAD_STREAM ((void *)2)

#define CUDA_FUNCTIONS(F) \
    F(int, cuInit, (unsigned)) \
    F(int, cuDriverGetVersion, (int *)) \
    F(int, cuGetErrorName, (int, const char **)) \
    F(int, cuDeviceGetCount, (int *)) \
    F(int, cuDeviceGet, (int *, int)) \
    F(int, cuDeviceGetName, (char *, int, int)) \
    F(int, cuDeviceGetAttribute, (int *, int, int)) \
    F(int, cuDevicePrimaryCtxRetain, (void **, int)) \
    F(int, cuCtxGetCurrent, (void **)) \
    F(int, cuCtxGetDevice, (int *)) \
    F(int, cuCtxSynchronize, (void)) \
    F(int, cuCtxPushCurrent_v2, (void *)) \
    F(int, cuCtxPopCurrent_v2, (void **)) \
    F(int, cuMemAlloc_v2, (uint64_t *, size_t)) \
    F(int, cuMemFree_v2, (uint64_t)) \
    F(int, cuMemcpyHtoDAsync_v2, (uint64_t, const void *, size_t, void *)) \
    F(int, cuMemcpyDtoHAsync_v2, (void *, uint64_t, size_t, void *)) \
    F(int, cuMemsetD8Async, (uint64_t, unsigned char, size_t, void *)) \
    F(int, cuPointerGetAttribute, (void *, int, uint64_t)) \
    F(int, cuEventCreate, (void **, unsigned)) \
    F(int, cuEventQuery, (void *)) \
    F(int, cuEventRecord, (void *, void *)) \
    F(int, cuEventElapsedTime, (float *, void *, void *)) \
    F(int, cuEventDestroy_v2, (void *)) \
    F(int, cuStreamCreate, (void **, unsigned)) \
    F(int, cuStreamGetId, (void *, uint64_t *)) \
    F(int, cuStreamSynchronize, (void *)) \
    F(int, cuStreamWaitEvent, (void *, void *, unsigned)) \
    F(int, cuStreamIsCapturing, (void *, int *)) \
    F(int, cuStreamBeginCapture_v2, (void *, int)) \
    F(int, cuStreamEndCapture, (void *, void **)) \
    F(int, cuStreamGetCaptureInfo_v2, (void *, int *, uint64_t *, void **, void ***, size_t *)) \
    F(int, cuStreamUpdateCaptureDependencies, (void *, void **, size_t, unsigned)) \
    F(int, cuThreadExchangeStreamCaptureMode, (int *)) \
    F(int, cuModuleLoadData, (void **, const void *)) \
    F(int, cuModuleGetFunction, (void **, void *, const char *)) \
    F(int, cuModuleUnload, (void *)) \
    F(int, cuLaunchKernelEx, (const LaunchConfig *, void *, void **, void **)) \
    F(int, cuFuncGetParamInfo, (void *, size_t, size_t *, size_t *)) \
    F(int, cuGraphGetNodes, (void *, void **, size_t *)) \
    F(int, cuGraphGetEdges_v2, (void *, void **, void **, void *, size_t *)) \
    F(int, cuGraphNodeGetType, (void *, int *)) \
    F(int, cuGraphNodeGetDependencies_v2, (void *, void **, void *, size_t *)) \
    F(int, cuGraphNodeGetDependentNodes_v2, (void *, void **, void *, size_t *)) \
    F(int, cuGraphKernelNodeGetParams_v2, (void *, KernelParams *)) \
    F(int, cuGraphKernelNodeGetAttribute, (void *, int, LaunchAttribute *)) \
    F(int, cuGraphMemsetNodeGetParams, (void *, MemsetParams *)) \
    F(int, cuGraphAddChildGraphNode, (void **, void *, void **, size_t, void *)) \
    F(int, cuGraphAddKernelNode_v2, (void **, void *, void **, size_t, const KernelParams *)) \
    F(int, cuGraphAddDependencies_v2, (void *, void **, void **, void *, size_t)) \
    F(int, cuGraphDestroyNode, (void *)) \
    F(int, cuGraphInstantiateWithFlags, (void **, void *, uint64_t)) \
    F(int, cuGraphExecKernelNodeSetParams_v2, (void *, void *, const KernelParams *)) \
    F(int, cuGraphExecMemsetNodeSetParams, (void *, void *, const MemsetParams *, void *)) \
    F(int, cuGraphExecUpdate_v2, (void *, void *, UpdateResult *)) \
    F(int, cuGraphLaunch, (void *, void *)) \
    F(int, cuGraphExecDestroy, (void *)) \
    F(int, cuGraphDestroy, (void *)) \
    F(int, cuUserObjectCreate, (void **, void *, void (*)(void *), unsigned, unsigned)) \
    F(int, cuGraphRetainUserObject, (void *, void *, unsigned, unsigned)) \
    F(int, cuMemGetInfo_v2, (size_t *, size_t *)) \
    F(int, cuMemcpyDtoDAsync_v2, (uint64_t, uint64_t, size_t, void *)) \
    F(int, cuStreamGetCtx, (void *, void **))

typedef struct { CUDA_FUNCTIONS(FUNCTION_POINTER) } CudaApi;
#define CUDA_SYMBOLS (CUDA_FUNCTIONS(FUNCTION_NAME))
