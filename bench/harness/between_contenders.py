"""Every way to run one piece of the work between the cores, checked and captured."""

import functools
import math

import torch

from harness.between import WORK
from harness.captured import Captured
from harness.checks import assert_close

ROTATED_BYTES, MOST_SETS = 256 << 20, 32  # so large workloads do not fit the GPU's cache, and small ones do


class Case:
    """A workload's arrays, which all contenders share."""

    def __init__(self, name):
        self.work = WORK[name]
        self.arrays = self.work.arrays("cuda")
        self.result = self.work.pytorch(*self.arrays)
        self.bytes = self.work.bytes()
        self.sets = min(math.ceil(ROTATED_BYTES / self.bytes), MOST_SETS)

    def rotating(self, arrays):
        return [[x.clone() for x in arrays] for _ in range(self.sets)]

    @functools.cached_property
    def input_sets(self):
        return self.rotating(self.arrays)

    @functools.cached_property
    def plan(self):
        g, inputs, output = self.work.graph(self.arrays, self.result, device=0)
        return g.compile(inputs, [output])

    def compiled(self):
        return torch.compile(self.work.pytorch, dynamic=False, fullgraph=True)


case = functools.cache(Case)
WAYS = {"ours": lambda c: c.plan, "PyTorch": lambda c: c.work.pytorch, "torch.compile": Case.compiled}
# The driver's copy, and a vectorised kernel that moves as much. Which is faster depends on the size.
COPIES = {"copy": torch.clone, "copy by a kernel": torch.neg}


def first_compiled_call(name):
    c = Case(name)
    c.compiled()(*c.arrays)


@functools.cache
def contender(name, way):
    c = case(name)
    captured, expected = Captured(WAYS[way](c), c.input_sets), c.work.expected(c.arrays)
    for output in captured.results():
        assert (output.shape, output.dtype) == (c.result.shape, c.result.dtype)
        assert_close(output, expected, tolerance=0.005)
    return captured


@functools.cache
def copier(name, way):
    """Reads half of the workload's bytes, and writes as many."""
    c = case(name)
    return Captured(COPIES[way], c.rotating([torch.randn(c.bytes // 8, device="cuda")]))
