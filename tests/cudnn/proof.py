"""Measures the check: `proof.py [GRAPHS]`, on a GPU.

With the table's rows of wrong values off, each random fusion is built unchecked, and held to the whole reference
through CuPy. The check then judges the same plan, and the script counts where the two agree. It fails if the check
catches less than 95% of the wrong plans, or rejects a right one.
"""

import re
import sys
from collections import Counter

from support import BFLOAT16, assert_close, random_inputs, run

import cudnn_fe as fe
from cudnn_fe._compile import checking
from cudnn_fe._compile.fusions import is_refusal
from cudnn_fe._cudnn import faults
from cudnn_fe._survey import workers
from cudnn_fe._survey.fusions import random_fusion
from cudnn_fe._survey.outcome import Outcome

DANGER = "crash|fault|never ends|bounds|launch|pointer|overflow|address"
HARMLESS = [name for name, x in faults.TABLE.items() if not x.is_worked_around and not re.search(DANGER, x.harm)]


def is_right(g, plan, given):
    values = random_inputs(plan.inputs, given)
    expected, tolerance = fe.reference.evaluate(g, values), 0.04 if g.get_io_data_type() is BFLOAT16 else 0.008
    try:
        for x, actual in run(plan, values).items():
            assert_close(actual, expected[x], x.data_type, tolerance)
    except AssertionError:
        return False
    return True


def compare(seed, device):
    g, _, given = random_fusion(seed, device)
    try:
        with faults._switched_off(*HARMLESS):
            plan = g.compile(single_fusion=True, check=False)
    except fe.Error as error:
        return Outcome(seed, "refused" if is_refusal(error) else "crashed", str(error))
    truth = "right" if is_right(g, plan, given) else "wrong"
    try:
        checking.check(plan._contents.placed, plan._contents.compiled)
    except checking.WrongResultError as error:
        return Outcome(seed, f"{truth} and rejected", f"{error}\n{g!r}")
    return Outcome(seed, f"{truth} and {'passed' if plan.checked else 'unchecked'}", f"{plan.name}\n{g!r}")


if __name__ == "__main__":
    workers._MOST_WORKERS = 16
    counts = Counter()
    for seed, verdict, detail in workers.outcomes(range(int(sys.argv[1]) if sys.argv[1:] else 400), 0, compare):
        counts[verdict] += 1
        if verdict not in ("refused", "right and passed", "wrong and rejected"):
            print(f"{seed}: {verdict}: {detail}")
        print(dict(counts), file=sys.stderr, end="\r")
    wrong = sum(count for verdict, count in counts.items() if verdict.startswith("wrong"))
    caught, rejected = counts["wrong and rejected"], counts["right and rejected"]
    print(f"{dict(counts)}\nThe check caught {caught} of {wrong} wrong plans, and rejected {rejected} right ones.")
    sys.exit(caught < 0.95 * wrong or rejected > 0)
