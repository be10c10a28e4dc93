"""Tests are marked by what they need: nothing, `cudnn` (the libraries, but no GPU), or `gpu`."""

import functools
import os

import pytest
from support import has_gpu, profile

import cudnn_fe as fe
from cudnn_fe._backend.library import cudnn_version, driver_version


@functools.cache
def missing_library():
    try:
        cudnn_version(), driver_version()
    except fe.BackendError as error:
        return str(error)


def unavailable(reason):
    """A user's run skips what their machine cannot do. CI has to do it all."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not has_gpu():
        pytest.skip("needs a GPU")
    if item.get_closest_marker("cudnn") and missing_library():
        unavailable(missing_library())


@pytest.fixture(name="unavailable")
def unavailable_fixture():
    return unavailable


@pytest.fixture(params=[pytest.param("profile", marks=pytest.mark.cudnn), pytest.param("gpu", marks=pytest.mark.gpu)])
def device(request):
    """Runs a test twice: building for an H100's profile, and on the GPU."""
    return profile() if request.param == "profile" else 0
