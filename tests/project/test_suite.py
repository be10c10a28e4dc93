"""The options of the test suite."""

import re

import pytest
from attention_cases import random_case
from support import ROOT, TESTS, python

from cudnn_fe._backend.library import cudnn_version, version_text


def pytest_with(folder, *arguments):
    return python(folder, "-m", "pytest", "-q", "-p", "no:cacheprovider", *arguments)


def test_the_quick_tier_runs_every_family_of_operations(tmp_path):
    families = {path.name.partition(".")[0] for path in (ROOT / "cudnn_fe" / "_ops").glob("[a-z]*")}
    listed = pytest_with(tmp_path, TESTS / "ops", "--quick", "--collect-only").stdout
    assert {family for family in families if f"test_{family}" not in listed} == {"rng"} and "[profile" not in listed
    attention = [random_case(int(seed)) for seed in re.findall(r"test_sweep\[(\d+)\]", listed)]
    assert len(attention) < 20 and any(case.dropout == "random" for case in attention)  # which is where rng runs
    assert len({(case.backward, "FP8" in case.data_type) for case in attention}) == 4


@pytest.mark.cudnn
@pytest.mark.parametrize("is_loaded", [True, False])
def test_a_run_fails_on_another_cudnn_than_it_asked_for(tmp_path, is_loaded):
    release = f"{version_text(cudnn_version())}.56" if is_loaded else "9.0"
    test = f"{TESTS}/compile/test_gate.py::test_a_fault_stops_every_build[compile]"
    result = pytest_with(tmp_path, test, "--cudnn-release", release)
    assert (result.returncode == 0) is is_loaded, result.stdout
    assert ("1 passed" if is_loaded else "cuDNN 9.0 is wanted, but /") in result.stdout
