"""Plans and graphs as files, with their constants. docs/files.md has the format."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO, TypeVar

from cudnn_fe._backend.errors import ArgumentTypeError, BindingError, FileFormatError, InvalidGraphError
from cudnn_fe._backend.profile import DeviceProfile
from cudnn_fe._compile import container, encoding
from cudnn_fe._compile.arguments import call_order
from cudnn_fe._compile.checking import WrongResultError, check, is_due
from cudnn_fe._compile.compiled import PlanContents
from cudnn_fe._compile.constants import array_of, blob_of
from cudnn_fe._compile.empty_sequences import filling_for
from cudnn_fe._compile.options import checked_options
from cudnn_fe._compile.pipeline import compile_graph
from cudnn_fe._compile.placing import hold_constant, place
from cudnn_fe._compile.states import hold_states
from cudnn_fe._graph import document
from cudnn_fe._graph.builder import Builder, definition_of
from cudnn_fe._graph.storage import Storage
from cudnn_fe._graph.tensor import Tensor_attributes

File = str | os.PathLike[str] | BinaryIO
_Graph = TypeVar("_Graph", bound=Builder)


def save(plan: PlanContents, file: File) -> None:
    blobs: list[Any] = []
    numbers = {tensor: index for index, tensor in enumerate(plan.placed.definition.tensors())}
    header = _encode_graph(plan.placed.graph, blobs) | {
        "inputs": [numbers[tensor] for tensor in plan.inputs],
        "outputs": [numbers[tensor] for tensor in plan.outputs],
        "replay": plan.replays,
        "allow_tf32": plan.options.filters.allows_tf32,
    }
    header |= encoding.encode(plan.compiled, plan.placed, blobs, [numbers[x] for x in plan.placed.arguments])
    with _for_writing(file) as opened:
        container.write_to(opened, "plan", header, blobs)


def load(file: File, graph: Builder, rebuild: bool, state: Mapping[str | int, Any] | None = None) -> PlanContents:
    """`graph` is empty, and becomes the plan's."""
    with _for_reading(file) as opened:
        header, blobs = container.read_from(opened, "plan")
    tensors = _decode_graph(graph, header, blobs)
    container.require_form(header, {"inputs": [range(len(tensors))], "outputs": [range(len(tensors))], "replay": bool})
    inputs, outputs = ([tensors[index] for index in header[side]] for side in ("inputs", "outputs"))
    hold_states(graph, state)
    try:
        definition_of(graph).validate()
        placed = place(graph)
    except (InvalidGraphError, BindingError) as error:
        if state and isinstance(error, BindingError):  # the caller's array, and not the file
            raise
        raise FileFormatError(f"the plan file is malformed: {error}") from error
    if [sorted(map(id, side)) for side in (inputs, outputs)] != [sorted(map(id, side)) for side in call_order(placed)]:
        raise FileFormatError("the plan file is malformed: its inputs and outputs are not those of its graph")
    options = checked_options(allow_tf32=container.require_form(header.get("allow_tf32", True), bool, "allow_tf32"))
    if (problem := encoding.mismatch(placed, header)) is None:
        numbers = {tensor: index for index, tensor in enumerate(tensors)}
        compiled = encoding.decode(placed, header, blobs, [numbers[tensor] for tensor in placed.arguments])
        if compiled.engines and compiled.filling is None and "parts" not in compiled.details:  # as in version 1
            compiled.ending_with(filling_for(placed, compiled.engines[0].engine))
        try:
            if is_due(placed, compiled):
                check(placed, compiled)
        except WrongResultError as error:
            problem = f"gives wrong results, since {error}"
    if problem and not rebuild:
        raise FileFormatError(f"the plan {problem}; pass rebuild=True to compile its graph again")
    if problem:
        compiled = compile_graph(placed, options)
    placed.definition.freeze()
    return PlanContents(placed, compiled, inputs, outputs, None if header["replay"] else False, options)


def graph_to_bytes(graph: Builder) -> bytes:
    blobs: list[Any] = []
    return container.pack("graph", _encode_graph(graph, blobs), blobs)


def graph_from_bytes(kind: type[_Graph], data: bytes, device: int | DeviceProfile | None) -> _Graph:
    """The graph of `graph_to_bytes`, or of a plan file. Pickles name this function."""
    graph = kind(device=device)  # type: ignore[call-arg]
    _decode_graph(graph, *container.unpack(None, data))
    return graph


def _encode_graph(graph: Builder, blobs: list[Any]) -> dict[str, Any]:
    constants = []
    for index, tensor in enumerate(definition_of(graph).tensors()):
        if Storage(tensor).array is not None:
            constants.append((index, len(blobs)))
            blobs.append(blob_of(tensor))
    return {"graph": document.to_dict(graph), "constants": constants}


def _decode_graph(graph: Builder, header: dict[str, Any], blobs: list[bytes]) -> list[Tensor_attributes]:
    """Returns the graph's tensors."""
    document.from_dict(graph, header.get("graph"))
    definition = definition_of(graph)
    tensors, written = definition.tensors(), definition.written()
    container.require_form(header, {"constants": [(range(len(tensors)), range(len(blobs)))]})
    constants = {tensors[index]: blobs[blob] for index, blob in header["constants"]}
    try:
        if any(tensor.data_type is None for tensor in constants):
            definition.resolve()
        for tensor, image in constants.items():
            if tensor in written or tensor.is_pass_by_value:
                raise ValueError(f"{tensor!r} is a result or passed by value")
            hold_constant(graph, tensor, array_of(tensor, image))
    except ValueError as error:
        raise FileFormatError(f"the plan file's constants are malformed: {error}") from error
    return tensors


@contextmanager
def _for_reading(file: File) -> Iterator[BinaryIO]:
    if isinstance(file, (str, os.PathLike)):
        with open(file, "rb") as opened:
            yield opened
    elif hasattr(file, "readinto") and hasattr(file, "seekable") and file.seekable():
        yield file
    else:
        raise ArgumentTypeError(f"a plan is loaded from a path or a seekable binary file, not {file!r:.60}")


@contextmanager
def _for_writing(file: File) -> Iterator[BinaryIO]:
    """A path keeps its old contents until the new ones are complete."""
    if not isinstance(file, (str, os.PathLike)):
        if not hasattr(file, "write") or hasattr(file, "encoding"):
            raise ArgumentTypeError(f"a plan is saved to a path or a binary file, not {file!r:.60}")
        yield file
        return
    path = os.path.realpath(file)
    if os.path.exists(path) and not os.path.isfile(path):
        raise ArgumentTypeError(f"{os.fspath(file)!r} is not a regular file; to write to a pipe, open it yourself")
    partial = os.path.join(os.path.dirname(path), f".{os.urandom(8).hex()}.partial")
    try:
        with open(partial, "xb") as opened:
            yield opened
        os.replace(partial, path)
    finally:
        with suppress(FileNotFoundError):
            os.remove(partial)
