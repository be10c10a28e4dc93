"""Runs what a module converts to without a GPU."""

import copy

import numpy as np
import torch
from interpreter import interpret, scheduled
from support import profile
from torch.utils import _pytree as pytree

import cudnn_fe as fe
import cudnn_fe.torch
from cudnn_fe._compile.arguments import call_order
from cudnn_fe._compile.placing import place
from cudnn_fe._graph.storage import Storage
from cudnn_fe.torch._converters.registry import TYPES


def to_numpy(x):
    return torch.atleast_1d(x.detach().double() if x.is_floating_point() else x).numpy()


def to_torch(array, dtype):
    return torch.from_numpy(np.array(array, np.float64 if dtype.is_floating_point else None)).to(dtype)


def tensors_in(tree):
    return [x for x in pytree.tree_leaves(tree) if isinstance(x, torch.Tensor)]


def by_reference(g, inputs, tensors):
    return fe.reference.evaluate(g, dict(zip(inputs, tensors, strict=True)))


def by_schedule(g, inputs, tensors):
    """Also gives the new value of each state."""
    held = {x: Storage(x).array for x in g.tensors if isinstance(Storage(x).array, torch.Tensor)}
    given = held | dict(zip(inputs, tensors, strict=True))
    return interpret(scheduled(g), {x: to_numpy(array) for x, array in given.items()})


class HostPlan:
    """Does what a plan's call does, on the host: it refuses another layout, writes the state, and allocates."""

    def __init__(self, converted, **options):
        self.graph = converted.graph
        self.graph.validate()
        self.inputs, self.outputs = call_order(place(self.graph), None, converted.outputs)

    def __call__(self, *tensors):
        if len(tensors) != len(self.inputs):
            raise fe.BindingError(f"the call takes {len(self.inputs)} arguments")
        for x, tensor in zip(self.inputs, tensors, strict=True):
            steps = [a == b for a, b, size in zip(x.stride, tensor.stride(), x.dim, strict=False) if size > 1]
            if tensor.shape != x.dim or not all(steps) or TYPES[tensor.dtype] is not x.dtype or tensor.data_ptr() % 16:
                raise fe.BindingError(f"{x!r} does not fit")
        values, dtypes = by_schedule(self.graph, self.inputs, tensors), {ours: x for x, ours in TYPES.items()}
        for x in values:
            if isinstance(array := Storage(x).array, torch.Tensor) and Storage(x).is_state:
                array.copy_(to_torch(values[x], array.dtype))
        outputs = [torch.empty_strided(x.dim, x.stride, dtype=dtypes[x.dtype]) for x in self.outputs]
        for x, output in zip(self.outputs, outputs, strict=True):
            output.copy_(to_torch(values[x], output.dtype))
        return outputs[0] if len(outputs) == 1 else tuple(outputs)


def widened(tree):
    return pytree.tree_map_only(torch.Tensor, lambda x: x.float() if x.is_floating_point() else x.clone(), tree)


def assert_as_accurate(actual, exact, own, tolerance=1e-5):
    """The mean error is at most twice that of PyTorch's `own` result, and the worst four times; or both are tiny."""
    assert actual.shape == own.shape and actual.dtype is own.dtype
    if not own.is_floating_point():
        torch.testing.assert_close(actual, own, rtol=0, atol=0)
        return
    actual, exact = actual.double(), exact.double()
    ours, theirs, sizes = (x.nan_to_num(0, 0, 0).abs() for x in (actual - exact, own - exact, exact))
    floor = max(tolerance, 2 * torch.finfo(own.dtype).eps) * sizes.max().item()
    torch.testing.assert_close(actual, exact, rtol=0, atol=max(4 * theirs.max().item(), floor), equal_nan=True)
    assert ours.square().mean().sqrt() <= max(2 * theirs.square().mean().sqrt(), floor / 4)


def expected_of(model, args, kwargs):
    """The model's tensors in FLOAT, and in its own types. The model and the arguments stay as they are."""
    with torch.no_grad():
        exact = copy.deepcopy(model).float()(*widened(args), **widened(kwargs))
        own = copy.deepcopy(model)(*copy.deepcopy(args), **copy.deepcopy(kwargs))
    return list(zip(tensors_in(exact), tensors_in(own), strict=True))


def assert_matches(compiled, model, args, kwargs=None, tolerance=1e-5):
    """Returns the tensors of the result."""
    expected, results = expected_of(model, args, kwargs or {}), tensors_in(compiled(*args, **kwargs or {}))
    for index, (actual, pair) in enumerate(zip(results, expected, strict=True)):
        try:
            assert_as_accurate(actual, *pair, tolerance)
        except AssertionError as error:
            raise AssertionError(f"result {index}: {error}") from None
    return results


def assert_converts(model, args, kwargs=None, runners=(by_reference, by_schedule), tolerance=1e-5):
    """Holds the graph to PyTorch, and returns it."""
    kwargs = dict(sorted((kwargs or {}).items()))
    g, inputs, outputs = cudnn_fe.torch.convert(model.eval(), args, kwargs, device=profile())
    expected = expected_of(model, args, kwargs)
    for run in runners:
        values = run(g, inputs, tensors_in((args, kwargs)))
        for output, (exact, own) in zip(outputs, expected, strict=True):
            assert output.shape == (tuple(own.shape) or (1,)) and output.dtype is TYPES[own.dtype]
            assert_as_accurate(to_torch(values[output], own.dtype).view(own.shape), exact, own, tolerance)
    return g
