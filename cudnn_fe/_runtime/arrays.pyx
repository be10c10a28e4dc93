"""Reads the address, type, shape and strides of an array, by the fastest means that its type offers."""

import sys

from cudnn_fe._backend.data_types import ARRAY_NAMES
from cudnn_fe._backend.device import get_device
from cudnn_fe._backend.errors import BindingError
from cudnn_fe._runtime.libraries import version_raiser
from cudnn_fe._runtime.owned import OwnedArray
from cudnn_fe._runtime.producers import export

cimport cython
from cpython.buffer cimport PyBUF_STRIDES, PyBuffer_Release, PyObject_GetBuffer
from cpython.object cimport PyObject
from cpython.pycapsule cimport PyCapsule_GetPointer, PyCapsule_IsValid
from cpython.type cimport PyType_IsSubtype

from cudnn_fe._backend cimport cuda as cu
from cudnn_fe._backend cimport dlpack as dl
from cudnn_fe._backend.library cimport cuda, driver_version
from cudnn_fe._runtime.cupy_fields cimport ArrayFields, CupyFields, PointerFields, find_fields
from cudnn_fe._runtime.producers cimport wait_for


cdef extern from *:
    int trailing_zeros "__builtin_ctz"(unsigned number)

# DLPack's (code, bits) for each name of an element type.
cdef dict CODES = {
    **{f"int{bits}": (0, bits) for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": (1, bits) for bits in (8, 16, 32, 64)},
    **{f"float{bits}": (2, bits) for bits in (16, 32, 64)},
    "bfloat16": (4, 16), "complex64": (5, 64), "complex128": (5, 128), "bool": (6, 8),
    "float8_e4m3fn": (10, 8), "float8_e5m2": (12, 8), "float8_e8m0fnu": (14, 8),
}
cdef dict ELEMENTS = {name: code | bits << 8 | 1 << 16 for name, (code, bits) in CODES.items()}
ELEMENTS["float4_e2m1fn_x2"] = 17 | 4 << 8 | 2 << 16
cdef dict NAMES = {element: name for name, element in ELEMENTS.items()}
cdef dict DATA_TYPES = {ELEMENTS[name]: data_type for data_type, name in ARRAY_NAMES.items()}
cdef dict TYPESTR_KINDS = {"i": "int", "u": "uint", "f": "float", "c": "complex"}
cdef dict elements_by_dtype = {}

cdef dict readers = {}
cdef object last_type = None
cdef Reader last_reader = None


cdef uint32_t element_of(str name) noexcept:
    return ELEMENTS.get(name, 0)


cdef str element_name(uint32_t element):
    return NAMES.get(element, "an unknown type")


cdef uint32_t element_of_dtype(object dtype) except 0:
    element = elements_by_dtype.get(dtype)
    if element is None:
        element = ELEMENTS.get(str(dtype).removeprefix("torch."))
        if element is None:
            raise BindingError(f"its type {dtype} has no counterpart in cuDNN")
        elements_by_dtype[dtype] = element
    return element


cdef inline int64_t item_size(uint32_t element) noexcept:
    return ((element >> 8 & 255) * (element >> 16) + 7) // 8


cdef bint on_host(View* view) noexcept:
    return view.device_type == dl.DEVICE_CPU or view.device_type == dl.DEVICE_CUDA_HOST


cdef int64_t dense_bytes(View* view) noexcept:
    """The size of an array whose elements fill their memory in some order of axes, or -1."""
    cdef int64_t volume = 1, span = 1
    cdef int axis
    for axis in range(view.rank):
        if view.shape[axis] == 0:
            return 0
        if view.shape[axis] > 1 and view.strides[axis] < 1:
            return -1
        volume *= view.shape[axis]
        span += (view.shape[axis] - 1) * view.strides[axis]
    return volume * item_size(view.element) if span == volume else -1


cdef tuple as_tuple(int64_t* values, int length):
    return tuple([values[index] for index in range(length)])


cdef int set_rank(View* view, Py_ssize_t rank) except -1:
    if not 0 <= rank <= MAX_RANK:
        raise BindingError(f"it has rank {rank}; the most is {MAX_RANK}")
    view.rank, view.shape, view.strides, view.read_only = rank, view.room, view.room + <int>MAX_RANK, False
    return 0


cdef void pack_strides(View* view) noexcept:
    cdef int64_t step = 1
    cdef int axis
    for axis in range(view.rank - 1, -1, -1):
        view.strides[axis] = step
        step *= view.shape[axis]


cdef int set_layout(View* view, tuple shape, tuple strides, int64_t unit) except -1:
    """Take the shape and the strides, which count `unit` to an element and are None for row-major."""
    cdef int axis
    cdef int64_t step
    set_rank(view, len(shape))
    for axis in range(view.rank):
        view.shape[axis] = shape[axis]
        if strides is not None:
            step = strides[axis]
            if step % unit and view.shape[axis] > 1:
                raise BindingError(f"its stride of {step} bytes on axis {axis} is no whole number of elements")
            view.strides[axis] = step // unit
    if strides is None:
        pack_strides(view)
    return 0


cdef inline int from_dlpack(dl.Array* array, View* view) except -1:
    cdef int axis
    set_rank(view, array.ndim)
    view.address = <uint64_t>array.data + array.byte_offset if array.data != NULL else 0
    view.device_type, view.device_id = array.device.device_type, array.device.device_id
    view.element = array.dtype.code | array.dtype.bits << 8 | <uint32_t>array.dtype.lanes << 16
    for axis in range(view.rank):
        view.shape[axis] = array.shape[axis]
        view.strides[axis] = array.strides[axis] if array.strides else 0
    if array.strides == NULL:
        pack_strides(view)
    return 0


cdef class Reader:
    cdef object read(self, object array, View* view, void* stream):
        """Fill in the view, for use on a stream. What is returned must be kept for as long as the view is used."""
        raise BindingError(f"{type(array).__name__} offers neither DLPack nor __cuda_array_interface__")

    cdef bint peek(self, object array, dl.Array* described, int64_t* room) except -1:
        """What `table` would tell, for a type without one, or False. `room` is for the strides."""
        return False

    cdef int current_stream(self, int device, void** stream) except -1:
        """The library's current stream, if it `has_streams`."""


@cython.final
cdef class ExchangeReader(Reader):
    """Through DLPack's table of C functions, which PyTorch has from 2.10."""

    cdef object read(self, object array, View* view, void* stream):
        cdef dl.Array described
        self.table.dltensor_from_py_object_no_sync(<void*>array, &described)
        from_dlpack(&described, view)

    cdef int current_stream(self, int device, void** stream) except -1:
        self.table.current_work_stream(dl.DEVICE_CUDA, device, stream)


@cython.final
cdef class TorchReader(Reader):
    cdef object read(self, object array, View* view, void* stream):
        view.element = element_of_dtype(array.dtype)
        set_layout(view, tuple(array.shape), array.stride(), 1)
        view.address, view.device_id = array.data_ptr(), max(array.get_device(), 0)
        view.device_type = dl.DEVICE_CUDA if array.is_cuda else dl.DEVICE_CPU if array.is_cpu else 0

    cdef int current_stream(self, int device, void** stream) except -1:
        stream[0] = <void*><size_t>sys.modules["torch"].cuda.current_stream(device).cuda_stream


@cython.final
cdef class CupyReader(Reader):
    cdef object get_current_stream
    cdef CupyFields fields
    cdef object last_dtype
    cdef uint32_t last_element

    def __cinit__(self, type kind not None, cupy):
        self.get_current_stream = cupy.cuda.get_current_stream
        self.fields = find_fields(cupy) if PyType_IsSubtype(kind, cupy.ndarray) else None  # and no mere proxy

    cdef bint peek(self, object array, dl.Array* described, int64_t* room) except -1:
        if self.fields is None:
            return False
        cdef ArrayFields* own = <ArrayFields*>(<char*><PyObject*>array + self.fields.array_start)
        if own.dtype != <PyObject*>self.last_dtype:
            dtype = <object>own.dtype
            if dtype not in elements_by_dtype:  # `read` learns of it
                return False
            self.last_element, self.last_dtype = elements_by_dtype[dtype], dtype
        cdef uint32_t element = self.last_element
        cdef Py_ssize_t axis, rank = own.shape.end - own.shape.begin
        if type(<object>own.data) is not self.fields.pointer_type or not element:
            return False
        if rank > MAX_RANK or own.strides.end - own.strides.begin != rank:
            return False
        cdef int shift = trailing_zeros(item_size(element))  # dividing would cost more than all the rest
        for axis in range(rank):
            if own.strides.begin[axis] & ((1 << shift) - 1):
                return False
            room[axis] = own.strides.begin[axis] >> shift
        cdef PointerFields* pointer = <PointerFields*>(<char*>own.data + self.fields.pointer_start)
        described.data, described.byte_offset = <void*>pointer.address, 0
        described.device = dl.ArrayDevice(dl.DEVICE_CUDA, pointer.device)
        described.dtype = dl.ArrayType(element & 255, element >> 8 & 255, element >> 16)
        described.ndim, described.shape, described.strides = rank, own.shape.begin, room
        return True

    cdef object read(self, object array, View* view, void* stream):
        memory = array.data
        view.element = element_of_dtype(array.dtype)
        set_layout(view, array.shape, array.strides, item_size(view.element))
        view.address, view.device_type, view.device_id = memory.ptr, dl.DEVICE_CUDA, memory.device_id

    cdef int current_stream(self, int device, void** stream) except -1:
        stream[0] = <void*><size_t>self.get_current_stream(device).ptr


@cython.final
cdef class NumpyReader(Reader):
    """Not through DLPack, by which NumPy will not export BFLOAT16 or FP8."""

    cdef object read(self, object array, View* view, void* stream):
        cdef Py_buffer buffer
        view.element = element_of_dtype(array.dtype)
        set_layout(view, array.shape, array.strides, item_size(view.element))
        PyObject_GetBuffer(array, &buffer, PyBUF_STRIDES)
        view.address, view.device_type, view.device_id = <uint64_t>buffer.buf, dl.DEVICE_CPU, 0
        PyBuffer_Release(&buffer)


@cython.final
cdef class OwnedReader(Reader):
    """Not through `__cuda_array_interface__`, which has no name for BFLOAT16 or FP8."""

    cdef object read(self, object array, View* view, void* stream):
        view.element = element_of(array.type_name)
        set_layout(view, array.shape, array.steps, 1)
        view.address, view.device_type, view.device_id = array.address, dl.DEVICE_CUDA, array.device


@cython.final
cdef class DLPackReader(Reader):
    cdef object read(self, object array, View* view, void* stream):
        cdef dl.VersionedArray* versioned
        capsule = export(array, <size_t>stream)
        if PyCapsule_IsValid(capsule, "dltensor"):
            from_dlpack(<dl.Array*>PyCapsule_GetPointer(capsule, "dltensor"), view)
            return capsule
        versioned = <dl.VersionedArray*>PyCapsule_GetPointer(capsule, "dltensor_versioned")
        if versioned.version.major != 1:
            raise BindingError(f"it uses version {versioned.version.major} of DLPack, not 1")
        from_dlpack(&versioned.dl_tensor, view)
        view.read_only = versioned.flags & (dl.FLAG_READ_ONLY | dl.FLAG_IS_COPIED) != 0
        return capsule


@cython.final
cdef class InterfaceReader(Reader):
    cdef object read(self, object array, View* view, void* stream):
        interface = array.__cuda_array_interface__
        order, kind, size = interface["typestr"][0], interface["typestr"][1], int(interface["typestr"][2:])
        view.element = element_of("bool" if kind == "b" else f"{TYPESTR_KINDS.get(kind)}{size * 8}")
        if not view.element or order == ">" or interface.get("mask") is not None:
            raise BindingError(f"its type {interface['typestr']!r}, or its mask, has no counterpart in cuDNN")
        strides = interface.get("strides")
        set_layout(view, tuple(interface["shape"]), None if strides is None else tuple(strides), size)
        view.address, view.read_only = interface["data"]
        view.device_type = dl.DEVICE_CUDA
        driver_version()
        if cuda.cuPointerGetAttribute(&view.device_id, cu.POINTER_ATTRIBUTE_DEVICE_ORDINAL, view.address):
            raise BindingError(f"CUDA does not know its address {view.address:#x}")
        if interface.get("stream") is not None:
            with get_device(view.device_id).activated():  # an event must be of its stream's context
                wait_for(stream_of(interface["stream"]), stream)


cdef dl.ExchangeTable* exchange_table(object kind):
    cdef dl.ExchangeHeader* header = NULL
    capsule = getattr(kind, "__dlpack_c_exchange_api__", None)
    if PyCapsule_IsValid(capsule, "dlpack_exchange_api"):
        header = <dl.ExchangeHeader*>PyCapsule_GetPointer(capsule, "dlpack_exchange_api")
    while header != NULL and header.version.major != 1:
        header = <dl.ExchangeHeader*>header.prev_api
    if header != NULL and (<dl.ExchangeTable*>header).dltensor_from_py_object_no_sync != NULL:
        return <dl.ExchangeTable*>header
    return NULL


cdef Reader choose_reader(object array):
    cdef Reader reader
    cdef dl.ExchangeTable* table = exchange_table(type(array))
    library = None
    for module, class_name in (("torch", "Tensor"), ("cupy", "ndarray"), ("numpy", "ndarray")):
        if isinstance(array, getattr(sys.modules.get(module), class_name, ())):
            library = module
    if table != NULL:
        reader = ExchangeReader()
        reader.table = table
    elif library == "cupy":
        reader = CupyReader(type(array), sys.modules["cupy"])
    elif library is not None:
        reader = TorchReader() if library == "torch" else NumpyReader()
    elif isinstance(array, OwnedArray):
        reader = OwnedReader()
    elif hasattr(array, "__dlpack__"):
        reader = DLPackReader()
    else:
        reader = InterfaceReader() if hasattr(array, "__cuda_array_interface__") else Reader()
    reader.library, reader.has_streams = library, table != NULL or library in ("torch", "cupy")
    reader.kind, reader.version_raiser = type(array), version_raiser(library)
    return reader


cdef Reader reader_of(object array):
    global last_type, last_reader
    if type(array) is last_type:
        return last_reader
    reader = readers.get(type(array))
    if reader is None:
        reader = choose_reader(array)
        if type(reader) is Reader:  # another instance of the type may have the interface
            return reader
        readers[type(array)] = reader
    last_type, last_reader = type(array), reader
    return reader


cdef Reader known_reader(object array):
    """None for a type that has not been met."""
    return readers.get(type(array))


cdef void* stream_of(object stream) except? NULL:
    """The handle of a PyTorch, CuPy or cuda.core stream, or one given as an integer."""
    handle = stream
    if type(stream) is not int:
        handle = getattr(stream, "cuda_stream", None)
        if handle is None:
            handle = getattr(stream, "ptr", None) if hasattr(stream, "synchronize") else None
        if handle is None and hasattr(stream, "__cuda_stream__"):
            handle = stream.__cuda_stream__()[1]
    # Between the special handles and the first page that can be mapped, no stream can live.
    if type(handle) is not int or not 0 <= handle < 2 ** 63 or 2 < handle < 65536:
        raise BindingError(f"stream must be a CUDA stream or its handle, not {type(stream).__name__} {stream!r:.60}")
    return NULL if <void*><size_t>handle == cu.LEGACY_STREAM else <void*><size_t>handle


def describe(array) -> tuple:
    """(dims, strides, DataType or None, name of the element type, GPU index or None) of an array."""
    cdef View view
    try:
        if reader_of(array).library == "torch" and array.is_neg():
            raise BindingError("it is a negated view; call resolve_neg() first")
        reader_of(array).read(array, &view, NULL)
    except Exception as error:
        raise BindingError(f"the array cannot be read: {error}") from error
    return (
        as_tuple(view.shape, view.rank), as_tuple(view.strides, view.rank), DATA_TYPES.get(view.element),
        element_name(view.element), None if on_host(&view) else view.device_id,
    )
