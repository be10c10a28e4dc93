"""The outcomes as text that can be pasted into a bug report."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from textwrap import indent

from cudnn_fe._survey.outcome import AVOIDED, CAUGHT, CRASHED, RIGHT, UNCHECKED, UNSUPPORTED, WRONG, Outcome

_MEANINGS = {
    RIGHT: "the first plan was right",
    AVOIDED: "a known fault of cuDNN was avoided, and the plan was right",
    CAUGHT: "the check dropped an engine that was wrong, and the plan was right",
    UNSUPPORTED: "nothing can run it here",
    UNCHECKED: "the plan could not be compared with the reference",
    WRONG: "the plan gave wrong values",
    CRASHED: "building or running it failed",
}


def report(outcomes: Sequence[Outcome]) -> str:
    counts = Counter(outcome.verdict for outcome in outcomes)
    lines = [f"{counts[verdict]:6} {verdict}: {meaning}" for verdict, meaning in _MEANINGS.items()]
    for seed, verdict, detail in sorted(x for x in outcomes if x.is_bad or x.verdict == CAUGHT):
        lines += ["", f"{verdict}: python -m cudnn_fe check --seed {seed} --graphs 1", indent(detail, "  ")]
    return "\n".join(lines)
