"""Pieces of the small graphs that the tests of cuDNN's faults are made of."""

import numpy as np
from support import FLOAT, HALF, INT32, channels_last, column_major, nhwc

import cudnn_fe as fe

FULL, COLUMN, IMAGE = [2, 4, 8], [2, 4, 1], [2, 8, 3, 3]


def product(g):
    return g.matmul(g.tensor([2, 4, 16]), g.tensor([2, 16, 8]))


def fp8_factors(g):
    return g.tensor([1, 32, 64], None, fe.DataType.FP8_E4M3), g.tensor([1, 64, 48], [3072, 1, 64], fe.DataType.FP8_E4M3)


def as_factor(g, a):
    return g.matmul(a.set_data_type(HALF), g.tensor([2, 8, 16]))


def gated(g):
    return as_factor(g, g.mul(g.tensor(FULL), g.sigmoid(g.tensor([1, 1, 8]))))


def overridden(g, axis):
    length = g.constant(np.array([17, 5, 20], np.int32).reshape(3, 1, 1))
    a, b = g.tensor([3, 32, 64]), g.tensor([3, 64, 48], column_major((3, 64, 48)))
    return g.matmul(a, b, padding=2.5, **{f"{axis}_override": length})


def residual(g):
    x = g.tensor([1, 8, 8], [64, 1, 8])
    return g.add(g.matmul(g.tanh(x).set_data_type(HALF), g.tensor([1, 8, 8])), x)


def gathered(g):
    starts, tokens = np.array([0, 10, 10, 40, 41, 50]), np.random.default_rng(0).permutation(64) // 2
    routing = (g.constant(x.astype(np.int32), data_type=INT32) for x in (starts[:, None, None], tokens[None, :, None]))
    weight = g.tensor([3, 128, 128], column_major((3, 128, 128)))
    return g.moe_grouped_matmul(g.tensor([1, 32, 128]), weight, *routing, mode=fe.MoeGroupedMatmulMode.GATHER)


def convolution(g, stride=None):
    return g.conv_fprop(nhwc(g, [2, 8, 5, 5]), g.tensor([8, 8, 3, 3], stride or [72, 1, 24, 8]))


def wgrad(g, dy):
    return g.conv_wgrad(dy, nhwc(g, [2, 8, 5, 5])).set_dim([dy.dim[1], 8, 3, 3])


def pooled(g, x):
    return g.resample(x, resampling_mode=fe.ResampleMode.MAXPOOL, window=[2, 2], stride=[1, 1])[0]


def total(g, x, dim, stride, **options):
    return g.reduction(x, mode=fe.ReductionMode.ADD, **options).set_dim(dim).set_stride(stride).set_data_type(FLOAT)


def masked(g, x, dim=COLUMN, stride=None):
    return g.binary_select(x, 0.25, g.cmp_gt(g.tensor(dim, stride), 0.0).set_data_type(fe.DataType.BOOLEAN))


def indexed(g, x, axis):
    return g.add(x, g.gen_index(x, axis=axis))


def copied_and_read(g, x):
    return g.add(g.abs(g.identity(x)), x)


def squared(g, x):
    return g.mul(x, x)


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


def instancenorm_gradient(g, dim, layout=channels_last):
    def tensor(dim, data_type=None):
        return g.tensor(dim, layout(dim), data_type)

    statistics = {name: tensor((*dim[:2], 1, 1), FLOAT) for name in ("mean", "inv_variance")}
    dx, *others = g.instancenorm_backward(tensor(dim), tensor(dim), tensor((1, dim[1], 1, 1), FLOAT), **statistics)
    return dx.set_stride(layout(dim)), *others


def finalized(g, channels):
    vectors = [nhwc(g, (1, channels, 1, 1), FLOAT) for _ in range(6)]
    return g.bn_finalize(*vectors[:4], 1e-5, 128, *vectors[4:], 0.1)


def heads(g, count, data_type=None):
    return [g.tensor([1, 2, 64, 64], data_type=data_type) for _ in range(count)]


def attention_gradients(g, stats_stride=None):
    return g.sdpa_backward(*heads(g, 5), g.tensor([1, 2, 64, 1], stats_stride, FLOAT), attn_scale=0.1)[:3]


def widened(g, *factors):
    wide = g.get_io_data_type()
    a, b = (g.identity(x).set_data_type(wide) if x.data_type not in (None, wide) else x for x in factors)
    return g.matmul(a, b).set_data_type(FLOAT)
