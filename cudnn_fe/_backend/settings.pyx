"""Settings from the environment. A value that makes no sense is an error, never a default."""

from cudnn_fe._backend.errors import Error

from libc.stdlib cimport getenv

cdef dict SWITCHES = dict.fromkeys(["0", "off", "false", "no"], False) | dict.fromkeys(["1", "on", "true", "yes"], True)


def switch(str name not None, bint default) -> bool:
    value = setting(name).lower()
    if value and value not in SWITCHES:
        raise Error(f"{name} must be 0 or 1, not {value!r}")
    return SWITCHES.get(value, default)


def number(str name not None, default) -> int:
    value = setting(name)
    if value and not (value.isascii() and value.isdigit()):
        raise Error(f"{name} must be a whole number, not {value!r}")
    return int(value or default)


cdef str setting(str name):
    """`os.environ` takes ten times as long to say that it has none, and every `compile` asks."""
    cdef const char* value = getenv(name.encode())
    return "" if value == NULL else value.decode("utf-8", "replace").strip()
