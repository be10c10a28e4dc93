"""Chooses an engine by running the candidates: the fastest of those that agree on the result."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cudnn_fe._backend.data_types import numpy_type, scalar_bytes
from cudnn_fe._backend.device import Buffer
from cudnn_fe._backend.enums import DataType
from cudnn_fe._backend.errors import Error, InvalidGraphError, NotSupportedError
from cudnn_fe._backend.log import debug
from cudnn_fe._compile.arguments import slots_of
from cudnn_fe._compile.compiled import CompiledGraph
from cudnn_fe._compile.gate import build_engine
from cudnn_fe._compile.options import CompileOptions
from cudnn_fe._compile.threads import side_by_side
from cudnn_fe._cudnn.engines import EngineConfig
from cudnn_fe._cudnn.fusion import LoweredFusion
from cudnn_fe._graph.placed import PlacedGraph
from cudnn_fe._graph.storage import Storage
from cudnn_fe._graph.tensor import Tensor_attributes
from cudnn_fe._runtime.captures import free_dropped
from cudnn_fe._runtime.slots import Slot
from cudnn_fe._runtime.timing import gpu_seconds

MOST_CANDIDATES = 32
_ROUND_SECONDS, _MOST_REPEATS, _ROUNDS = 3e-4, 32, 5
_COMPARED = 1 << 18  # elements of each output, evenly spread
_BLOCK = 1_000_003  # random elements that fill a larger buffer by repeating; a prime, so that no rows repeat
_TOLERANCES = {1: 0.3, 2: 0.03, 4: 0.01, 8: 1e-9}  # by bytes of an element, relative to the output's largest value


def fastest(placed: PlacedGraph, configs: Iterable[EngineConfig], options: CompileOptions) -> CompiledGraph:
    scratch = ScratchArguments(placed, options)

    def build(config: EngineConfig) -> CompiledGraph | None:
        try:  # cuDNN builds one operation graph's plans one at a time, so each thread lowers its own
            fusion = LoweredFusion(placed)
            built = build_engine(fusion, fusion.operation_graph().configure(config.engine, config.knobs))
        except Error as error:
            debug("%s did not build: %s", config.name, error)
            return None
        return None if options.filters.workspace_objection(built.workspace_size) else built

    builds = list(filter(None, side_by_side(build, islice(configs, MOST_CANDIDATES))))
    winner, times = scratch.race(builds)
    scratch.arguments.clear()
    free_dropped(scratch.device)
    winner.details["seconds"] = {builds[index].choices[0].name: seconds for index, seconds in times.items()}
    return winner


class ScratchArguments:
    """Scratch memory for a graph's arguments, on which its builds are run."""

    def __init__(self, placed: PlacedGraph, options: CompileOptions) -> None:
        if placed.device is None:
            raise NotSupportedError("autotuning runs the candidates, so it needs a GPU and not a device profile")
        self.device, self.slots, self.rng = placed.device, slots_of(placed), np.random.default_rng(0)
        self.states: dict[int, bytes] = {}  # what each trial starts from
        pairs = zip(placed.arguments, self.slots, strict=True)
        self.arguments = [self._argument(x, slot, options.samples.get(x, Storage(x).array)) for x, slot in pairs]
        for tensor in placed.definition.written_states():
            index = placed.arguments.index(tensor)
            self.states[index] = self.arguments[index].read()

    def race(self, builds: Sequence[CompiledGraph]) -> tuple[CompiledGraph, dict[int, float]]:
        """The winner, and the seconds of each build, by index, that ran and agreed with most others."""
        workspace = Buffer(self.device, max((build.workspace_size for build in builds), default=0))
        times, results = {}, {}
        for index, build in enumerate(builds):
            try:
                times[index], results[index] = self._trial(build, workspace)
            except Error as error:
                debug("%s did not run: %s", build.choices[0].name, error)
        if not times:
            raise NotSupportedError("no engine for this graph could be built and run")
        allies = {one: [other for other in results if agree(results[one], results[other])] for one in results}
        majority = max(allies.values(), key=len)  # of equal camps, that of the heuristics' favourite
        for index in times.keys() - set(majority):
            debug("%s is dropped, since its result disagrees with the others'", builds[index].choices[0].name)
        return builds[min(majority, key=times.__getitem__)], {index: times[index] for index in majority}

    def _trial(self, build: CompiledGraph, workspace: Buffer) -> tuple[float, list[NDArray[Any]]]:
        for buffer, slot in zip(self.arguments, self.slots, strict=True):
            if slot.written:
                buffer.fill(0xFF)
        for index, image in self.states.items():
            self.arguments[index] = Buffer(self.device, len(image), image)
        outputs = [(x, slot) for x, slot in zip(self.arguments, self.slots, strict=True) if slot.written]
        arguments = [*self.arguments, Buffer(self.device, build.folded_size)] if build.setup else self.arguments
        if build.setup:
            scratch = Buffer(self.device, build.setup.workspace_size)
            gpu_seconds(build.setup.step_graph, _words(arguments, scratch), 1, 1)
        call = _words(arguments, workspace)
        estimate = gpu_seconds(build.step_graph, call, 1, 1)
        results = [
            np.frombuffer(buffer.read(), np.uint8 if x.packed else numpy_type(x.data_type)) for buffer, x in outputs
        ]
        repeats = max(1, min(_MOST_REPEATS, int(_ROUND_SECONDS / max(estimate, 1e-7))))
        samples = [values[:: len(values) // _COMPARED | 1].copy() for values in results]
        return gpu_seconds(build.step_graph, call, repeats, _ROUNDS), samples

    def _argument(self, tensor: Tensor_attributes, slot: Slot, sample: Any) -> Any:
        """A buffer, or the word of a by-value argument."""
        if slot.by_value:
            value = 1 if sample is None else np.asarray(sample).item()
            return int.from_bytes(scalar_bytes(value, slot.data_type), "little")
        if slot.written and not Storage(tensor).is_state:
            return Buffer(self.device, slot.size)
        if sample is not None:
            return Buffer(self.device, slot.size, slot.image(sample, self.device))
        if slot.data_type in (DataType.INT32, DataType.INT64):
            raise InvalidGraphError(
                f"autotuning needs values for {tensor!r}, since random lengths or indices could reach any memory; "
                "pass samples={tensor: array}"
            )
        if slot.packed:
            return Buffer(self.device, slot.size, self.rng.bytes(slot.size))
        dtype = numpy_type(slot.data_type)
        count = slot.size // dtype.itemsize
        values = self.rng.uniform(0.5, 1, 1) if count == 1 else self.rng.standard_normal(min(count, _BLOCK))
        return Buffer(self.device, slot.size, np.resize(values.astype(dtype), count).tobytes())


def _words(arguments: Sequence[Any], workspace: Buffer) -> list[Any]:
    return [getattr(argument, "address", argument) for argument in (*arguments, workspace)]


def agree(left: Sequence[NDArray[Any]], right: Sequence[NDArray[Any]]) -> bool:
    """Whether two sets of outputs are equal but for rounding. What one left unwritten, the other must have too."""
    for one, other in zip(left, right, strict=True):
        is_exact, tolerance = one.dtype.kind in "iu", _TOLERANCES[one.dtype.itemsize]
        with np.errstate(all="ignore"):
            one, other = one.astype(np.float64), other.astype(np.float64)
            largest = np.abs(one[np.isfinite(one)]).max(initial=0)
            close = np.isclose(one, other, rtol=0, atol=0 if is_exact else tolerance * largest, equal_nan=True)
        if close.mean() < (0.99 if is_exact else 1):  # a mask or a quantised value may fall on either side of a tie
            return False
    return True
