"""A cuDNN backend descriptor: create, set, finalize, read, destroy."""

cimport cython
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.stdint cimport int32_t, int64_t, uint8_t

from cudnn_fe._backend cimport cudnn as c
from cudnn_fe._backend.library cimport check, cudnn, cudnn_version, relax, restore
from cudnn_fe._backend.process cimport begin_slow_call, end_slow_call

cdef enum:
    SHORT_LIST = 16
    MOST_NOTES = 64  # the *_COUNT enumerators grow between versions, so none may size a buffer


cdef Descriptor create(int kind):
    cdef Descriptor descriptor = Descriptor.__new__(Descriptor)
    cudnn_version()
    check(cudnn.cudnnBackendCreateDescriptor(kind, &descriptor.handle), "creating a descriptor")
    descriptor.holds_kernels = kind in (c.BACKEND_EXECUTION_PLAN_DESCRIPTOR, c.BACKEND_KERNEL_CACHE_DESCRIPTOR)
    return descriptor


@cython.final
@cython.no_gc
@cython.auto_pickle(False)
cdef class Descriptor:
    def __dealloc__(self):
        cdef int mode = relax() if self.holds_kernels else 0
        if self.handle != NULL:
            cudnn.cudnnBackendDestroyDescriptor(self.handle)
        if self.holds_kernels:
            restore(mode)

    @property
    def address(self) -> int:
        return <size_t>self.handle

    cdef int put_raw(self, int attribute, int kind, int64_t count, const void* data) except -1:
        return check(cudnn.cudnnBackendSetAttribute(self.handle, attribute, kind, count, data), "setting an attribute")

    cdef int put(self, int attribute, int kind, object value) except -1:
        """Set an attribute to a number, an enum member or a descriptor, or to a tuple of them."""
        cdef c.Fraction room[SHORT_LIST]  # a fraction is the widest element
        cdef void* data = room
        cdef Py_ssize_t index, length
        if type(value) is not tuple:
            store(self, kind, value, data, 0)
            return self.put_raw(attribute, kind, 1, data)
        length = len(<tuple>value)
        room[0].numerator = 0
        if length > SHORT_LIST:
            data = PyMem_Malloc(length * sizeof(c.Fraction))
            if data == NULL:
                raise MemoryError
        try:
            for index in range(length):
                store(self, kind, (<tuple>value)[index], data, index)
            return self.put_raw(attribute, kind, length, data)
        finally:
            if length > SHORT_LIST:
                PyMem_Free(data)

    cdef int finalize(self) except -1:
        return check(cudnn.cudnnBackendFinalize(self.handle), "finalizing its descriptor")

    cdef int finalize_without_gil(self, const char* action) except -1:
        begin_slow_call()
        with nogil:
            check(end_slow_call(cudnn.cudnnBackendFinalize(self.handle)), action)
        return 0

    cdef int64_t count(self, int attribute, int kind) except -1:
        cdef int64_t length = 0
        read(self, attribute, kind, 0, &length, NULL)
        return length

    cdef list integers(self, int attribute, int kind):
        """An attribute that is an integer, an enum or a list of notes."""
        cdef int64_t values[MOST_NOTES]
        cdef int64_t length = 1
        cdef bint is_list = kind == c.TYPE_NUMERICAL_NOTE or kind == c.TYPE_BEHAVIOR_NOTE
        read(self, attribute, kind, MOST_NOTES if is_list else 1, &length, values)
        return [values[i] if kind == c.TYPE_INT64 else (<int32_t*>values)[i] for i in range(length if is_list else 1)]

    cdef bytes text(self, int attribute):
        cdef int64_t length = self.count(attribute, c.TYPE_CHAR)
        cdef bytearray data = bytearray(length + 1)
        read(self, attribute, c.TYPE_CHAR, length, &length, <char*>data)
        return bytes(data[:length]).rstrip(b"\0")

    cdef list descriptors(self, int attribute, int kind, int64_t most):
        """Up to `most` descriptors of a kind, which cuDNN fills in."""
        cdef list results = [create(kind) for _ in range(most)]
        cdef bytearray room = bytearray((most + 1) * sizeof(void*))
        cdef void** handles = <void**><char*>room
        cdef int64_t index, length = 0
        for index in range(most):
            handles[index] = (<Descriptor>results[index]).handle
            (<Descriptor>results[index]).parts = [self]
        read(self, attribute, c.TYPE_BACKEND_DESCRIPTOR, most, &length, handles)
        return results[:length]


cdef int read(Descriptor self, int attribute, int kind, int64_t most, int64_t* length, void* data) except -1:
    # Heuristics run, and plans are serialized, when their results are read.
    if attribute == c.ATTR_ENGINEHEUR_RESULTS or kind == c.TYPE_CHAR:
        begin_slow_call()
        with nogil:
            status = end_slow_call(cudnn.cudnnBackendGetAttribute(self.handle, attribute, kind, most, length, data))
        return check(status, "a query")
    return check(cudnn.cudnnBackendGetAttribute(self.handle, attribute, kind, most, length, data), "a query")


cdef int store(Descriptor self, int kind, object value, void* data, Py_ssize_t index) except -1:
    if kind == c.TYPE_BACKEND_DESCRIPTOR:
        (<void**>data)[index] = (<Descriptor?>value).handle
        if self.parts is None:
            self.parts = []
        self.parts.append(value)
    elif kind == c.TYPE_INT64 or kind == c.TYPE_HANDLE:
        (<int64_t*>data)[index] = value
    elif kind == c.TYPE_BOOLEAN:
        (<uint8_t*>data)[index] = <bint>value
    elif kind == c.TYPE_DOUBLE:
        (<double*>data)[index] = value
    elif kind == c.TYPE_FLOAT:
        (<float*>data)[index] = value
    elif kind == c.TYPE_FRACTION:
        (<c.Fraction*>data)[index] = c.Fraction(value.numerator, value.denominator)
    else:
        (<int32_t*>data)[index] = value if type(value) is int else value._value_
    return 0
