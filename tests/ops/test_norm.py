import pytest
from support import BFLOAT16, FLOAT, HALF, verify

import cudnn_fe as fe

TRAINING = fe.NormFwdPhase.TRAINING


@pytest.mark.parametrize("phase", [fe.NormFwdPhase.INFERENCE, TRAINING])
@pytest.mark.parametrize("name", ["layernorm", "rmsnorm"])
@pytest.mark.parametrize(
    ("x", "scale", "data_type", "has_bias"),
    [
        ((16, 256, 1, 1), (1, 256, 1, 1), BFLOAT16, True),
        ((2, 5, 96), (96,), HALF, True),
        ((7, 128), (1, 128), FLOAT, False),
    ],
)
def test_forward(device, name, phase, x, scale, data_type, has_bias):
    g = fe.Graph(io_data_type=data_type, device=device)
    epsilon = g.tensor([1], data_type=FLOAT, is_pass_by_value=True)
    bias = g.tensor(scale) if has_bias else None
    outputs = getattr(g, name)(g.tensor(x), g.tensor(scale), bias, epsilon=epsilon, forward_phase=phase)
    assert all((output is None) == (phase is not TRAINING) for output in outputs[1:])
    verify(g, [output for output in outputs if output is not None], {epsilon: (0.1, 2)})


def test_inference_and_undescribed_parameters():
    g = fe.Graph(io_data_type=HALF)
    scale, bias = g.tensor(fe.Tensor_attributes()), g.tensor(fe.Tensor_attributes())
    attributes = fe.Layernorm_attributes().set_forward_phase(TRAINING).set_epsilon(fe.Tensor_attributes(1e-5))
    y, mean, inv_variance = g.layernorm(g.tensor([4, 6, 2]), scale, bias, attributes)
    y.set_output(True), mean.set_output(True)
    g.validate()
    assert (scale.get_dim(), bias.get_stride(), y.get_dim()) == ([1, 6, 2], [12, 2, 1], [4, 6, 2])
    assert (mean.get_dim(), inv_variance.get_dim(), mean.get_data_type()) == ([4, 1, 1], [4, 1, 1], FLOAT)


@pytest.mark.parametrize(
    ("define", "message"),
    [
        (lambda g, x: g.rmsnorm(x, g.tensor([1, 8])), "EPSILON is not set"),
        (
            lambda g, x: g.rmsnorm(x, g.tensor([1, 8]), epsilon=g.tensor([1, 1])),
            "must be a number or a tensor passed by",
        ),
        (lambda g, x: g.rmsnorm(x, g.tensor([1, 6]), epsilon=1e-5), "SCALE has size 6 on axis 1, but X has size 8"),
        (lambda g, x: g.layernorm(x, g.tensor([8]), g.tensor([4]), 1e-5), "BIAS has size 4 on axis 1, where 8"),
    ],
)
def test_rules(define, message):
    g = fe.Graph(io_data_type=HALF)
    define(g, g.tensor([4, 8]))[0].set_output(True)
    with pytest.raises(fe.InvalidGraphError, match=message):
        g.validate()
