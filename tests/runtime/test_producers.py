"""Arrays that offer only DLPack are ordered behind their producers, and streams of green contexts are told apart."""

import ctypes
import time

import pytest
import torch
from graphs import CASES
from support.torch_arrays import assert_matches, keep_busy, random

import cudnn_fe as fe

pytestmark = pytest.mark.gpu
CASE = CASES["gelu"]


class Produced:
    """Its producer works on `stream`."""

    def __init__(self, array, stream):
        self.array, self.stream, self.__dlpack_device__ = array, stream, array.__dlpack_device__

    def __dlpack__(self, stream):
        with torch.cuda.stream(self.stream):
            return self.array.__dlpack__(stream=stream)


@pytest.mark.parametrize("producer", ["legacy", "other", "captured"])
def test_a_producer_does_not_break_a_capture(producer):
    (arrays, expected), graph, other = CASE.call(), torch.cuda.CUDAGraph(), torch.cuda.Stream()
    streams = {"legacy": torch.cuda.default_stream(), "other": other}
    with torch.cuda.graph(graph):
        first = Produced(arrays[0], streams.get(producer) or torch.cuda.current_stream())
        assert fe.Graph().tensor_like(first).dim == arrays[0].shape
        for _ in range(2):
            CASE.plan.execute(first, *arrays[1:])
    graph.replay()
    assert_matches(arrays[-1], expected)


def test_a_producer_on_a_branch_of_the_capture_is_waited_for():
    (arrays, expected), graph, branch = CASE.call(), torch.cuda.CUDAGraph(), torch.cuda.Stream()
    x = torch.zeros_like(arrays[0])
    with torch.cuda.graph(graph):  # it would fail at its end if the branch were not joined
        branch.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(branch):
            x.copy_(arrays[0])
        CASE.plan.execute(Produced(x, branch), *arrays[1:])
    graph.replay()
    assert_matches(arrays[-1], expected)


def test_a_frozen_constant_is_folded_once_it_is_written():
    x, late, side = random(16, 64), random(16, 64), torch.cuda.Stream()

    def compiled(constant):
        g = fe.Graph(io_data_type="float16")
        return g.compile(outputs=[g.tensor_like(x) + g.tanh(g.constant(Produced(constant, side), frozen=True))])

    compiled(late)  # so that the next build is over long before the producer is
    constant = torch.zeros_like(late)
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        keep_busy(300)
        constant.copy_(late)
    assert_matches(compiled(constant)(x), x.float() + late.float().tanh())


@pytest.fixture
def green_stream():
    """Of a context with 16 multiprocessors."""
    driver, (context, description, stream) = ctypes.CDLL("libcuda.so.1"), (ctypes.c_void_p() for _ in range(3))
    if not hasattr(driver, "cuGreenCtxStreamCreate"):
        pytest.skip("the driver has no streams of green contexts")
    whole, share = (ctypes.create_string_buffer(4096) for _ in range(2))
    torch.cuda.synchronize()
    assert not driver.cuDeviceGetDevResource(0, whole, 1)
    assert not driver.cuDevSmResourceSplitByCount(share, ctypes.byref(ctypes.c_uint(1)), whole, None, 0, 16)
    assert not driver.cuDevResourceGenerateDesc(ctypes.byref(description), share, 1)
    assert not driver.cuGreenCtxCreate(ctypes.byref(context), description, 0, 1)
    assert not driver.cuGreenCtxStreamCreate(ctypes.byref(stream), context, 1, 0)
    return stream.value


def test_a_call_on_a_green_stream_keeps_to_its_share_of_the_gpu(green_stream):
    g, (a, b, c) = fe.Graph(io_data_type="float16"), (random(1, 4096, 4096) for _ in range(3))
    plan = g.compile(outputs=[g.relu(g.tensor_like(a) @ g.tensor_like(b))])
    expected = (a.float() @ b.float()).relu()

    def seconds(handle):
        c.fill_(torch.nan)
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(40):  # longer than a time slice, so that other processes on the GPU slow both streams alike
            plan.execute(a, b, c, stream=handle)
        torch.cuda.ExternalStream(handle).synchronize()
        taken = time.perf_counter() - start
        assert_matches(c, expected)
        return taken

    whole_stream = torch.cuda.Stream().cuda_stream
    on_share, on_whole = zip(*[(seconds(green_stream), seconds(whole_stream)) for _ in range(5)], strict=True)
    assert min(on_share) > 2 * min(on_whole)
