"""Compiled graphs in memory, and behind that on disk."""

from __future__ import annotations

import os
from _thread import RLock, allocate_lock
from functools import cache as memoize

from cudnn_fe._backend.errors import CacheMissError, Error
from cudnn_fe._backend.library import cudnn_cuda_major, cudnn_version
from cudnn_fe._backend.log import debug
from cudnn_fe._backend.nvrtc import nvrtc_version
from cudnn_fe._backend.settings import number, switch
from cudnn_fe._compile import container, encoding
from cudnn_fe._compile.disk import Folder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from cudnn_fe._compile.compiled import CompiledGraph
    from cudnn_fe._graph.placed import PlacedGraph

    Key = tuple[bytes, str, object, object]

_KIND = "cache entry"
SCHEDULED = "scheduled"  # in the request for a build that may have kernels of ours


class Store:
    """Its settings hold once `set_up` has read them from the environment."""

    def __init__(self) -> None:
        self._builds: dict[Key, CompiledGraph] = {}  # least recently used first
        self._images: dict[object, bytes] = {}  # of our kernels, which graphs share; the oldest first
        self._distrusted: set[bytes] = set()  # the keys of graphs whose stored builds have failed a check
        self._counts = dict.fromkeys(("hits", "disk_hits", "builds", "evictions"), 0)
        self._forget_threads()
        self._is_set_up = False
        self.unstored = 0  # builds that the disk cache failed to take
        os.register_at_fork(after_in_child=self._forget_threads)

    def counts(self) -> dict[str, int]:
        with self._lock:
            return self._counts | {"plans": len(self._builds)}

    def empty_memory(self) -> None:
        with self._lock:
            _dropped, self._builds, self._images = self._builds, {}, {}

    def image(self, key: object, compile_it: Callable[[], bytes]) -> bytes:
        """A compiled kernel of ours. On disk, each lies within the entry of its graph."""
        if (image := self._images.get(key)) is None:
            image = compile_it()
            self.set_up()
            with self._lock:
                self._images[key] = image
                while len(self._images) > self.max_plans:
                    del self._images[next(iter(self._images))]
        return image

    def get(self, placed: PlacedGraph, request: str, make: Callable[[], CompiledGraph]) -> CompiledGraph:
        """The build for a request. Of the threads that ask for a new one at once, one makes it."""
        key = placed.key, request, placed.where, placed.kernel_cache
        if (build := self.recall(placed, request)) is not None:
            return build
        self.set_up()
        with self._lock:
            pending = self._in_progress.setdefault(key, _BuildInProgress())
        with pending.lock:
            try:
                if pending.build is not None:
                    self._count("hits")
                    return pending.build
                pending.build = (
                    self.recall(placed, request) or self._load(placed, request) or self._make(placed, request, make)
                )
                self._remember(key, pending.build)
                return pending.build
            finally:
                with self._lock:
                    if self._in_progress.get(key) is pending:
                        del self._in_progress[key]

    def find(self, placed: PlacedGraph, request: str) -> CompiledGraph | None:
        """The build for a request if either cache has it."""
        self.set_up()
        key = placed.key, request, placed.where, placed.kernel_cache
        if (build := self._builds.get(key)) is None and (build := self._load(placed, request)) is not None:
            self._remember(key, build)
        return build

    def recall(self, placed: PlacedGraph, request: str) -> CompiledGraph | None:
        """The build for a request if it is in memory, counted as a hit."""
        key = placed.key, request, placed.where, placed.kernel_cache
        with self._lock:
            build = self._builds.pop(key, None)
            if build is not None:
                self._builds[key] = build
                self._counts["hits"] += 1
        return build

    def update(self, placed: PlacedGraph, build: CompiledGraph) -> None:
        """Write a build to the disk again, since it has learnt its verdict."""
        with self._lock:
            requests = [key[1] for key, other in self._builds.items() if other is build]
        if self.uses_disk and placed.kernel_cache is None and "checked" in build.details:
            for request in requests:
                self._store(placed, request, build)

    def distrust(self, placed: PlacedGraph) -> None:
        """From now on, neither cache gives an unchecked build of the graph that it has now."""
        with self._lock:
            self._distrusted.add(placed.key)
            stale = [key for key, x in self._builds.items() if key[0] == placed.key and "checked" not in x.details]
            _dropped = [self._builds.pop(key) for key in stale]

    def _remember(self, key: Key, build: CompiledGraph) -> None:
        with self._lock:
            self._builds[key] = build
        self.evict()

    def evict(self) -> None:
        with self._lock:  # the evicted are destroyed after it, since that may wait for the GPU
            evicted = [self._builds.pop(next(iter(self._builds))) for _ in range(len(self._builds) - self.max_plans)]
            self._counts["evictions"] += len(evicted)

    def _load(self, placed: PlacedGraph, request: str) -> CompiledGraph | None:
        if not self.uses_disk or placed.kernel_cache is not None:
            return None
        identity, name = _identity(placed, request)
        if (data := self.folder.read(name)) is None:
            return None
        try:
            header, blobs = container.unpack(_KIND, data)
            if not blobs or blobs[0] != identity:
                return None
            build = encoding.decode(placed, header, blobs)
            if placed.key in self._distrusted and "checked" not in build.details:
                return None
        except Error as error:
            debug("the cache entry %s is of no use, and will be built again: %s", name, error)
            return None
        self._count("disk_hits")
        debug("loaded %s from the cache entry %s", [choice.name for choice in build.choices], name)
        return build

    def make_counted(self, placed: PlacedGraph, make: Callable[[], CompiledGraph]) -> CompiledGraph:
        if self.never_builds:
            raise CacheMissError(
                f"no cache has a plan of this graph for {placed.gpu} and these options, and never_build is on. "
                f"Compile it beforehand, or with `python -m cudnn_fe compile`:\n{placed.graph!r:.2000}"
            )
        build = make()
        self._count("builds")
        return build

    def _make(self, placed: PlacedGraph, request: str, make: Callable[[], CompiledGraph]) -> CompiledGraph:
        build = self.make_counted(placed, make)
        if self.uses_disk and placed.kernel_cache is None:  # a user's kernel cache is filled only by building
            self.unstored += not self._store(placed, request, build)
        return build

    def _store(self, placed: PlacedGraph, request: str, build: CompiledGraph) -> bool:
        identity, name = _identity(placed, request)
        blobs, tags = [identity], [node.operation.tag.lower() for node in placed.definition.nodes]
        try:
            header = encoding.encode(build, placed, blobs) | {"operations": tags}
        except Error as error:
            debug("cuDNN cannot write this plan down, so it stays in memory alone: %s", error)
            return False
        return self.folder.write(name, container.pack(_KIND, header, blobs))

    def _count(self, event: str) -> None:
        with self._lock:
            self._counts[event] += 1

    def set_up(self) -> None:
        with self._lock:
            if not self._is_set_up:
                home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
                path = os.environ.get("CUDNN_FE_CACHE_DIR") or os.path.join(home, "cudnn_fe")
                self.folder = Folder(os.path.abspath(path), number("CUDNN_FE_CACHE_MB", 1024) << 20)
                self.max_plans, self.uses_disk = number("CUDNN_FE_CACHE_PLANS", 256), switch("CUDNN_FE_CACHE", True)
                self.never_builds, self._is_set_up = switch("CUDNN_FE_NEVER_BUILD", False), True

    def _forget_threads(self) -> None:
        self._lock = RLock()
        self._in_progress: dict[Key, _BuildInProgress] = {}


