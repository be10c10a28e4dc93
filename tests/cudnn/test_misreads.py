"""The table of faults bars no more than it must, and random fusions find no fault that it lacks."""

import os
from types import SimpleNamespace

import pytest
from small_fusions import COLUMN, FULL, as_factor, convolution, copied_and_read, indexed, masked, pooled, product, total
from support import BFLOAT16, HALF, nhwc, profile, verify_every_engine

import cudnn_fe as fe
from cudnn_fe._compile.placing import place
from cudnn_fe._cudnn.fusion import LoweredFusion
from cudnn_fe._survey.fusions import random_fusion


@pytest.mark.parametrize(
    "prologue",
    [
        lambda g, x: g.pow(g.abs(x), 2.0),
        lambda g, x: g.log(g.add(g.abs(x), 0.5)),
        lambda g, x: g.reciprocal(g.exp(x)),
        lambda g, x: g.div(x, 3.0),
    ],
)
def test_a_prologue_that_is_finite_at_zero_stays_fused(device, prologue):
    g = fe.Graph(io_data_type=HALF, device=device)
    assert verify_every_engine(g, [as_factor(g, prologue(g, g.tensor(FULL)))], tolerance=6e-3)


@pytest.mark.gpu
@pytest.mark.parametrize("seed", range(*map(int, os.environ.get("CUDNN_FE_TEST_FUSIONS", "0:100").split(":"))))
def test_random_fusions_match_the_reference(seed):
    g, outputs, given = random_fusion(seed, 0)
    print(g)
    verify_every_engine(g, outputs, given, tolerance=0.04 if g.get_io_data_type() is BFLOAT16 else 0.008)


def objection(define, engine, *notes):
    g = fe.Graph(io_data_type=HALF, device=profile())
    define(g).set_output(True)
    g.validate()
    return LoweredFusion(place(g)).objection(SimpleNamespace(engine=engine, notes=set(notes), knobs={}))


@pytest.mark.cudnn
@pytest.mark.parametrize(
    ("define", "reason"),
    [
        (lambda g: g.sub(product(g), g.tensor(COLUMN, [16, 1, 1])), "matmul_unpacked_operand"),
        (lambda g: g.sub(convolution(g), g.tensor([2, 8, 3, 3], [144, 1, 48, 16])), "convolution_epilogue_gaps"),
        (lambda g: g.relu_backward(convolution(g), nhwc(g, [2, 1, 3, 3])), "convolution_column"),
        (lambda g: masked(g, product(g)), "matmul_column"),
    ],
)
def test_after_a_product_only_the_older_engines_are_skipped(define, reason):
    assert reason in objection(define, 2, fe.BehaviorNote.RUNTIME_COMPILATION)
    assert objection(define, 7, fe.BehaviorNote.RUNTIME_COMPILATION) is None


@pytest.mark.cudnn
@pytest.mark.releases(before=92900)  # which mends the unwritten copy
def test_a_second_core_lifts_no_check():
    note = fe.BehaviorNote.RUNTIME_COMPILATION
    assert objection(lambda g: pooled(g, convolution(g)), 1, note) is None
    assert "convolution_input_order" in objection(lambda g: pooled(g, convolution(g, [72, 9, 3, 1])), 1, note)
    with pytest.raises(fe.NotSupportedError, match="matmul_index"):
        objection(lambda g: indexed(g, g.add(product(g), product(g)), 0), 7, note)
    with pytest.raises(fe.NotSupportedError, match="unwritten_copy"):
        objection(lambda g: copied_and_read(g, g.add(product(g), product(g))), 7, note)


@pytest.mark.cudnn
@pytest.mark.parametrize("option", ["relu_upper_clip", "relu_lower_clip", "relu_lower_clip_slope"])
def test_the_cublaslt_engine_gets_only_a_plain_relu(option):
    """It is offered only on a GPU."""
    note = fe.BehaviorNote.CUBLASLT_DEPENDENCY
    assert "cublaslt_relu" in objection(lambda g: g.relu(product(g), **{option: 0.5}), 0, note)
    assert objection(lambda g: g.relu(g.add(product(g), g.tensor([1, 1, 8]))), 0, note) is None


def joined(g, column):
    whole = g.slice(g.concatenate([column, g.tensor([3, 3])], axis=1), slices=[(0, 3), (0, 4)])
    return g.mul(g.abs(whole), 0.5)


@pytest.mark.parametrize(
    "column",
    [lambda g: total(g, g.tensor([3, 5]), [3, 1], [1, 1]), lambda g: g.add(g.tensor([3, 1]), g.tensor([3, 1]))],
)
def test_a_column_of_a_concatenation_leaves_the_others_alone(device, column):
    g = fe.Graph(io_data_type=HALF, device=device)
    assert 3 not in verify_every_engine(g, [joined(g, column(g))])
