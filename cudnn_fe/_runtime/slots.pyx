"""What a plan expects of one argument, and the checks that turn the argument into a word: an address or a value."""

import sys

from cudnn_fe._backend.data_types import ARRAY_NAMES, BITS, require_storage, scalar_bytes
from cudnn_fe._backend.enums import DataType
from cudnn_fe._backend.errors import BindingError
from cudnn_fe._runtime.libraries import allocator
from cudnn_fe._runtime.producers import sees_a_capture

cimport cython
from libc.float cimport FLT_MAX
from libc.math cimport fabs
from libc.string cimport memcpy

from cudnn_fe._backend cimport dlpack as dl
from cudnn_fe._runtime.arrays cimport as_tuple, dense_bytes, element_name, element_of, on_host, reader_of
from cudnn_fe._runtime.producers cimport is_unusable

cdef uint32_t FLOAT32 = element_of("float32")
cdef tuple BYTES = (element_of("uint8"), element_of("int8"))
cdef uint32_t FP4_PAIR = element_of("float4_e2m1fn_x2")


@cython.final
@cython.auto_pickle(False)
cdef class Slot:
    """`packed` data (sub-byte, vectorised or reordered) has no strides that an array could state, so any dense
    array that is long enough serves. Of `ragged` data only the offsets know the extent."""

    def __cinit__(
        self, str label not None, tuple dim not None, tuple stride not None, data_type, int64_t alignment,
        bint by_value=False, bint written=False, bint ragged=False, bint reordered=False, int64_t vector_count=1,
    ):
        if not len(dim) == len(stride) <= MAX_RANK:
            raise ValueError(f"{label} has dims {dim} and strides {stride}")
        self.label, self.dim, self.stride, self.data_type, self.alignment = label, dim, stride, data_type, alignment
        self.by_value, self.written, self.ragged, self.rank = by_value, written, ragged, len(dim)
        self.reordered, self.vector_count = reordered, vector_count
        self.element = element_of(ARRAY_NAMES.get(data_type, ""))
        self.packed = reordered or vector_count > 1 or not self.element
        span = 1
        for axis in range(self.rank):
            self.dims[axis], self.strides[axis] = dim[axis], stride[axis]
            span += (dim[axis] - 1) * stride[axis]
        bits = BITS[data_type]
        self.size = (span * (bits * vector_count if self.element else bits) + 7) // 8

    def labelled(self, str label not None) -> Slot:
        kind = self.by_value, self.written, self.ragged, self.reordered, self.vector_count
        return Slot(label, self.dim, self.stride, self.data_type, self.alignment, *kind)

    def allocator(self, str library, int device):
        if self.packed:
            return allocator(library, device, (self.size,), (1,), "uint8", self.size)
        return allocator(library, device, self.dim, self.stride, ARRAY_NAMES[self.data_type], self.size)

    def image(self, array, Device device) -> bytes:
        """The memory that a checked array spans, from the host or from its device.

        The device is waited for, unless the array's library is capturing.
        """
        cdef void* stream = NULL
        cdef View view
        _owner = self.view(array, &view, NULL)
        cdef int64_t size = self.extent(array, &view)
        if on_host(&view):
            return (<char*>view.address)[:size]
        self.check_place(&view, device.index if device is not None else -1)
        reader_of(array).current_stream((<Device?>device).index, &stream)
        with device.activated():
            is_capturing = is_unusable(stream) or (not reader_of(array).has_streams and sees_a_capture(device))
        return device.download(view.address, size, not is_capturing)

    def image_size(self, array) -> int:
        cdef View view
        _owner = self.view(array, &view, NULL)
        return self.extent(array, &view)

    cdef Buffer upload(self, object array, Device device):
        """A copy on the device of an array in host memory."""
        cdef View view
        _owner = self.view(array, &view, NULL)
        cdef int64_t size = self.extent(array, &view)
        cdef Buffer buffer = Buffer(device, self.size)
        buffer.write(<const char*>view.address, size)
        return buffer

    cdef int64_t extent(self, object array, View* view) except -1:
        """Check an array that is to be copied, and give the number of its bytes."""
        cdef int64_t size = self.size
        self.check_layout(view)
        if self.ragged:
            size = min(size, dense_bytes(view))
            if size < 0:
                self.refuse("a ragged array must have no gaps to be copied")
        require_storage(array, self.label)
        return size

    cdef int refuse(self, str problem) except -1:
        raise BindingError(f"{self.label}: {problem}")

    cdef object take(self, object argument, uint64_t* word, int device, void* stream):
        """Check an argument and give its word. What is returned must be kept while the word is in use."""
        cdef View view
        cdef const void* source
        if self.by_value:
            return self.take_scalar(argument, word, &source)
        if type(argument) is int:
            if not 65536 <= argument < 2 ** 64:  # nothing is ever mapped lower
                self.refuse(f"{argument} is not an address")
            word[0] = argument
            return None
        owner = self.view(argument, &view, stream)
        self.check_place(&view, device)
        self.check_layout(&view)
        word[0] = view.address
        return owner

    cdef object view(self, object argument, View* view, void* stream):
        try:
            owner = reader_of(argument).read(argument, view, stream)
        except Exception as error:
            raise BindingError(f"{self.label}: the array cannot be used: {error}") from error
        if is_doubtful(self, view.address):
            self.scrutinize(argument, view)
        return owner

    cdef int scrutinize(self, object array, View* view) except -1:
        if reader_of(array).library == "torch":
            if array.is_neg():
                self.refuse("the array is a negated view; call resolve_neg() first")
            if view.address >> 32 == 0:
                require_storage(array, self.label)
        if view.address < 65536 and dense_bytes(view):  # nothing is ever mapped so low
            self.refuse("the array has no memory")
        return 0

    cdef int check_place(self, View* view, int device) except -1:
        if view.device_type == dl.DEVICE_CUDA:
            if view.device_id != device:
                self.refuse(f"the array is on GPU {view.device_id}, but the plan is for GPU {device}")
        elif view.device_type != dl.DEVICE_CUDA_MANAGED:
            where = "in host memory" if on_host(view) else "not in CUDA memory"
            self.refuse(f"the array is {where}, but the plan needs it on GPU {device}")
        if view.address & (self.alignment - 1):
            self.refuse(
                f"the array's address {view.address:#x} is not a multiple of the tensor's alignment, {self.alignment}; "
                "copy the array, or declare a smaller alignment"
            )
        if view.address == 0 and self.size:
            self.refuse("the array has no memory")
        if view.read_only and self.written:
            self.refuse("the array is read-only, but the plan writes it")
        return 0

    cdef int check_layout(self, View* view) except -1:
        cdef int axis
        if view.element != self.element and not (self.packed and holds_packed(self, view.element)):
            remedy = "; BOOLEAN is eight values to a uint8, lowest bit first" * (self.data_type is DataType.BOOLEAN)
            held = element_name(view.element)
            self.refuse(f"the array holds {held}, but the tensor is {self.data_type.name}{remedy}")
        if self.ragged:
            return 0
        if self.packed:
            if dense_bytes(view) < self.size:
                held = "has gaps" if dense_bytes(view) < 0 else f"has {dense_bytes(view)}"
                self.refuse(f"the tensor needs {self.size} dense bytes, but the array {held}")
            return 0
        if view.rank != self.rank:
            self.refuse(f"the array has shape {as_tuple(view.shape, view.rank)}, but the tensor has dims {self.dim}")
        for axis in range(self.rank):
            if view.shape[axis] != self.dims[axis]:
                self.refuse(
                    f"the array has size {view.shape[axis]} on axis {axis}, but the tensor has {self.dims[axis]} "
                    f"(shape {as_tuple(view.shape, view.rank)}, not {self.dim})"
                )
        for axis in range(self.rank):
            if view.strides[axis] != self.strides[axis] and self.dims[axis] != 1:
                self.refuse(
                    f"the array has stride {view.strides[axis]} on axis {axis}, "
                    f"but the tensor has {self.strides[axis]} "
                    f"(strides {as_tuple(view.strides, view.rank)}, not {self.stride}, in elements)"
                )
        return 0

    cdef object take_scalar(self, object argument, uint64_t* word, const void** source):
        """`source` is where a host array keeps the value, and NULL for a number."""
        cdef View view
        cdef float single
        word[0], source[0] = 0, NULL
        if type(argument) is float and self.element == FLOAT32 and fabs(<double>argument) <= FLT_MAX:
            single = <double>argument
            memcpy(word, &single, sizeof(single))
            return None
        if type(argument) is int or is_number(argument):
            try:
                word[0] = int.from_bytes(scalar_bytes(argument, self.data_type), "little")
            except ValueError as error:
                self.refuse(f"it is passed by value, and {error}")
            return None
        owner = self.view(argument, &view, NULL)
        if not on_host(&view):
            self.refuse("it is passed by value, so it takes a number or an array in host memory, not on a GPU")
        if view.element != self.element:
            self.refuse(f"the array holds {element_name(view.element)}, but the tensor is {self.data_type.name}")
        if dense_bytes(&view) != self.size or view.address == 0:
            self.refuse(f"it is one value, but the array has shape {as_tuple(view.shape, view.rank)}")
        source[0] = <const void*>view.address
        memcpy(word, source[0], self.size)
        return owner


cdef bint is_number(object argument) except -1:
    """Whatever is not an array is tried as a number, NumPy's scalars included."""
    if reader_of(argument).library is not None:
        return False
    return not hasattr(argument, "__dlpack__") or isinstance(argument, getattr(sys.modules.get("numpy"), "generic", ()))


cdef bint holds_packed(Slot slot, uint32_t element) except -1:
    return element in BYTES or (element == FP4_PAIR and slot.data_type is DataType.FP4_E2M1)
