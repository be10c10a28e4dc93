import numpy as np
import pytest
from support import BFLOAT16, FLOAT, HALF, INT32, assert_reference, exact_graph, nhwc, verify

import cudnn_fe as fe

Mode = fe.PointwiseMode
MODES = [mode for mode in Mode if mode is not Mode.NOT_SET]
BINARY = "ADD ADD_SQUARE ATAN2 DIV MAX MIN MOD MUL POW SUB LOGICAL_AND LOGICAL_OR".split()
POSITIVE = "LOG SQRT RSQRT POW DIV RECIPROCAL".split()
INT8 = fe.DataType.INT8
DIM = (2, 16, 4, 8)


def arity(mode):
    is_binary = mode.name in BINARY or mode.name.startswith("CMP") or mode.name.endswith("_BWD")
    return 3 if mode is Mode.BINARY_SELECT else 2 if is_binary else 1


def method_of(mode):
    return mode.name.lower().removesuffix("_fwd").replace("_bwd", "_backward")


@pytest.mark.parametrize("mode", MODES, ids=lambda mode: mode.name)
def test_every_mode(device, mode):
    g = fe.Graph(io_data_type=FLOAT, device=device)
    tensors = operands = [nhwc(g, DIM) for _ in range(arity(mode))]
    given = dict.fromkeys(tensors, (0.5, 3) if mode.name in POSITIVE else (-1.4, 1.4) if mode is Mode.TAN else (-3, 3))
    options = {"axis": 2} if mode is Mode.GEN_INDEX else {}
    if mode.name.startswith("CMP"):
        given = {x: np.random.default_rng(seed).integers(-1, 2, DIM) for seed, x in enumerate(tensors)}
    if mode.name.startswith("LOGICAL"):
        operands = [g.cmp_gt(x, 0.0).set_data_type(fe.DataType.BOOLEAN) for x in tensors]
        options = {"compute_data_type": fe.DataType.BOOLEAN}
    if mode is Mode.BINARY_SELECT:
        operands = [*tensors[:2], g.cmp_gt(tensors[2], 0.0).set_data_type(fe.DataType.BOOLEAN)]
    y = getattr(g, method_of(mode))(*operands, **options)
    if mode.name.startswith("LOGICAL"):
        y = g.binary_select(tensors[0], 7.0, y.set_data_type(fe.DataType.BOOLEAN))
    verify(g, [y], given, tolerance=2e-3 if "TANH" in mode.name else 1e-5)


OPTIONS = [
    ("relu", {"relu_lower_clip": -0.5, "relu_upper_clip": 1.5}),
    ("relu", {"relu_lower_clip_slope": 0.1}),
    ("relu", {"relu_lower_clip": 0.5, "relu_upper_clip": 2, "relu_lower_clip_slope": 0.25}),
    ("elu", {"elu_alpha": 0.3}),
    ("softplus", {"softplus_beta": 2.5}),
    ("swish", {"swish_beta": 1.7}),
]


@pytest.mark.parametrize("backward", [False, True])
@pytest.mark.parametrize(("name", "options"), OPTIONS, ids=str)
def test_options(device, name, options, backward):
    g = fe.Graph(io_data_type=FLOAT, device=device)
    inputs = [nhwc(g, DIM) for _ in range(1 + backward)]
    verify(g, [getattr(g, name + "_backward" * backward)(*inputs, **options)], tolerance=1e-5)


@pytest.mark.parametrize("data_type", [HALF, BFLOAT16])
def test_broadcasts_and_scalars(device, data_type):
    g = fe.Graph(io_data_type=data_type, device=device)
    x, channel, column = nhwc(g, DIM), g.tensor([16, 1, 1]), nhwc(g, (2, 1, 4, 8))
    gain = g.tensor([1], data_type=FLOAT, is_pass_by_value=True)
    verify(g, [g.mul(g.sub(g.mul(g.add(x, channel), column), 2), gain)], {gain: (0.5, 2)})


@pytest.mark.parametrize("name", ["sub", "div", "add"])
@pytest.mark.parametrize("first", ["scalar", "broadcast"])
def test_the_smaller_operand_may_come_first(device, name, first):
    g = fe.Graph(io_data_type=FLOAT, device=device)
    x = nhwc(g, DIM)
    verify(g, [getattr(g, name)(1.5 if first == "scalar" else nhwc(g, (1, 16, 1, 1)), x)], {x: (1, 2)}, 1e-5)


@pytest.mark.parametrize("name", ["add", "mul", "div", "mod"])
def test_integer_arithmetic(device, name):
    g = fe.Graph(io_data_type=INT32, compute_data_type=INT32, intermediate_data_type=INT32, device=device)
    a, b = g.tensor([1, 64, 64], data_type=INT8), g.tensor([1, 64, 64], [4096, 1, 64], INT8)
    y = g.tensor([1, 64, 64])
    verify(g, [getattr(g, name)(g.add(g.matmul(a, b), 3), y)], {y: (1, 9)})


