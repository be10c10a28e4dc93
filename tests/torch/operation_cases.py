"""For each family of ATen operations, a function that uses them all, and a maker of its inputs."""

import torch
from torch.nn import functional as F

aten = torch.ops.aten


def reals(*shapes):
    return lambda dtype: [torch.randn(shape).to(dtype) for shape in shapes]


def with_indices(*shapes, indices):
    """`indices` has the range and the shape of each."""
    return lambda dtype: reals(*shapes)(dtype) + [torch.randint(*bounds, shape) for *bounds, shape in indices]


def functions(x):
    positive = x.abs() + 0.1
    return [
        *(f(x) for f in (torch.sigmoid, torch.tanh, torch.atan, torch.cos, torch.sin, torch.erf, torch.exp)),
        *(f(x) for f in (torch.exp2, torch.expm1, torch.neg, torch.sign, torch.ceil, torch.floor, torch.trunc)),
        *(f(positive) for f in (torch.log, torch.log2, torch.log10, torch.log1p, torch.sqrt, torch.rsqrt)),
        *(
            torch.reciprocal(positive),
            torch.tan(x / 4),
            torch.round(x * 2),
            torch.isinf(1 / x.trunc()),
            x.log().isnan(),
        ),
    ]


def activations(x):
    return [
        *(f(x * 4) for f in (F.relu, F.relu6, F.gelu, F.silu, F.hardswish, F.hardsigmoid, F.softplus, F.mish, F.selu)),
        *(F.gelu(x, approximate="tanh"), F.leaky_relu(x, 0.2), F.elu(x, 0.7), F.hardtanh(x), F.softplus(x, 2, 1)),
        *(F.glu(x, 0), F.prelu(x, x[0, :, 0].abs()), F.logsigmoid(x), F.dropout(x, 0.5, training=False)),
    ]


