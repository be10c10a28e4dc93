"""Graphs that are quick to build."""

import cudnn_fe as fe
from support import HALF, nhwc, profile


def convolution(device=None, size=8, name="x", weight=None):
    """Its engine is precompiled, so a build takes about a millisecond."""
    g = fe.Graph(io_data_type=HALF, device=profile() if device is None else device)
    w = nhwc(g, (16, 16, 3, 3)) if weight is None else g.constant(weight)
    g.conv_fprop(nhwc(g, (1, 16, size, 8), name=name), w).set_output(True)
    return g


def fusion(device=None, rows=16, scale=2.0, **options):
    """Its kernel is compiled at run time."""
    g = fe.Graph(io_data_type=HALF, device=profile() if device is None else device, **options)
    g.mul(g.matmul(g.tensor([1, rows, 64], name="a"), g.tensor([1, 64, 32], name="b")), scale).set_output(True)
    return g
