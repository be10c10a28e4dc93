import pytest
from support import (
    BFLOAT16,
    FLOAT,
    HALF,
    assert_invalid,
    assert_reference,
    exact_graph,
    nhwc,
    profile,
    random_inputs,
    verify,
)

import cudnn_fe as fe
from cudnn_fe._graph.builder import definition_of

TRAINING = fe.NormFwdPhase.TRAINING
IMAGE, CHANNELS = (4, 32, 6, 6), (1, 32, 1, 1)
# The dims of X, of the parameters and of the statistics.
KINDS = {
    "layernorm": ((4, 6, 64), (1, 1, 64), (4, 6, 1)),
    "rmsnorm": ((4, 6, 64), (1, 1, 64), (4, 6, 1)),
    "adalayernorm": ((4, 6, 64), (4, 1, 64), (4, 6, 1)),
    "instancenorm": (IMAGE, CHANNELS, (4, 32, 1, 1)),
    "batchnorm": (IMAGE, CHANNELS, CHANNELS),
}


def declare(g, dim, data_type=None):
    return nhwc(g, dim, data_type) if len(dim) == 4 else g.tensor(dim, data_type=data_type)


def per_channel(g, count):
    return [nhwc(g, CHANNELS, FLOAT) for _ in range(count)]


def present(outputs):
    return [output for output in outputs if output is not None]


def forward(g, kind, training=True):
    x, parameter, _ = KINDS[kind]
    phase = {"forward_phase": TRAINING} if training and kind != "batchnorm" else {}
    inputs = declare(g, x), declare(g, parameter, FLOAT), declare(g, parameter, FLOAT)
    return present(getattr(g, kind)(*inputs, 0.125, **phase))


def backward(g, kind, **options):
    x, parameter, statistic = KINDS[kind]
    inputs = [declare(g, x), declare(g, x), declare(g, parameter, FLOAT)]
    inputs += [declare(g, statistic, FLOAT) for _ in range(1 if kind == "rmsnorm" else 2)]
    return present(getattr(g, f"{kind}_backward")(*inputs, **options))


@pytest.mark.quick(4)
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


@pytest.mark.quick(4)
@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("kind", ["adalayernorm", "instancenorm"])
def test_other_forward_norms(device, kind, training):
    g = fe.Graph(io_data_type=HALF, device=device)
    verify(g, forward(g, kind, training))


def test_instancenorm_backward(device):
    g = fe.Graph(io_data_type=HALF, device=device)
    verify(g, g.instancenorm_backward(nhwc(g, (1, 32, 8, 8)), nhwc(g, (1, 32, 8, 8)), *per_channel(g, 3)))


@pytest.mark.quick(4)
@pytest.mark.parametrize("kind", ["layernorm", "rmsnorm", "adalayernorm", "batchnorm"])
def test_backward(device, kind):
    g = fe.Graph(io_data_type=HALF, device=device)
    outputs = backward(g, kind, **({"has_dbias": True} if kind == "rmsnorm" else {}))
    verify(g, outputs)
    assert [output.get_data_type() for output in outputs] == [HALF, FLOAT, FLOAT]


@pytest.mark.parametrize(("define", "kind"), [(forward, "batchnorm"), (forward, "layernorm"), (backward, "layernorm")])
def test_statistics_and_gradients_may_stay_virtual(device, define, kind):
    g = fe.Graph(io_data_type=HALF, device=device)
    outputs = define(g, kind)[:1]
    assert verify(g, outputs, single_fusion=True).workspace_size > 0
    verify(g, outputs)


@pytest.mark.parametrize("gpus", [0, 1])
def test_batchnorm_with_running_statistics_and_relu(device, gpus):
    g = fe.Graph(io_data_type=HALF, device=device)
    peers = [nhwc(g, (1, 128, 1, 1), FLOAT) for _ in range(gpus)]
    attributes = fe.Batchnorm_attributes().set_previous_running_stats(*per_channel(g, 2), 0.25).set_peer_stats(peers)
    y, *statistics = g.batchnorm(nhwc(g, IMAGE), *per_channel(g, 2), attributes.set_epsilon(0.125))
    verify(g, [g.relu(y), *statistics], dict.fromkeys(peers, (0, 0)))


