"""cuDNN draws random numbers only within attention, whose tests of dropout run this operation."""

import pytest
from support import FLOAT, assert_invalid, profile

import cudnn_fe as fe

Distribution = fe.RngDistribution
# Options, mean and variance.
MOMENTS = [
    ({"distribution": Distribution.BERNOULLI, "bernoulli_probability": 0.2}, 0.2, 0.16),
    ({"distribution": Distribution.UNIFORM}, 0.5, 1 / 12),
    ({"distribution": Distribution.NORMAL}, 0, 1),
]


@pytest.mark.parametrize(("options", "mean", "variance"), MOMENTS)
def test_the_reference_has_the_distribution_and_follows_seed_and_offset(options, mean, variance):
    g = fe.Graph(io_data_type=FLOAT)
    draws = [g.rng(*state, dim=[200, 500], **options) for state in [(1, 0), (1, 0), (2, 0), (1, 4)]]
    first, *others = map(fe.reference.evaluate(g).get, draws)
    assert (first.mean(), first.var()) == pytest.approx((mean, variance), abs=0.02)
    assert [(first == other).all() for other in others] == [True, False, False]


@pytest.mark.cudnn
@pytest.mark.parametrize("options", [options for options, _, _ in MOMENTS])
def test_it_is_lowered_but_has_no_engine_alone(options):
    g = fe.Graph(io_data_type=FLOAT, device=profile())
    with pytest.raises(fe.NotSupportedError, match="cuDNN has no engine"):
        g.compile(outputs=[g.rng(seed=3, dim=[4, 8, 6, 6], **options)], single_fusion=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seed": None}, "either the tensors Seed and Offset, or an integer seed"),
        ({"seed_tensor": 1, "offset": 2}, "either the tensors Seed and Offset, or an integer seed"),
        ({"bernoulli_probability": 1.5}, "bernoulli_probability is 1.5, but it must lie between 0 and 1"),
        ({"distribution": Distribution.NORMAL}, "bernoulli_probability means nothing to NORMAL"),
        ({"dim": None}, "Y has no dims"),
    ],
)
def test_rules(options, message):
    assert_invalid(lambda g: g.rng(**{**MOMENTS[0][0], "seed": 1, "dim": [4, 8], **options}), message)
