"""Fusions that cuDNN offers an engine for and then gets wrong: that engine is skipped, or else the graph is split."""

import os
from types import SimpleNamespace

import pytest
from random_fusions import random_fusion
from support import BFLOAT16, FLOAT, HALF, nhwc, profile, verify, verify_every_engine

import cudnn_fe as fe
from cudnn_fe._compile.placing import place
from cudnn_fe._cudnn.fusion import LoweredFusion

FULL, COLUMN, IMAGE = [2, 4, 8], [2, 4, 1], [2, 8, 3, 3]
STRIDES, LOADING = "would take the strides of", "would not load"


def product(g):
    return g.matmul(g.tensor([2, 4, 16]), g.tensor([2, 16, 8]))


def convolution(g, stride=None):
    return g.conv_fprop(nhwc(g, [2, 8, 5, 5]), g.tensor([8, 8, 3, 3], stride or [72, 1, 24, 8]))


def total(g, x, dim, stride):
    return g.reduction(x, mode=fe.ReductionMode.ADD).set_dim(dim).set_stride(stride).set_data_type(FLOAT)


def masked(g, x, dim=COLUMN):
    return g.binary_select(x, 0.25, g.cmp_gt(g.tensor(dim), 0.0).set_data_type(fe.DataType.BOOLEAN))


def as_factor(g, a):
    return g.matmul(a.set_data_type(HALF), g.tensor([2, 8, 16]))


def pooled(g, x):
    return g.resample(x, resampling_mode=fe.ResampleMode.MAXPOOL, window=[2, 2], stride=[1, 1])[0]


def normalised(g, dim=(2, 4, 32)):
    return g.rmsnorm(g.tensor(dim, None, FLOAT), g.tensor([1, 1, dim[-1]], None, FLOAT), epsilon=0.1)[0]


def norm_gradient(g, dim, stride=None, data_type=None, summed=False):
    dy, x = (g.tensor(dim, stride, data_type) for _ in range(2))
    dy = g.add(dy, g.tensor(dim)).set_data_type(HALF) if summed else dy
    statistics = {name: g.tensor([*dim[:2], 1], None, FLOAT) for name in ("mean", "inv_variance")}
    return g.layernorm_backward(dy, x, g.tensor([1, 1, dim[2]], None, data_type), **statistics)[0]


def by_image(g):
    return g.instancenorm(nhwc(g, IMAGE), nhwc(g, [1, 8, 1, 1], FLOAT), nhwc(g, [1, 8, 1, 1], FLOAT), 0.1)[0]


def batchnorm_gradient(g):
    scale, mean, inv_variance = (nhwc(g, [1, 8, 1, 1], FLOAT) for _ in range(3))
    return g.batchnorm_backward(nhwc(g, IMAGE), nhwc(g, IMAGE), scale, mean=mean, inv_variance=inv_variance)[0]


def wgrad(g, dy):
    return g.conv_wgrad(dy, nhwc(g, [2, 8, 5, 5])).set_dim([dy.dim[1], 8, 3, 3])


def indexed(g, x, axis):
    return g.add(x, g.gen_index(x, axis=axis))


def copied_and_read(g, x):
    return g.add(g.abs(g.identity(x)), x)


def residual(g):
    x = g.tensor([1, 8, 8], [64, 1, 8])
    return g.add(g.matmul(g.tanh(x).set_data_type(HALF), g.tensor([1, 8, 8])), x)


