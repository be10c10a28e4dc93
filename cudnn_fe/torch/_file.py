"""A compiled module's file: a header that describes the call, and then a plan file."""

from __future__ import annotations

import hashlib
import json
import os
import struct
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import fields, is_dataclass
from typing import Any, BinaryIO

from torch.utils import _pytree as pytree

import cudnn_fe as fe
from cudnn_fe.torch._calls import PLAIN, Results
from cudnn_fe.torch._launching import Launch

File = str | os.PathLike[str] | BinaryIO
_MAGIC, _VERSION, _LONGEST_HEADER = b"\x89cudnnpt", 1, 1 << 24
_PREFIX = struct.Struct("<8sIQ32s")  # the magic, the version, and the header's length and SHA-256


class Record(dict[Any, Any]):
    """In the place of a class of results that a file cannot hold. Its entries are also attributes, and have places."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]

    def __missing__(self, key: Any) -> Any:
        if not isinstance(key, int):
            raise KeyError(key)
        return list(self.values())[key]


pytree.register_pytree_node(
    Record, lambda x: (list(x.values()), list(x)), lambda values, names: Record(zip(names, values, strict=True))
)


def write(file: File, signature: str, launch: Launch) -> None:
    results = _encoded(launch.results.structure.unflatten(launch.results.leaves))
    places = {"read": launch.read, "scalars": launch.scalars, "written": launch.written}
    header = json.dumps({"signature": signature, "results": results, **places}).encode()
    with _opened(file, "wb") as opened:
        opened.write(_PREFIX.pack(_MAGIC, _VERSION, len(header), hashlib.sha256(header).digest()) + header)
        launch.plan.save(opened)


def read(file: File, **options: Any) -> tuple[str, Launch]:
    with _opened(file, "rb") as opened:
        prefix = opened.read(_PREFIX.size)
        if len(prefix) < _PREFIX.size or not prefix.startswith(_MAGIC):
            raise fe.FileFormatError("this is not a file of cudnn_fe.torch; for a plan file, use Plan.load")
        _, version, length, digest = _PREFIX.unpack(prefix)
        if version != _VERSION:
            raise fe.FileFormatError(f"the file has format version {version}, but this cudnn_fe reads {_VERSION}")
        header = opened.read(min(length, _LONGEST_HEADER))
        if hashlib.sha256(header).digest() != digest:
            raise fe.FileFormatError("the file is damaged: its header does not match its checksum")
        entries, plan = json.loads(header), fe.Plan.load(opened, **options)
    results = Results.of(_decoded(entries["results"]))
    return entries["signature"], Launch(plan, results, entries["read"], entries["scalars"], entries["written"])


@contextmanager
def _opened(file: File, mode: str) -> Iterator[Any]:
    if isinstance(file, (str, os.PathLike)):
        with open(file, mode) as opened:
            yield opened
    else:
        yield file


def _encoded(x: Any) -> list[Any]:
    if x is ...:
        return ["tensor", None]
    if isinstance(x, PLAIN):
        return ["value", x]
    if isinstance(x, (tuple, list)):
        return ["tuple" if isinstance(x, tuple) else "list", [_encoded(item) for item in x]]
    if isinstance(x, Mapping):
        entries = dict(x)
    elif is_dataclass(x):
        entries = {field.name: getattr(x, field.name) for field in fields(x)}
    else:
        raise fe.NotSupportedError(f"a file cannot describe a result of the class {type(x).__name__}")
    return ["dict" if type(x) is dict else "record", [[name, _encoded(item)] for name, item in entries.items()]]


def _decoded(encoded: list[Any]) -> Any:
    kind, content = encoded
    if kind in ("tuple", "list"):
        return (tuple if kind == "tuple" else list)(map(_decoded, content))
    if kind in ("dict", "record"):
        return (dict if kind == "dict" else Record)((name, _decoded(item)) for name, item in content)
    return ... if kind == "tensor" else content
