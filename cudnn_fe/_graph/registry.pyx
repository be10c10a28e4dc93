"""Registers operations, and gives graphs a method for each."""

from types import MethodType

from cudnn_fe._backend.errors import ArgumentTypeError, InvalidGraphError
from cudnn_fe._graph.attributes import add_accessors, operation_of

cimport cython
from cpython.object cimport PyObject

from cudnn_fe._graph.attributes cimport AttributesBase, Field, Operation
from cudnn_fe._graph.builder cimport Builder
from cudnn_fe._graph.definition cimport Definition
from cudnn_fe._graph.node cimport Node
from cudnn_fe._graph.tensor cimport wrong_type


cdef extern from "Python.h":
    PyObject* PyEval_GetFrame()


NO_DESCRIPTOR = -1
OPERATIONS = {}  # tag -> Operation


class Subgraph(Builder):
    """A builder with a method for each operation. `operation` adds those."""

    __slots__ = ()


@cython.final
cdef class Method:
    """A graph method: inputs in the order of their ports, then an attributes object or its fields as keywords.

    `positional` names other fields to take by position, where NumPy or PyTorch put an option among the inputs.
    """

    cdef readonly Operation operation
    cdef readonly tuple ports
    cdef readonly dict preset
    cdef readonly object results
    cdef dict __dict__
    cdef str name
    cdef bint is_eager

    def __init__(
        self, str name not None, Operation operation not None, arity=None, results=None, positional=(), **preset
    ):
        self.operation, self.preset, self.name, self.results = operation, preset, name.lstrip("_"), results
        self.is_eager = getattr(operation.node_type, "is_eager", False)
        self.ports = tuple([getattr(operation.attributes_type, x) for x in positional]) or operation.inputs[:arity]
        self.__name__, self.__qualname__, self.__doc__ = name, f"Graph.{name}", operation.attributes_type.__doc__

    def __get__(self, instance, owner):
        return self if instance is None else MethodType(self, instance)

    @property
    def __signature__(self):
        from inspect import Parameter, Signature

        positional = [Parameter("self", Parameter.POSITIONAL_ONLY), Parameter("inputs", Parameter.VAR_POSITIONAL)]
        fields = [field for field in self.operation.fields if field.name not in self.preset]
        keywords = [Parameter(field.keyword, Parameter.KEYWORD_ONLY, default=field.default) for field in fields]
        return Signature([*positional, *keywords, Parameter("setters", Parameter.VAR_KEYWORD)])

    def __call__(self, Builder graph not None, /, *inputs, **keywords):
        cdef AttributesBase attributes
        cdef Py_ssize_t index, count = len(inputs)
        if count and isinstance(inputs[count - 1], AttributesBase):
            count -= 1
            attributes = (<AttributesBase>inputs[count]).copy()
            if attributes.operation is not self.operation:
                wanted = self.operation.attributes_type.__name__
                raise wrong_type(attributes, f"the last argument of {self.name}", wanted)
        else:
            attributes = AttributesBase.__new__(self.operation.attributes_type)
            attributes.operation = self.operation
        if count > len(self.ports):
            names = ", ".join([port.name for port in self.ports])
            raise ArgumentTypeError(f"{self.name} takes the inputs {names}, but {count} were given; name the options")
        for index in range(count):
            if keywords and (<Field>self.ports[index]).keyword in keywords:
                raise ArgumentTypeError(f"{self.name} got {self.ports[index].keyword} twice")
            attributes.put(<Field>self.ports[index], inputs[index])
        if keywords:
            attributes.configure(keywords)
        for name, value in self.preset.items():
            if attributes.values.setdefault(name, value) is not value:
                raise InvalidGraphError(f"{self.name} means {name} {value.name}, not {attributes.values[name].name}")
        cdef Definition definition = graph.definition
        cdef Py_ssize_t position = len(definition.nodes)
        outputs = definition.add(attributes, self.name)
        note_caller(definition.nodes[position])
        if definition.is_eager or self.is_eager:
            definition.is_eager = True
            definition.check_from(position)
        return outputs if self.results is None else outputs[:self.results]


cdef int note_caller(Node node) except -1:
    """So that an error that is found later can name the line."""
    cdef PyObject* frame = PyEval_GetFrame()
    if frame != NULL:
        node.code, node.instruction = (<object>frame).f_code, (<object>frame).f_lasti
    return 0


def add_method(str name not None, attributes_type, arity=None, results=None, **preset) -> None:
    """Give graphs a method that adds this operation, with some options preset.

    It takes the first `arity` inputs, and returns the first `results` outputs.
    """
    setattr(Subgraph, name, Method(name, operation_of(attributes_type), arity, results, **preset))


def operation(
    str tag not None, node_type, int descriptor=NO_DESCRIPTOR, *, str method=None, int since=0, tuple positional=()
):
    """Register an attributes class. Graphs get a method for it, by default named as the tag in lower case.

    Without a descriptor the operation is composite: its node's `expand` says what it stands for.
    """
    def register(cls):
        cls._operation = OPERATIONS[tag] = Operation(tag, cls, node_type, descriptor, since)
        for field in OPERATIONS[tag].fields:
            add_accessors(cls, field)
        add_method(method or tag.lower(), cls, positional=positional)
        return cls

    return register
