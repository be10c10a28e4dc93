"""No field of any operation or tensor can be left out of the JSON, the key or an equality."""

import copy
from enum import EnumMeta

import pytest
from support import FLOAT, HALF

import cudnn_fe as fe
from cudnn_fe._graph.attributes import Operation, Port
from cudnn_fe._graph.builder import definition_of
from cudnn_fe._graph.node import Node
from cudnn_fe._graph.registry import OPERATIONS
from cudnn_fe._ops.attention.modifier import Trace

FIELDS = [(operation, field) for operation in OPERATIONS.values() for field in operation.fields]
# Two values for each kind of option.
VALUES = {
    "bool": (False, True),
    "int": (2, 3),
    "float": (0.25, float("nan")),
    "str": ("a", "b"),
    "fraction": (2, (2, 3)),
    "bounds": ((0, 2), (0, None)),
    "number": (2, float("-inf")),
    "pairs": (1, ((0, 1), (2, 3))),
    "_checked": [Trace((((mode, None, None, (0,), ()),), 1)) for mode in ("ABS", "NEG")],
}


def value_of(g, field, which):
    if isinstance(field, Port):
        one = g.tensor([4, 8 + which])
    elif isinstance(field.kind, EnumMeta):
        one = [member for member in field.kind if member.name != "NOT_SET"][which]
    else:
        one = VALUES[field.kind.__name__][which]
    return [one] if field.many else one


def one_node(operation, changed=None):
    """A graph with every field set. Its node has no rules, so that any field can change on its own."""
    twin = type("Twin", (operation.attributes_type,), {})
    twin._operation = Operation(operation.tag, twin, Node, operation.descriptor, operation.since)
    g, attributes = fe.Graph(io_data_type=HALF), twin()
    for field in operation.fields:
        setattr(attributes, field.name, value_of(g, field, field is changed))
    definition_of(g).add(attributes)
    return g, attributes


@pytest.mark.parametrize(("operation", "field"), FIELDS, ids=[f"{op.tag}.{field.name}" for op, field in FIELDS])
def test_every_field_of_every_operation_counts(operation, field):
    (base, _), (same, _), (changed, _) = one_node(operation), one_node(operation), one_node(operation, field)
    assert base.strictly_equals(same) and base.logically_equals(same) and base.key() == same.key()
    assert base.to_json() != changed.to_json() and not base.strictly_equals(changed)
    assert (base.key() == changed.key()) == base.logically_equals(changed) == (field.name == "name")
    assert fe.Graph.from_json(changed.to_json()).to_json() == changed.to_json()


@pytest.mark.parametrize("operation", OPERATIONS.values(), ids=OPERATIONS)
def test_every_field_counts_for_the_attributes(operation):
    g, base = one_node(operation)
    assert base == copy.copy(base) and base.logicallyEquals(base)
    for field in operation.fields:
        changed = copy.copy(base)
        setattr(changed, field.name, value_of(g, field, 1))
        assert base != changed, field.name
        assert base.logically_equals(changed) == (field.name == "name"), field.name


def scaled(change=lambda g, x: None, scale=2.0):
    g = fe.Graph(io_data_type=HALF)
    x = g.tensor([1, 1], [1, 1])
    change(g, x)
    g.mul(x, scale).set_output(True)
    return g


@pytest.mark.parametrize(
    ("change", "in_key", "is_logical"),
    [
        (lambda g, x: x.set_name("x"), False, False),
        (lambda g, x: x.set_uid(0), False, False),
        (lambda g, x: g.set_name("g"), False, False),
        (lambda g, x: x.set_stride([2, 1]), True, False),
        (lambda g, x: x.set_alignment(4), True, False),
        (lambda g, x: g.set_sm_count(8), True, False),
        (lambda g, x: x.set_dim([1, 2]), True, True),
        (lambda g, x: x.set_data_type(FLOAT), True, True),
        (lambda g, x: x.set_is_pass_by_value(True), True, True),
        (lambda g, x: x.set_reordering_type(fe.TensorReordering.F16x16), True, True),
        (lambda g, x: x.set_vector_count_and_dimension(4, 1), True, True),
        (lambda g, x: x.set_vector_count_and_dimension(1, 0), True, True),
        (lambda g, x: x.set_ragged_offset(g.tensor([2, 1], data_type=fe.DataType.INT32)), True, True),
        (lambda g, x: g.set_io_data_type(FLOAT), True, True),
        (lambda g, x: g.set_compute_data_type(HALF), True, True),
    ],
)
def test_every_property_of_a_tensor_and_a_graph_counts(change, in_key, is_logical):
    base, changed = scaled(), scaled(change)
    loaded = fe.Graph.from_json(changed.to_json())
    assert loaded.strictly_equals(changed) and loaded.key() == changed.key() and not loaded.strictly_equals(base)
    assert (base.key() != loaded.key(), not base.logically_equals(loaded)) == (in_key, is_logical)


def test_a_scalar_counts_by_its_exact_value():
    scales = [0.0, -0.0, 1.0, 1.0 + 2**-40, 2**70, float("inf"), float("nan")]
    assert len({fe.Graph.from_json(scaled(scale=scale).to_json()).key() for scale in scales}) == len(scales)


def test_the_key_follows_later_changes():
    g = scaled()
    before = g.key()
    g.tensors[0].set_dim([1, 4])
    assert g.key() != before


def test_the_strides_of_a_reshape_are_part_of_its_meaning():
    graphs = [fe.Graph(io_data_type=HALF) for _ in range(2)]
    for g, stride in zip(graphs, ([4, 1], [1, 4]), strict=True):
        g.exp(g.reshape(g.tensor([4, 4])).set_dim([4, 4]).set_stride(stride)).set_output(True)
    assert not graphs[0].logically_equals(graphs[1])
