"""Calls within a stream capture that the caller has begun."""

import gc
import weakref
from types import SimpleNamespace

import pytest
import torch
from graphs import CASES, every_case
from support.torch_arrays import assert_matches

import cudnn_fe as fe

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("how", ["execute", "launch", "call"])
@every_case
def test_in_a_pytorch_capture(case, how):
    plan, (arrays, _), graph = case.compile(), case.call(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        if how == "execute":
            plan.execute(*arrays)
        elif how == "launch":
            plan.bind(*arrays).launch()
        else:
            arrays[-1] = plan(*arrays[:-1])
    for _ in range(2):
        arrays[0].normal_()
        graph.replay()
        assert_matches(arrays[-1], case.expect(*[x.float() if torch.is_tensor(x) else x for x in arrays[:-1]]))


@every_case
def test_in_a_cupy_capture(case):
    import cupy

    arrays, expected = case.call()
    views = [cupy.from_dlpack(x) if torch.is_tensor(x) else x for x in arrays]
    torch.cuda.synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        case.plan.execute(*views)
        graph = stream.end_capture()
        stream.synchronize()
        assert arrays[-1].isnan().all()
        graph.launch(stream)
        stream.synchronize()
    assert_matches(arrays[-1], expected)


@pytest.mark.parametrize("name", ["gelu", "workspace", "fill"])
def test_a_build_during_a_capture_leaves_it_intact(name):
    case = CASES[name]
    (arrays, expected), g, graph = case.call(), case.graph(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        g.compile().execute(*arrays)
        gc.collect()
    graph.replay()
    assert_matches(arrays[-1], expected)


def test_autotuning_during_a_capture_leaves_it_intact():
    case, graph = CASES["workspace"], torch.cuda.CUDAGraph()
    (arrays, expected), g = case.call(), case.graph()
    with torch.cuda.graph(graph):
        g.compile(autotune=True, heuristics=[fe.HeurMode.FALLBACK], samples={g.tensors[0]: arrays[0]}).execute(*arrays)
    graph.replay()
    assert_matches(arrays[-1], expected)


def test_a_captured_graph_keeps_its_plan_and_workspace_and_then_lets_go():
    case = CASES["workspace"]
    plan, (arrays, expected), graph = case.compile(), case.call(), torch.cuda.CUDAGraph()
    assert plan.workspace_size > 0
    with torch.cuda.graph(graph):
        plan.execute(*arrays)
    alive = weakref.ref(plan)
    del plan
    gc.collect()
    case.plan.execute(*case.call()[0])
    graph.replay()
    assert_matches(arrays[-1], expected)
    assert alive() is not None

    del graph
    for _ in range(1000):  # the driver releases it on a thread of its own
        case.plan.execute(*arrays)
        torch.cuda.synchronize()
        if alive() is None:
            break
    assert alive() is None


@pytest.mark.parametrize(("name", "path"), [("conv", "replay"), ("gelu", "direct"), ("workspace", "direct")])
def test_dropping_a_plan_does_not_break_a_capture(name, path):
    """These free a CUDA graph, compiled kernels and a workspace."""
    case = CASES[name]
    gc.collect()
    plan, (arrays, expected), graph = case.compile(path), case.call(), torch.cuda.CUDAGraph()
    doomed = case.call()[0]
    torch.cuda.synchronize()
    plan.execute(*doomed, stream=torch.cuda.Stream(priority=-1))
    with torch.cuda.graph(graph):
        del plan
        gc.collect()
        case.plan.execute(*arrays)
    graph.replay()
    assert_matches(arrays[-1], expected)


@pytest.mark.parametrize("named", ["legacy", "other", "captured"])
def test_the_stream_of_an_array_interface_does_not_break_a_capture(named):
    case, graph, other = CASES["gelu"], torch.cuda.CUDAGraph(), torch.cuda.Stream()
    arrays, expected = case.call()
    interface = arrays[0].__cuda_array_interface__
    with torch.cuda.graph(graph):
        stream = {"legacy": 1, "other": other.cuda_stream, "captured": torch.cuda.current_stream().cuda_stream}[named]
        first = SimpleNamespace(__cuda_array_interface__=interface | {"stream": stream})
        assert fe.Graph().tensor_like(first).dim == arrays[0].shape
        case.plan.execute(first, *arrays[1:])
    graph.replay()
    assert_matches(arrays[-1], expected)
