"""Functions that add nodes and check them at once, as an array library would.

A graph is otherwise checked when it is validated, since a program may describe a tensor after using it. The first of
these functions to be called on a graph makes it eager: from then on, every node is checked as it is added.
"""

from functools import wraps

from cudnn_fe._backend.errors import InvalidGraphError
from cudnn_fe._graph.registry import Subgraph

cimport cython

from cudnn_fe._graph.array_methods cimport FUNCTIONS
from cudnn_fe._graph.builder cimport Builder
from cudnn_fe._graph.tensor cimport Tensor_attributes


cdef object call_checked(object function, Builder graph, tuple arguments, dict keywords):
    """If it raises, the graph has the nodes that it had."""
    cdef Py_ssize_t first = len(graph.definition.nodes)
    graph.definition.is_eager = True
    try:
        result = function(graph, *arguments) if keywords is None else function(graph, *arguments, **keywords)
    except BaseException:
        graph.definition.remove_from(first)
        raise
    graph.definition.check_from(first)
    return result


@cython.final
cdef class TensorMethod:
    cdef object function

    def __call__(self, *arguments):
        cdef Tensor_attributes tensor = <Tensor_attributes?>arguments[0]
        for other in arguments:  # a free-standing scalar joins the graph of the other operand
            if tensor.context is None and isinstance(other, Tensor_attributes):
                tensor = other
        if tensor.context is None:
            raise InvalidGraphError(f"{tensor.label()} belongs to no graph; use the result of Graph.tensor")
        graph = tensor.context.graph()
        if graph is None:
            raise InvalidGraphError(f"the graph of {tensor.label()} no longer exists; keep it while you add to it")
        return call_checked(self.function, graph, arguments, None)


def tensor_method(function):
    """Let `function(graph, tensor, ...)` serve the methods of `ArrayMethods` that name it."""
    cdef TensorMethod method = TensorMethod()
    method.function = function
    FUNCTIONS[function.__name__] = method
    return function


def graph_method(function):
    """Make `function(graph, ...)` a method of graphs."""
    @wraps(function)
    def method(Builder self not None, *arguments, **keywords):
        return call_checked(function, self, arguments, keywords)

    method.__qualname__ = f"Graph.{function.__name__}"
    setattr(Subgraph, function.__name__, method)
    return function
