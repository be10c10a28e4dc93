"""Expands composite nodes into those that cuDNN has descriptors for."""

from cudnn_fe._backend.library import version_text
from cudnn_fe._graph.registry import Subgraph

cimport cython

from cudnn_fe._graph.attributes cimport Field, Port
from cudnn_fe._graph.builder cimport Builder
from cudnn_fe._graph.node cimport Node
from cudnn_fe._graph.tensor cimport Context, Tensor_attributes


@cython.final
cdef class Target:
    """What a graph is lowered for: a compute capability (90 for an H100) and a cuDNN version (91900).

    `workarounds` names the faults of cuDNN that expansions must avoid there.
    """

    cdef readonly int sm, cudnn_version
    cdef readonly bint dynamic_shapes
    cdef readonly frozenset workarounds

    def __init__(self, int sm, int cudnn_version, bint dynamic_shapes=False, frozenset workarounds=frozenset()):
        self.sm, self.cudnn_version = sm, cudnn_version
        self.dynamic_shapes, self.workarounds = dynamic_shapes, workarounds


cpdef Builder expansion(Node node, object target):
    """The validated nodes that a composite node stands for, on a target."""
    cdef Builder graph = Subgraph()
    cdef Context inner = graph.definition.context, outer = node.context
    inner.parent, inner.compute_data_type = outer, node.attributes.values["compute_data_type"]
    inner.io_data_type, inner.intermediate_data_type = outer.io_data_type, outer.intermediate_data_type
    node.expand(graph, target)
    graph.definition.resolve()
    return graph


def primitives(Builder graph not None, Target target not None) -> list:
    """The nodes that cuDNN has descriptors for, once all are known to be supported. This needs no cuDNN."""
    cdef Node node
    cdef Field field
    nodes = []
    graph.definition.resolve()
    for node in graph.definition.nodes:
        if node.operation.since > target.cudnn_version:
            node.refuse(too_old("it", node.operation.since, target.cudnn_version))
        for field in node.operation.fields:
            if field.since > target.cudnn_version and field.name in node.declared.values:
                node.refuse(too_old(field.name, field.since, target.cudnn_version))
        node.check_support(target)
        if node.is_composite():
            nodes += primitives(expansion(node, target), target)
        elif not only_views(node):
            nodes.append(node)
    return nodes


cdef bint only_views(Node node) except -1:
    cdef Tensor_attributes result = node.port((<Port>node.operation.outputs[0]).name)
    return result is not None and result.base is not None and result.context is node.context


def too_old(str what, int since, int version) -> str:
    return f"{what} needs cuDNN {version_text(since)}, but this is {version_text(version)}"
