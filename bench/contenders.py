"""Every way to run one workload. Each is a function that makes a given number of calls."""

import functools
import itertools

import cudnn
import cupy
import ml_dtypes
import torch
from bare import Bare
from workloads import GPU_BOUND, OUR_TYPES, PEER_TYPES, all_workloads, our_graph, peer_graph

import cudnn_fe as fe

ROTATION = 300  # more buffers than any cache of ours or the peer's holds


@functools.cache
def peer_handle():
    return cudnn.create_handle()


def as_cupy(tensor):
    if not tensor.is_cuda:
        return tensor.numpy()
    dtype = cupy.dtype(ml_dtypes.bfloat16 if tensor.dtype is torch.bfloat16 else str(tensor.dtype)[6:])
    memory = cupy.cuda.UnownedMemory(tensor.data_ptr(), tensor.untyped_storage().nbytes(), tensor)
    strides = [step * dtype.itemsize for step in tensor.stride()]
    return cupy.ndarray(tensor.shape, dtype, cupy.cuda.MemoryPointer(memory, 0), strides)


def as_addresses(arrays):
    return tuple(x.data_ptr() if x.is_cuda else x.item() for x in arrays)


def repeat(function, *calls):
    """Calls the function on each argument list in turn."""
    turns = itertools.cycle(calls)

    def run(count):
        for arguments in itertools.islice(turns, count):
            function(*arguments)

    return run


class Contenders:
    def __init__(self, workload):
        self.workload, self.arrays = workload, workload.arrays()
        g = our_graph()
        tensors = workload.define(g, workload.ours, workload.describe(self.arrays, OUR_TYPES))
        self.plan = g.compile(inputs=tensors[:-1], outputs=tensors[-1:])
        self.by_slot = [self.arrays[tensors.index(tensor)] for tensor in self.plan._job.arguments]

        self.peer = peer_graph(peer_handle())
        tensors = workload.define(self.peer, workload.peer, workload.describe(self.arrays, PEER_TYPES))
        self.uids = [tensor.set_uid(uid).get_uid() for uid, tensor in enumerate(tensors, 1)]
        self.peer.build([cudnn.heur_mode.A, cudnn.heur_mode.FALLBACK])
        self.workspace = torch.empty(max(self.peer.get_workspace_size(), 1), dtype=torch.uint8, device="cuda")

    @functools.cached_property
    def rotating(self):
        first, *middle, last = self.arrays
        return [[first.clone(), *middle, torch.empty_like(last)] for _ in range(ROTATION)]

    @functools.cached_property
    def bare(self):
        return Bare(self.plan, self.by_slot)

    def peer_calls(self, *calls):
        execute, workspace, handle, uids = self.peer.execute, self.workspace, peer_handle(), self.uids
        turns = itertools.cycle(calls)

        def run(count):
            for buffers in itertools.islice(turns, count):
                execute(buffers, workspace, handle=handle, tensor_uids=uids)

        return run

    def get(self, name):
        return WAYS[name](self)

    def check(self, name):
        """A contender that is timed must compute what PyTorch does."""
        if name in ("PyTorch", "call", "jit"):
            return
        is_rotating = "rotating" in name
        output = self.rotating[0][-1] if is_rotating else self.arrays[-1]
        output.fill_(float("nan"))
        self.get(name)(1)
        expected = self.workload.pytorch(*self.arrays[:-1]).float()
        torch.testing.assert_close(output.float(), expected, rtol=0, atol=0.02 * expected.abs().max().item())


WAYS = {
    "PyTorch": lambda c: repeat(c.workload.pytorch, c.arrays[:-1]),
    "peer": lambda c: c.peer_calls(c.arrays),
    "peer, rotating": lambda c: c.peer_calls(*c.rotating),
    "cudnnBackendExecute": lambda c: c.bare.execute,
    "cuGraphLaunch": lambda c: c.bare.launch,
    "launch": lambda c: repeat(c.plan.bind(*c.arrays).launch, ()),
    "execute": lambda c: repeat(c.plan.execute, tuple(c.arrays)),
    "execute, rotating": lambda c: repeat(c.plan.execute, *map(tuple, c.rotating)),
    "execute, CuPy": lambda c: repeat(c.plan.execute, tuple(map(as_cupy, c.arrays))),
    "execute, addresses": lambda c: repeat(c.plan.execute, as_addresses(c.arrays)),
    "execute, rotating addresses": lambda c: repeat(c.plan.execute, *map(as_addresses, c.rotating)),
    "call": lambda c: repeat(c.plan, tuple(c.arrays[:-1])),
    "jit": lambda c: repeat(fe.jit(c.workload.ours), tuple(c.arrays[:-1])),
}


@functools.cache
def contenders(name):
    return Contenders((all_workloads() | GPU_BOUND)[name])
