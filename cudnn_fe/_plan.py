"""A built graph, ready to be called."""

from __future__ import annotations

from cudnn_fe._backend.errors import InvalidGraphError
from cudnn_fe._backend.log import debug
from cudnn_fe._backend.settings import switch
from cudnn_fe._runtime.captures import free_dropped
from cudnn_fe._runtime.launcher import Launcher

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from typing import Any

    from cudnn_fe._api import Graph
    from cudnn_fe._backend.enums import KnobType
    from cudnn_fe._backend.profile import DeviceProfile
    from cudnn_fe._graph.tensor import Tensor_attributes
    from cudnn_fe._plans.build import Build, Choice
    from cudnn_fe._plans.filters import Note
    from cudnn_fe._plans.job import Job

_LONGEST_BACKLOG = 32


class Plan(Launcher):
    """What `Graph.compile` returns. Any thread may call it, on any stream."""

    __slots__ = ("_build", "_inputs", "_job", "_outputs", "_replays")

    _build: Build
    _job: Job
    _inputs: tuple[Tensor_attributes, ...]
    _outputs: tuple[Tensor_attributes, ...]
    _replays: bool

    def __new__(cls) -> Plan:
        raise InvalidGraphError("a plan comes from Graph.compile")

    @property
    def graph(self) -> Graph:
        return self._job.graph  # type: ignore[return-value]

    @property
    def inputs(self) -> tuple[Tensor_attributes, ...]:
        """The tensors that a call takes, in order."""
        return self._inputs

    @property
    def outputs(self) -> tuple[Tensor_attributes, ...]:
        return self._outputs

    @property
    def workspace_size(self) -> int:
        return self._build.program.workspace_size

    @property
    def name(self) -> str:
        """The engine and its knobs as cuDNN numbers them, such as "eng7_k24=4"; for each fusion, if there are more."""
        return "+".join(choice.name for choice in self._build.choices)

    @property
    def engine(self) -> int:
        return self._only_choice().engine

    @property
    def knobs(self) -> dict[KnobType | int, int]:
        return dict(self._only_choice().knobs)

    @property
    def notes(self) -> frozenset[Note]:
        """The numerical and behaviour notes of its engines."""
        return frozenset(note for choice in self._build.choices for note in choice.notes)

    @property
    def path(self) -> str | None:
        """How calls are launched: "replay", "recapture" or "direct". None if built for a device profile."""
        if self._job.device is None:
            return None
        return self._build.template.verdict() if self._replays else "direct"

    @property
    def path_reason(self) -> str:
        """Why the path is not "replay"; empty if it is."""
        if self.path is None:
            return "it was built for a device profile"
        return self._build.template.reason if self._replays else "replay is switched off"

    def with_shapes(self, shapes: Mapping[Tensor_attributes, tuple[Sequence[int], Sequence[int] | None]]) -> Plan:
        """A plan that runs the same kernels on other (dims, strides), for a graph made with `dynamic_shapes`.

        Nothing is compiled unless those kernels cannot serve. What is not given is inferred again, and strides of
        None are packed in the tensor's order.
        """
        from cudnn_fe._varying import with_shapes

        return with_shapes(self, shapes)

    def explain(self) -> str:
        """Each part's engine and operations, the parts that it waits for, and what it keeps in the workspace."""
        from cudnn_fe._plans.partition.report import explain

        return explain(self._job, self._build)

    def to_dot(self) -> str:
        """What `explain` says, in Graphviz's language."""
        from cudnn_fe._plans.partition.report import to_dot

        return to_dot(self._job, self._build)

    def to_bytes(self) -> bytes:
        """A plan file: the compiled kernels, the graph and the values of its constants."""
        from cudnn_fe._storing import plan_to_bytes

        return plan_to_bytes(self)

    @staticmethod
    def from_bytes(data: bytes, *, device: int | DeviceProfile | None = None, rebuild: bool = False) -> Plan:
        """Load a plan file, without building.

        One for another GPU or cuDNN version raises FileFormatError, unless `rebuild` lets its graph be compiled again.
        """
        from cudnn_fe._storing import plan_from_bytes

        return plan_from_bytes(data, device, rebuild)

    def __reduce__(self) -> tuple[Any, ...]:
        from cudnn_fe._storing import plan_from_bytes

        return plan_from_bytes, (self.to_bytes(), None if self._job.device else self._job.where, False)

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(repr(tensor.name) for tensor in side) for side in (self.inputs, self.outputs))
        engines = self.name if len(self._build.choices) == 1 else f"{len(self._build.choices)} fusions"
        return f"Plan(({inputs}) -> ({outputs}), {engines}, workspace_size={self.workspace_size}, path={self.path!r})"

    def _only_choice(self) -> Choice:
        if len(self._build.choices) != 1:
            raise InvalidGraphError(f"this plan has {len(self._build.choices)} fusions, each with its own engine")
        return self._build.choices[0]


def make_plan(
    job: Job,
    build: Build,
    inputs: Sequence[Tensor_attributes],
    outputs: Sequence[Tensor_attributes],
    replay: bool | None = None,
) -> Plan:
    """Give a build, which other plans may share, one graph's names, constants and order of arguments."""
    roles = {tensor: f"input {index}" for index, tensor in enumerate(inputs)}
    roles |= {tensor: f"output {index}" for index, tensor in enumerate(outputs)}
    labels = {x: roles.get(x, "constant") + (f" {x.name!r}" if x.name else "") for x in job.arguments}
    positions = {tensor: index for index, tensor in enumerate(job.arguments)}
    constants = {index: tensor._array for tensor, index in positions.items() if tensor not in roles}
    plan = Launcher.__new__(Plan)
    plan._job, plan._build, plan._inputs, plan._outputs = job, build, tuple(inputs), tuple(outputs)
    plan._replays = switch("CUDNN_FE_REPLAY", True) if replay is None else bool(replay)
    order = [positions[tensor] for tensor in roles]
    plan._attach(build.template, job.slots(labels), order, len(inputs), constants, plan._replays)
    # Calls free what has been dropped, but a program may go on building without making any.
    if job.device is not None and job.device.backlog() > _LONGEST_BACKLOG:
        free_dropped(job.device)
    # The proof loads the kernels, which the first call should not have to wait for.
    if job.device is not None and build.template.verdict() != "replay":
        debug("%s takes the %s path: %s", plan.name, build.template.verdict(), build.template.reason)
    return plan
