"""`cudnn_fe.cache`: what users can see and set of the caches."""

from __future__ import annotations

import os
from collections import namedtuple

from cudnn_fe._backend.arguments import natural
from cudnn_fe._backend.errors import ArgumentTypeError, InvalidGraphError
from cudnn_fe._compile.disk import Folder
from cudnn_fe._compile.store import store

CacheStats = namedtuple("CacheStats", "hits disk_hits builds evictions plans")


class PlanCache:
    """It serves every build, by the graph's key, the options, the GPU and cuDNN's version."""

    def configure(
        self,
        *,
        max_plans: int | None = None,
        folder: str | os.PathLike[str] | None = None,
        max_disk_bytes: int | None = None,
        disk: bool | None = None,
        never_build: bool | None = None,
    ) -> None:
        """Change the settings that are given, which otherwise come from the environment.

        With `never_build`, a plan that neither cache has raises CacheMissError instead of stalling a server.
        """
        store.set_up()
        if folder is not None and not isinstance(folder, (str, os.PathLike)):
            raise ArgumentTypeError(f"folder must be a path, not {type(folder).__name__} {folder!r:.60}")
        if folder is not None and (not os.fspath(folder) or "\0" in os.fspath(folder)):
            raise InvalidGraphError(f"folder must be a path, not {folder!r:.60}")
        max_bytes = store.folder.max_bytes if max_disk_bytes is None else natural(max_disk_bytes, "max_disk_bytes")
        store.max_plans = store.max_plans if max_plans is None else natural(max_plans, "max_plans")
        store.folder = Folder(store.folder.path if folder is None else os.path.abspath(folder), max_bytes)
        store.uses_disk = store.uses_disk if disk is None else bool(disk)
        store.never_builds = store.never_builds if never_build is None else bool(never_build)
        store.evict()

    @property
    def folder(self) -> str | None:
        """Where the disk cache is, or None if it is off."""
        store.set_up()
        return store.folder.path if store.uses_disk else None

    def stats(self) -> CacheStats:
        """How many requests memory, the disk and a build have served; and the plans evicted from, and in, memory."""
        return CacheStats(**store.counts())

    def clear(self, *, disk: bool = False) -> None:
        """Empty the memory cache and, if asked, the disk cache. Plans that are in use go on working."""
        store.set_up()
        store.empty_memory()
        if disk:
            store.folder.clear()


cache = PlanCache()
