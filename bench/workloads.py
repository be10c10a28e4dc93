"""The graphs that are timed, each spelled for cudnn_fe, for the peer and for PyTorch. All data is BFLOAT16."""

from collections.abc import Callable
from dataclasses import dataclass

import cudnn
import torch
import torch.nn.functional as F

import cudnn_fe as fe

OUR_TYPES = {torch.bfloat16: fe.DataType.BFLOAT16, torch.float32: fe.DataType.FLOAT, torch.int32: fe.DataType.INT32}
PEER_TYPES = {dtype: getattr(cudnn.data_type, ours.name) for dtype, ours in OUR_TYPES.items()}
INFERENCE = cudnn.norm_forward_phase.INFERENCE


@dataclass(frozen=True)
class Workload:
    arrays: Callable  # () -> the inputs, then the one output. An input on the CPU is passed by value.
    ours: Callable  # (graph, *input tensors) -> the output tensor
    peer: Callable
    pytorch: Callable  # (*input arrays) -> the output

    def describe(self, arrays, types):
        return [(list(x.shape), list(x.stride()), types[x.dtype], not x.is_cuda) for x in arrays]

    def define(self, g, spelling, described):
        """Declare the tensors and the operations, alike for both libraries, and return the tensors."""
        inputs = [
            g.tensor(dim=dim, stride=stride, data_type=data_type, is_pass_by_value=by_value)
            for dim, stride, data_type, by_value in described[:-1]
        ]
        dim, stride, data_type, _ = described[-1]
        output = spelling(g, *inputs).set_output(True).set_dim(dim).set_stride(stride).set_data_type(data_type)
        return [*inputs, output]


def our_graph():
    return fe.Graph(io_data_type=fe.DataType.BFLOAT16)


def peer_graph(handle):
    half, single = cudnn.data_type.BFLOAT16, cudnn.data_type.FLOAT
    return cudnn.pygraph(io_data_type=half, intermediate_data_type=single, compute_data_type=single, handle=handle)


def random(*shape):
    return torch.randn(shape, device="cuda", dtype=torch.bfloat16)


def image(*shape):
    return random(*shape).contiguous(memory_format=torch.channels_last)


def matmul(m, n):
    return Workload(
        lambda: [random(1, m, n), random(1, n, n).mT, random(1, m, n)],
        lambda g, a, b: g.matmul(a, b),
        lambda g, a, b: g.matmul(a, b),
        torch.matmul,
    )


def conv(batch, channels):
    geometry = {"padding": [1, 1], "stride": [1, 1], "dilation": [1, 1]}
    shape = (batch, channels, 56, 56)
    return Workload(
        lambda: [image(*shape), image(channels, channels, 3, 3), image(1, channels, 1, 1), image(*shape)],
        lambda g, x, w, b: g.relu(g.add(g.conv_fprop(x, w, **geometry), b)),
        lambda g, x, w, b: g.relu(g.add(g.conv_fprop(x, w, **geometry), b)),
        lambda x, w, b: F.relu(F.conv2d(x, w, b.view(-1), padding=1)),
    )


WORKLOADS = {
    "matmul": matmul(16, 1024),
    "gelu": Workload(
        lambda: [random(1, 16, 1024), random(1, 1024, 1024).mT, random(1, 1, 1024), random(1, 16, 1024)],
        lambda g, a, b, bias: g.gelu(g.add(g.matmul(a, b), bias)),
        lambda g, a, b, bias: g.gelu(g.add(g.matmul(a, b), bias)),
        lambda a, b, bias: F.gelu(a @ b + bias),
    ),
    "rmsnorm": Workload(
        lambda: [random(16, 4096, 1, 1), random(1, 4096, 1, 1), torch.full((1, 1, 1, 1), 1e-5), random(16, 4096, 1, 1)],
        lambda g, x, scale, epsilon: g.rmsnorm(x, scale, epsilon=epsilon)[0],
        lambda g, x, scale, epsilon: g.rmsnorm(input=x, scale=scale, epsilon=epsilon, norm_forward_phase=INFERENCE)[0],
        lambda x, scale, epsilon: F.rms_norm(x, (4096, 1, 1), scale[0], 1e-5),
    ),
    "conv": conv(1, 64),
}
GPU_BOUND = {"large matmul": matmul(8192, 8192), "large conv": conv(64, 256)}


def all_workloads():
    """The six small workloads."""
    import attention  # which builds on this module

    return WORKLOADS | attention.WORKLOADS