def arithmetic(x, y, one):
    return [
        *(x + y, x - y, x * y, x / y, x + 2, 2 - x, 3 / y, x * one, torch.add(x, y, alpha=2), torch.sub(x, y, alpha=3)),
        *(aten.add.Scalar(x, 1), aten.sub.Scalar(x, 1), aten.mul.Scalar(x, 3), aten.div.Scalar(x, 3)),
        *(x**2, x**3, x.abs() ** 0.7, x.abs() ** y, 2**x, torch.atan2(x, y), torch.maximum(x, y), torch.minimum(x, y)),
        *(x.clamp(-0.5, 0.2), x.clamp(min=y), x.clamp(max=0), torch.where(x > y, x, 2.0), x.masked_fill(y < 0, -1)),
        *(torch.fmod(x, 0.5), x % 0.25, x // 0.5, torch.lerp(x, y.expand_as(x), 0.3), torch.addcmul(x, x, y)),
    ]


def integers(x, a, b):
    b = b * 2 + 1
    return [
        *(a + b, a * b - 3, a // b, a % b, torch.fmod(a, b), a // -3, a % -3, a / b, a.abs(), a.relu(), -a, a**2),
        *(torch.div(a, b, rounding_mode="trunc"), aten.div.Scalar_mode(a, 2, rounding_mode="floor"), a.sign()),
        *(a.clamp(-2, 3), torch.maximum(a, b), a.floor(), a.sum(), a.cumsum(0), a.argmin(), a.max(), a * x, a * 0.5),
        *(a.int() + b, a.to(torch.int8), (x * 9).long(), x.bool(), x.float()),
        torch.ops.prims.convert_element_type(a, x.dtype),
        *(a + 2**40, a + 2**40 > 2**40, (a + 2**40) % 7),
    ]  # fmt: skip


def conditions(x, y, a):
    p, q = x > 0, y < 0.3
    return [
        *(x > y, x >= y, x < y, x <= y, x == y, x != y, x >= 0.1, x <= 0.1, a == 1, a != 1, a > 0.5, a < x),
        *(p & q, p | q, p ^ q, ~p, p & True, p | False, p ^ True, p == q, p + q, p * x, p.sum(), p.any(), p.all(1)),
        *(f(x, a) for f in (torch.logical_and, torch.logical_or, torch.logical_xor)),
        *(torch.logical_not(a), p.any(0), torch.any(p, (0, 1)), torch.isfinite(x), p.long().cumsum(1)),
    ]


def reductions(x):
    return [
        *(x.sum(), x.sum((0, 2)), x.sum(1, dtype=torch.float32), x.mean(), x.mean(-1, True), x.amax(1), x.amin((1, 2))),
        *(x.max(), x.min(), *x.max(1), *x.min(2, True), x.argmax(), x.argmax(1), x.argmin(0), x.cumsum(1)),
        *(x.var(1), x.std((0, 1), correction=0), *torch.var_mean(x, 2), x.logsumexp(1), F.normalize(x, dim=1)),
        *(torch.linalg.vector_norm(x, order, 2) for order in (0, 1, 2, 3, torch.inf, -torch.inf)),
        *(x.softmax(1), x.softmax(-1, dtype=torch.float32), x.log_softmax(0), x[:1].sum(0), x[:1, :1, :1].softmax(0)),
    ]


def shapes(x):
    y = x + 1
    y[:, 1] = x[:, 0] * 2
    y[1:, :, ::2] -= 1
    z = torch.empty_like(x).copy_(x[0])
    return [
        *(
            y,
            z,
            x,
            x.clone(),
            x.detach(),
            aten.alias(x),
            x.reshape(-1),
            x.transpose(0, 2).reshape(7, -1),
            x[None].squeeze(),
            x.mT,
        ),
        *(
            x[0].expand(2, -1, -1),
            x[1, 2:, -5::2],
            x[..., -1],
            x[0, 0, 0],
            x[:1].squeeze(0),
            x.flip(0, 2),
            x.roll(2, 1),
        ),
        *(*x.split(2, 1), *x.chunk(3, 2), *x.unbind(0), x.repeat(2, 1, 2, 1), x.repeat_interleave(2, 1), x.tril()),
        *(torch.cat([x, x.float(), x[:, :0]], 1), torch.stack([x, y], -1), x.unfold(2, 3, 2), x.diagonal(0, 1, 2)),
        *(
            F.pad(x, (1, 2, 0, 1), value=3),
            F.pad(x, (-1, 2)),
            F.pad(x, (2, 1), "reflect"),
            F.pad(x, (1, 1), "replicate"),
        ),
        *(
            F.pixel_shuffle(x[None, :, :4].transpose(1, 2), 2),
            torch.ones_like(x),
            x.new_zeros(2),
            torch.tensor([1, 2], device=x.device),
        ),
        *(
            x.narrow_copy(1, 1, 2),
            aten.slice_copy(x, 1, 0, 4, 3),
            x.as_strided((2, 2), (3, 1), 4),
            x.diagonal(-1, 2, 0),
        ),
    ]


def indexing(x, rows, both):
    places = torch.tensor([4, 0, 2], device=x.device)
    some, masked, apart = x.clone(), x.clone(), x.clone()
    some[:, places] = x[:, :3] * 2
    masked[x > 0] = 0.5
    apart[places[1:], :, places[:2]] = 7
    return [
        *(F.embedding(rows.abs(), x[0]), x.index_select(1, places), x[:, rows]),
        *(x[rows[0] % 3, :, rows[1]], x[:, rows, rows]),
        *(x.gather(1, both), x.index_copy(1, places, x[:, 2:]), x.scatter(1, both[:, :1], x), x.scatter(1, both, 2.0)),
        *(some, masked, apart, F.one_hot(rows.abs(), 5), x.select_scatter(x[0] * 2, 0, -1)),
        *([x[rows[0, 0] % 3]] if torch.__version__ >= (2, 13) else []),
    ]  # fmt: skip


def products(a, b, bias):
    return [
        *(a @ b, a[0] @ b, a[0, 0] @ b, a @ b[:, 0], torch.mm(a[0], b), torch.bmm(a, a.mT), a[:, None] @ a.mT),
        *(F.linear(a, b.T), F.linear(a, b.T, bias), torch.addmm(bias, a[0], b), torch.einsum("bik,bjk->bij", a, a)),
        *(torch.addmm(bias, a[1], b, beta=0.5, alpha=2), torch.baddbmm(a[..., :1], a, a.mT), torch.outer(bias, bias)),
    ]


def convolutions(x, w, bias):
    return [
        *(F.conv2d(x, w), F.conv2d(x, w, bias, 2, (1, 2)), F.conv2d(x, w, padding="same", dilation=2)),
        *(F.conv2d(x, w[:, :1], bias, padding=1, groups=8), F.conv2d(x, w[:, :4], groups=2), F.conv2d(x[0], w[:5])),
        *(F.conv2d(x[:, :3], w[:, :3], bias, 2, 1), F.conv2d(x[:, :3], w[:, :3], bias, 3)),
        F.conv1d(x[:, :, 0], w[:, :, 0]),
        *(F.conv2d(x[:, :3, :8, :10], w[:, :3].repeat(1, 1, 2, 2), bias, 2, (size, 0)) for size in (1, 2)),
        *(F.conv3d(x[:, :, None], w[:, :, None]), F.conv_transpose2d(x, w, bias, 2, 1, output_padding=1)),
    ]  # fmt: skip


def norms(x, scale, bias):
    by_channel = scale[:4], bias[:4]
    return [
        *(F.layer_norm(x, [7], scale, bias), F.layer_norm(x, [5, 7]), F.layer_norm(x[0, 0, 0], [7], scale)),
        *(F.layer_norm(x[..., :1], [1], scale[:1], bias[:1]), F.rms_norm(x, [7], scale, 1e-3), F.rms_norm(x, [5, 7])),
        *(F.group_norm(x, 2, *by_channel), F.group_norm(x, 1), F.instance_norm(x, None, None, *by_channel)),
        F.batch_norm(x, bias[:4], scale[:4].abs(), *by_channel),
        F.batch_norm(x[..., 0, 0], bias[:4], scale[:4].abs()),
    ]  # fmt: skip


def pooling(x):
    return [
        *(F.max_pool2d(x, 3, 2, 1), F.max_pool2d(x, 2, ceil_mode=True), F.max_pool1d(x[0], 2), F.max_pool2d(x[0], 2)),
        *(
            F.max_pool3d(x[None], 2),
            F.avg_pool3d(x[None].float(), 2),
            F.avg_pool1d(x[0], 3, 1),
            F.avg_pool2d(x, 3, 2, 1),
        ),
        *(F.avg_pool2d(x, 3, 2, 1, True, counts) for counts in (True, False)),
        *(F.avg_pool2d(x, 2, ceil_mode=True), F.adaptive_avg_pool2d(x, 1), F.adaptive_avg_pool2d(x, (3, 4))),
        *(F.interpolate(x, scale_factor=2, mode=mode) for mode in ("nearest", "bilinear", "bicubic")),
        *(F.interpolate(x, (5, 13), mode="bilinear", align_corners=True), F.interpolate(x[0], 4, mode="linear")),
    ]


def attention(q, k, v, bias):
    attend, seen = F.scaled_dot_product_attention, (bias > -1) | (torch.arange(9, device=q.device) == 0)
    causal = torch.ones(5, 9, dtype=torch.bool, device=q.device).tril()
    return [
        *(attend(q, k, v, mask) for mask in (None, bias, seen, bias[:, :1, :1], seen[0, 0], causal, causal.flip(1))),
        *(attend(q, k, v, is_causal=True), attend(q, k[:, :2], v[:, :2], scale=0.1, enable_gqa=True)),
        *(attend(q[0], k[0], v[0]), attend(q[:, :, :1], k, v), attend(q, k[:, :, :1], v[:, :, :1])),
        *(attend(q[..., :5], k[..., :5], v[..., :3], is_causal=True), attend(q, k, v, seen & (bias[..., :1] > 0))),
    ]


FAMILIES = {
    functions: reals((3, 1, 7)),
    activations: reals((2, 5, 7)),
    arithmetic: reals((3, 5, 7), (5, 1), ()),
    integers: with_indices((5, 7), indices=[(-9, 9, (5, 7)), (-3, 3, (7,))]),
    conditions: with_indices((5, 7), (7,), indices=[(-1, 3, (5, 1))]),
    reductions: reals((3, 5, 7)),
    shapes: reals((3, 5, 7)),
    indexing: with_indices((3, 5, 7), indices=[(-4, 5, (2, 3)), (0, 5, (3, 2, 6))]),
    products: reals((3, 5, 16), (16, 7), (7,)),
    convolutions: reals((2, 8, 9, 11), (8, 8, 3, 3), (8,)),
    norms: reals((3, 4, 5, 7), (7,), (7,)),
    pooling: reals((2, 3, 7, 10)),
    attention: reals((2, 4, 5, 16), (2, 4, 9, 16), (2, 4, 9, 16), (2, 4, 5, 9)),
}
