from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t


cdef extern from "dlpack_abi.h" nogil:
    enum:
        DEVICE_CPU, DEVICE_CUDA, DEVICE_CUDA_HOST, DEVICE_CUDA_MANAGED, FLAG_READ_ONLY, FLAG_IS_COPIED

    ctypedef struct ArrayDevice:
        int32_t device_type, device_id

    ctypedef struct ArrayType:
        uint8_t code, bits
        uint16_t lanes

    ctypedef struct Array:
        void* data
        ArrayDevice device
        int32_t ndim
        ArrayType dtype
        int64_t* shape
        int64_t* strides
        uint64_t byte_offset

    ctypedef struct AbiVersion:
        uint32_t major, minor

    ctypedef struct VersionedArray:
        AbiVersion version
        uint64_t flags
        Array dl_tensor

    ctypedef struct ExchangeHeader:
        AbiVersion version
        void* prev_api

    ctypedef struct ExchangeTable:
        ExchangeHeader header
        int (*dltensor_from_py_object_no_sync)(void*, Array*) except -1
        int (*current_work_stream)(int, int32_t, void**) except -1
