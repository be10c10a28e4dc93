"""Measures the check: `proof.py [GRAPHS]`, on a GPU.

With the table's rows of wrong values off, each random graph is built unchecked, and held to the whole reference
through CuPy. The check then judges the same plan, and the script counts where the two agree. It fails if the check
catches less than 95% of the wrong plans, or rejects a right one.
"""

import re
import sys
from collections import Counter

import numpy as np
from support import BFLOAT16, assert_close, random_inputs, run

import cudnn_fe as fe
from cudnn_fe._compile import checking
from cudnn_fe._compile.fusions import is_refusal
from cudnn_fe._cudnn import faults
from cudnn_fe._graph.builder import definition_of
from cudnn_fe._survey import workers
from cudnn_fe._survey.fusions import random_fusion
from cudnn_fe._survey.graphs import is_fusion, random_graph
from cudnn_fe._survey.outcome import Outcome

DANGER = "crash|fault|never ends|bounds|launch|pointer|overflow|address"
HARMLESS = [name for name, x in faults.TABLE.items() if not x.is_worked_around and not re.search(DANGER, x.harm)]
ROUGH = {"FP8_E4M3": 0.07, "FP8_E5M2": 0.15, "INT8": 0.01}  # the last place of the largest value


def drawn(seed, device):
    """The graph, and valid values for the inputs that need them. Every query is in use, so all results are defined."""
    if is_fusion(seed):
        g, _, given = random_fusion(seed, device)
        return g, given
    g = random_graph(seed, device)
    node, given = definition_of(g).nodes[0], {}
    if node.operation.tag.startswith("SDPA"):
        a, is_backward = node.declared, node.operation.tag != "SDPA"
        queries, keys = a.Q.dim[2], a.K.dim[2]
        if a.SEQ_LEN_Q:
            used = keys if is_backward else max(keys - 3, 1)
            given |= {a.SEQ_LEN_Q: np.full(a.SEQ_LEN_Q.dim, queries), a.SEQ_LEN_KV: np.full(a.SEQ_LEN_KV.dim, used)}
        if is_backward:
            given[a.Stats] = (np.log(keys), np.log(keys) + 1)
    return g, given


def is_right(g, plan, given):
    values = random_inputs(plan.inputs, given)
    expected, tolerance = fe.reference.evaluate(g, values), 0.04 if g.get_io_data_type() is BFLOAT16 else 0.008
    try:
        for x, actual in run(plan, values).items():
            assert_close(actual, expected[x], x.data_type, max(tolerance, ROUGH.get(x.data_type.name, 0)))
    except AssertionError:
        return False
    return True


def compare(seed, device):
    g, given = drawn(seed, device)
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
