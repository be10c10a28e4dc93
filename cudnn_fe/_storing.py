"""Plans and graphs as bytes, for files and for other processes. docs/files.md has the format."""

from __future__ import annotations

from typing import Any, TypeVar

from cudnn_fe._api import Graph
from cudnn_fe._backend.errors import BindingError, FileFormatError, InvalidGraphError
from cudnn_fe._backend.profile import DeviceProfile
from cudnn_fe._constants import array_of, image_of
from cudnn_fe._plan import Plan, make_plan
from cudnn_fe._plans import container
from cudnn_fe._plans.build import Build, mismatch

_G = TypeVar("_G", bound=Graph)


def plan_to_bytes(plan: Plan) -> bytes:
    blobs: list[bytes] = []
    numbers = {tensor: index for index, tensor in enumerate(plan.graph.tensors)}
    header = _encode_graph(plan.graph, blobs) | {
        "inputs": [numbers[tensor] for tensor in plan.inputs],
        "outputs": [numbers[tensor] for tensor in plan.outputs],
        "replay": plan._replays,
    }
    header |= plan._build.encode(plan._job, blobs, [numbers[tensor] for tensor in plan._job.arguments])
    return container.pack("plan", header, blobs)


def plan_from_bytes(data: bytes, device: int | DeviceProfile | None, rebuild: bool) -> Plan:
    header, blobs = container.unpack("plan", data)
    g = _decode_graph(Graph, header, blobs, device)
    tensors = g.tensors
    container.require_form(header, {"inputs": [range(len(tensors))], "outputs": [range(len(tensors))], "replay": bool})
    inputs, outputs = ([tensors[index] for index in header[side]] for side in ("inputs", "outputs"))
    replay = None if header["replay"] else False
    try:
        g.validate()
        job = g._job()
    except (InvalidGraphError, BindingError) as error:
        raise FileFormatError(f"the plan file is malformed: {error}") from error
    if [sorted(map(id, side)) for side in (inputs, outputs)] != [sorted(map(id, side)) for side in g._sides(job)]:
        raise FileFormatError("the plan file is malformed: its inputs and outputs are not those of its graph")
    if problem := mismatch(job, header):
        if rebuild:
            return g.compile(inputs, outputs, replay=replay)
        raise FileFormatError(f"the plan {problem}; pass rebuild=True to compile its graph again")
    numbers = {tensor: index for index, tensor in enumerate(tensors)}
    build = Build.decode(job, header, blobs, [numbers[tensor] for tensor in job.arguments])
    g._freeze()
    return make_plan(job, build, inputs, outputs, replay)


def graph_to_bytes(g: Graph) -> bytes:
    blobs: list[bytes] = []
    return container.pack("graph", _encode_graph(g, blobs), blobs)


def graph_from_bytes(kind: type[_G], data: bytes, device: int | DeviceProfile | None) -> _G:
    return _decode_graph(kind, *container.unpack(None, data), device)


def _encode_graph(g: Graph, blobs: list[bytes]) -> dict[str, Any]:
    constants = []
    for index, tensor in enumerate(g.tensors):
        if tensor._array is not None:
            blobs.append(image_of(tensor))
            constants.append((index, len(blobs) - 1))
    return {"graph": g._to_dict(), "constants": constants}


def _decode_graph(kind: type[_G], header: dict[str, Any], blobs: list[bytes], device: int | DeviceProfile | None) -> _G:
    g = kind._from_dict(header.get("graph"), device)
    tensors = g.tensors
    container.require_form(header, {"constants": [(range(len(tensors)), range(len(blobs)))]})
    try:
        if any(tensors[index].data_type is None for index, _ in header["constants"]):
            g._resolve()
        g._hold({index: array_of(tensors[index], blobs[blob]) for index, blob in header["constants"]})
    except ValueError as error:
        raise FileFormatError(f"the plan file's constants are malformed: {error}") from error
    return g
