"""What importing costs: a whole interpreter's life, less that of one which imports nothing."""

import subprocess
import sys

import pytest


@pytest.mark.parametrize(("way", "code"), [("nothing", "pass"), ("peer", "import cudnn"), ("ours", "import cudnn_fe")])
def test_import(measure, turn, tmp_path, way, code):
    def run(_):
        subprocess.run([sys.executable, "-c", code], check=True, cwd=tmp_path)

    measure("import", "import", way, run, calls=1, rounds=7)
