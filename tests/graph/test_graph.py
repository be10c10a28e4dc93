"""Tensors, attributes and validation. None of this needs cuDNN."""

import copy
import gc
import weakref

import ml_dtypes
import numpy as np
import pytest
from support import BFLOAT16, FLOAT, HALF, INT32

import cudnn_fe as fe


def graph():
    return fe.Graph(io_data_type=HALF)


def test_a_tensors_defaults_and_chained_setters():
    tensor, offset = fe.Tensor_attributes(), fe.Tensor_attributes()
    values = {
        "name": ("", "x"),
        "data_type": (fe.DataType.NOT_SET, HALF),
        "dim": ([], [2, 3]),
        "stride": ([], [3, 1]),
        "is_virtual": (False, True),
        "is_pass_by_value": (False, True),
        "reordering_type": (fe.TensorReordering.NONE, fe.TensorReordering.F8_128x4),
        "alignment": (16, 4),
        "uid": (0, 9),
        "ragged_offset": (None, offset),
    }
    for name, (default, value) in values.items():
        assert getattr(tensor, f"get_{name}")() == default
        assert getattr(tensor, f"set_{name}")(value) is tensor
        assert getattr(tensor, f"get_{name}")() == value
    assert (tensor.get_vector_count(), tensor.get_vector_dimension(), tensor.get_volume()) == (1, -1, 6)
    tensor.set_vector_count_and_dimension(4, 1).set_output(True)
    assert (tensor.get_vector_count(), tensor.get_vector_dimension(), tensor.get_is_virtual()) == (4, 1, False)
    assert tensor.has_uid() and not tensor.clear_uid().has_uid() and tensor.get_pass_by_value() is None


@pytest.mark.parametrize(
    ("value", "data_type"),
    [(1.5, FLOAT), (3, INT32), (2**40, fe.DataType.INT64), (np.float16(2), HALF), (ml_dtypes.bfloat16(2), BFLOAT16)],
)
def test_scalar_constants(value, data_type):
    tensor = fe.Tensor_attributes(value)
    tensor.validate()
    assert (tensor.get_pass_by_value(), tensor.get_data_type(), tensor.get_dim()) == (value, data_type, [1])
    assert tensor.get_is_pass_by_value()


def described(dim=(2, 3), stride=(3, 1)):
    return fe.Tensor_attributes().set_name("x").set_dim(dim).set_stride(stride).set_data_type(FLOAT)


@pytest.mark.parametrize(
    ("tensor", "message"),
    [
        (described(dim=()), "tensor 'x' has no dims"),
        (described(stride=()), "has no strides"),
        (described(stride=[1]), r"has 2 dims \[2, 3\] but 1 strides"),
        (described([1] * 9, [1] * 9), "has rank 9"),
        (described(dim=[2, 0]), "size 0 on axis 1"),
        (described(stride=[-3, 1]), "stride -3 on axis 0"),
        (described([2**40, 2**40], [0, 0]), "too large"),
        (described().set_alignment(12), "no power of two"),
        (described().set_alignment(2), "less than one FLOAT"),
        (described().set_uid(-1), "negative uid"),
        (described().set_vector_count_and_dimension(4, 2), "vectors of 4 on axis 2"),
        (described().set_is_pass_by_value(True), "must have one element"),
        (fe.Tensor_attributes(1.0).set_vector_count_and_dimension(4096, 0), "cannot be vectorised"),
        (fe.Tensor_attributes(1.0).set_is_virtual(True), "both virtual and passed by value"),
        (fe.Tensor_attributes(1.0).set_is_pass_by_value(False), "must be passed by value"),
        (fe.Tensor_attributes(1.5).set_data_type(INT32), "INT32 cannot hold 1.5"),
        (fe.Tensor_attributes(1e6).set_data_type(HALF), "HALF cannot hold"),
    ],
)
def test_invalid_tensors(tensor, message):
    with pytest.raises(fe.InvalidGraphError, match=message):
        tensor.validate()


