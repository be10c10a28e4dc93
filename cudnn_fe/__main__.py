"""The command line: python -m cudnn_fe."""

from __future__ import annotations

import argparse
import shutil
import sys
import time
from concurrent.futures import Future, as_completed
from pathlib import Path
from typing import Any

import cudnn_fe as fe
from cudnn_fe._backend import discovery, library
from cudnn_fe._backend.device import NO_GPU_ADVICE, device_count, get_device
from cudnn_fe._compile import container
from cudnn_fe._compile.compiled import KernelChoice
from cudnn_fe._compile.encoding import BUILT_FOR, CHOICE
from cudnn_fe._compile.plan_file import graph_from_bytes
from cudnn_fe._compile.store import store
from cudnn_fe._cudnn.choice import EngineChoice


def info(options: argparse.Namespace) -> int:
    """Say which libraries and GPUs there are, or what to install."""

    def place(name: str) -> str:
        found = library.locate(name)
        return f"{found[0]} ({found[1]})" if found else 'not found; the extras "cu12" and "cu13" install it'

    print(f"cudnn_fe {fe.__version__}, Python {sys.version.split()[0]}")
    status = 0
    try:
        version, cuda = library.version_text(library.cudnn_version()), library.cudnn_cuda_major()
        print(f"cuDNN {version} for CUDA {cuda}: {place('cuDNN')}")
        for name in discovery.companions(cuda):
            print(f"{name}: {place(name)}")
    except fe.BackendError as error:
        print(error)
        status = 1
    try:
        driver = library.driver_version()
        print(f"driver for CUDA {driver // 1000}.{driver % 1000 // 10}: {place('driver')}")
        for device in map(get_device, range(device_count())):
            print(f"{device!r}: sm{device.sm}")
    except fe.BackendError as error:
        print(f"No GPU: {error}. {NO_GPU_ADVICE}")
    return status


def compile_graphs(options: argparse.Namespace) -> int:
    """Compile graph JSON into the disk cache, or into plan files. With --gpu this needs no GPU."""
    device = None
    if options.gpu is not None:
        is_file = Path(options.gpu).is_file()
        device = (
            fe.DeviceProfile.from_json(container.read(Path(options.gpu)))
            if is_file
            else fe.DeviceProfile.named(options.gpu)
        )
    fe.cache.configure(
        never_build=False, folder=options.cache, disk=options.output is None or options.cache is not None
    )
    if options.output is not None:
        if len({path.stem for path in options.graphs}) < len(options.graphs):
            raise fe.Error("two graphs have the same file name, so their plan files would collide")
        options.output.mkdir(parents=True, exist_ok=True)

    paths: dict[Future[fe.Plan], Path] = {}
    failures = []
    for path in options.graphs:
        try:
            paths[fe.Graph.from_json(container.read(path), device=device).compile_async()] = path
        except (fe.Error, OSError) as error:
            failures.append(f"{path}: {error}")
    for done, future in enumerate(as_completed(paths), 1):
        try:
            plan = future.result()
            if options.output is not None:
                plan.save(options.output / f"{paths[future].stem}.plan")
        except (fe.Error, OSError) as error:
            failures.append(f"{paths[future]}: {error}")
        _show_progress(done, len(paths), paths[future].name)
    if options.output is None and store.unstored:
        failures.append(f"{store.unstored} plans could not be stored in {fe.cache.folder}")
    for failure in failures:
        print(f"error: {failure}", file=sys.stderr)
    if not failures:
        print(f"{len(paths)} plans are in {options.output or fe.cache.folder}")
    return int(bool(failures))


def _show_progress(done: int, total: int, name: str) -> None:
    bar = f"[{'#' * (30 * done // total):30}] {done}/{total} {name}"
    if sys.stderr.isatty():
        print(f"\r{bar[: shutil.get_terminal_size().columns - 1]}\x1b[K", end="\n" * (done == total), file=sys.stderr)
    else:
        print(bar, file=sys.stderr)


