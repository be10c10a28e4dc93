"""Settings from the environment. A value that makes no sense is an error, never a default."""

from __future__ import annotations

import os

from cudnn_fe._backend.errors import Error

_SWITCHES = {"0": False, "off": False, "false": False, "no": False, "1": True, "on": True, "true": True, "yes": True}


def switch(name: str, default: bool) -> bool:
    value = os.environ.get(name, "").strip().lower()
    if value and value not in _SWITCHES:
        raise Error(f"{name} must be 0 or 1, not {value!r}")
    return _SWITCHES.get(value, default)


def number(name: str, default: int) -> int:
    value = os.environ.get(name, "").strip()
    if value and not (value.isascii() and value.isdigit()):
        raise Error(f"{name} must be a whole number, not {value!r}")
    return int(value or default)