def squared(g, x):
    return g.mul(x, x)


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
    "the index of a batch": (lambda g: indexed(g, g.tensor(FULL), 0), "miscount the batch"),
    "a column with gaps": (lambda g: g.sub(product(g), g.tensor(COLUMN, [32, 8, 1])), "for contiguous"),
    "a strided result": (lambda g: g.tanh(product(g)).set_stride([64, 16, 2]), "for contiguous"),
    "a strided factor": (lambda g: g.neg(g.matmul(g.tensor(FULL, [64, 16, 2]), g.tensor([2, 8, 8]))), "contiguous"),
    "a strided factor, masked": (lambda g: as_factor(g, masked(g, g.tensor(FULL, [64, 16, 2]), FULL)), "contiguous"),
    "a gate before a matmul": (
        lambda g: as_factor(g, g.mul(g.tensor(FULL), g.sigmoid(g.tensor([1, 1, 8])))),
        "misplace the vector",
    ),
    "a logarithm before a matmul": (
        lambda g: as_factor(g, g.log(g.abs(g.tensor(FULL)))),
        "zeros that pad",
    ),
    "a product, broadcast": (
        lambda g: g.add(g.matmul(g.tensor([1, 4, 16]), g.tensor([1, 16, 8])), g.tensor(FULL)),
        "beyond its dims",
    ),
    "a sum over no axis": (lambda g: total(g, product(g), FULL, [32, 8, 1]), "reduces no axis"),
    "a product's sums with gaps": (lambda g: total(g, product(g), COLUMN, [8, 1, 1]), STRIDES),
    "a scale for each image": (lambda g: g.mul(convolution(g), nhwc(g, [2, 8, 1, 1])), "only some of the axes"),
    "one residual for a batch": (lambda g: g.add(convolution(g), nhwc(g, [1, 8, 3, 3])), "only some of the axes"),
    "a cropped residual": (lambda g: g.add(convolution(g), g.tensor(IMAGE, [128, 1, 32, 8])), STRIDES),
    "a filter's bias": (lambda g: g.add(wgrad(g, nhwc(g, IMAGE)), nhwc(g, [1, 8, 1, 1])), "only some of the axes"),
    "a ReLU before pooling": (lambda g: pooled(g, g.relu(nhwc(g, IMAGE))), "leave it out"),
    "few channels, pooled and summed": (
        lambda g: total(g, pooled(g, nhwc(g, [1, 4, 4, 3])), [1, 1, 3, 2], [6, 1, 2, 1]),
        "multiple of 8",
    ),
    "a gradient after a norm": (lambda g: g.tanh_backward(normalised(g), g.tensor([2, 4, 32], None, FLOAT)), "crash"),
    "a norm's square": (lambda g: squared(g, normalised(g)), "in memory"),
    "a residual before a norm's result": (
        lambda g: g.add(g.tensor([2, 4, 32], None, FLOAT), normalised(g)),
        "in memory",
    ),
    "a copy of what is read twice": (lambda g: copied_and_read(g, g.tanh(convolution(g))), "unwritten"),
    "a column-major residual": (lambda g: total(g, residual(g), [1, 8, 1], [8, 1, 1]), "for row-major"),
    "a ReLU after a norm's gradient": (lambda g: g.relu(norm_gradient(g, [2, 4, 32], None, FLOAT)), "leave it out"),
    "a sum before a norm's gradient": (lambda g: norm_gradient(g, [2, 4, 32], summed=True), "leave it out"),
    "one residual for normalised images": (lambda g: g.relu(g.add(by_image(g), nhwc(g, [1, 8, 3, 3]))), "broadcast"),
    "half of a volume's plane": (
        lambda g: total(g, nhwc(g, [2, 8, 2, 3, 4]), [2, 1, 2, 3, 1], [6, 1, 3, 1, 1]),
        "last two",
    ),
    "a norm over a slow axis": (lambda g: norm_gradient(g, [4, 8, 8], [64, 1, 8]), "fastest axes"),
    "a wider gradient": (lambda g: batchnorm_gradient(g).set_data_type(FLOAT), "would write DX as HALF"),
}
# Some engines get these right. Which are offered differs between a profile and a GPU.
MISREAD_BY_SOME = {
    "FLOAT into HALF": lambda g: g.matmul(g.tensor([2, 24, 40], None, FLOAT), g.tensor([2, 40, 48], None, FLOAT)),
    "pooling in BFLOAT16": lambda g: pooled(g, nhwc(g, IMAGE, BFLOAT16)).set_data_type(BFLOAT16),
    "single pixels, row-major": lambda g: g.add(
        g.conv_fprop(nhwc(g, [3, 16, 1, 1]), nhwc(g, [32, 16, 1, 1])), g.tensor([3, 32, 1, 1])
    ),
    "a result with gaps": lambda g: g.relu(convolution(g)).set_stride([144, 1, 48, 16]),
    "an image with odd gaps": lambda g: g.tanh(g.conv_fprop(g.tensor(IMAGE, [81, 1, 27, 9]), nhwc(g, [8, 8, 3, 3]))),
    "one image with an odd stride": lambda g: g.conv_fprop(
        g.relu(g.tensor([1, 16, 3, 3], [1, 1, 48, 16])).set_data_type(HALF), nhwc(g, [16, 8, 1, 1])
    ),
    "a convolution as the forward input": lambda g: g.tanh_backward(nhwc(g, IMAGE), convolution(g)),
    "the index of a channel": lambda g: indexed(g, convolution(g), 1),
    "the index within a filter": lambda g: indexed(g, wgrad(g, nhwc(g, IMAGE)), 3),
    "an index after groups": lambda g: indexed(g, g.conv_fprop(nhwc(g, [2, 32, 5, 5]), nhwc(g, [32, 16, 3, 3])), 0),
    "a cropped gradient": lambda g: wgrad(g, g.tensor(IMAGE, [128, 1, 32, 8])).set_data_type(FLOAT),
    "four filters": lambda g: g.mul(g.min(wgrad(g, nhwc(g, [2, 4, 3, 3])), 0.5), g.tensor([1, 1, 1, 1])),
    "three channels, summed": lambda g: total(
        g,
        g.exp(g.mul(g.conv_dgrad(nhwc(g, IMAGE), nhwc(g, [8, 3, 1, 1])).set_dim([2, 3, 3, 3]), 0.1)),
        [2, 1, 3, 3],
        [9, 1, 3, 1],
    ),
    "a row-major image with gaps": lambda g: g.conv_wgrad(
        nhwc(g, [3, 32, 3, 8]), g.tensor([3, 8, 3, 8], [256, 32, 8, 1])
    ).set_dim([32, 8, 1, 1]),
    "a row-major wgrad": lambda g: (
        g.conv_wgrad(g.tensor([2, 24, 3, 2]), g.tensor([2, 16, 5, 4])).set_dim([24, 16, 3, 3]).set_data_type(FLOAT)
    ),
}


