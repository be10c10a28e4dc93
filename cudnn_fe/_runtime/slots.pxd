from libc.stdint cimport int64_t, uint32_t, uint64_t

from cudnn_fe._backend.device cimport Buffer, Device
from cudnn_fe._runtime.arrays cimport MAX_RANK, View


cdef class Slot:
    cdef readonly str label
    cdef readonly tuple dim, stride
    cdef readonly object data_type
    cdef readonly int64_t size, alignment
    cdef readonly bint by_value, written, ragged, packed
    cdef bint reordered
    cdef int64_t vector_count
    cdef uint32_t element
    cdef int rank
    cdef int64_t dims[MAX_RANK]
    cdef int64_t strides[MAX_RANK]

    cdef object take(self, object argument, uint64_t* word, int device, void* stream)
    cdef object view(self, object argument, View* view, void* stream)
    cdef int scrutinize(self, object array, View* view) except -1
    cdef int check_place(self, View* view, int device) except -1
    cdef int check_layout(self, View* view) except -1
    cdef object take_scalar(self, object argument, uint64_t* word, const void** source)
    cdef Buffer upload(self, object array, Device device)
    cdef int64_t extent(self, object array, View* view) except -1
    cdef int refuse(self, str problem) except -1


cdef inline bint is_doubtful(Slot slot, uint64_t address) noexcept:
    """Whether an array at this address needs `Slot.scrutinize`, which is too slow to ask of every array.

    A view of freed storage has its offset for an address. PyTorch makes negated views of imaginary parts, which lie at
    odd multiples of an element's size.
    """
    return address >> (16 if slot.by_value else 32) == 0 or address & (slot.element >> 11 & 31) != 0
