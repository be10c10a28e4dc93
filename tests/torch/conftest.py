import functools
from typing import NamedTuple

import pytest
import torch
from on_host import HostPlan
from support import profile
from torch.utils import _pytree as pytree

import cudnn_fe.torch
from cudnn_fe.torch._backend import backend
from cudnn_fe.torch._conversion import Converted


class Machine(NamedTuple):
    """Where a test's tensors lie, and the options that compile for it."""

    device: str
    options: dict
    plans: list
    backend: object

    def __call__(self, tree):
        return pytree.tree_map_only((torch.Tensor, torch.nn.Module), lambda x: x.to(self.device), tree)

    def compile(self, *arguments):
        return cudnn_fe.torch.compile(*arguments, **self.options)

    def with_dynamo(self, model, **options):
        return torch.compile(model, backend=self.backend, **options)


@pytest.fixture(params=[pytest.param("cpu", marks=pytest.mark.cudnn), pytest.param("cuda", marks=pytest.mark.gpu)])
def machine(request, monkeypatch):
    """Runs a test twice: with the schedule interpreted on the host, and on the GPU. `plans` lists those made."""
    plans, make = [], HostPlan if request.param == "cpu" else Converted.compile
    monkeypatch.setattr(
        Converted, "compile", lambda *args, **options: plans.append(make(*args, **options)) or plans[-1]
    )
    options = {"device": profile()} if request.param == "cpu" else {}
    torch.manual_seed(0)
    torch.compiler.reset()
    with torch.no_grad():
        yield Machine(request.param, options, plans, functools.partial(backend, options=options))
