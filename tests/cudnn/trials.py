"""A graph that is given to cuDNN as it was written, and the comparison of a plan's results with an oracle's."""

from dataclasses import dataclass

import attention_cases
import attention_oracle
import numpy as np
from attention_memory import Memory
from support import HALF, TOLERANCES, from_gpu, random_inputs, to_gpu

import cudnn_fe as fe
from cudnn_fe._graph.layout import span

LEAST_TOLERANCE = 0.016  # of the largest value, so that no rounding passes for a fault


@dataclass
class Fused:
    """`define` adds nodes to a graph, and returns its outputs.

    `beside` names other rows that find it too, and must be off for it to reach cuDNN. One that `is_dangerous` may hang
    or fill the GPU, so it never does reach it. `compiles` says whether `compile` finds a way around the fault.
    """

    define: object
    beside: tuple = ()
    is_dangerous: bool = False
    compiles: bool = True
    data_type: fe.DataType = HALF
    compute_type: fe.DataType = fe.DataType.FLOAT

    def graph_and_outputs(self, device):
        g = fe.Graph(io_data_type=self.data_type, compute_data_type=self.compute_type, device=device)
        results = self.define(g)
        return g, list(filter(None, results)) if isinstance(results, list | tuple) else [results]

    def graph(self, device):
        g, outputs = self.graph_and_outputs(device)
        for y in outputs:
            y.set_output(True)
        return g

    def mismatches(self, g, plan):
        values = random_inputs(plan.inputs)
        arrays = {x: values[x] if x.is_pass_by_value else to_gpu(x, values[x]) for x in plan.inputs}
        arrays |= {y: to_gpu(y) for y in plan.outputs}
        plan.execute(*(array.data.ptr if x.data_type.name.startswith("FP8") else array for x, array in arrays.items()))
        expected = fe.reference.evaluate(g, values)
        for y in plan.outputs:
            actual, wanted = from_gpu(y, arrays[y]), expected[y].astype(np.float64)
            assert np.isfinite(wanted).all()
            with np.errstate(invalid="ignore"):  # poison
                error = np.abs(actual.astype(np.float64) - wanted) / np.abs(wanted).max()
            if not error.max() <= max(TOLERANCES.get(y.get_data_type().name, 0), LEAST_TOLERANCE):
                yield f"{y!r} is off by {error.max():.2g} of its largest value"
            elif _memory(y, arrays[y]) != _memory(y, to_gpu(y, actual)):
                yield f"{y!r} was written in its gaps"


def _memory(tensor, array):
    import cupy

    return cupy.ndarray((span(tensor.dim, tensor.stride) * array.itemsize,), np.uint8, array.data).get().tobytes()


@dataclass
class Attention:
    """Its lengths, offsets and statistics must agree with each other, so it has data and an oracle of its own."""

    case: attention_cases.Case
    beside: tuple = ()
    is_dangerous = compiles = False

    def graph(self, device):
        return attention_cases.define(self.case, device)[0]

    def mismatches(self, g, plan):
        c, data, dropped = self.case, attention_oracle.random_data(self.case), None
        if c.dropout == "random":
            forward = c.but(backward=False, sink=False)
            memory = Memory(forward, attention_oracle.random_data(forward) | data)
            dropped = memory.run(attention_cases.define(forward, 0)[0].compile())["rng_dump"]
        expected = attention_oracle.solve(c, data, dropped)
        try:
            actual = Memory(c, expected | data).run(plan)
        except AssertionError as written_in_gaps:
            return [str(written_in_gaps)]
        return attention_oracle.mismatches(c, actual, expected)
