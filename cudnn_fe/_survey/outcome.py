"""What becomes of one random graph."""

from __future__ import annotations

import logging
from logging.handlers import BufferingHandler
from typing import NamedTuple

from cudnn_fe._backend.errors import Error
from cudnn_fe._compile.check.trial import judge_on_gpu
from cudnn_fe._compile.check.verdict import Expectation
from cudnn_fe._compile.fusions import build_fusion, is_refusal
from cudnn_fe._compile.options import CompileOptions
from cudnn_fe._compile.pipeline import compile_graph
from cudnn_fe._compile.placing import place
from cudnn_fe._compile.trial_memory import trial_memory
from cudnn_fe._survey.graphs import random_graph

RIGHT, AVOIDED, CAUGHT, UNSUPPORTED, UNCHECKED, WRONG, CRASHED = VERDICTS = (
    "right", "avoided", "caught", "unsupported", "unchecked", "wrong", "crashed"
)  # fmt: skip
_OTHER_DATA = 100  # a seed that no build has used


class Outcome(NamedTuple):
    seed: int
    verdict: str
    detail: str = ""

    @property
    def is_bad(self) -> bool:
        return self.verdict in (WRONG, CRASHED)


def outcome_of(seed: int, index: int) -> Outcome:
    """The graph is built as one fusion, or else as parts. What is built is then checked again, on other data."""
    placed, logger = place(random_graph(seed, index), check=True), logging.getLogger("cudnn_fe")
    warnings = BufferingHandler(capacity=1000)
    logger.handlers, logger.propagate, refusal = [warnings], False, ""
    try:
        try:
            compiled = build_fusion(placed, CompileOptions())
        except Error as error:
            if not is_refusal(error):
                raise
            refusal, compiled = str(error), compile_graph(placed, CompileOptions())
        assert placed.device is not None
        fault, gap = judge_on_gpu(Expectation(placed, _OTHER_DATA), trial_memory(placed.device), compiled.step_graph)
    except Error as error:
        return Outcome(seed, UNSUPPORTED if is_refusal(error) else CRASHED, f"{error}\n{placed.graph!r}")
    if fault:
        return Outcome(seed, WRONG, f"{'+'.join(x.name for x in compiled.choices)}: {fault}\n{placed.graph!r}")
    if warnings.buffer:
        return Outcome(seed, CAUGHT, warnings.buffer[0].getMessage())
    return Outcome(seed, UNCHECKED if gap else AVOIDED if "(the fault " in refusal else RIGHT, gap or "")
