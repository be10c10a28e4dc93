"""Where a CuPy array keeps its address, type, shape and strides.

CuPy has no C interface for them, and its attributes cost nearly as much as a launch. It does not promise a layout
either, so that is found in a probe, and is used only if every field there has the value that the probe was given.
"""

from cudnn_fe._backend.log import debug

cimport cython

cdef enum:
    WORD = 8

# Nothing is ever read at this address, and CuPy does not ask the GPU about memory that it does not own.
cdef object ADDRESS = 0x123456789A00, DEVICE = 5, SHAPE = (3, 7, 11), STRIDES = (26, 1700, 2)


@cython.final
@cython.auto_pickle(False)
cdef class CupyFields:
    pass


def has_known_fields(cupy) -> bool:
    return find_fields(cupy) is not None


cdef CupyFields find_fields(object cupy):
    """None if this release of CuPy lays them out otherwise."""
    cdef CupyFields found = CupyFields()
    memory = cupy.cuda.UnownedMemory(ADDRESS, 1 << 20, None, DEVICE)
    pointer = cupy.cuda.MemoryPointer(memory, 0)
    array = cupy.ndarray(SHAPE, "float16", pointer, STRIDES)
    found.pointer_type = type(pointer)
    found.array_start = start_of_fields(array, pointer, sizeof(ArrayFields))
    found.pointer_start = start_of_fields(pointer, memory, sizeof(PointerFields))
    if found.array_start and found.pointer_start:
        of_array = <ArrayFields*>(<char*><PyObject*>array + found.array_start)
        of_pointer = <PointerFields*>(<char*><PyObject*>pointer + found.pointer_start)
        dtype = array.dtype
        if (of_pointer.address, of_pointer.device, of_array.size) == (ADDRESS, DEVICE, array.size):
            if of_array.dtype == <PyObject*>dtype and holds(of_array.shape, SHAPE) and holds(of_array.strides, STRIDES):
                return found
    debug("the arrays of CuPy %s are read through their attributes, which is slower", cupy.__version__)
    return None


cdef Py_ssize_t start_of_fields(object owner, object last, Py_ssize_t size) except -1:
    """Of the `size` bytes within an object that end with its reference to `last`; 0 if there are none."""
    cdef Py_ssize_t end
    for end in range(sizeof(PyObject) + size, type(owner).__basicsize__ + 1, WORD):
        if (<PyObject**>(<char*><PyObject*>owner + end))[-1] == <PyObject*>last:
            return end - size
    return 0


cdef bint holds(Vector vector, tuple values) except -1:
    if vector.begin == NULL or vector.end - vector.begin != len(values) or vector.limit < vector.end:
        return False
    return tuple([vector.begin[index] for index in range(len(values))]) == values
