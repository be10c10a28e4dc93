"""Runs what a module converts to without a GPU."""

import copy

import numpy as np
import torch
from interpreter import interpret, scheduled
from support import profile
from torch.utils import _pytree as pytree

import cudnn_fe as fe
import cudnn_fe.torch
from cudnn_fe._graph.storage import Storage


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


def widened(tree):
    return pytree.tree_map_only(torch.Tensor, lambda x: x.float() if x.is_floating_point() else x.clone(), tree)


def assert_converts(model, args, kwargs=None, runners=(by_reference, by_schedule), tolerance=None):
    """Holds the graph to the model in FLOAT, and returns it. The tolerance is relative to a result's largest value."""
    kwargs = dict(sorted((kwargs or {}).items()))
    g, inputs, outputs = cudnn_fe.torch.convert(model.eval(), args, kwargs, device=profile())
    is_narrow = any(x.element_size() == 2 for x in tensors_in((args, kwargs, list(model.parameters()))))
    with torch.no_grad():
        expected = tensors_in(copy.deepcopy(model).float()(*widened(args), **widened(kwargs)))
    for run in runners:
        values = run(g, inputs, tensors_in((args, kwargs)))
        for output, wanted in zip(outputs, expected, strict=True):
            actual, wanted = to_torch(values[output], wanted.dtype), torch.atleast_1d(wanted)
            largest = wanted.double().nan_to_num(0, 0, 0).abs().max().item() if wanted.is_floating_point() else 0
            limit = (tolerance or (5e-3 if is_narrow else 1e-5)) * largest
            torch.testing.assert_close(actual, wanted, rtol=0, atol=limit, equal_nan=True)
    return g