def test_booleans_in_memory_are_bits(device):
    g = fe.Graph(io_data_type=FLOAT, device=device)
    x = nhwc(g, (2, 64, 4, 8))
    verify(g, [g.cmp_gt(x, 0.25).set_data_type(fe.DataType.BOOLEAN)])


def test_output_follows_the_full_operand():
    g = fe.Graph(io_data_type=HALF)
    y = g.add(g.tensor([1, 16, 1, 1]), nhwc(g, DIM)).set_output(True)
    outer = g.mul(g.tensor([4, 1]), g.tensor([1, 6])).set_output(True)
    g.validate()
    assert (y.get_dim(), y.get_stride(), y.get_data_type()) == (list(DIM), [512, 1, 128, 16], HALF)
    assert outer.get_dim() == [4, 6]
    assert sorted(outer.get_stride()) in ([1, 6], [1, 4])


def test_a_shared_scalar_is_not_rewritten():
    g = fe.Graph(io_data_type=HALF)
    two = g.constant(2.0)
    low, high = g.mul(g.tensor([4, 8]), two).set_output(True), g.mul(nhwc(g, DIM), two).set_output(True)
    g.validate()
    assert (two.get_dim(), low.get_dim(), high.get_dim()) == ([1], [4, 8], list(DIM))


@pytest.mark.parametrize(
    ("define", "message"),
    [
        (lambda g, x: g.add(x, g.tensor([4, 5])), "IN_0 has size 8 on axis 1, but IN_1 has size 5"),
        (lambda g, x: g.add(x), "ADD takes 2 inputs, but IN_1 is not set"),
        (lambda g, x: g.pointwise(x, x, mode=Mode.ABS), "ABS takes 1 inputs, but IN_1 is set too"),
        (lambda g, x: g.pointwise(x), "mode is not set"),
        (lambda g, x: g.exp(x, elu_alpha=2), "elu_alpha means nothing to EXP"),
        (lambda g, x: g.gen_index(x), "needs axis"),
        (lambda g, x: g.gen_index(x, axis=2), "axis is 2, but IN_0 has rank 2"),
        (lambda g, x: g.exp(x).set_dim([4, 9]), "OUT_0 has size 9 on axis 1, where 8 is needed"),
        (lambda g, x: g.exp(x, x), "exp takes the inputs IN_0, but 2 were given"),
        (lambda g, x: g.exp(x, mode=Mode.LOG), "exp means mode EXP, not LOG"),
    ],
)
def test_rules(define, message):
    g = fe.Graph(io_data_type=HALF)
    with pytest.raises(fe.InvalidGraphError, match=message):
        define(g, g.tensor([4, 8])).set_output(True)
        g.validate()


def pytorch_function(stem):
    import torch
    from torch.nn import functional

    renamed = {"MAX": "maximum", "MIN": "minimum", "MOD": "fmod", "IDENTITY": "clone", "CMP_NEQ": "ne", "SWISH": "silu"}
    name = renamed.get(stem, stem.lower().removeprefix("cmp_"))
    return {
        "ADD_SQUARE": lambda x, y: torch.addcmul(x, y, y),
        "BINARY_SELECT": lambda x, y, mask: torch.where(mask.bool(), x, y),
        "GELU_APPROX_TANH": lambda x: functional.gelu(x, approximate="tanh"),
        "GEN_INDEX": lambda x: torch.arange(x.shape[1]).expand_as(x),
    }.get(stem) or getattr(torch if hasattr(torch, name) else functional, name)


@pytest.mark.parametrize("mode", MODES, ids=lambda mode: mode.name)
def test_the_reference_against_pytorch(mode):
    import torch

    inputs = [torch.randn(8, 16, dtype=torch.float64) for _ in range(arity(mode))]
    if mode.name in POSITIVE:
        inputs = [x.abs() for x in inputs]
    if mode.name.startswith(("CMP", "LOGICAL", "BINARY")):
        inputs = [x.round() for x in inputs]
    function = pytorch_function(mode.name.removesuffix("_FWD").removesuffix("_BWD"))
    if mode.name.endswith("_BWD"):
        (expected,) = torch.autograd.grad(function(inputs[1].requires_grad_()), inputs[1], inputs[0])
    else:
        expected = function(*inputs)
    g = exact_graph()
    y = g.pointwise(*(g.tensor(x.shape) for x in inputs), mode=mode, axis=1 if mode is Mode.GEN_INDEX else None)
    assert_reference(g, inputs, {y: expected}, 1e-12)


@pytest.mark.parametrize(("batch", "axis"), [(3, 0), (3, 1), (3, 2), (1, 1)])
def test_gen_index_after_a_matmul_is_right_or_refused(device, batch, axis):
    g = fe.Graph(io_data_type=HALF, device=device)
    product = g.matmul(g.tensor([batch, 48, 64]), g.tensor([batch, 64, 40]))
    y = g.add(product, g.gen_index(product, axis=axis)).set_output(True)
    if batch > 1 and axis < 2:
        with pytest.raises(fe.NotSupportedError, match="the fault matmul_index"):
            g.build()
    else:
        verify(g, [y], single_fusion=True)
    verify(g, [y])
