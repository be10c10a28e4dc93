"""The field table. An operation declares its ports and options once, and everything else walks that table."""

from enum import EnumMeta

from cudnn_fe._backend.enums import BACKEND_TYPES, DataType
from cudnn_fe._backend.errors import ArgumentTypeError, InvalidGraphError

cimport cython

from cudnn_fe._backend cimport cudnn as c
from cudnn_fe._graph.tensor cimport flag, integer, integers, member, wrong_type

NO_ATTRIBUTE = -1


cdef class Field:
    """One entry of an operation's table.

    `attribute` is the cuDNN attribute that it is lowered to, of the operation's descriptor or, if `nested`, of the
    one that `Nested` declares. `since` is the first cuDNN version that has it. `keyword` is its name as an argument
    and in `set_*` and `get_*`; by default the field's name in lower case.
    """

    def __init__(
        self, int attribute=NO_ATTRIBUTE, *, int backend_type=0, bint nested=False, bint required=False,
        bint many=False, default=None, int since=0, str keyword=None,
    ):
        self.attribute, self.backend_type, self.nested, self.since = attribute, backend_type, nested, since
        self.required, self.many, self.default, self.keyword = required, many, default, keyword

    def __set_name__(self, owner, str name):
        self.name, self.keyword = name, self.keyword or name.lower()

    def __get__(self, instance, owner):
        return self if instance is None else get(<AttributesBase?>instance, self)

    def __set__(self, AttributesBase instance not None, value):
        instance.put(self, value)

    cpdef object convert(self, object value):
        """The value as it is stored: checked, and immutable. None stands for unset."""
        raise AttributeError(f"{self.name} is fixed")

    cpdef object backend_value(self, AttributesBase attributes):
        return get(attributes, self)

    def to_json(self, value, writer):
        """The value as plain data. See `document` for what a writer and a reader offer."""
        return writer.plain(value)

    def from_json(self, data, reader):
        """What `convert` should be given for this data."""
        return data


cdef class Port(Field):
    """A tensor of the operation, or a list of them if `many`."""

    def __init__(self, int attribute=NO_ATTRIBUTE, *, bint optional=False, data_type=None, **rest):
        Field.__init__(self, attribute, backend_type=c.TYPE_BACKEND_DESCRIPTOR, required=not optional, **rest)
        self.data_type = data_type

    cpdef object convert(self, object value):
        if self.many:
            if not isinstance(value, (list, tuple)) or not all([isinstance(x, Tensor_attributes) for x in value]):
                raise wrong_type(value, self.keyword, "a list of tensors")
            return tuple(value) or None
        if not isinstance(value, Tensor_attributes):
            raise wrong_type(value, self.keyword, "a tensor; see Graph.tensor_like and Graph.constant")
        return value

    cpdef tuple tensors(self, object value):
        return () if value is None else value if self.many else (value,)

    def to_json(self, value, writer):
        return [writer.tensor(tensor) for tensor in value] if self.many else writer.tensor(value)

    def from_json(self, data, reader):
        return [reader.tensor(index) for index in reader.expect(data, list)] if self.many else reader.tensor(data)


cdef class Input(Port):
    """A tensor that is read. A number given for it becomes a scalar constant, of `data_type` if that is set."""

    cpdef object convert(self, object value):
        if self.many or isinstance(value, Tensor_attributes):
            return Port.convert(self, value)
        if isinstance(value, (int, float)):
            return int(value) if isinstance(value, int) else float(value)
        return Tensor_attributes(value) if getattr(value, "shape", None) == () else Port.convert(self, value)


cdef class Output(Port):
    """A tensor that is written, by default of `data_type` if that is set.

    The graph's method makes and returns it, provided `when(attributes)` holds. If not `returned`, only the caller
    can supply it.
    """

    def __init__(self, int attribute=NO_ATTRIBUTE, *, when=None, bint returned=True, **rest):
        Port.__init__(self, attribute, optional=when is not None or not returned, **rest)
        self.when, self.returned = when, returned