@pytest.mark.parametrize("name", MISREAD)
def test_it_is_refused_whole_and_right_in_parts(device, name):
    g, (define, reason) = fe.Graph(io_data_type=HALF, device=device), MISREAD[name]
    y = define(g)
    if fe.compat.backend_version() // 100 == 919:  # others have other engines
        with pytest.raises(fe.NotSupportedError, match=reason):
            g.compile(outputs=[y], single_fusion=True)
    verify(g, [y], tolerance=6e-3)


@pytest.mark.parametrize("name", MISREAD_BY_SOME)
def test_the_engines_that_remain_are_right(device, name):
    g = fe.Graph(io_data_type=HALF, device=device)
    verify_every_engine(g, [MISREAD_BY_SOME[name](g)], tolerance=6e-3)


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
    return LoweredFusion(place(g)).objection(SimpleNamespace(engine=engine, notes=set(notes)))


@pytest.mark.cudnn
@pytest.mark.parametrize(
    ("define", "reason"),
    [
        (lambda g: g.sub(product(g), g.tensor(COLUMN, [16, 1, 1])), STRIDES),
        (lambda g: g.sub(convolution(g), g.tensor([2, 8, 3, 3], [144, 1, 48, 16])), STRIDES),
        (lambda g: g.relu_backward(convolution(g), nhwc(g, [2, 1, 3, 3])), LOADING),
        (lambda g: masked(g, product(g)), LOADING),
    ],
)
def test_after_a_product_only_the_older_engines_are_skipped(define, reason):
    assert reason in objection(define, 2, fe.BehaviorNote.RUNTIME_COMPILATION)
    assert objection(define, 7, fe.BehaviorNote.RUNTIME_COMPILATION) is None


@pytest.mark.cudnn
def test_a_second_core_lifts_no_check():
    note = fe.BehaviorNote.RUNTIME_COMPILATION
    assert objection(lambda g: pooled(g, convolution(g)), 1, note) is None
    assert "for channels-last" in objection(lambda g: pooled(g, convolution(g, [72, 9, 3, 1])), 1, note)
    with pytest.raises(fe.NotSupportedError, match="GEN_INDEX is wrong"):
        objection(lambda g: indexed(g, g.add(product(g), product(g)), 0), 7, note)
    with pytest.raises(fe.NotSupportedError, match="unwritten"):
        objection(lambda g: copied_and_read(g, g.add(product(g), product(g))), 7, note)


@pytest.mark.cudnn
@pytest.mark.parametrize("option", ["relu_upper_clip", "relu_lower_clip", "relu_lower_clip_slope"])
def test_the_cublaslt_engine_gets_only_a_plain_relu(option):
    """It is offered only on a GPU."""
    note = fe.BehaviorNote.CUBLASLT_DEPENDENCY
    assert objection(lambda g: g.relu(product(g), **{option: 0.5}), 0, note) == f"it ignores {option}"
    assert objection(lambda g: g.relu(g.add(product(g), g.tensor([1, 1, 8]))), 0, note) is None


def joined(g, column):
    whole = g.slice(g.concatenate([column, g.tensor([3, 3])], axis=1), slices=[(0, 3), (0, 4)])
    return g.mul(g.abs(whole), 0.5)


MISREAD_BY_TENSOR_IR = {
    "a leaky ReLU": lambda g: g.relu(nhwc(g, [2, 16, 4, 8]), relu_lower_clip_slope=0.1),
    "a ReLU with a ceiling": lambda g: g.relu(nhwc(g, [2, 16, 4, 8]), relu_upper_clip=0.5),
    "a ReLU with a floor": lambda g: g.relu(nhwc(g, [2, 16, 4, 8]), relu_lower_clip=-0.5),
    "a reduction, joined": lambda g: joined(g, total(g, g.tensor([3, 5]), [3, 1], [1, 1])),
    "an addition, joined": lambda g: joined(g, g.add(g.tensor([3, 1]), g.tensor([3, 1]))),
}


@pytest.mark.parametrize("name", MISREAD_BY_TENSOR_IR)
def test_what_the_tensor_ir_engine_gets_wrong_goes_to_another(device, name):
    g = fe.Graph(io_data_type=HALF, device=device)
    assert 3 not in verify_every_engine(g, [MISREAD_BY_TENSOR_IR[name](g)])