@pytest.mark.cudnn
@pytest.mark.parametrize("is_backward", [False, True])
def test_batchnorm_over_two_gpus_builds(is_backward):
    g = fe.Graph(io_data_type=HALF, device=profile())
    peers = [nhwc(g, (2, 128, 1, 1), FLOAT) for _ in range(2)]
    if is_backward:
        outputs = backward(g, "batchnorm", peer_stats=peers)
    else:
        outputs = present(g.batchnorm(nhwc(g, IMAGE), *per_channel(g, 2), 1e-5, peer_stats=peers))
    assert set(peers) < set(g.compile(outputs=outputs).inputs)
    with pytest.raises(fe.NotSupportedError, match="over several GPUs"):
        fe.reference.evaluate(g, random_inputs(definition_of(g).declared))


def test_batchnorm_inference_in_its_pattern(device):
    g = fe.Graph(io_data_type=HALF, device=device)
    x, (mean, inv_variance, scale, bias) = nhwc(g, IMAGE), per_channel(g, 4)
    dy = g.relu_backward(nhwc(g, IMAGE), g.batchnorm_inference(x, mean, inv_variance, scale, bias)).set_data_type(HALF)
    verify(g, g.batchnorm_backward(dy, x, scale, mean, inv_variance))


@pytest.mark.cudnn
def test_batchnorm_inference_has_no_engine_alone():
    g = fe.Graph(io_data_type=HALF, device=profile())
    with pytest.raises(fe.NotSupportedError, match="cuDNN has no engine"):
        g.compile(outputs=[g.batchnorm_inference(nhwc(g, IMAGE), *per_channel(g, 4))], single_fusion=True)


def test_genstats_after_a_convolution(device):
    g = fe.Graph(io_data_type=HALF, device=device)
    y = g.conv_fprop(nhwc(g, IMAGE), nhwc(g, (32, 32, 3, 3)))
    verify(g, [y, *g.genstats(y)])


def test_bn_finalize(device):
    g = fe.Graph(io_data_type=FLOAT, device=device)
    inputs = per_channel(g, 4)
    outputs = g.bn_finalize(*inputs, 0.125, 12, previous_running_stats=(*per_channel(g, 2), 0.25))
    verify(g, outputs, {inputs[1]: (5, 20)}, tolerance=1e-5)


def test_dbn_weight_in_its_pattern(device):
    g = fe.Graph(io_data_type=HALF, device=device)
    x, (mean, inv_variance, scale, bias) = nhwc(g, IMAGE), per_channel(g, 4)
    y = g.add(g.mul(g.mul(g.sub(x, mean), inv_variance), scale), bias)
    dy = g.relu_backward(g.conv_dgrad(nhwc(g, IMAGE), nhwc(g, (32, 32, 3, 3)), padding=[1, 1]).set_dim(IMAGE), y)
    verify(g, [dy, *g.dbn_weight(dy, x, mean, inv_variance, scale)])


@pytest.mark.parametrize("kind", KINDS)
def test_the_reference_against_pytorch(kind):
    import torch
    from torch.nn import functional

    x, scale, bias = (torch.randn(dim, requires_grad=True) for dim in (*KINDS[kind][:2], KINDS[kind][1]))
    normalised = {
        "batchnorm": lambda: functional.batch_norm(x, None, None, training=True, eps=0.125),
        "instancenorm": lambda: functional.instance_norm(x, eps=0.125),
        "rmsnorm": lambda: functional.rms_norm(x, [64], eps=0.125),
    }.get(kind, lambda: functional.layer_norm(x, [64], eps=0.125))()
    y = normalised * scale + bias
    y.backward(dy := torch.randn_like(y))

    g = exact_graph()
    result, *statistics = forward(g, kind)
    assert_reference(g, [x, scale, bias], {result: y}, 1e-5)
    saved = fe.reference.evaluate(g, dict(zip(g.tensors, [x, scale, bias], strict=False)))
    g = exact_graph()
    gradients = dict(zip(backward(g, kind), [x.grad, scale.grad, bias.grad], strict=False))
    assert_reference(g, [dy, x, scale, *map(saved.get, statistics)], gradients, 1e-5)


