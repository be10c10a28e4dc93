"""A workload is one graph, spelled for cudnn_fe, for the peer and for PyTorch. All data is BFLOAT16."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import cudnn
import torch

import cudnn_fe as fe

OUR_TYPES = {torch.bfloat16: fe.DataType.BFLOAT16, torch.float32: fe.DataType.FLOAT, torch.int32: fe.DataType.INT32}
PEER_TYPES = {dtype: getattr(cudnn.data_type, ours.name) for dtype, ours in OUR_TYPES.items()}


@dataclass(frozen=True)
class Workload:
    arrays: Callable  # () -> the inputs, then the one output. An input on the CPU is passed by value.
    ours: Callable  # (graph, *input tensors) -> the output tensor
    peer: Callable
    pytorch: Callable  # (*input arrays) -> the output
    with_operators: Callable | None = None  # as `ours`, for a graph that has something to spell with them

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

    def graph(self, arrays):
        """Our graph for these arrays, and its tensors."""
        g = our_graph()
        return g, self.define(g, self.ours, self.describe(arrays, OUR_TYPES))

    def built_by_peer(self, arrays):
        """The peer's graph for these arrays, and its tensors' uids."""
        g = peer_graph()
        tensors = self.define(g, self.peer, self.describe(arrays, PEER_TYPES))
        uids = [tensor.set_uid(uid).get_uid() for uid, tensor in enumerate(tensors, 1)]
        g.build([cudnn.heur_mode.A, cudnn.heur_mode.FALLBACK])
        return g, uids


def our_graph():
    return fe.Graph(io_data_type=fe.DataType.BFLOAT16)


@functools.cache
def peer_handle():
    return cudnn.create_handle()


def peer_graph():
    half, single, handle = cudnn.data_type.BFLOAT16, cudnn.data_type.FLOAT, peer_handle()
    return cudnn.pygraph(io_data_type=half, intermediate_data_type=single, compute_data_type=single, handle=handle)


def random(*shape):
    return torch.randn(shape, device="cuda", dtype=torch.bfloat16)


def image(*shape):
    return random(*shape).contiguous(memory_format=torch.channels_last)
