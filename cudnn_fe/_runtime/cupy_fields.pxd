cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport int64_t, uint64_t


cdef struct Vector:  # of C++
    int64_t* begin
    int64_t* end
    int64_t* limit


cdef struct ArrayFields:
    Py_ssize_t size
    Vector shape, strides  # the strides are in bytes
    int flags[3]
    PyObject* dtype
    PyObject* data


cdef struct PointerFields:
    uint64_t address
    int device
    PyObject* memory


@cython.final
cdef class CupyFields:
    cdef Py_ssize_t array_start, pointer_start  # in bytes, within an ndarray and a MemoryPointer
    cdef object pointer_type


cdef CupyFields find_fields(object cupy)
