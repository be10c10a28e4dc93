"""`python -m cudnn_fe run script.py`."""

from __future__ import annotations

import os
import runpy
import sys

from cudnn_fe.compat._install import SHIM_FOLDER, install


def run(script: str, arguments: list[str]) -> int:
    """Run a script as Python would, but with `import cudnn` giving us, in the workers that it starts too."""
    if not os.path.exists(script):
        print(f"there is no script {script!r}", file=sys.stderr)
        return 2
    install()
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [SHIM_FOLDER, os.environ.get("PYTHONPATH")]))
    sys.argv, sys.path[:1] = [script, *arguments], [os.path.dirname(os.path.realpath(script)), SHIM_FOLDER]
    runpy.run_path(script, run_name="__main__")
    return 0
