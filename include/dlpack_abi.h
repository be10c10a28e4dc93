/* The part of the DLPack 1 ABI that cudnn_fe reads. tests/test_abi.py checks it against dlpack.h. */
#pragma once

#include <stdint.h>

enum {
    DEVICE_CPU = 1,           /* kDLCPU */
    DEVICE_CUDA = 2,          /* kDLCUDA */
    DEVICE_CUDA_HOST = 3,     /* kDLCUDAHost */
    DEVICE_CUDA_MANAGED = 13, /* kDLCUDAManaged */
    FLAG_READ_ONLY = 1,       /* DLPACK_FLAG_BITMASK_READ_ONLY */
    FLAG_IS_COPIED = 2,       /* DLPACK_FLAG_BITMASK_IS_COPIED */
};

typedef struct { /* DLDevice */
    int32_t device_type, device_id;
} ArrayDevice;

typedef struct { /* DLDataType */
    uint8_t code, bits;
    uint16_t lanes;
} ArrayType;

typedef struct { /* DLTensor */
    void *data;
    ArrayDevice device;
    int32_t ndim;
    ArrayType dtype;
    int64_t *shape, *strides;
    uint64_t byte_offset;
} Array;

typedef struct { /* DLPackVersion */
    uint32_t major, minor;
} AbiVersion;

typedef struct { /* DLManagedTensorVersioned */
    AbiVersion version;
    void *manager_ctx, *deleter;
    uint64_t flags;
    Array dl_tensor;
} VersionedArray;

typedef struct { /* DLPackExchangeAPIHeader */
    AbiVersion version;
    void *prev_api;
} ExchangeHeader;

typedef struct { /* DLPackExchangeAPI */
    ExchangeHeader header;
    void *managed_tensor_allocator, *managed_tensor_from_py_object_no_sync, *managed_tensor_to_py_object_no_sync;
    int (*dltensor_from_py_object_no_sync)(void *, Array *);
    int (*current_work_stream)(int, int32_t, void **);
} ExchangeTable;
