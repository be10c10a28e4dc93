"""The envelope of plan files and cache entries: a JSON header and raw blobs, under one checksum."""

from __future__ import annotations

import struct

from cudnn_fe._backend.errors import ArgumentTypeError, FileFormatError
from cudnn_fe._backend.text import parse_json

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

VERSION = 1
MAGIC = b"\x89cudnnfe"
_PREFIX = struct.Struct("<8sIQQ")  # the magic, the version, the file's length and the header's
_DIGEST_SIZE = 32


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
    data = bytes(data)
    if data[: len(MAGIC)] != MAGIC[: len(data)] or not data:
        raise FileFormatError("this is not a plan file of cudnn_fe")
    if len(data) < _PREFIX.size + _DIGEST_SIZE:
        raise FileFormatError(f"the plan file is damaged: it is cut short at {len(data)} bytes")
    _, version, length, header_size = _PREFIX.unpack_from(data)
    if version != VERSION:
        raise FileFormatError(f"the plan file has format version {version}, but this cudnn_fe reads {VERSION}")
    if length != len(data):
        raise FileFormatError(f"the plan file is damaged: it has {len(data)} bytes, but should have {length}")
    if hashlib.sha256(memoryview(data)[:-_DIGEST_SIZE]).digest() != data[-_DIGEST_SIZE:]:
        raise FileFormatError("the plan file is damaged: its checksum is wrong")

    start = _PREFIX.size + header_size
    header = parse_json(data[_PREFIX.size : start], "the plan file's header")
    sizes = header.get("blobs") if isinstance(header, dict) else None
    is_sound = isinstance(sizes, list) and all(type(size) is int and size >= 0 for size in sizes)
    if not isinstance(header, dict) or not is_sound or start + sum(header["blobs"]) != length - _DIGEST_SIZE:
        raise FileFormatError("the plan file is malformed: its header does not describe its contents")
    if kind not in (None, header.get("kind")):
        raise FileFormatError(f"this is a {header.get('kind')!r:.40}, not a {kind!r}")
    return header, [data[start : (start := start + size)] for size in header["blobs"]]
