"""What importing costs. A new interpreter times itself, since its start varies by more than our import takes."""

import subprocess
import sys
from statistics import median

import pytest

WAYS = {
    "peer": "import cudnn",
    "ours": "import cudnn_fe",
    "ours, and a first Graph": "import cudnn_fe; cudnn_fe.Graph()",
}


@pytest.mark.parametrize("way", WAYS)
def test_import(measure, note, turn, tmp_path, way):
    program = f"import time; start = time.perf_counter(); {WAYS[way]}; print(time.perf_counter() - start)"
    seconds = []

    def run(_):
        seconds.append(float(subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path)))

    measure("an interpreter's life", "import", way, run, calls=1, rounds=5)
    note("import", "import", way, median(seconds) * 1e6)
