"""A Cython module, built against the installed package, launches without the GIL."""

import importlib.util
import subprocess
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from graphs import CASES
from support import samples
from support.torch_arrays import assert_matches

import cudnn_fe as fe


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """The manual's sample, and what the tests need beside it."""
    folder, (sample,) = tmp_path_factory.mktemp("server"), samples("docs/serving.md", "cython")
    (folder / "server.pyx").write_text(sample + Path(__file__).with_name("server.pyx").read_text())
    subprocess.run([sys.executable, "-m", "cython", "-3", "server.pyx"], cwd=folder, check=True)
    compiler = ["cc", "-shared", "-fPIC", "-I", sysconfig.get_path("include")]
    subprocess.run([*compiler, "server.c", "-o", "server.so"], cwd=folder, check=True)
    spec = importlib.util.spec_from_file_location("server", folder / "server.so")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


def test_misuse(server):
    with pytest.raises(TypeError, match="takes what Plan.bind returned, not NoneType"):
        server.serve(None, 1)
    with pytest.raises(fe.InvalidGraphError, match="comes from Plan.bind"):
        server.prepared(fe.BoundCall())
    for wrong in (None, fe.BoundCall(), sys.modules["cudnn_fe.capi"]._Prepared()):
        with pytest.raises(TypeError, match="takes what prepare returned"):
            server.serve_prepared(wrong, 1)


@pytest.mark.gpu
def test_launching(server):
    for case in CASES.values():
        arrays, expected = case.call()
        prepared = server.prepared(case.plan.bind(*arrays))
        assert arrays[-1].isnan().all()
        with ThreadPoolExecutor(4) as pool:
            serving = [pool.submit(server.serve_prepared, prepared, 200) for _ in range(3)]
            other = pool.submit(case.plan, *case.inputs())
        assert other.result().isfinite().all() and not any(future.result() for future in serving)
        assert_matches(arrays[-1], expected)
        server.serve(case.plan.bind(*arrays[:-1], arrays[-1].fill_(torch.nan)), 2)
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
        server.serve_prepared(prepared, 1)
    arrays[-1].zero_()
    graph.replay()
    assert_matches(arrays[-1], expected)
