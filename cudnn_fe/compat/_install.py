"""Makes `import cudnn` give us."""

from __future__ import annotations

import os
import sys

# Holds a module named cudnn that installs us. It is on no path unless `run` puts it there.
SHIM_FOLDER = os.path.join(os.path.dirname(__file__), "_shim")
_SUBMODULES = {".datatypes": ".datatypes", ".wrapper": ".wrapper", ".graph": "._decorators", "._compiled_module": ""}


def install() -> None:
    """From now on in this process, `import cudnn` gives `cudnn_fe.compat`. Call it before anything imports cudnn."""
    ours, present = sys.modules["cudnn_fe.compat"], sys.modules.get("cudnn")
    if present not in (None, ours) and os.path.dirname(getattr(present, "__file__", None) or "") != SHIM_FOLDER:
        raise RuntimeError(f"{present!r} is imported already, and its users would keep it; call install() earlier")
    sys.modules["cudnn"] = ours
    for theirs, name in _SUBMODULES.items():
        sys.modules[f"cudnn{theirs}"] = sys.modules[f"cudnn_fe.compat{name}"]
