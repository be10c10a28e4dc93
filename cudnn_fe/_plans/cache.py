"""The plan cache: builds in memory, and behind that on disk."""

from __future__ import annotations

import os
from _thread import RLock, allocate_lock
from collections import namedtuple
from functools import cache as memoize

from cudnn_fe._backend.errors import ArgumentTypeError, CacheMissError, Error, InvalidGraphError
from cudnn_fe._backend.library import cudnn_version
from cudnn_fe._backend.log import debug
from cudnn_fe._backend.settings import number, switch
from cudnn_fe._plans import container
from cudnn_fe._plans.build import Build
from cudnn_fe._plans.disk import Folder
from cudnn_fe._plans.filters import natural

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from cudnn_fe._plans.job import Job

    Key = tuple[bytes, str, object, object]

CacheStats = namedtuple("CacheStats", "hits disk_hits builds evictions plans")
_KIND = "cache entry"


class PlanCache:
    """`cudnn_fe.cache`. It serves every build, by the graph's key, the options, the GPU and cuDNN's version."""

    def __init__(self) -> None:
        self._builds: dict[Key, Build] = {}  # least recently used first
        self._counts = dict.fromkeys(("hits", "disk_hits", "builds", "evictions"), 0)
        self._forget_threads()
        self._is_set_up = False
        self._unstored = 0  # builds that the disk cache failed to take
        os.register_at_fork(after_in_child=self._forget_threads)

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
        self._set_up()
        if folder is not None and not isinstance(folder, (str, os.PathLike)):
            raise ArgumentTypeError(f"folder must be a path, not {type(folder).__name__} {folder!r:.60}")
        if folder is not None and (not os.fspath(folder) or "\0" in os.fspath(folder)):
            raise InvalidGraphError(f"folder must be a path, not {folder!r:.60}")
        max_bytes = self._folder.max_bytes if max_disk_bytes is None else natural(max_disk_bytes, "max_disk_bytes")
        self._max_plans: int = self._max_plans if max_plans is None else natural(max_plans, "max_plans")
        self._folder: Folder = Folder(self._folder.path if folder is None else os.path.abspath(folder), max_bytes)
        self._uses_disk: bool = self._uses_disk if disk is None else bool(disk)
        self._never_builds: bool = self._never_builds if never_build is None else bool(never_build)
        self._evict()

    @property
    def folder(self) -> str | None:
        """Where the disk cache is, or None if it is off."""
        self._set_up()
        return self._folder.path if self._uses_disk else None

    def stats(self) -> CacheStats:
        """How many requests memory, the disk and a build have served; and the plans evicted from, and in, memory."""
        with self._lock:
            return CacheStats(**self._counts, plans=len(self._builds))

    def clear(self, *, disk: bool = False) -> None:
        """Empty the memory cache and, if asked, the disk cache. Plans that are in use go on working."""
        self._set_up()
        with self._lock:
            _dropped, self._builds = self._builds, {}
        if disk:
            self._folder.clear()

    def _get(self, job: Job, request: str, make: Callable[[], Build]) -> Build:
        """The build for a request. Of the threads that ask for a new one at once, one makes it."""
        key = job.key, request, job.where, job.kernel_cache
        if (build := self._recall(key)) is not None:
            return build
        self._set_up()
        with self._lock:
            flight = self._flights.setdefault(key, _Flight())
        with flight.lock:
            try:
                if flight.build is not None:
                    self._count("hits")
                    return flight.build
                flight.build = self._recall(key) or self._load(job, request) or self._make(job, request, make)
                self._remember(key, flight.build)
                return flight.build
            finally:
                with self._lock:
                    if self._flights.get(key) is flight:
                        del self._flights[key]

    def _find(self, job: Job, request: str) -> Build | None:
        """The build for a request if either cache has it."""
        self._set_up()
        key = job.key, request, job.where, job.kernel_cache
        if (build := self._builds.get(key)) is None and (build := self._load(job, request)) is not None:
            self._remember(key, build)
        return build

    def _recall(self, key: Key) -> Build | None:
        with self._lock:
            build = self._builds.pop(key, None)
            if build is not None:
                self._builds[key] = build
                self._counts["hits"] += 1
        return build

    def _remember(self, key: Key, build: Build) -> None:
        with self._lock:
            self._builds[key] = build
        self._evict()

    def _evict(self) -> None:
        with self._lock:  # the evicted are destroyed after it, since that may wait for the GPU
            evicted = [self._builds.pop(next(iter(self._builds))) for _ in range(len(self._builds) - self._max_plans)]
            self._counts["evictions"] += len(evicted)

    def _load(self, job: Job, request: str) -> Build | None:
        if not self._uses_disk or job.kernel_cache is not None:
            return None
        identity, name = _identity(job, request)
        if (data := self._folder.read(name)) is None:
            return None
        try:
            header, blobs = container.unpack(_KIND, data)
            if not blobs or blobs[0] != identity:
                return None
            build = Build.decode(job, header, blobs)
        except Error as error:
            debug("the cache entry %s is of no use, and will be built again: %s", name, error)
            return None
        self._count("disk_hits")
        debug("loaded %s from the cache entry %s", [choice.name for choice in build.choices], name)
        return build

    def _count_build(self, job: Job, make: Callable[[], Build]) -> Build:
        if self._never_builds:
            raise CacheMissError(
                f"no cache has a plan of this graph for {job.gpu} and these options, and never_build is on. "
                f"Compile it beforehand, or with `python -m cudnn_fe compile`:\n{job.graph!r:.2000}"
            )
        build = make()
        self._count("builds")
        return build

    def _make(self, job: Job, request: str, make: Callable[[], Build]) -> Build:
        build = self._count_build(job, make)
        if self._uses_disk and job.kernel_cache is None:  # a user's kernel cache is filled only by building
            self._unstored += not self._store(job, request, build)
        return build

    def _store(self, job: Job, request: str, build: Build) -> bool:
        identity, name = _identity(job, request)
        blobs, tags = [identity], [node.operation.tag.lower() for node in job.graph._nodes]
        try:
            header = build.encode(job, blobs) | {"operations": tags}
        except Error as error:
            debug("cuDNN cannot write this plan down, so it stays in memory alone: %s", error)
            return False
        return self._folder.write(name, container.pack(_KIND, header, blobs))

    def _count(self, event: str) -> None:
        with self._lock:
            self._counts[event] += 1

    def _set_up(self) -> None:
        with self._lock:
            if not self._is_set_up:
                home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
                path = os.environ.get("CUDNN_FE_CACHE_DIR") or os.path.join(home, "cudnn_fe")
                self._folder = Folder(os.path.abspath(path), number("CUDNN_FE_CACHE_MB", 1024) << 20)
                self._max_plans, self._uses_disk = number("CUDNN_FE_CACHE_PLANS", 256), switch("CUDNN_FE_CACHE", True)
                self._never_builds, self._is_set_up = switch("CUDNN_FE_NEVER_BUILD", False), True

    def _forget_threads(self) -> None:
        self._lock = RLock()
        self._flights: dict[Key, _Flight] = {}


class _Flight:
    """A build in progress, which other threads wait for."""

    def __init__(self) -> None:
        self.lock = allocate_lock()
        self.build: Build | None = None


def _identity(job: Job, request: str) -> tuple[bytes, str]:
    """All that a stored build depends on, to be compared whole, and a file name made from it."""
    import hashlib

    identity = f"{_fingerprint()}\n{job.gpu}\n{cudnn_version()}\n{request}\n".encode(errors="replace") + job.key
    return identity, hashlib.sha256(identity).hexdigest()


@memoize
def _fingerprint() -> str:
    """A digest of the sources that decide what a key is lowered to, so that no entry outlives a correction."""
    import hashlib

    digest, package = hashlib.sha256(), os.path.dirname(os.path.dirname(__file__))
    for layer in ("_graph", "_ops", "_plans"):
        for folder, _, names in sorted(os.walk(os.path.join(package, layer))):
            for name in sorted(name for name in names if name.endswith((".py", ".pyx"))):
                with open(os.path.join(folder, name), "rb") as file:
                    digest.update(file.read())
    return digest.hexdigest()


cache = PlanCache()
