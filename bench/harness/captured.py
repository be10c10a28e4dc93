"""A function's calls as one CUDA graph, which leaves only the GPU's time. Every contender is captured in this way."""

import collections
import ctypes
import functools
from ctypes import byref, c_int, c_size_t, c_void_p

import torch

LAPS = 8  # through the sets of inputs, in one graph
KERNEL, COPY, FILL, CHILD_GRAPH = 0, 1, 2, 4  # of CUgraphNodeType


@functools.cache
def side_stream():
    return torch.cuda.Stream()


def capture(graph, function, input_sets, laps):
    """Returns the last lap's outputs. Each is kept for a lap, so outputs rotate through memory as inputs do."""
    outputs = collections.deque(maxlen=len(input_sets))
    torch.cuda.synchronize()
    with torch.cuda.stream(side_stream()):
        function(*input_sets[0])  # whatever a first call builds or tunes
        torch.cuda.synchronize()
        graph.capture_begin()
        try:
            for inputs in input_sets * laps:
                outputs.append(function(*inputs))
        finally:
            graph.capture_end()
    return list(outputs)


class Captured:
    def __init__(self, function, input_sets):
        self.graph, self.calls = torch.cuda.CUDAGraph(), LAPS * len(input_sets)
        self.outputs = capture(self.graph, function, input_sets, LAPS)
        self.kept = function, input_sets

    def replay(self, times):
        for _ in range(times):
            self.graph.replay()
        torch.cuda.synchronize()

    def results(self):
        """The outputs of one replay, into poisoned memory."""
        for output in self.outputs:
            output.fill_(torch.nan if output.is_floating_point() else -1)
        self.replay(1)
        return self.outputs


def each_waited_for(call):
    """From a count to so many calls, each followed by a wait for the GPU."""
    wait = torch.cuda.current_stream().synchronize

    def run(count):
        for _ in range(count):
            call()
            wait()

    return run


def with_static_inputs(function, examples):
    """As a PyTorch program uses a CUDA graph: each call copies its inputs to the places that were captured."""
    graph, static = torch.cuda.CUDAGraph(), [x.clone() for x in examples]
    (result,) = capture(graph, function, [static], laps=1)

    def replay(*inputs):
        for place, x in zip(static, inputs, strict=False):
            place.copy_(x)
        graph.replay()
        return result

    replay.kept = function
    return replay


def count_kernels(function, inputs):
    """How many kernels a call launches. A copy or a fill counts as one."""
    graph = torch.cuda.CUDAGraph(keep_graph=True)
    capture(graph, function, [inputs], laps=1)
    return count_nodes(ctypes.CDLL("libcuda.so.1"), c_void_p(graph.raw_cuda_graph()))


def count_nodes(cuda, graph):
    size, kind, count = c_size_t(), c_int(), 0
    assert cuda.cuGraphGetNodes(graph, None, byref(size)) == 0
    nodes = (c_void_p * size.value)()
    assert cuda.cuGraphGetNodes(graph, nodes, byref(size)) == 0
    for node in map(c_void_p, nodes):
        assert cuda.cuGraphNodeGetType(node, byref(kind)) == 0
        if kind.value == CHILD_GRAPH:
            child = c_void_p()
            assert cuda.cuGraphChildGraphNodeGetGraph(node, byref(child)) == 0
            count += count_nodes(cuda, child)
        count += kind.value in (KERNEL, COPY, FILL)
    return count
