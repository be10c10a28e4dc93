"""Short, seeded runs of the two fuzzers. Their docstrings say how to run them for longer."""

import pytest
from campaign import run

pytestmark = pytest.mark.cudnn


def test_no_misuse_crashes_or_is_refused_unclearly():
    counts = run("misuse.py", 0, "all")
    assert min(counts["accepted"], counts["refused"]) > 500


@pytest.mark.parametrize("kind, count", [("graph", 500), ("plan", 200), ("profile", 100)])
def test_a_damaged_file_is_refused_or_works(kind, count):
    counts = run("mutation.py", kind, 0, count)
    assert min(counts["accepted"], counts["refused"]) > count // 10
