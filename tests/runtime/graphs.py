"""Small plans, with PyTorch arrays and PyTorch's answer, for the tests of launching."""

import functools

import pytest
import torch
import torch.nn.functional as F
from support.torch_arrays import image, random

import cudnn_fe as fe


class Case:
    def __init__(self, inputs, define, expect):
        self.inputs, self.define, self.expect = inputs, define, expect

    def paths(self, wanted):
        """The kernel that transposes images has padding in its parameters, which may fail the proof."""
        return {wanted, "recapture"} if wanted == "replay" and self is CASES["workspace"] else {wanted}

    def graph(self):
        g = fe.Graph(io_data_type=fe.DataType.HALF)
        self.define(g, *[g.tensor_like(array) for array in self.inputs()]).set_output(True)
        return g

    def compile(self, path="replay"):
        """A plan that shares its build with no other."""
        fe.cache.clear()
        plan = self.graph().compile(replay=path != "direct")
        fe.cache.clear()
        if path == "recapture":
            plan._contents.compiled.recipe_for_calls.limit_path(path)
        return plan

    @functools.cached_property
    def plan(self):
        return self.compile()

    def call(self):
        """Fresh inputs and a poisoned output, and what that output should become."""
        inputs = self.inputs()
        expected = self.expect(*[x.float() if torch.is_tensor(x) else x for x in inputs])
        output = torch.empty_strided(expected.shape, self.plan.outputs[0].stride, dtype=self.dtype, device="cuda")
        return [*inputs, output.fill_(float("nan"))], expected

    @property
    def dtype(self):
        return torch.float32 if self.plan.outputs[0].data_type is fe.DataType.FLOAT else torch.float16


CASES = {
    "matmul": Case(lambda: [random(1, 16, 256), random(1, 128, 256).mT], lambda g, a, b: g.matmul(a, b), torch.matmul),
    "gelu": Case(
        lambda: [random(1, 16, 256), random(1, 128, 256).mT, random(1, 1, 128)],
        lambda g, a, b, bias: g.gelu(g.add(g.matmul(a, b), bias)),
        lambda a, b, bias: F.gelu(a @ b + bias),
    ),
    "rmsnorm": Case(
        lambda: [random(16, 512), random(1, 512), 0.1 + torch.rand(()).item()],
        lambda g, x, scale, epsilon: g.rmsnorm(x, scale, epsilon=epsilon)[0],
        lambda x, scale, epsilon: F.rms_norm(x, (512,), scale[0], epsilon),
    ),
    "conv": Case(
        lambda: [image(1, 64, 14, 14), image(64, 64, 3, 3), image(1, 64, 1, 1)],
        lambda g, x, w, b: g.relu(g.add(g.conv_fprop(x, w, padding=[1, 1]), b)),
        lambda x, w, b: F.relu(F.conv2d(x, w, b.view(-1), padding=1)),
    ),
    "workspace": Case(  # cuDNN transposes row-major images in the workspace
        lambda: [random(8, 64, 28, 28), random(64, 64, 3, 3)],
        lambda g, x, w: g.conv_fprop(x, w).set_stride([64 * 26 * 26, 26 * 26, 26, 1]),
        F.conv2d,
    ),
    "fill": Case(  # cuDNN clears the output, and then adds to it
        lambda: [image(4, 16, 8, 8)],
        lambda g, x: g.reduction(x, mode=fe.ReductionMode.ADD).set_dim([1, 16, 1, 1]).set_data_type(fe.DataType.FLOAT),
        lambda x: x.sum((0, 2, 3), keepdim=True),
    ),
    "add": Case(lambda: [image(2, 16, 8, 8), image(2, 16, 8, 8)], lambda g, x, y: g.sub(x, y), torch.sub),
}
every_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)
every_path = pytest.mark.parametrize("path", ["replay", "recapture", "direct"])
