from libc.stdint cimport int64_t, uint32_t, uint64_t

from cudnn_fe._backend.dlpack cimport Array, ExchangeTable

cdef enum:
    MAX_RANK = 8


cdef struct View:
    uint64_t address
    int device_type, device_id
    uint32_t element  # DLPack's code | bits << 8 | lanes << 16
    bint read_only
    int rank
    int64_t* shape
    int64_t* strides  # in elements
    int64_t room[2 * MAX_RANK]


cdef class Reader:
    cdef readonly str library
    cdef object kind  # the type of its arrays
    cdef bint has_streams
    cdef object version_raiser
    cdef ExchangeTable* table  # of DLPack's C functions, if the type has one

    cdef object read(self, object array, View* view, void* stream)
    cdef bint peek(self, object array, Array* described, int64_t* room) except -1
    cdef int current_stream(self, int device, void** stream) except -1


cdef Reader reader_of(object array)
cdef Reader known_reader(object array)
cdef void* stream_of(object stream) except? NULL
cdef uint32_t element_of(str name) noexcept
cdef str element_name(uint32_t element)
cdef bint on_host(View* view) noexcept
cdef int64_t dense_bytes(View* view) noexcept
cdef tuple as_tuple(int64_t* values, int length)
