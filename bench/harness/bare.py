"""The floors: cudnnBackendExecute on a ready variant pack, and cuGraphLaunch of its capture, in a C loop."""

import ctypes
import functools
import subprocess
import tempfile
from ctypes import byref, c_int64, c_void_p
from pathlib import Path

import torch

from cudnn_fe._runtime.steps import ARGUMENT

VARIANT_PACK, UNIQUE_IDS, DATA_POINTERS, WORKSPACE, INT64, VOID_PTR, RELAXED = 16, 1000, 1001, 1003, 3, 6, 2


@functools.cache
def libraries():
    with tempfile.TemporaryDirectory() as folder:
        source = Path(__file__).with_suffix(".c")
        subprocess.run(["cc", "-O2", "-shared", "-fPIC", source, "-o", f"{folder}/bare.so"], check=True)
        return ctypes.PyDLL(f"{folder}/bare.so"), ctypes.CDLL("libcudnn.so.9"), ctypes.CDLL("libcuda.so.1")


def check(status):
    assert status == 0, f"status {status}"


def backend_call(plan, addresses):
    """cuDNN's own descriptor for a plan of one fusion, and an address for each uid, given one for each tensor.

    The public API has neither, so this is the one place where the floors look inside a plan.
    """
    contents = plan._contents
    (step,) = contents.compiled.step_graph.steps
    by_uid = {}
    for uid, kind, datum, offset in step.sources:
        if kind == ARGUMENT:
            by_uid[uid] = addresses[contents.placed.arguments[datum]] + offset
        else:
            by_uid[uid] = ctypes.cast(datum, c_void_p).value
    return step.code.address, by_uid


class Bare:
    def __init__(self, plan, arrays):
        """`arrays` has one for each of the plan's inputs and outputs."""
        self.loop, self.cudnn, self.cuda = libraries()
        descriptor, addresses = backend_call(plan, {tensor: array.data_ptr() for tensor, array in arrays.items()})
        self.kept = [plan, arrays, torch.empty(plan.workspace_size + 1, dtype=torch.uint8, device="cuda")]
        self.plan, self.handle, self.pack = c_void_p(descriptor), c_void_p(), c_void_p()
        check(self.cudnn.cudnnCreate(byref(self.handle)))
        check(self.cudnn.cudnnBackendCreateDescriptor(VARIANT_PACK, byref(self.pack)))
        self.set(UNIQUE_IDS, INT64, list(addresses))
        self.set(DATA_POINTERS, VOID_PTR, list(addresses.values()))
        self.set(WORKSPACE, VOID_PTR, [self.kept[-1].data_ptr()])
        check(self.cudnn.cudnnBackendFinalize(self.pack))

        side, graph, self.graph = torch.cuda.Stream(), c_void_p(), c_void_p()
        check(self.cudnn.cudnnSetStream(self.handle, c_void_p(side.cuda_stream)))
        check(self.cuda.cuStreamBeginCapture_v2(c_void_p(side.cuda_stream), RELAXED))
        self.execute(1)
        check(self.cuda.cuStreamEndCapture(c_void_p(side.cuda_stream), byref(graph)))
        check(self.cuda.cuGraphInstantiateWithFlags(byref(self.graph), graph, c_int64(0)))
        self.stream = c_void_p(torch.cuda.current_stream().cuda_stream)
        check(self.cudnn.cudnnSetStream(self.handle, self.stream))

    def set(self, attribute, kind, values):
        data = (c_int64 * len(values))(*values)
        check(self.cudnn.cudnnBackendSetAttribute(self.pack, attribute, kind, c_int64(len(values)), data))

    def execute(self, count):
        check(self.loop.repeat(self.cudnn.cudnnBackendExecute, self.handle, self.plan, self.pack, count))

    def launch(self, count):
        check(self.loop.repeat(self.cuda.cuGraphLaunch, self.graph, self.stream, None, count))