@pytest.mark.parametrize(
    "misuse",
    [
        lambda g: g.tensor("abc"),
        lambda g: g.tensor([1.5]),
        lambda g: g.tensor([True]),
        lambda g: g.tensor([2], data_type="float"),
        lambda g: g.tensor([2], name=3),
        lambda g: g.tensor([2], ragged_offset=3),
        lambda g: g.tensor([2], is_virtual="no"),
        lambda g: g.tensor_like([1, 2]),
        lambda g: g.relu(np.ones(3)),
        lambda g: g.relu(g.tensor([2]), colour="red"),
        lambda g: g.relu(g.tensor([2]), relu_lower_clip="0"),
        lambda g: g.relu(g.tensor([2]), fe.Matmul_attributes()),
        lambda g: g.matmul(g.tensor([2, 2]), a=g.tensor([2, 2])),
        lambda g: fe.Graph(device="cuda"),
        lambda g: fe.Tensor_attributes("one"),
    ],
)
def test_wrong_python_types_are_our_errors_and_type_errors(misuse):
    with pytest.raises(fe.InvalidGraphError) as caught:
        misuse(graph())
    assert isinstance(caught.value, TypeError)


def test_types_come_from_the_graph_and_never_from_inputs():
    g = fe.Graph(io_data_type=HALF, intermediate_data_type=BFLOAT16)
    x = g.tensor([4, 8])
    inner = g.exp(g.tensor([4, 8], data_type=FLOAT))
    y = g.add(x, inner).set_output(True)
    g.validate()
    assert [tensor.get_data_type() for tensor in (x, inner, y)] == [HALF, BFLOAT16, HALF]
    assert y.get_name() == "add_1::OUT_0"


def test_validating_again_forgets_what_was_inferred():
    g = graph()
    x = g.tensor([4, 8])
    inner = g.exp(x)
    y = g.neg(inner).set_output(True)
    g.validate()
    x.set_dim([2, 8]), inner.set_output(True)
    g.validate()
    assert (y.get_dim(), inner.get_data_type()) == ([2, 8], HALF)


def test_tensor_like_and_constant():
    g = graph()
    x = g.tensor_like(np.zeros((2, 6, 4), np.float32).transpose(0, 2, 1), name="x")
    assert (x.dim, x.stride, x.data_type, x.name) == ((2, 4, 6), (24, 1, 4), FLOAT, "x")
    assert g.tensor_like(np.zeros(3, ml_dtypes.bfloat16)).data_type is BFLOAT16
    assert g.tensor_like(np.ones((1, 1), np.float32)).is_pass_by_value and g.tensor_like(1e-5).is_pass_by_value
    assert not g.constant(np.ones(1, np.float32)).is_pass_by_value and g.constant(2.5).get_pass_by_value() == 2.5
    assert (
        g.tensor_like(np.ones(8, bool)).data_type is g.constant(np.ones(8, bool)).data_type is fe.DataType.BYTE_BOOLEAN
    )
    with pytest.raises(fe.InvalidGraphError, match="arrays of int16"):
        g.tensor_like(np.ones(8, np.int16))


def test_a_graph_copies_what_it_is_given():
    g, description, attributes = graph(), described([1, 2, 2], [4, 2, 1]), fe.Matmul_attributes().set_name("first")
    x = g.tensor(description)
    y = g.matmul(x, x, attributes).set_output(True)
    description.set_dim([9]), attributes.set_name("second")
    g.validate()
    assert (y.get_name(), y.get_dim(), attributes.A) == ("first::C", [1, 2, 2], None)
    assert attributes.get_compute_data_type() is fe.DataType.NOT_SET


def test_setters_keywords_and_getters_agree():
    chained = fe.Conv_fprop_attributes().set_padding([1, 2]).set_stride((2, 2)).set_name("c")
    assert type(chained) is fe.Conv_fprop_attributes
    assert chained == fe.Conv_fprop_attributes(padding=(1, 2), stride=np.array([2, 2]), name="c") == copy.copy(chained)
    assert (chained.get_post_padding(), chained.get_dilation(), chained.get_name()) == ([1, 2], [], "c")
    assert chained.get_convolution_mode() is fe.ConvolutionMode.CROSS_CORRELATION


