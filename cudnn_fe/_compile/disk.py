"""A bounded folder of files that many processes share. Nothing that goes wrong with it is an error."""

from __future__ import annotations

import os
import time

from cudnn_fe._backend.log import debug, warn

_ENTRY, _PARTIAL = ".entry", ".partial"
_ABANDONED_SECONDS = 3600


class Folder:
    def __init__(self, path: str, max_bytes: int) -> None:
        self.path, self.max_bytes = path, max_bytes
        self._unswept = max_bytes  # bytes written since the folder was last measured
        self._has_warned = False

    def read(self, name: str) -> bytes | None:
        path = os.path.join(self.path, name + _ENTRY)
        try:
            if not self._is_private():
                return None
            with open(path, "rb") as file:
                data = file.read()
        except OSError:
            return None
        try:  # noqa: SIM105
            os.utime(path)
        except OSError:
            pass  # a read-only cache still serves
        return data

    def write(self, name: str, data: bytes) -> bool:
        """A reader sees the whole file or none of it. One torn by a power cut fails its checksum."""
        partial = os.path.join(self.path, f"{name}.{os.urandom(8).hex()}{_PARTIAL}")
        try:
            os.makedirs(self.path, 0o700, exist_ok=True)
            if not self._is_private() or len(data) > self.max_bytes:
                return False
            with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
                file.write(data)
            os.replace(partial, os.path.join(self.path, name + _ENTRY))
        except OSError as error:
            self._complain(f"cannot be written ({error})")
            _remove(partial)
            return False
        self._unswept += len(data)
        if self._unswept > self.max_bytes // 16:
            self._sweep()
        return True

    def entries(self) -> list[tuple[float, int, str]]:
        """(time of last use, size, path) of each entry, oldest first."""
        return self._files(_ENTRY)

    def clear(self) -> int:
        return sum(_remove(path) for _, _, path in self._files(_ENTRY) + self._files(_PARTIAL))

    def _sweep(self) -> None:
        """Remove the least recently used, leaving room for what is written before the next sweep."""
        entries, self._unswept = self.entries(), 0
        excess = sum(size for _, size, _ in entries) - (self.max_bytes - self.max_bytes // 16)
        for _, size, path in entries[:-1]:
            if excess > 0 and _remove(path):
                excess -= size
        for last_use, _, path in self._files(_PARTIAL):
            if last_use < time.time() - _ABANDONED_SECONDS:
                _remove(path)

    def _files(self, suffix: str) -> list[tuple[float, int, str]]:
        """Only files that we named, since the folder may hold others."""
        files = []
        for name in os.listdir(self.path) if os.access(self.path, os.R_OK) and os.path.isdir(self.path) else ():
            if name.endswith(suffix) and len(name.split(".")[0]) == 64:
                try:
                    status = os.stat(path := os.path.join(self.path, name))
                except OSError:
                    continue  # another process removed it
                files.append((status.st_mtime, status.st_size, path))
        return sorted(files)

    def _is_private(self) -> bool:
        """Entries hold code for the GPU, so nobody but the user and root may be able to plant one."""
        status = os.stat(self.path)
        if status.st_uid in (0, os.geteuid()) and not status.st_mode & 0o022:
            return True
        self._complain("is not used, since other users can write to it or own it")
        return False

    def _complain(self, problem: str) -> None:
        (debug if self._has_warned else warn)("the plan cache %s %s", self.path, problem)
        self._has_warned = True


def _remove(path: str) -> bool:
    try:
        os.remove(path)
    except OSError:
        return False
    return True
