"""Tests are marked by what they need: nothing, `cudnn` (the libraries, but no GPU), or `gpu`."""

import functools
import os
import re
import sys
from collections import Counter
from pathlib import Path

import pytest
from support import TESTS, has_gpu, profile, unavailable

import cudnn_fe as fe
from cudnn_fe._backend.library import cudnn_version, driver_version, locate, version_text

# `support` is loaded by now. Left on the path, folders such as tests/cudnn would pass for packages of those names.
sys.path[:] = [folder for folder in sys.path if Path(folder).resolve() != TESTS]
os.environ["CUDNN_FE_CACHE"] = "0"  # tests of the disk cache bring a folder of their own
USUAL_CUDNN = 91900
VERSION_GATE = r"needs cuDNN [\d.]+|cuDNN [\d.]+ is needed|a rule for cuDNN before [\d.]+"


@functools.cache
def missing_library():
    try:
        cudnn_version(), driver_version()
    except fe.BackendError as error:
        return str(error)


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="the first case of each test on the GPU that is not slow")
    parser.addoption("--cudnn-release", metavar="9.x", help="fail every test that needs cuDNN if another is loaded")


def quick_tier(items):
    taken = Counter()
    for item in items:
        test, mark = (item.path, item.originalname), item.get_closest_marker("quick")
        has_room = taken[test] < (mark.args[0] if mark else 1)
        if has_room and item.get_closest_marker("gpu") and not item.get_closest_marker("slow"):
            taken[test] += 1
            yield item


def pytest_collection_modifyitems(config, items):
    if config.getoption("quick"):
        chosen = list(quick_tier(items))
        config.hook.pytest_deselected(items=list(set(items) - set(chosen)))
        items[:] = chosen


def require_release(wanted):
    """PyTorch loads a cuDNN of its own if it finds one first, and cudnn_fe then uses that."""
    loaded, parts = version_text(cudnn_version()), wanted.split(".")[:3]  # a wheel's version has a fourth part
    assert loaded.split(".")[: len(parts)] == parts, f"cuDNN {wanted} is wanted, but {locate('cuDNN')[0]} is {loaded}"


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not has_gpu():
        pytest.skip("needs a GPU")
    if item.get_closest_marker("cudnn") and missing_library():
        unavailable(missing_library())
    if item.get_closest_marker("cudnn") and cudnn_version() < 91200:
        unavailable("building for a device profile is tested from cuDNN 9.12")
    wanted = item.config.getoption("cudnn_release")
    if wanted and (item.get_closest_marker("gpu") or item.get_closest_marker("cudnn")):
        require_release(wanted)
    for mark in item.iter_markers("releases"):
        releases = range(mark.kwargs.get("since", 0), mark.kwargs.get("before", 1 << 30))
        assert USUAL_CUDNN in releases
        if not missing_library() and cudnn_version() not in releases:
            pytest.skip("it does not hold for this release of cuDNN")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """With an older cuDNN than usual, a test may end at a version gate, and at no other refusal."""
    try:
        return (yield)
    except fe.NotSupportedError as error:
        if (gate := re.search(VERSION_GATE, str(error))) and cudnn_version() < USUAL_CUDNN:
            pytest.skip(gate[0])
        raise


@pytest.fixture(name="unavailable")
def unavailable_fixture():
    return unavailable


@pytest.fixture(params=[pytest.param("profile", marks=pytest.mark.cudnn), pytest.param("gpu", marks=pytest.mark.gpu)])
def device(request):
    """Runs a test twice: building for an H100's profile, and on the GPU."""
    return profile() if request.param == "profile" else 0


@pytest.fixture(autouse=True)
def empty_cache():
    fe.cache.clear()
    yield
    fe.cache.configure(max_plans=256, max_disk_bytes=1 << 30, disk=False, never_build=False)


@pytest.fixture(autouse=True)
def no_plan_is_rejected(caplog):
    """The check would hide a gap in the table of faults, or an error of its own. A test may clear the log."""
    yield
    messages = [record.getMessage() for record in caplog.get_records("call")]
    assert not [x for x in messages if "failed its check" in x or "the check itself failed" in x]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """A disk cache of the test's own, which its subprocesses use too."""
    path = tmp_path / "cache"
    fe.cache.configure(folder=path, disk=True)
    monkeypatch.setenv("CUDNN_FE_CACHE", "1")
    monkeypatch.setenv("CUDNN_FE_CACHE_DIR", str(path))
    return path


@pytest.fixture
def since():
    """What the cache has counted during the test: (hits, disk hits, builds)."""
    before = fe.cache.stats()
    return lambda: tuple(now - then for now, then in zip(fe.cache.stats()[:3], before, strict=False))