def test_both_equalities():
    def norm(name="n", dim=(1, 1), stride=(1, 1), phase=fe.NormFwdPhase.TRAINING):
        return fe.Rmsnorm_attributes(name=name, bias=described(dim, stride).set_name(name), forward_phase=phase)

    assert norm() == norm() and norm().logically_equals(norm())
    for twin in (norm(name="other"), norm(stride=(4, 1))):
        assert norm() != twin and norm().logicallyEquals(twin)
    for other in (norm(dim=(1, 2)), norm(phase=fe.NormFwdPhase.INFERENCE), fe.Layernorm_attributes(), None):
        assert norm() != other and not norm().logically_equals(other)
    assert fe.Rmsnorm_attributes().set_bias(None) == fe.Rmsnorm_attributes()
    assert fe.Matmul_attributes(padding=float("nan")) == fe.Matmul_attributes(padding=float("nan"))


@pytest.mark.parametrize(
    ("define", "message"),
    [
        (lambda g: g.add(g.tensor([2], uid=4, name="a"), g.tensor([2], uid=4, name="b")), "'a' and tensor 'b' both"),
        (lambda g: g.exp(g.tensor([2], is_virtual=True, name="v")), "'v', is virtual, but no earlier node produces"),
        (lambda g: g.exp(graph().tensor([2], name="far")), "IN_0, tensor 'far', belongs to another graph"),
        (lambda g: g.exp(g.tensor([2], ragged_offset=graph().tensor([2]))), "belongs to another graph"),
        (lambda g: g.exp(described()), "belongs to no graph"),
        (lambda g: g.exp(x := g.tensor([2]), out_0=x), "is already read or written"),
        (lambda g: g.exp(g.tensor([2])).set_is_pass_by_value(True), "cannot be a constant or passed by value"),
        (lambda g: g.set_io_data_type(None).exp(g.tensor([2])), "has no data type; set it, or the graph's io_data"),
        (lambda g: g.set_compute_data_type(None).exp(g.tensor([2])), "has no compute type"),
        (
            lambda g: g.exp(g.tensor([2, 8, 16, 128])).set_stride([1024, 128, 1024, 1]),
            "overlaps itself on axes 0 and 2",
        ),
        (lambda g: g.exp(g.tensor([2, 8])).set_stride([0, 1]), "overlaps itself on axis 0"),
    ],
)
def test_what_cudnn_lets_through(define, message):
    g = graph()
    with pytest.raises(fe.InvalidGraphError, match=message):
        define(g).set_output(True)
        g.validate()


def test_a_graph_needs_a_real_output():
    g = graph()
    with pytest.raises(fe.InvalidGraphError, match="no operations"):
        g.validate()
    g.exp(g.tensor([2]))
    with pytest.raises(fe.InvalidGraphError, match="no real output"):
        g.validate()


def test_the_key_is_structural():
    def key(name="x", uid=None, scale=2.0, stride=(8, 1), shared=False, **options):
        g = fe.Graph(name, HALF, **options)
        x = g.tensor([4, 8], stride, name=name, uid=uid)
        g.mul(g.add(x, x if shared else g.tensor([4, 8], stride)), scale, name=name).set_output(True)
        return g.key()

    assert key() == key(name="other", uid=77)
    variants = [key(), key(scale=3.0), key(scale=0.0), key(scale=-0.0), key(stride=(16, 1)), key(shared=True)]
    variants += [key(sm_count=8), key(compute_data_type=HALF), key(intermediate_data_type=HALF)]
    assert len(set(variants)) == len(variants)


def test_a_graph_is_freed_without_the_cycle_collector():
    gc.disable()
    try:
        g, weight = graph(), np.ones((4, 8), np.float16)
        g.add(g.tensor([4, 8]), g.constant(weight)).set_output(True)
        g.validate()
        alive = weakref.ref(weight)
        del g, weight
        assert alive() is None
    finally:
        gc.enable()
