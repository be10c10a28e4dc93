"""Lets one test body run against us and against the peer."""

import functools

import torch
from support import profile
from support.torch_arrays import assert_matches, poisoned, random

import cudnn_fe.compat as ours

LIBRARIES = ["ours", "peer"]


def library(name):
    if name == "ours":
        return ours
    import cudnn

    assert cudnn is not ours
    return cudnn


@functools.cache
def handle_of(cudnn):
    return cudnn.create_handle()


def new_graph(cudnn, on_gpu=False, io="HALF", compute="FLOAT", **options):
    """Without a GPU the peer's newest `pygraph` cannot list plans, but the compiled class behind it can."""
    types = cudnn.data_type
    options |= {"io_data_type": getattr(types, io), "intermediate_data_type": types.FLOAT}
    options["compute_data_type"] = getattr(types, compute)
    if on_gpu:
        return cudnn.pygraph(handle=handle_of(cudnn), **options)
    kind = getattr(cudnn._compiled_module, "backend_graph", cudnn.pygraph)
    properties = cudnn.create_device_properties(profile().to_json())
    return kind(device_property=properties, sm_version=90, **options)


def modes(cudnn):
    return [cudnn.heur_mode.A, cudnn.heur_mode.FALLBACK]


def product(cudnn, on_gpu=False, m=16, build=True, **options):
    """relu(A @ B + bias), with the uids 1 to 4."""
    g = new_graph(cudnn, on_gpu, **options)
    a = g.tensor(dim=[1, m, 64], stride=[m * 64, 64, 1], name="a", uid=1)
    b = g.tensor(dim=[1, 64, 32], stride=[2048, 1, 64], name="b", uid=2)
    bias = g.tensor(dim=[1, 1, 32], stride=[32, 32, 1], name="bias", uid=3)
    y = g.relu(g.bias(g.matmul(a, b), bias)).set_output(True).set_uid(4).set_name("y")
    if build:
        g.build(modes(cudnn))
    return g, (a, b, bias, y)


def product_arrays(m=16):
    return [random(1, m, 64), random(1, 32, 64).mT, random(1, 1, 32), poisoned(1, m, 32)]


def assert_product(a, b, bias, y):
    assert_matches(y, (a.float() @ b.float() + bias).relu())


def workspace_for(g):
    return torch.empty(max(g.get_workspace_size(), 1), dtype=torch.uint8, device="cuda")
