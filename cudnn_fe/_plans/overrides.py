"""Runs a backend plan on other shapes than it was built for, where that is known to be right."""

from __future__ import annotations

from cudnn_fe._backend.data_types import BITS
from cudnn_fe._backend.enums import BehaviorNote
from cudnn_fe._backend.errors import NotSupportedError
from cudnn_fe._backend.library import cudnn_version, version_text
from cudnn_fe._graph.layout import axis_order
from cudnn_fe._graph.lowering import primitives
from cudnn_fe._plans.build import Build
from cudnn_fe._plans.lowered import Lowered

TYPE_CHECKING = False
if TYPE_CHECKING:
    from cudnn_fe._graph.node import Node
    from cudnn_fe._graph.tensor import Tensor_attributes
    from cudnn_fe._plans.job import Job

FIRST_VERSION = 91800
_VECTOR_BITS = 128


def obstacle(job: Job) -> str | None:
    """Why no plan of this graph could take other shapes. Other engines ignore overrides without a word."""
    if cudnn_version() < FIRST_VERSION:
        return f"it needs cuDNN {version_text(FIRST_VERSION)}, and this is {version_text(cudnn_version())}"
    tags = {node.operation.tag for node in primitives(job.graph, job.target)}
    if "MATMUL" not in tags or any(tag.startswith("CONV") or "NORM" in tag for tag in tags):
        return "only fusions around matmuls, attention among them, take other shapes"
    return None


def reshaped(build: Build, built: Job, wanted: Job) -> Build:
    """The backend plan of `built`, with the shapes, scalars and pointers of `wanted`."""
    if problem := obstacle(built) or _obstacle_of_build(build, built):
        raise NotSupportedError(f"this plan cannot take other shapes: {problem}")
    old, new = Lowered(built), Lowered(wanted)
    if _skeleton(old.nodes) != _skeleton(new.nodes) or [x[:2] for x in old.sources] != [x[:2] for x in new.sources]:
        raise NotSupportedError("this plan cannot take these shapes: with them the graph becomes other operations")
    (step,), overrides = build.program.steps, []
    backend_workspace = build.program.workspace_size - old.own_workspace
    for (uid, before), after in zip(old.lowering.tensors.items(), new.lowering.tensors.values(), strict=True):
        if problem := _obstacle_of_tensor(before, after, may_grow=not backend_workspace):
            raise NotSupportedError(f"this plan cannot take {after._base or after!r}: {problem}")
        if not after.is_pass_by_value:
            overrides.append((uid, after.dim, after.stride))
    step = step._replace(sources=new.sources, workspace_offset=new.own_workspace, overrides=overrides)
    return Build(wanted, [step], new.own_workspace + backend_workspace, build.choices)


def _obstacle_of_build(build: Build, job: Job) -> str | None:
    if not job.dynamic_shapes:
        return "its graph was not made with dynamic_shapes=True"
    if len(build.choices) > 1:
        return "it is more than one fusion"
    if BehaviorNote.RUNTIME_COMPILATION not in build.choices[0].notes:
        return f"its engine, {build.choices[0].name}, is not compiled at run time; select that note"
    return None


def _obstacle_of_tensor(before: Tensor_attributes, after: Tensor_attributes, may_grow: bool) -> str | None:
    """A kernel is compiled for a layout, for which axes it broadcasts, and for the width of its loads."""
    if len(before.dim) != len(after.dim):
        return f"it was built for rank {len(before.dim)}"
    for axis, (old, new) in enumerate(zip(before.dim, after.dim, strict=True)):
        if new > old and (not may_grow or (old == 1 and axis > 0)):
            return f"it was built for at most {old} on axis {axis}"
    inner = [axis for axis in axis_order(before.dim, before.stride) if before.dim[axis] > 1][:1]
    if any(before.stride[axis] == 1 != after.stride[axis] and after.dim[axis] > 1 for axis in inner):
        return f"it was built for stride 1 on axis {inner[0]}"
    if _vector_bits(after, inner) < _vector_bits(before, inner):
        return f"it was built for rows and strides that are multiples of {_vector_bits(before, inner) // 8} bytes"
    return None


def _vector_bits(tensor: Tensor_attributes, inner: list[int]) -> int:
    if len([size for size in tensor.dim if size > 1]) < 2 and tensor.get_data_type().name in ("INT32", "INT64"):
        return _VECTOR_BITS  # lengths and offsets are read one at a time
    bits, widest = BITS[tensor.get_data_type()], _VECTOR_BITS
    for axis, (size, step) in enumerate(zip(tensor.dim, tensor.stride, strict=True)):
        extent = (size if axis in inner else step if size > 1 else 0) * bits
        widest = min(widest, extent & -extent or widest)
    return widest


def _skeleton(nodes: list[Node]) -> list[object]:
    """The operations, their options and their wiring, without shapes and the values of scalars."""
    numbers: dict[Tensor_attributes, int] = {}
    skeleton: list[object] = []
    for node in nodes:
        operation = node.operation
        options = [
            getattr(node.attributes, x.name) for x in operation.options if x.name not in ("name", "dim", "stride")
        ]
        ports = [
            (port.name, numbers.setdefault(x, len(numbers)), x.data_type, x.is_virtual, x.get_alignment())
            for port in operation.inputs + operation.outputs
            for x in node.tensors(port)
        ]
        skeleton.append((operation.tag, options, ports))
    return skeleton
