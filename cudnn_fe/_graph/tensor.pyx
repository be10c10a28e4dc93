"""A tensor's description, and the graph-wide defaults that fill it in."""

from itertools import islice

from cudnn_fe._backend import limits
from cudnn_fe._backend.data_types import ARRAY_NAMES, BITS, named_type, scalar_bytes
from cudnn_fe._backend.enums import UNSET, DataType, TensorReordering
from cudnn_fe._backend.errors import ArgumentTypeError, InvalidGraphError

cimport cython
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.number cimport PyNumber_Index
from libc.stdint cimport INT32_MAX, INT32_MIN, INT64_MAX, INT64_MIN

cdef enum:
    DEFAULT_ALIGNMENT = 16

cdef Py_ssize_t MAX_RANK = limits.RANK, LONGEST_LIST = limits.LIST_LENGTH
cdef object NOT_REORDERED = TensorReordering.NONE
cdef object DATA_TYPE = DataType, FLOAT = DataType.FLOAT, NO_TYPE = DataType.NOT_SET
cdef double MAX_SPAN = 2.0 ** 57  # elements; the widest is 32 bytes, and byte offsets are 63 bits
cdef tuple ONES = tuple([(1,) * rank for rank in range(MAX_RANK + 1)])


cdef object wrong_type(object value, str what, str wanted):
    return ArgumentTypeError(f"{what} must be {wanted}, not {type(value).__name__} {value!r:.60}")


cdef object integer(object value, str what):
    try:
        if value is True or value is False:
            raise TypeError
        number = value if type(value) is int else int(PyNumber_Index(value))
    except TypeError:
        raise wrong_type(value, what, "an integer") from None
    try:
        <int64_t>number
    except OverflowError:
        raise InvalidGraphError(f"{what} must lie between {INT64_MIN} and {INT64_MAX}") from None
    return number


cdef tuple integers(object values, str what):
    cdef int overflow = 0
    if (type(values) is tuple or type(values) is list) and len(values) <= LONGEST_LIST:
        numbers = tuple(values)
        for number in numbers:
            if type(number) is not int or (PyLong_AsLongLongAndOverflow(number, &overflow) == -1 and overflow):
                break
        else:
            return numbers
    elif isinstance(values, (str, bytes, dict, set, frozenset)) or not hasattr(values, "__iter__"):
        raise wrong_type(values, what, "a sequence of integers")
    numbers = tuple([integer(value, what) for value in islice(values, LONGEST_LIST + 1)])
    if len(numbers) > LONGEST_LIST:
        raise InvalidGraphError(f"{what} has more than {LONGEST_LIST} values")
    return numbers


cdef bint flag(object value, str what) except -1:
    if value is True or value is False:
        return value is True
    if type(value).__name__ in ("int", "bool", "bool_") and value in (0, 1):
        return value == 1
    raise wrong_type(value, what, "True or False")


cdef object member(object value, object kind, str what):
    """A member of an enum, with None for NOT_SET."""
    if value is None:
        return None
    if type(value) is not kind:
        if kind is DATA_TYPE:
            return named_type(value, what)
        raise wrong_type(value, what, f"a {kind.__name__}")
    if kind is DATA_TYPE:
        return None if value is NO_TYPE else value
    return None if value._value_ == UNSET else value


@cython.final
cdef class Context:
    """What the tensors and nodes of one graph share. It keeps none of them alive, so there are no cycles."""

    @property
    def is_expansion(self) -> bool:
        return self.parent is not None

    cdef int change(self, Py_ssize_t first_affected=0) except -1:
        if self.frozen:
            raise InvalidGraphError("the graph has been built and can no longer change; define a new one")
        self.resolved, self.inferred = False, min(self.inferred, first_affected)
        return 0

    cdef bint can_see(self, Context other) noexcept:
        """A node's expansion may use the tensors of the graphs around it."""
        return self is other or (self.parent is not None and self.parent.can_see(other))


