"""The envelope of plan files and cache entries: a JSON header and raw blobs, under one checksum."""

from __future__ import annotations

import struct

from cudnn_fe._backend import limits
from cudnn_fe._backend.errors import ArgumentTypeError, FileFormatError
from cudnn_fe._backend.text import parse_json, require_size

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pathlib import Path
    from typing import Any

VERSION = 1
MAGIC = b"\x89cudnnfe"
_PREFIX = struct.Struct("<8sIQQ")  # the magic, the version, the file's length and the header's
_DIGEST_SIZE = 32
NATURAL = range(1 << 63)
_MEMBERS: dict[type, type] = {range: int, set: str}


def pack(kind: str, header: dict[str, Any], blobs: list[bytes]) -> bytes:
    import hashlib
    import json

    text = json.dumps({"kind": kind, **header, "blobs": [len(blob) for blob in blobs]}, separators=(",", ":")).encode()
    length = _PREFIX.size + len(text) + sum(map(len, blobs)) + _DIGEST_SIZE
    body = b"".join([_PREFIX.pack(MAGIC, VERSION, length, len(text)), text, *blobs])
    return body + hashlib.sha256(body).digest()


def unpack(kind: str | None, data: bytes) -> tuple[dict[str, Any], list[bytes]]:
    """The header and the blobs, of any kind if `kind` is None."""
    import hashlib

    if not isinstance(data, (bytes, bytearray, memoryview)):
        raise ArgumentTypeError(f"a plan file is read from bytes, not {type(data).__name__}")
    view = memoryview(data)
    view = view.cast("B") if view.c_contiguous and view.nbytes else memoryview(bytes(view))
    start = _header_end(bytes(view[: _PREFIX.size]), len(view))
    if hashlib.sha256(view[:-_DIGEST_SIZE]).digest() != view[-_DIGEST_SIZE:]:
        raise FileFormatError("the plan file is damaged: its checksum is wrong")
    header = parse_json(bytes(view[_PREFIX.size : start]), "the plan file's header")
    header = require_form(header, {"kind": str, "blobs": [NATURAL]})
    if start + sum(header["blobs"]) != len(view) - _DIGEST_SIZE:
        raise FileFormatError("the plan file is malformed: its header does not describe its contents")
    if kind not in (None, header["kind"]):
        raise FileFormatError(f"this is a {header['kind']!r:.40}, not a {kind!r}")
    return header, [bytes(view[start : (start := start + size)]) for size in header["blobs"]]


def read(path: Path) -> bytes:
    """A plan file or JSON, of which no more is read than could be loaded."""
    with path.open("rb") as file:
        if not file.peek(len(MAGIC)).startswith(MAGIC):
            return file.read(limits.JSON_BYTES + 1)
        if path.is_file():
            _header_end(file.peek(_PREFIX.size), path.stat().st_size)
        return file.read()


def _header_end(prefix: bytes, size: int) -> int:
    """Check all that the first bytes of a file of this size say."""
    if prefix[: len(MAGIC)] != MAGIC[:size] or not size:
        raise FileFormatError("this is not a plan file of cudnn_fe")
    if size < _PREFIX.size + _DIGEST_SIZE:
        raise FileFormatError(f"the plan file is damaged: it is cut short at {size} bytes")
    _, version, length, header_size = _PREFIX.unpack_from(prefix)
    if version != VERSION:
        raise FileFormatError(f"the plan file has format version {version}, but this cudnn_fe reads {VERSION}")
    if length != size:
        raise FileFormatError(f"the plan file is damaged: it has {size} bytes, but should have {length}")
    if header_size > size:
        raise FileFormatError(f"the plan file is damaged: it has {size} bytes, but its header {header_size}")
    require_size(size, limits.PLAN_BYTES, "the plan file")
    require_size(header_size, limits.JSON_BYTES, "the plan file's header")
    return _PREFIX.size + int(header_size)


def require_form(data: Any, form: Any, place: str = "header") -> Any:
    """Return a part of a header, if it has the form.

    That is a type, a range of integers, a set of strings, [the form of each item], (a form for each item) or
    {name: form}, which lets other names pass.
    """
    if isinstance(form, dict):
        for name, entry in form.items():
            require_form(require_form(data, dict, place).get(name), entry, f"{place}.{name}")
    elif isinstance(form, list) or (isinstance(form, tuple) and type(data) is list and len(data) == len(form)):
        for index, item in enumerate(require_form(data, list, place)):
            require_form(item, form[index % len(form)], f"{place}[{index}]")
    elif type(data) is not form and not (type(data) is _MEMBERS.get(type(form)) and data in form):
        raise FileFormatError(f"the plan file is malformed: {place} cannot be {data!r:.60}")
    return data