class _BuildInProgress:
    """A build in progress, which other threads wait for."""

    def __init__(self) -> None:
        self.lock = allocate_lock()
        self.build: CompiledGraph | None = None


def _identity(placed: PlacedGraph, request: str) -> tuple[bytes, str]:
    """All that a stored build depends on, to be compared whole, and a file name made from it."""
    import hashlib

    # Asking for NVRTC's release loads it, which a fusion from the disk can do without.
    releases = cudnn_version(), cudnn_cuda_major(), SCHEDULED in request and nvrtc_version()
    tf32 = os.environ.get("NVIDIA_TF32_OVERRIDE")  # it changes the engines that cuDNN offers, and their kernels
    identity = f"{_fingerprint()}\n{placed.gpu}\n{releases} {tf32}\n{request}\n".encode(errors="replace") + placed.key
    return identity, hashlib.sha256(identity).hexdigest()


@memoize
def _fingerprint() -> str:
    """A digest of the sources that decide what a key is lowered to, so that no entry outlives a correction."""
    import hashlib

    digest, package = hashlib.sha256(), os.path.dirname(os.path.dirname(__file__))
    for layer in ("_graph", "_ops", "_schedule", "_cudnn", "_kernels", "_compile"):
        for folder, _, names in sorted(os.walk(os.path.join(package, layer))):
            for name in sorted(name for name in names if name.endswith((".py", ".pyx", ".cuh"))):
                with open(os.path.join(folder, name), "rb") as file:
                    digest.update(file.read())
    return digest.hexdigest()


store = Store()