cdef Tensor_attributes blank(Context context, str name):
    cdef Tensor_attributes tensor = Tensor_attributes.__new__(Tensor_attributes)
    tensor.context, tensor.name = context, name
    return tensor


cdef Tensor_attributes scalar(object value, object data_type):
    cdef Tensor_attributes tensor = blank(None, "")
    hold_scalar(tensor, value, data_type)
    return tensor


cdef int hold_scalar(Tensor_attributes tensor, object value, object data_type) except -1:
    if type(value) is not float and type(value) is not int:
        if getattr(value, "shape", None) == () and hasattr(value, "item") and not hasattr(value, "data_ptr"):
            held = str(value.dtype)
            own_type = [kind for kind, name in ARRAY_NAMES.items() if name == held not in ("float64", "bool")]
            data_type, value = data_type or (own_type[0] if own_type else None), value.item()
        if not isinstance(value, (int, float)):
            raise wrong_type(value, "a scalar constant", "a number")
        value = int(value) if isinstance(value, int) else float(value)
    if data_type is None:
        is_int = type(value) is int
        data_type = FLOAT if not is_int else DataType.INT32 if INT32_MIN <= value <= INT32_MAX else DataType.INT64
    tensor.value, tensor.is_pass_by_value = value, True
    tensor.data_type = tensor.declared_type = data_type
    tensor.dim = tensor.declared_dim = tensor.stride = tensor.declared_stride = ONES[1]
    return 0


