"""The envelope of plan files and cache entries: a JSON header and raw blobs, under one checksum."""

from __future__ import annotations

import io
import struct

from cudnn_fe._backend import limits
from cudnn_fe._backend.errors import ArgumentTypeError, FileFormatError
from cudnn_fe._backend.text import parse_json, require_size

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from pathlib import Path
    from typing import Any, BinaryIO

VERSION = 2
MAGIC = b"\x89cudnnfe"
_PREFIX = struct.Struct("<8sIQQ")  # the magic, the version, the file's length and the header's
_DIGEST_SIZE = 32
_CHUNK = 1 << 20
NATURAL = range(1 << 63)
_MEMBERS: dict[type, type] = {range: int, set: str}


class Deferred:
    """A blob that is made only when it is written."""

    def __init__(self, size: int, make: Callable[[], bytes]) -> None:
        self.size, self.make = size, make

    def __len__(self) -> int:
        return self.size


def write_to(file: BinaryIO, kind: str, header: dict[str, Any], blobs: Sequence[bytes | Deferred]) -> None:
    import hashlib
    import json

    text = json.dumps({"kind": kind, **header, "blobs": [len(blob) for blob in blobs]}, separators=(",", ":")).encode()
    length = _PREFIX.size + len(text) + sum(map(len, blobs)) + _DIGEST_SIZE
    digest = hashlib.sha256()

    def put(data: bytes) -> None:
        digest.update(data)
        rest = memoryview(data)
        while rest:  # an unbuffered file may take only a part
            rest = rest[file.write(rest) :]

    for blob in (_PREFIX.pack(MAGIC, VERSION, length, len(text)), text, *blobs):
        put(blob.make() if isinstance(blob, Deferred) else blob)
    put(digest.digest())


def read_from(file: BinaryIO, kind: str | None) -> tuple[dict[str, Any], list[bytes]]:
    """The header and the blobs in the rest of a file, of any kind if `kind` is None."""
    start = file.tell()
    size = file.seek(0, io.SEEK_END) - start
    file.seek(start)
    header_end = _header_end(file.read(_PREFIX.size), size)
    file.seek(start)
    _require_checksum(file, size - _DIGEST_SIZE)
    file.seek(start + _PREFIX.size)
    header = parse_json(file.read(header_end - _PREFIX.size), "the plan file's header")
    header = require_form(header, {"kind": str, "blobs": [NATURAL]})
    if header_end + sum(header["blobs"]) != size - _DIGEST_SIZE:
        raise FileFormatError("the plan file is malformed: its header does not describe its contents")
    if kind not in (None, header["kind"]):
        raise FileFormatError(f"this is a {header['kind']!r:.40}, not a {kind!r}")
    blobs = [file.read(length) for length in header["blobs"]]
    if list(map(len, blobs)) != header["blobs"]:
        raise FileFormatError("the plan file gave fewer bytes than it has; open it with buffering")
    return header, blobs


def pack(kind: str, header: dict[str, Any], blobs: Sequence[bytes | Deferred]) -> bytes:
    write_to(file := io.BytesIO(), kind, header, blobs)
    return file.getvalue()


def unpack(kind: str | None, data: bytes) -> tuple[dict[str, Any], list[bytes]]:
    return read_from(as_file(data), kind)


def as_file(data: bytes) -> BinaryIO:
    if not isinstance(data, (bytes, bytearray, memoryview)):
        raise ArgumentTypeError(f"a plan file is read from bytes, not {type(data).__name__}")
    return io.BytesIO(bytes(data))


def _require_checksum(file: BinaryIO, size: int) -> None:
    import hashlib

    digest = hashlib.sha256()
    for done in range(0, size, _CHUNK):
        digest.update(file.read(min(_CHUNK, size - done)))
    if digest.digest() != file.read(_DIGEST_SIZE):
        raise FileFormatError("the plan file is damaged: its checksum is wrong")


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
        raise FileFormatError("this is not a plan file of cudnn_fe; a saved PyTorch module needs cudnn_fe.torch.load")
    if size < _PREFIX.size + _DIGEST_SIZE:
        raise FileFormatError(f"the plan file is damaged: it is cut short at {size} bytes")
    _, version, length, header_size = _PREFIX.unpack_from(prefix)
    if not 1 <= version <= VERSION:
        raise FileFormatError(f"the plan file has format version {version}, but this cudnn_fe reads 1 to {VERSION}")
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