def test_the_pieces_of_a_batch_norm_against_pytorch():
    import torch

    x, dy, scale, bias, *previous = (torch.rand(dim) for dim in [IMAGE] * 2 + [CHANNELS] * 4)
    running = [tensor.flatten().clone() for tensor in previous]
    learned = [tensor.requires_grad_() for tensor in (x, scale, bias)]
    y = torch.nn.functional.batch_norm(x, *running, scale.flatten(), bias.flatten(), True, 0.25, 0.125)
    dx, dscale, dbias = torch.autograd.grad(y, learned, dy)

    g = exact_graph()
    x_, dy_, (scale_, bias_, *previous_) = nhwc(g, IMAGE), nhwc(g, IMAGE), per_channel(g, 4)
    factor, term, *saved, next_mean, next_var = g.bn_finalize(
        *g.genstats(x_), scale_, bias_, 0.125, 144, *previous_, 0.25
    )
    *gradients, of_dy, of_x, constant = g.dbn_weight(dy_, x_, *saved, scale_)
    expected = {
        g.add(g.mul(x_, factor), term): y,
        g.batchnorm_inference(x_, *saved, scale_, bias_): y,
        g.add(g.add(g.mul(dy_, of_dy), g.mul(x_, of_x)), constant): dx,
        **dict(zip([next_mean, next_var, *gradients], [*running, dscale, dbias], strict=True)),
        **dict(zip(g.batchnorm(x_, scale_, bias_, 0.125, *previous_, 0.25)[3:], running, strict=True)),
    }
    assert_reference(g, [x, dy, scale, bias, *previous], expected, 2e-5)


@pytest.mark.parametrize(
    ("define", "message"),
    [
        (lambda g, x, c: g.batchnorm(x, nhwc(g, (1, 8, 1, 1)), c, 1e-5), "SCALE has size 8 on axis 1, where 32"),
        (lambda g, x, c: g.batchnorm(x, c, c, 1e-5, c, c), "go together, but MOMENTUM is not set"),
        (lambda g, x, c: g.batchnorm(x, c, c, 1e-5, c, c, c), "MOMENTUM, .* must be a number or a tensor passed by"),
        (lambda g, x, c: g.batchnorm(x, c, c, 1e-5, peer_stats=[c, c]), r"peer_stats\[0\] must hold 256 FLOAT"),
        (lambda g, x, c: g.batchnorm_backward(x, x, c), "MEAN is not set"),
        (lambda g, x, c: g.batchnorm_backward(c, x, c, c, c), "DY has size 1 on axis 0, where 4 is needed"),
        (lambda g, x, c: g.instancenorm_backward(x, x, c, c, c), "MEAN has size 1 on axis 0, where 4 is needed"),
        (lambda g, x, c: g.genstats(g.tensor([4])), "X has rank 1"),
        (lambda g, x, c: g.bn_finalize(c, x, c, c, 1e-5, 8, c, c, 0.1), "SQ_SUM has size 4 on axis 0, where 1"),
    ],
)
def test_rules_of_the_norms_over_channels(define, message):
    assert_invalid(lambda g: define(g, nhwc(g, IMAGE), *per_channel(g, 1)), message)


@pytest.mark.parametrize("name", ["layernorm", "rmsnorm"])
@pytest.mark.parametrize("dim", [(7, 128), (3, 5, 96), (3, 4, 2, 24)], ids=str)
def test_without_a_scale(device, name, dim):
    g = fe.Graph(io_data_type=HALF, device=device)
    verify(g, [getattr(g, name)(g.tensor(dim), epsilon=0.01)[0]])