@cython.auto_pickle(False)
@cython.trashcan(True)  # or freeing a long chain of ragged offsets would overflow the stack
cdef class Tensor_attributes(ArrayMethods):
    """The description of a tensor, with an array's operators and methods. Setters chain; `==` is identity.

    Given a number, it is a scalar constant: FLOAT for a float, INT32 or INT64 for an int, and its own type for a
    NumPy scalar. Strides count elements.
    """

    def __cinit__(self):
        self.name, self.reordering = "", NOT_REORDERED
        self.dim = self.declared_dim = self.stride = self.declared_stride = ()
        self.alignment, self.vector_count, self.vector_dimension = DEFAULT_ALIGNMENT, 1, -1
        self.offset_multiplier, self.position = 1, -1

    def __init__(self, value=None):
        if value is not None:
            self.change()
            hold_scalar(self, value, None)

    def __repr__(self) -> str:
        parts = [repr(self.name)] if self.name else []
        parts += [self.get_data_type().name, f"dim={list(self.dim)}", f"stride={list(self.stride)}"]
        parts += ["virtual"] * self.is_virtual + ["ragged"] * (self.ragged_offset is not None)
        parts += ["state"] if self.is_state else ["constant"] * (self.array is not None)
        parts += [f"uid={self.uid}"] * (self.uid is not None)
        parts += [f"value={self.value!r}"] if self.value is not None else ["by value"] * self.is_pass_by_value
        return f"Tensor({', '.join(parts)})"

    def __bool__(self) -> bool:
        if self.is_condition:
            raise ArgumentTypeError(
                f"{self.label()} has no value until a plan runs, so it is neither true nor false; "
                "combine conditions with &, | and ~, and choose with Graph.where"
            )
        return True

    @property
    def shape(self) -> tuple:
        """The dims, inferred now if they are a result's."""
        self.settle()
        return self.dim if 0 <= self.position else self.declared_dim

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> DataType:
        """The type, inferred now if it is a result's or the graph's."""
        return self.element_type() or DataType.NOT_SET

    def get_name(self) -> str:
        return self.name

    def set_name(self, value) -> Tensor_attributes:
        if not isinstance(value, str):
            raise wrong_type(value, "a name", "a str")
        self.change()
        self.name = str.__str__(value)
        return self

    def get_data_type(self) -> DataType:
        return self.data_type or DataType.NOT_SET

    def set_data_type(self, value) -> Tensor_attributes:
        value = member(value, DataType, "data_type")
        self.change()
        self.data_type = self.declared_type = value
        return self

    def get_dim(self) -> list[int]:
        return list(self.dim)

    def set_dim(self, value) -> Tensor_attributes:
        value = integers(value, "dim")
        self.change()
        self.dim = self.declared_dim = value
        return self

    def get_stride(self) -> list[int]:
        return list(self.stride)

    def set_stride(self, value) -> Tensor_attributes:
        value = integers(value, "stride")
        self.change()
        self.stride = self.declared_stride = value
        return self

    def get_volume(self) -> int:
        volume = <object>1
        for size in self.dim:
            volume *= size
        return volume

    def get_is_virtual(self) -> bool:
        return self.is_virtual

    def set_is_virtual(self, value) -> Tensor_attributes:
        value = flag(value, "is_virtual")
        self.change()
        self.is_virtual = value
        return self

    def set_output(self, value) -> Tensor_attributes:
        """Give the result of a node memory, or make it virtual again."""
        return self.set_is_virtual(not flag(value, "set_output's argument"))

    def get_pass_by_value(self) -> int | float | None:
        """The value of a scalar constant."""
        return self.value

    def get_is_pass_by_value(self) -> bool:
        return self.is_pass_by_value

    def set_is_pass_by_value(self, value) -> Tensor_attributes:
        value = flag(value, "is_pass_by_value")
        self.change()
        self.is_pass_by_value = value
        return self

    def get_reordering_type(self) -> TensorReordering:
        return self.reordering

    def set_reordering_type(self, value) -> Tensor_attributes:
        value = member(value, TensorReordering, "reordering_type") or NOT_REORDERED
        self.change()
        self.reordering = value
        return self

    def get_alignment(self) -> int:
        return self.alignment

    def set_alignment(self, value) -> Tensor_attributes:
        """Promise that the tensor's address is a multiple of so many bytes."""
        value = integer(value, "alignment")
        self.change()
        self.alignment = value
        return self

    def get_vector_count(self) -> int:
        return self.vector_count

    def get_vector_dimension(self) -> int:
        return self.vector_dimension

    def set_vector_count_and_dimension(self, count, dimension) -> Tensor_attributes:
        count, dimension = integer(count, "the vector count"), integer(dimension, "the vector dimension")
        self.change()
        self.vector_count, self.vector_dimension = count, dimension
        return self

    def get_uid(self) -> int:
        """The uid, or 0 while there is none. A build gives one to every tensor that lacks it."""
        return self.uid or 0

    def has_uid(self) -> bool:
        return self.uid is not None

    def set_uid(self, value) -> Tensor_attributes:
        value = integer(value, "uid")
        self.change()
        self.uid = value
        return self

    def clear_uid(self) -> Tensor_attributes:
        self.change()
        self.uid = None
        return self

    def get_ragged_offset(self) -> Tensor_attributes | None:
        return self.ragged_offset

    def set_ragged_offset(self, value) -> Tensor_attributes:
        if value is not None and not isinstance(value, Tensor_attributes):
            raise wrong_type(value, "ragged_offset", "a tensor")
        if value is self or (value is not None and (<Tensor_attributes>value).ragged_offset is not None):
            raise InvalidGraphError(f"the ragged offset of {self.label()} cannot be ragged itself")
        self.change()
        self.ragged_offset = value
        return self

    def get_ragged_offset_multiplier(self) -> int:
        return self.offset_multiplier

    def set_ragged_offset_multiplier(self, value) -> Tensor_attributes:
        """Let the ragged offsets count units of so many elements, such as tokens. It needs cuDNN 9.24."""
        value = integer(value, "ragged_offset_multiplier")
        if value < 1:
            raise InvalidGraphError(f"ragged_offset_multiplier is {value}; the least is 1")
        self.change()
        self.offset_multiplier = value
        return self

    def validate(self) -> None:
        """Raise InvalidGraphError unless the description is complete and consistent."""
        problem = self.defect()
        if problem is not None:
            raise InvalidGraphError(f"{self.label()} {problem}")

    def logically_equals(self, other) -> bool:
        """Whether both stand for the same kind of values. Names, uids, strides and alignment do not count."""
        return isinstance(other, Tensor_attributes) and traits(self, False) == traits(other, False)

    def strictly_equals(self, other) -> bool:
        """Whether every property is equal."""
        return isinstance(other, Tensor_attributes) and traits(self, True) == traits(other, True)

    cdef int change(self) except -1:
        if self.context is None:
            return 0
        return self.context.change(self.position if self.position >= 0 else self.context.inferred)

    cdef int settle(self) except -1:
        """Infer as much of the graph as this tensor's dims and type depend on."""
        if self.context is None or 0 <= self.position < self.context.inferred:
            return 0
        graph = self.context.graph() if self.is_result or self.position >= 0 else None
        if graph is not None:
            try:
                graph._infer()
            except InvalidGraphError:
                if self.is_result and not 0 <= self.position < self.context.inferred:
                    raise
        return 0

    cdef object element_type(self):
        self.settle()
        if self.position >= 0 or self.context is None or self.declared_type is not None:
            return self.data_type
        return self.context.intermediate_data_type if self.is_virtual else self.context.io_data_type

    cdef Tensor_attributes root(self):
        """The tensor that owns this one's memory."""
        return self if self.base is None else self.base

    cdef str label(self):
        return f"tensor {self.name!r}" if self.name else f"an unnamed tensor of dims {list(self.dim)}"

    cdef Tensor_attributes copy(self):
        """An unowned tensor that is declared as this one now is."""
        cdef Tensor_attributes twin = blank(None, self.name)
        twin.data_type = twin.declared_type = self.data_type
        twin.dim = twin.declared_dim = self.dim
        twin.stride = twin.declared_stride = self.stride
        twin.is_virtual, twin.is_pass_by_value, twin.value = self.is_virtual, self.is_pass_by_value, self.value
        twin.reordering, twin.uid, twin.ragged_offset = self.reordering, self.uid, self.ragged_offset
        twin.alignment, twin.offset_multiplier = self.alignment, self.offset_multiplier
        twin.vector_count, twin.vector_dimension = self.vector_count, self.vector_dimension
        return twin

    cdef int resolve(self, Context context, object default_type) except -1:
        """Forget the last inference, and take the type from the graph if none was declared."""
        self.position, self.dim, self.stride = context.inferred, self.declared_dim, self.declared_stride
        self.data_type = self.declared_type or default_type
        self.has_open_type = self.data_type is None and self.is_virtual
        if self.data_type is None:
            self.data_type = context.intermediate_data_type if self.is_virtual else context.io_data_type
        return 0

    cdef str defect(self):
        """What is wrong with the description, as the rest of a sentence, or None."""
        cdef Py_ssize_t axis, rank = len(self.dim)
        cdef int64_t size, step
        cdef double span = 1, volume = 1
        if not rank or not self.stride:
            return "has no strides" if rank else "has no dims"
        if rank != len(self.stride):
            return f"has {rank} dims {list(self.dim)} but {len(self.stride)} strides {list(self.stride)}"
        if rank > MAX_RANK:
            return f"has rank {rank}; the most is {MAX_RANK}"
        for axis in range(rank):
            try:
                size, step = self.dim[axis], self.stride[axis]
            except OverflowError:  # inferred ones can be of any size
                return f"is too large to address: dims {list(self.dim)}, strides {list(self.stride)}"
            if size < 1:
                return f"has size {size} on axis {axis}; the least is 1"
            if step < 0:
                return f"has stride {step} on axis {axis}; strides cannot be negative"
            span += <double>(size - 1) * step
            volume *= size
        if span >= MAX_SPAN or volume >= MAX_SPAN:
            return f"is too large to address: dims {list(self.dim)}, strides {list(self.stride)}"
        if self.alignment < 1 or self.alignment & (self.alignment - 1):
            return f"has alignment {self.alignment}, which is no power of two"
        if self.alignment < DEFAULT_ALIGNMENT and self.alignment * 8 < BITS.get(self.data_type, 0):
            return f"has alignment {self.alignment}, less than one {self.data_type.name} element"
        if self.uid is not None and self.uid < 0:
            return f"has the negative uid {self.uid}"
        if self.vector_count < 1 or not (-1 if self.vector_count == 1 else 0) <= self.vector_dimension < rank:
            return f"has vectors of {self.vector_count} on axis {self.vector_dimension}, and rank {rank}"
        if self.offset_multiplier != 1 and self.ragged_offset is None:
            return "has a ragged_offset_multiplier, but no ragged offset"
        if self.is_state and (self.is_virtual or self.is_pass_by_value):
            return "is a state, so it cannot be virtual or passed by value"
        if self.is_pass_by_value:
            return by_value_defect(self, volume)
        return None if self.value is None else "is a scalar constant, so it must be passed by value"


