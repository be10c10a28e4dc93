"""Reads JSON as editors and operating systems save it."""

from __future__ import annotations

from cudnn_fe._backend import limits
from cudnn_fe._backend.errors import ArgumentTypeError, FileFormatError

_NO_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
_DEPTH_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")


def parse_json(document: str | bytes, what: str, most_bytes: int = limits.PLAN_BYTES) -> object:
    """Parse JSON in UTF-8, UTF-16 or UTF-32, with or without a byte-order mark."""
    import json

    if not isinstance(document, (str, bytes, bytearray)):
        raise ArgumentTypeError(f"{what} must be JSON as str or bytes, not {type(document).__name__}")
    require_size(len(document), most_bytes, what)

    def without_repeats(pairs: list[tuple[str, object]]) -> dict[str, object]:
        entries: dict[str, object] = {}
        for name, value in pairs:
            if name in entries:
                raise ValueError(f"the key {name!r:.60} is repeated")
            entries[name] = value
        return entries

    try:
        text = document if isinstance(document, str) else document.decode(json.detect_encoding(document))
        if _is_too_deep(text):
            raise ValueError(f"it is nested more than {limits.NESTING} deep")
        return json.loads(text.removeprefix("\ufeff"), object_pairs_hook=without_repeats)
    except ValueError as error:
        raise FileFormatError(f"{what} is not valid JSON: {error}") from None


def require_size(size: int, most_bytes: int, what: str) -> None:
    if size > most_bytes:
        raise FileFormatError(f"{what} is too large: the most is {most_bytes} bytes")


def _is_too_deep(text: str) -> bool:
    """`json` recurses on the C stack, which it overflows in a program that has raised the recursion limit."""
    import re
    from itertools import accumulate

    unescaped = text.encode(errors="replace").replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = unescaped.translate(_DEPTH_STEPS, _NO_STRUCTURE).replace(b'""', b"")
    steps = memoryview(re.sub(b'"[^"]*"?', b"", marks)).cast("b")
    return limits.NESTING + 1 in accumulate(steps)