def inspect(options: argparse.Namespace) -> int:
    """Describe a graph's JSON or a plan file. This needs neither cuDNN nor a GPU."""
    data = container.read(options.file)
    is_plan = data.startswith(container.MAGIC)
    header = container.unpack("plan", data)[0] if is_plan else None
    graph = graph_from_bytes(fe.Graph, data, None) if is_plan else fe.Graph.from_json(data)
    try:
        graph.validate()
    finally:
        print(graph.to_dot() if options.dot else repr(graph))
    if header is not None and not options.dot:
        container.require_form(header, BUILT_FOR | {"steps": [dict], "workspace_size": int})
        names = [_step_name(step, f"header.steps[{index}]") for index, step in enumerate(header["steps"])]
        print(f"built for {header['gpu']} with cuDNN {library.version_text(header['cudnn'])}")
        print(f"engines: {', '.join(names)}")
        print(f"workspace: {header['workspace_size']} bytes")
    return 0


def _step_name(step: dict[str, Any], place: str) -> str:
    if "module" in step:
        return KernelChoice.name
    container.require_form(step, CHOICE, place)
    return EngineChoice.from_dict(step).name


def cache(options: argparse.Namespace) -> int:
    """List the disk cache, or clear it."""
    fe.cache.configure(folder=options.cache)
    folder = store.folder
    if options.action == "clear":
        print(f"removed {folder.clear()} files from {folder.path}")
        return int(bool(folder.entries()))
    entries = folder.entries()
    for last_use, size, path in entries:
        try:
            header = container.unpack("cache entry", container.read(Path(path)))[0]
            container.require_form(header, BUILT_FOR | {"operations": [str]})
            version, operations = library.version_text(header["cudnn"]), " ".join(header["operations"])
            summary = f"{header['gpu']}  cuDNN {version}  {operations[:60]}"
        except (fe.Error, OSError) as error:
            summary = f"unusable: {error}"
        print(f"{time.strftime('%Y-%m-%d %H:%M', time.localtime(last_use))}  {size:>9}  {summary}")
    print(
        f"{len(entries)} entries, {sum(size for _, size, _ in entries)} of {folder.max_bytes} bytes, in {folder.path}"
    )
    return 0


def run(options: argparse.Namespace) -> int:
    """Run a script in which `import cudnn` gives cudnn_fe.compat."""
    from cudnn_fe.compat._run import run as run_script

    return run_script(options.script, options.arguments)


def parser() -> argparse.ArgumentParser:
    main = argparse.ArgumentParser(prog="python -m cudnn_fe")
    commands, parsers = main.add_subparsers(dest="command", required=True, metavar="command"), {}
    for name, action in {
        "info": info,
        "compile": compile_graphs,
        "inspect": inspect,
        "cache": cache,
        "run": run,
    }.items():
        parsers[name] = commands.add_parser(name, help=action.__doc__, description=action.__doc__)
        parsers[name].set_defaults(run=action)
    parsers["compile"].add_argument("graphs", nargs="+", type=Path, help="files that Graph.to_json wrote")
    parsers["compile"].add_argument("--gpu", help="a profile's name, such as h100, or its JSON file (default: GPU 0)")
    parsers["compile"].add_argument("-o", "--output", type=Path, help="a folder for plan files")
    parsers["inspect"].add_argument("file", type=Path)
    parsers["inspect"].add_argument("--dot", action="store_true", help="print the graph for Graphviz")
    parsers["cache"].add_argument("action", nargs="?", choices=["list", "clear"], default="list")
    for name in ("compile", "cache"):
        parsers[name].add_argument("--cache", help="the cache's folder (default: CUDNN_FE_CACHE_DIR, or the user's)")
    parsers["run"].add_argument("script")
    parsers["run"].add_argument("arguments", nargs=argparse.REMAINDER)
    return main


def main() -> int:
    options = parser().parse_args()
    if options.command == "run":  # the script's own errors keep their tracebacks
        return run(options)
    try:
        return int(options.run(options))
    except (fe.Error, OSError, MemoryError) as error:
        print(f"error: {str(error) or 'out of memory'}", file=sys.stderr)
        return 1


if __name__ == "__main__":
    sys.exit(main())
