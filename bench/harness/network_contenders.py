"""The ways to run a network."""

import copy
import fcntl
import itertools
import os
import time
from collections.abc import Callable
from typing import NamedTuple

import torch
import torch._inductor.config

import cudnn_fe.torch
from harness.captured import with_static_inputs
from harness.networks import STEPS, Network, network

OURS, BACK_END, GRAPH, INDUCTOR = "ours", "ours, as a back end", "CUDA graph", "Inductor"
INPUTS = 64  # more than a plan remembers addresses of
MOST_ERROR = 4  # times that of PyTorch's own HALF, beyond which a result is wrong and is not timed


class Contender(NamedTuple):
    function: Callable
    call: Callable  # on the next of the inputs
    seconds: float  # that it took to compile
    error: float  # over that of PyTorch's own HALF


class Contest:
    """One network, in a process of its own. Each contender has its own copy of the network's caches."""

    @torch.no_grad()
    def __init__(self, name, ways, folder):
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = os.environ["TRITON_CACHE_DIR"] = str(folder)  # so compiles are cold
        torch._inductor.config.compile_threads = 1  # the other networks fill the cores
        self.name, (self.module, arguments) = name, network(name)
        self.inputs = [arguments() for _ in range(INPUTS)]
        self.exact, self.own_error = self._expected()
        self.contenders = {}
        # Inductor frees cuBLAS's workspaces as it records, which a CUDA graph from before would go on using.
        for way in sorted(ways, key=lambda way: way == GRAPH):
            try:
                _load_compiler(way)
                self.contenders[way] = self._contender(way)
            except Exception as error:  # its tests fail alone
                self.contenders[way] = error
        del self.exact
        torch.cuda.empty_cache()

    def __getitem__(self, way):
        if isinstance(contender := self.contenders[way], Exception):
            raise contender
        assert contender.error < MOST_ERROR
        return contender

    def _expected(self):
        with open(__file__) as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # the GPU has no room for all the networks in FLOAT
            wide = copy.deepcopy(self.module).float()
            exact = [wide(*(x.float() if x.is_floating_point() else x for x in given)) for given in self.inputs[:2]]
            del wide
            torch.cuda.empty_cache()
        return exact, _error(_with_own_buffers(self.module), self.inputs, exact)

    def _contender(self, way):
        module, start = _with_own_buffers(self.module), time.perf_counter()
        function = _compiled(way, Network(module, lambda: self.inputs[0]), self.name in STEPS)
        error = _error(function, self.inputs, self.exact) / self.own_error  # a first call may compile
        seconds, cycle = time.perf_counter() - start, itertools.cycle(self.inputs)
        torch.cuda.empty_cache()
        return Contender(function, lambda: function(*next(cycle)), seconds, error)


def _compiled(way, net, is_tuned=False):
    if way == OURS:
        return cudnn_fe.torch.compile(net.module, net.arguments())
    if way == GRAPH:
        return with_static_inputs(net.module, net.arguments())
    if way == BACK_END:
        return torch.compile(net.module, backend="cudnn_fe", dynamic=False)
    options = {"triton.cudagraphs": True, "coordinate_descent_tuning": is_tuned}  # reduce-overhead, and more
    return torch.compile(net.module, options=options, dynamic=False)


def _load_compiler(way):
    """That takes seconds, which are no part of a network's compile."""
    x = torch.ones(8, device="cuda")
    _compiled(way, Network(torch.nn.Hardswish().eval(), lambda: (x,)))(x)


def _error(function, inputs, exact):
    return sum((function(*given) - y).square().mean().item() for given, y in zip(inputs, exact, strict=False)) ** 0.5


def _with_own_buffers(module):
    return copy.deepcopy(module, {id(weight): weight for weight in module.parameters()})


def contests(items, folder):
    """For the networks and ways that these tests need."""
    wanted = {}
    for item in items:
        wanted.setdefault(item.callspec.params["name"], {})[item.callspec.params.get("way", OURS)] = None
    return {name: Contest(name, ways, folder) for name, ways in wanted.items()}
