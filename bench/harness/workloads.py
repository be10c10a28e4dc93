"""The graphs whose calls and builds are timed: small ones for the host's cost, and large ones for the GPU's."""

import cudnn
import torch
import torch.nn.functional as F

from harness.attention import decode, prefill
from harness.spelling import Workload, image, random

INFERENCE = cudnn.norm_forward_phase.INFERENCE


def matmul(m, n):
    return Workload(
        lambda: [random(1, m, n), random(1, n, n).mT, random(1, m, n)],
        lambda g, a, b: g.matmul(a, b),
        lambda g, a, b: g.matmul(a, b),
        torch.matmul,
        lambda g, a, b: a @ b,
    )


def conv(batch, channels):
    geometry = {"padding": [1, 1], "stride": [1, 1], "dilation": [1, 1]}
    shape = (batch, channels, 56, 56)
    return Workload(
        lambda: [image(*shape), image(channels, channels, 3, 3), image(1, channels, 1, 1), image(*shape)],
        lambda g, x, w, b: g.relu(g.add(g.conv_fprop(x, w, **geometry), b)),
        lambda g, x, w, b: g.relu(g.add(g.conv_fprop(x, w, **geometry), b)),
        lambda x, w, b: F.relu(F.conv2d(x, w, b.view(-1), padding=1)),
        lambda g, x, w, b: g.relu(g.conv_fprop(x, w, **geometry) + b),
    )


SMALL = {
    "matmul": matmul(16, 1024),
    "gelu": Workload(
        lambda: [random(1, 16, 1024), random(1, 1024, 1024).mT, random(1, 1, 1024), random(1, 16, 1024)],
        lambda g, a, b, bias: g.gelu(g.add(g.matmul(a, b), bias)),
        lambda g, a, b, bias: g.gelu(g.add(g.matmul(a, b), bias)),
        lambda a, b, bias: F.gelu(a @ b + bias),
        lambda g, a, b, bias: g.gelu(a @ b + bias),
    ),
    "rmsnorm": Workload(
        lambda: [random(16, 4096, 1, 1), random(1, 4096, 1, 1), torch.full((1, 1, 1, 1), 1e-5), random(16, 4096, 1, 1)],
        lambda g, x, scale, epsilon: g.rmsnorm(x, scale, epsilon=epsilon)[0],
        lambda g, x, scale, epsilon: g.rmsnorm(input=x, scale=scale, epsilon=epsilon, norm_forward_phase=INFERENCE)[0],
        lambda x, scale, epsilon: F.rms_norm(x, (4096, 1, 1), scale[0], 1e-5),
    ),
    "conv": conv(1, 64),
    "prefill": prefill(256),
    "decode": decode(4, 512),
}
LARGE = {
    "large matmul": matmul(8192, 8192),
    "large conv": conv(64, 256),
    "large prefill": prefill(4096),
    "large decode": decode(32, 4096),
}
