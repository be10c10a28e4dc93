"""Random expressions give NumPy's values. CUDNN_FE_TEST_EXPRESSIONS multiplies their number."""

import os

import pytest
from expressions import Expression, assert_agrees
from interpreter import as_source, interpret, scheduled
from support import profile, run

import cudnn_fe as fe

MORE = int(os.environ.get("CUDNN_FE_TEST_EXPRESSIONS", "1"))


def batches(count, size):
    return pytest.mark.parametrize("seeds", [range(x * size, (x + 1) * size) for x in range(count * MORE)], ids=str)


@batches(3, 100)
def test_under_the_reference(seeds):
    for seed in seeds:
        e = Expression(seed)
        assert [x.tensor.shape for x in e.results] == [x.array.shape for x in e.results], seed
        values = fe.reference.evaluate(e.g, e.inputs)
        for x in e.results:
            assert_agrees(values[x.tensor], x, f"seed {seed}: {x.tensor!r} of {e.g!r}")
        assert fe.Graph.from_json(e.g.to_json()).key() == e.g.key(), seed


@pytest.mark.cudnn
@batches(4, 40)
def test_when_scheduled(seeds):
    """The first of each batch runs as generated source."""
    for seed in seeds:
        e = Expression(seed, profile())
        for x in e.outputs:
            x.tensor.set_output(True)
        values = interpret(scheduled(e.g), e.inputs, *[as_source()] * (seed == seeds[0]))
        for x in e.outputs:
            assert_agrees(values[x.tensor], x, f"seed {seed}: {x.tensor!r} of {e.g!r}")


@batches(8, 2)
def test_when_compiled(device, seeds):
    for seed in seeds:
        e = Expression(seed, device)
        plan = e.g.compile(outputs=[x.tensor for x in e.outputs])
        assert [x.shape for x in plan.outputs] == [x.array.shape for x in e.outputs]
        if plan.path is not None:
            values = run(plan, e.inputs)
            for x in e.outputs:
                assert_agrees(values[x.tensor], x, f"seed {seed}: {x.tensor!r} of {plan.explain()}")
