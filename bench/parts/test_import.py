"""What importing costs: a whole interpreter's life, less that of one which imports nothing."""

import subprocess
import sys

import pytest

WAYS = {
    "nothing": "pass",
    "peer": "import cudnn",
    "ours": "import cudnn_fe",
    "ours, and a first Graph": "import cudnn_fe; cudnn_fe.Graph()",
}


@pytest.mark.parametrize("way", WAYS)
def test_import(measure, turn, tmp_path, way):
    def run(_):
        subprocess.run([sys.executable, "-c", WAYS[way]], check=True, cwd=tmp_path)

    measure("import", "import", way, run, calls=1, rounds=7)
