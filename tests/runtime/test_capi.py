"""A Cython module, built against the installed package, launches without the GIL."""

import importlib.util
import subprocess
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from graphs import CASES, assert_matches, torch

import cudnn_fe as fe


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder, source = tmp_path_factory.mktemp("server"), Path(__file__).with_name("server.pyx")
    subprocess.run([sys.executable, "-m", "cython", "-3", source, "-o", "server.c"], cwd=folder, check=True)
    compiler = ["cc", "-shared", "-fPIC", "-I", sysconfig.get_path("include")]
    subprocess.run([*compiler, "server.c", "-o", "server.so"], cwd=folder, check=True)
    spec = importlib.util.spec_from_file_location("server", folder / "server.so")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


def test_misuse(server):
    with pytest.raises(TypeError, match="takes what Plan.bind returned, not NoneType"):
        server.prepared(None)
    with pytest.raises(fe.InvalidGraphError, match="comes from Plan.bind"):
        server.prepared(fe.BoundCall())
    for wrong in (None, fe.BoundCall(), sys.modules["cudnn_fe.capi"]._Prepared()):
        with pytest.raises(TypeError, match="takes what prepare returned"):
            server.serve(wrong, 1)


@pytest.mark.gpu
def test_launching(server):
    for case in CASES.values():
        arrays, expected = case.call()
        prepared = server.prepared(case.plan.bind(*arrays))
        assert arrays[-1].isnan().all()
        with ThreadPoolExecutor(4) as pool:
            serving = [pool.submit(server.serve, prepared, 200) for _ in range(3)]
            other = pool.submit(case.plan, *case.inputs())
        assert other.result().isfinite().all() and not any(future.result() for future in serving)
        assert_matches(arrays[-1], expected)

    with pytest.raises(fe.NotSupportedError, match="needs the GIL: replay is switched off"):
        server.prepared(case.compile("direct").bind(*arrays))


@pytest.mark.gpu
def test_while_another_thread_holds_the_gil_and_within_a_capture(server):
    case, stream, graph = CASES["workspace"], torch.cuda.Stream(), torch.cuda.CUDAGraph()
    arrays, expected = case.call()
    prepared = server.prepared(case.plan.bind(*arrays, stream=stream))
    torch.cuda.synchronize()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(server.serve_once_the_gil_is_held, prepared, 100)
        assert server.hold_the_gil()
    stream.synchronize()
    assert_matches(arrays[-1], expected)

    with torch.cuda.graph(graph, stream=stream):
        server.serve(prepared, 1)
    arrays[-1].zero_()
    graph.replay()
    assert_matches(arrays[-1], expected)