cdef class Option(Field):
    """A setting, or a list of them if `many`. Its kind is bool, int, float, str, an enum or a checking function.

    A list that is `per_axis` may be given as one number, which its node repeats for each axis.
    """

    def __init__(self, kind, int attribute=NO_ATTRIBUTE, *, backend_type=None, bint per_axis=False, **rest):
        if backend_type is None:
            backend_type = BACKEND_TYPES[kind] if attribute != NO_ATTRIBUTE else 0
        Field.__init__(self, attribute, backend_type=backend_type, **rest)
        self.kind, self.per_axis, self.many = kind, per_axis, self.many or per_axis

    cpdef object convert(self, object value):
        if not self.many:
            return convert_one(self, value)
        if self.per_axis and type(value) not in (list, tuple) and hasattr(value, "denominator"):
            value = (value,)
        if self.kind is int:
            return integers(value, self.keyword) or None
        if not isinstance(value, (list, tuple)):
            raise wrong_type(value, self.keyword, "a list")
        return tuple([convert_one(self, item) for item in value]) or None

    def from_json(self, data, reader):
        if self.many:
            return [read_one(self, item, reader) for item in reader.expect(data, list)]
        return read_one(self, data, reader)


cdef object read_one(Option option, object data, object reader):
    if type(option.kind) is EnumMeta:
        return reader.member(data, option.kind)
    if option.kind in (bool, int, str):
        return reader.expect(data, option.kind)
    return reader.number(data) if option.kind is float or type(data) is str else data


cdef object convert_one(Option option, object value):
    kind = option.kind
    if type(kind) is EnumMeta:
        return member(value, kind, option.keyword)
    if kind is int:
        number = integer(value, option.keyword)
        if option.backend_type == c.TYPE_INT32 and not -2 ** 31 <= number < 2 ** 31:
            raise InvalidGraphError(f"{option.keyword} is {number}, which does not fit in 32 bits")
        return number
    if kind is bool:
        return flag(value, option.keyword)
    if kind is float:
        try:
            return float(value.__float__())
        except (AttributeError, TypeError, ValueError, OverflowError):
            raise wrong_type(value, option.keyword, "a number") from None
    if kind is str:
        if not isinstance(value, str):
            raise wrong_type(value, option.keyword, "a str")
        return str.__str__(value)
    return kind(value, option.keyword)


cdef class Fixed(Field):
    """An attribute that users do not set: a constant, or a function of the attributes."""

    def __init__(self, int attribute, int backend_type, value, **rest):
        Field.__init__(self, attribute, backend_type=backend_type, **rest)
        self.value = value

    cpdef object backend_value(self, AttributesBase attributes):
        return self.value(attributes) if callable(self.value) else self.value


cdef class ComputeType(Fixed):
    """Where the operation's descriptor takes the compute type."""

    def __init__(self, int attribute, **rest):
        Fixed.__init__(self, attribute, c.TYPE_DATA_TYPE, None, **rest)

    cpdef object backend_value(self, AttributesBase attributes):
        return attributes.values["compute_data_type"]


cdef class Nested(Field):
    """A descriptor within the operation's, which takes the fields marked `nested`."""

    def __init__(self, int kind, int attribute):
        Field.__init__(self, attribute, backend_type=c.TYPE_BACKEND_DESCRIPTOR)
        self.kind = kind


@cython.final
cdef class Operation:
    """The table of one attributes class, sorted for those who walk it."""

    def __init__(self, str tag, attributes_type, node_type, int descriptor, int since):
        table = {}
        for base in reversed(attributes_type.__mro__):
            table.update({name: entry for name, entry in vars(base).items() if isinstance(entry, Field)})
        entries = list(table.values())
        self.tag, self.attributes_type, self.node_type = tag, attributes_type, node_type
        self.descriptor, self.since = descriptor, since
        self.inputs = tuple([entry for entry in entries if isinstance(entry, Input)])
        self.outputs = tuple([entry for entry in entries if isinstance(entry, Output)])
        self.options = tuple([entry for entry in entries if isinstance(entry, Option)])
        self.fields = self.inputs + self.outputs + self.options
        self.required = tuple([field for field in self.fields if field.required])
        self.lowered = tuple([x for x in entries if x.attribute != NO_ATTRIBUTE and not isinstance(x, Nested)])
        self.nested = ([entry for entry in entries if isinstance(entry, Nested)] or [None])[0]
        self.keywords = {field.keyword: field for field in self.fields}


