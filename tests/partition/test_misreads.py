"""Layouts and ports that cuDNN offers an engine for and then misreads: refused as one fusion, and right when split."""

from types import SimpleNamespace

import pytest
from support import FLOAT, HALF, nhwc, profile, verify

import cudnn_fe as fe
from cudnn_fe._plans.lowered import Lowered

FULL, COLUMN = [2, 4, 8], [2, 4, 1]
STRIDES, LOADING = "would take the strides of", "would not load"


def product(g):
    return g.matmul(g.tensor([2, 4, 16]), g.tensor([2, 16, 8]))


def convolution(g, stride=None):
    return g.conv_fprop(nhwc(g, [2, 8, 5, 5]), g.tensor([8, 8, 3, 3], stride or [72, 1, 24, 8]))


def total(g, x, dim, stride):
    return g.reduction(x, mode=fe.ReductionMode.ADD).set_dim(dim).set_stride(stride).set_data_type(FLOAT)


def masked(g, x):
    return g.binary_select(x, 0.25, g.cmp_gt(g.tensor(COLUMN), 0.0).set_data_type(fe.DataType.BOOLEAN))


MISREAD = {
    "a transposed column": (lambda g: g.sub(g.tensor(FULL), g.tensor(COLUMN, [1, 2, 1])), STRIDES),
    "rows with gaps": (lambda g: g.sub(g.tensor(FULL), g.tensor([2, 1, 8], [16, 8, 1])), STRIDES),
    "channels with gaps": (lambda g: g.sub(nhwc(g, [2, 8, 3, 3]), g.tensor([1, 8, 1, 1], [16, 2, 1, 1])), STRIDES),
    "the batch fastest": (lambda g: g.neg(g.tensor([8, 3, 3, 3], [1, 72, 24, 8])).set_stride([27, 1, 9, 3]), STRIDES),
    "sums with gaps": (lambda g: total(g, g.tensor([4, 8]), [4, 1], [2, 1]), STRIDES),
    "a column as the mask": (lambda g: masked(g, g.tensor(FULL)), LOADING),
    "a column as the forward input": (lambda g: g.relu_backward(g.tensor(FULL), g.tensor(COLUMN)), LOADING),
    "a scalar as the gradient": (lambda g: g.relu_backward(0.5, g.tensor(FULL)), LOADING),
    "a column before the batch": (
        lambda g: g.max(g.tensor(FULL), g.sub(g.tensor([1, 4, 8]), g.tensor([1, 4, 1]))),
        LOADING,
    ),
    "a strided bias": (lambda g: g.add(product(g), g.tensor([1, 1, 8], [16, 16, 2])), "for contiguous"),
    "a filter in another order": (lambda g: convolution(g, [3, 24, 1, 192]), "strides of the filter"),
}


@pytest.mark.parametrize("name", MISREAD)
def test_it_is_refused_whole_and_right_in_parts(device, name):
    g, (define, reason) = fe.Graph(io_data_type=HALF, device=device), MISREAD[name]
    y = define(g)
    if fe.compat.backend_version() // 100 == 919:  # others have other engines
        with pytest.raises(fe.NotSupportedError, match=reason):
            g.compile(outputs=[y], single_fusion=True)
    verify(g, [y], tolerance=6e-3)


def objection(define, engine, *notes):
    g = fe.Graph(io_data_type=HALF, device=profile())
    define(g).set_output(True)
    g.validate()
    return Lowered(g._job()).objection(SimpleNamespace(engine=engine, notes=set(notes)))


@pytest.mark.cudnn
@pytest.mark.parametrize(
    ("define", "reason"),
    [
        (lambda g: g.sub(product(g), g.tensor(COLUMN, [16, 2, 1])), STRIDES),
        (lambda g: g.sub(convolution(g), g.tensor([2, 8, 3, 3], [288, 1, 48, 16])), STRIDES),
        (lambda g: g.relu_backward(convolution(g), nhwc(g, [2, 1, 3, 3])), LOADING),
        (lambda g: masked(g, product(g)), LOADING),
    ],
)
def test_after_a_product_only_the_older_engines_are_skipped(define, reason):
    assert reason in objection(define, 2, fe.BehaviorNote.RUNTIME_COMPILATION)
    assert objection(define, 7, fe.BehaviorNote.RUNTIME_COMPILATION) is None


@pytest.mark.cudnn
@pytest.mark.parametrize("option", ["relu_upper_clip", "relu_lower_clip", "relu_lower_clip_slope"])
def test_the_cublaslt_engine_gets_only_a_plain_relu(option):
    """It is offered only on a GPU."""
    note = fe.BehaviorNote.CUBLASLT_DEPENDENCY
    assert objection(lambda g: g.relu(product(g), **{option: 0.5}), 0, note) == f"it ignores {option}"
    assert objection(lambda g: g.relu(g.add(product(g), g.tensor([1, 1, 8]))), 0, note) is None
