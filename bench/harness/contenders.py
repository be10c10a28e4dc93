"""Every way to run one workload. Each is a function that makes a given number of calls."""

import functools
import itertools

import cupy
import ml_dtypes
import torch

import cudnn_fe as fe
from cudnn_fe._runtime.libraries import allocator
from harness.bare import Bare
from harness.checks import assert_close
from harness.spelling import peer_handle
from harness.workloads import LARGE, SMALL

ROTATION = 300  # more buffers than any cache of ours or the peer's holds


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
        g, tensors = workload.graph(self.arrays)
        self.plan = g.compile(inputs=tensors[:-1], outputs=tensors[-1:])
        self.peer, self.uids = workload.built_by_peer(self.arrays)
        self.workspace = torch.empty(max(self.peer.get_workspace_size(), 1), dtype=torch.uint8, device="cuda")

    @functools.cached_property
    def rotating(self):
        first, *middle, last = self.arrays
        return [[first.clone(), *middle, torch.empty_like(last)] for _ in range(ROTATION)]

    @functools.cached_property
    def bare(self):
        g, tensors = self.workload.graph(self.arrays)
        plan = g.compile(inputs=tensors[:-1], outputs=tensors[-1:], single_fusion=True)
        return Bare(plan, dict(zip(tensors, self.arrays, strict=True)))

    def peer_calls(self, *calls):
        execute, workspace, handle, uids = self.peer.execute, self.workspace, peer_handle(), self.uids
        turns = itertools.cycle(calls)

        def run(count):
            for buffers in itertools.islice(turns, count):
                execute(buffers, workspace, handle=handle, tensor_uids=uids)

        return run

    def allocations(self):
        """Of the output, by the very function that a plan calls, which is PyTorch's quickest."""
        output = self.arrays[-1]
        layout = tuple(output.shape), output.stride(), str(output.dtype).removeprefix("torch."), output.nbytes
        return repeat(allocator("torch", output.device.index, *layout), ())

    def get(self, name):
        return WAYS[name](self)

    def check(self, name):
        """A contender that is timed must compute what PyTorch does."""
        if name in ("PyTorch", "allocation", "jit"):
            return
        if name == "call":
            assert_close(self.plan(*self.arrays[:-1]), self.workload.pytorch(*self.arrays[:-1]))
            return
        is_rotating = "rotating" in name
        output = self.rotating[0][-1] if is_rotating else self.arrays[-1]
        output.fill_(float("nan"))
        self.get(name)(1)
        assert_close(output, self.workload.pytorch(*self.arrays[:-1]))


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
    "allocation": Contenders.allocations,
    "call": lambda c: repeat(c.plan, tuple(c.arrays[:-1])),
    "jit": lambda c: repeat(fe.jit(c.workload.ours), tuple(c.arrays[:-1])),
}


@functools.cache
def contenders(name):
    return Contenders((SMALL | LARGE)[name])
