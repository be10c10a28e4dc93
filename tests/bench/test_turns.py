"""Parts prepare together and are timed alone, whatever happens to the others."""

import json
import shutil

import pytest
from figures import record
from harness import turns

PART = """
import os, time, pytest

@pytest.fixture(scope="module", autouse=True)
def prepare():
    {prepare}
    return time.time()

def test_it(measure, benchmark, prepare):
    start = time.time()
    measure("table", "workload", "way", lambda _: time.sleep(0.05), calls=1, rounds=1)
    benchmark.extra_info["times"] = [prepare, start, time.time()]
    {after}
"""


@pytest.mark.cudnn
def test_turns(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)  # or the parts would not be timed
    parts = {"quick": ("", ""), "crashing": ("os._exit(3)", ""), "slow": ("time.sleep(0.5)", "assert False")}
    shutil.copy(turns.FOLDER / "conftest.py", tmp_path)
    for name, (prepare, after) in parts.items():
        (tmp_path / f"test_{name}.py").write_text(PART.format(prepare=prepare, after=after))
    turns.run_in_turns(list(parts), tmp_path, "abc1234", only="", timeout=60, folder=tmp_path)

    quick, crashing, slow = (record.read_raw(tmp_path / f"{name}.json") for name in parts)
    assert quick.is_complete and crashing is None and not slow.is_complete
    assert quick.origin["commit"] == "abc1234" and quick.tables["table"]["way"]["workload"] >= 50_000
    (_, first_start, first_end), (second_prepared, second_start, _) = (
        json.loads((tmp_path / f"{name}.json").read_text())["benchmarks"][0]["extra_info"]["times"]
        for name in ("quick", "slow")
    )
    assert second_prepared <= first_start and first_end <= second_start
