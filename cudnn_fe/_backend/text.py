"""Reads JSON as editors and operating systems save it."""

from __future__ import annotations

from cudnn_fe._backend.errors import ArgumentTypeError, FileFormatError


def parse_json(document: str | bytes, what: str) -> object:
    """Parse JSON in UTF-8, UTF-16 or UTF-32, with or without a byte-order mark."""
    import json

    if not isinstance(document, (str, bytes, bytearray)):
        raise ArgumentTypeError(f"{what} must be JSON as str or bytes, not {type(document).__name__}")

    def without_repeats(pairs: list[tuple[str, object]]) -> dict[str, object]:
        entries: dict[str, object] = {}
        for name, value in pairs:
            if name in entries:
                raise ValueError(f"the key {name!r} is repeated")
            entries[name] = value
        return entries

    try:
        text = document.removeprefix("\ufeff") if isinstance(document, str) else document
        return json.loads(text, object_pairs_hook=without_repeats)
    except (ValueError, RecursionError) as error:
        raise FileFormatError(f"{what} is not valid JSON: {error}") from None
