"""The ways to run a network. Workers compile side by side, and the process that is timed loads what they made."""

import copy
import functools
import itertools
import time

import torch

import cudnn_fe.torch
from harness.captured import with_static_inputs
from harness.networks import STEPS, network

OURS, BACK_END, GRAPH, INDUCTOR = "ours", "ours, as a back end", "CUDA graph", "Inductor"
INPUTS = 64  # more than a plan remembers addresses of
shared_network = functools.cache(network)


def with_inductor(name, module):
    options = {"triton.cudagraphs": True, "coordinate_descent_tuning": name in STEPS}  # reduce-overhead, and more
    return torch.compile(module, options=options, dynamic=False)


@torch.no_grad()
def cold_compile(folder, job):
    """The seconds that it takes."""
    name, way = job
    module, arguments = network(name)
    start = time.perf_counter()
    compiled = cudnn_fe.torch.compile(module, arguments()) if way == OURS else with_inductor(name, module)
    if way == INDUCTOR:  # which compiles at its first call; one of ours would change the caches that are saved
        compiled(*arguments()).cpu()
    seconds = time.perf_counter() - start
    if way == OURS:
        compiled.save(folder / name)
    return seconds


@torch.no_grad()
def contender(folder, name, way):
    """A call on the next of the inputs, and its error over that of PyTorch's own HALF. Each has caches of its own."""
    module, arguments = shared_network(name)
    inputs = [arguments() for _ in range(INPUTS)]
    if way == OURS:
        function = cudnn_fe.torch.load(folder / name)
    elif way == GRAPH:
        function = with_static_inputs(with_own_buffers(module), inputs[0])
    elif way == INDUCTOR:
        function = with_inductor(name, with_own_buffers(module))
    else:
        function = torch.compile(with_own_buffers(module), backend="cudnn_fe", dynamic=False)
    functions, errors = (copy.deepcopy(module).float(), with_own_buffers(module), function), torch.zeros(2)
    for given in inputs[:3]:
        exact = functions[0](*(x.float() if x.is_floating_point() else x for x in given))
        errors += torch.stack([(f(*given) - exact).square().mean().cpu() for f in functions[1:]])
    cycle = itertools.cycle(inputs)
    return lambda: function(*next(cycle)), (errors[1] / errors[0]).sqrt().item()


def with_own_buffers(module):
    return copy.deepcopy(module, {id(weight): weight for weight in module.parameters()})