cdef class AttributesBase:
    def __cinit__(self):
        self.values = {}

    def __init__(self, **fields):
        self.operation = getattr(type(self), "_operation", None)
        if self.operation is None:
            raise ArgumentTypeError(f"{type(self).__name__} describes no operation; use one of its subclasses")
        self.configure(fields)

    def __eq__(self, other) -> bool:
        return equal(self, other, True) if isinstance(other, AttributesBase) else NotImplemented

    def __repr__(self) -> str:
        fields = [f"{field.keyword}={value!r}" for field, value in given_fields(self)]
        return f"{type(self).__name__}({', '.join(fields)})"

    def __copy__(self):
        return self.copy()

    def logically_equals(self, other) -> bool:
        """Whether both compute the same. Unlike `==`, this ignores names, uids, strides and alignment."""
        return isinstance(other, AttributesBase) and equal(self, other, False)

    def logicallyEquals(self, other) -> bool:
        """The C++ spelling of `logically_equals`."""
        return self.logically_equals(other)

    cdef AttributesBase copy(self):
        cdef AttributesBase twin = AttributesBase.__new__(type(self))
        twin.operation, twin.values = self.operation, self.values.copy()
        return twin

    cdef int put(self, Field field, object value) except -1:
        if value is not None:
            value = field.convert(value)
        if value is None or (field.default is not None and value == field.default):
            self.values.pop(field.name, None)
        else:
            self.values[field.name] = value
        return 0

    cdef int configure(self, dict keywords) except -1:
        """Each keyword is a field, or a setter that stands for several."""
        for keyword, value in keywords.items():
            field = self.operation.keywords.get(keyword)
            if field is not None:
                self.put(field, value)
            elif not hasattr(self, f"set_{keyword}"):
                raise ArgumentTypeError(
                    f"{type(self).__name__} has no field {keyword!r}; it has {', '.join(self.operation.keywords)}"
                )
            elif value is not None:
                setter = getattr(self, f"set_{keyword}")
                setter(*value) if type(value) is tuple and setter.__code__.co_argcount > 2 else setter(value)
        return 0


class Attributes(AttributesBase):
    """The ports and options of one operation. Setters chain, and the constructor takes each as a keyword."""

    __slots__ = ()

    name = Option(str, default="")
    compute_data_type = Option(DataType)


def given_fields(AttributesBase attributes not None) -> list:
    """(field, value) for each field that is set."""
    fields = attributes.operation.fields if attributes.operation is not None else ()
    return [(field, attributes.values[field.name]) for field in fields if field.name in attributes.values]


def operation_of(attributes_type) -> Operation:
    """The table of a registered class of attributes."""
    return attributes_type._operation


cdef bint equal(AttributesBase left, AttributesBase right, bint strict) except -1:
    cdef Field field
    if left.operation is not right.operation or left.operation is None:
        return left is right
    for field in left.operation.fields:
        if (strict or field.name != "name") and not same(get(left, field), get(right, field), strict):
            return False
    return True


cdef bint same(object left, object right, bint strict) except -1:
    if hasattr(left, "strictly_equals"):
        return left.strictly_equals(right) if strict else left.logically_equals(right)
    if type(left) is tuple and type(right) is tuple:
        return len(left) == len(right) and all([same(x, y, strict) for x, y in zip(left, right)])
    return repr(left) == repr(right) if type(left) is float else left == right  # NaN equals itself


def add_accessors(cls, Field field not None) -> None:
    """Give a class the setter and getter of a field, unless it spells them out itself."""
    def setter(AttributesBase self not None, value):
        self.put(field, value)
        return self

    def getter(AttributesBase self not None):
        value = get(self, field)
        if field.many:
            return list(value or ())
        if value is None and isinstance(field, Option):
            return getattr((<Option>field).kind, "NOT_SET", None)
        return value

    for name, function in ((f"set_{field.keyword}", setter), (f"get_{field.keyword}", getter)):
        if not hasattr(cls, name):
            function.__name__, function.__qualname__ = name, f"{cls.__name__}.{name}"
            setattr(cls, name, function)


add_accessors(Attributes, Attributes.name)
add_accessors(Attributes, Attributes.compute_data_type)