def declaration_of(Tensor_attributes tensor not None) -> tuple:
    """The type, dims and strides as the user gave them, before inference."""
    return tensor.declared_type, tensor.declared_dim, tensor.declared_stride


cpdef Tensor_attributes view_of(Tensor_attributes tensor, tuple dim, tuple stride, int64_t byte_offset=0):
    """A resolved tensor's memory under other dims and strides. The tensor itself is left alone."""
    if tensor is None or dim is None or stride is None:
        raise TypeError("a view needs a tensor, dims and strides")
    cdef Tensor_attributes view = tensor.copy()
    view.context, view.uid = tensor.context, None
    view.dim = view.declared_dim = dim
    view.stride = view.declared_stride = stride
    if tensor.value is None:  # a scalar constant has no memory to share
        view.base, view.byte_offset = tensor.root(), tensor.byte_offset + byte_offset
    return view


cpdef Tensor_attributes at_rank(Tensor_attributes tensor, Py_ssize_t rank):
    """A view with leading axes of size 1, as broadcasting adds them."""
    if tensor is None:
        raise TypeError("a view needs a tensor")
    cdef Py_ssize_t missing = rank - len(tensor.dim)
    if tensor.value is not None and missing:
        return view_of(tensor, ONES[rank], ONES[rank])
    if missing <= 0:
        return tensor
    outer = max([size * step for size, step in zip(tensor.dim, tensor.stride)])
    return view_of(tensor, ONES[missing] + tensor.dim, (max(outer, 1),) * missing + tensor.stride)


cdef str by_value_defect(Tensor_attributes tensor, double volume):
    if tensor.is_virtual:
        return "cannot be both virtual and passed by value"
    if tensor.vector_count > 1:
        return "is passed by value, so it cannot be vectorised"
    if volume != 1:
        return f"is passed by value, so it must have one element, not dims {list(tensor.dim)}"
    if tensor.data_type is None or (tensor.data_type is FLOAT and tensor.value is None):
        return None
    try:
        scalar_bytes(0 if tensor.value is None else tensor.value, tensor.data_type)
    except ValueError as error:
        return f"is passed by value, but {error}"


cdef tuple traits(Tensor_attributes tensor, bint strict, bint nested=False):
    if tensor is None:
        return ()
    logical = (
        tensor.data_type, tensor.dim, tensor.is_virtual, tensor.is_pass_by_value, repr(tensor.value),
        tensor.reordering, tensor.vector_count, tensor.vector_dimension, tensor.offset_multiplier, tensor.is_state,
        () if nested else traits(tensor.ragged_offset, strict, True),
    )
    return (*logical, tensor.name, tensor.uid, tensor.stride, tensor.alignment) if strict else logical
