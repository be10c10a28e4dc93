"""A built graph, ready to be called."""

from __future__ import annotations

import os

from cudnn_fe._backend.errors import InvalidGraphError
from cudnn_fe._plans.planner import slot_of
from cudnn_fe._runtime.launcher import Launcher

TYPE_CHECKING = False
if TYPE_CHECKING:
    from cudnn_fe._backend.enums import KnobType
    from cudnn_fe._graph.tensor import Tensor_attributes
    from cudnn_fe._plans.engines import EngineConfig
    from cudnn_fe._plans.filters import Note
    from cudnn_fe._runtime.replay import Template

REPLAY_SETTING = "CUDNN_FE_REPLAY"


class Plan(Launcher):
    """What `Graph.compile` returns. Any thread may call it, on any stream."""

    __slots__ = ("_config", "_inputs", "_outputs", "_replays", "_template")

    _config: EngineConfig
    _inputs: tuple[Tensor_attributes, ...]
    _outputs: tuple[Tensor_attributes, ...]
    _replays: bool
    _template: Template

    def __init__(self) -> None:
        raise InvalidGraphError("a plan comes from Graph.compile")

    @property
    def inputs(self) -> tuple[Tensor_attributes, ...]:
        """The tensors that a call takes, in order."""
        return self._inputs

    @property
    def outputs(self) -> tuple[Tensor_attributes, ...]:
        return self._outputs

    @property
    def workspace_size(self) -> int:
        return self._template.program.workspace_size

    @property
    def name(self) -> str:
        """The engine and its knobs as cuDNN numbers them, such as "eng7_k24=4"."""
        return self._config.name

    @property
    def engine(self) -> int:
        return self._config.engine

    @property
    def knobs(self) -> dict[KnobType | int, int]:
        return dict(self._config.knobs)

    @property
    def notes(self) -> frozenset[Note]:
        """The numerical and behaviour notes of the engine."""
        return self._config.notes

    @property
    def path(self) -> str | None:
        """How calls are launched: "replay", "recapture" or "direct". None if built for a device profile."""
        if self._template.program.device is None:
            return None
        return self._template.verdict() if self._replays else "direct"

    @property
    def path_reason(self) -> str:
        """Why the path is not "replay"; empty if it is."""
        if self.path is None:
            return "it was built for a device profile"
        return self._template.reason if self._replays else "replay is switched off"

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(repr(tensor.name) for tensor in side) for side in (self.inputs, self.outputs))
        return f"Plan(({inputs}) -> ({outputs}), {self.name}, workspace_size={self.workspace_size}, path={self.path!r})"


def make_plan(
    template: Template,
    config: EngineConfig,
    arguments: list[Tensor_attributes],
    inputs: list[Tensor_attributes],
    outputs: list[Tensor_attributes],
    replay: bool | None,
) -> Plan:
    """`arguments` are the tensors behind the program's slots: the inputs, the outputs and the constants."""
    roles = {tensor: f"input {index}" for index, tensor in enumerate(inputs)}
    roles |= {tensor: f"output {index}" for index, tensor in enumerate(outputs)}
    slots = tuple(
        slot_of(tensor, roles.get(tensor, "constant") + (f" {tensor.name!r}" if tensor.name else ""), slot.written)
        for tensor, slot in zip(arguments, template.program.slots, strict=True)
    )
    positions = {tensor: index for index, tensor in enumerate(arguments)}
    constants = {index: tensor._array for tensor, index in positions.items() if tensor not in roles}
    plan = Plan.__new__(Plan)
    plan._config, plan._template, plan._inputs, plan._outputs = config, template, tuple(inputs), tuple(outputs)
    plan._replays = _replay_by_default() if replay is None else bool(replay)
    plan._attach(template, slots, [positions[tensor] for tensor in roles], len(inputs), constants, plan._replays)
    if template.program.device is not None:
        template.verdict()  # the proof loads the kernels, which the first call should not have to wait for
    return plan


def _replay_by_default() -> bool:
    setting = os.environ.get(REPLAY_SETTING, "").strip().lower()
    if setting not in ("", "0", "1", "off", "on", "false", "true"):
        raise InvalidGraphError(f"{REPLAY_SETTING} must be 0 or 1, not {setting!r}")
    return setting not in ("0", "off", "false")
