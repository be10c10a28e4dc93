"""Defining, validating, keying and lowering must cost the same for each node, however many there are.

The target is 15 microseconds a node.
"""

import gc
import time

import pytest

import cudnn_fe as fe
from cudnn_fe._backend.library import cudnn_version
from cudnn_fe._graph.lowering import Lowering, Target, primitives

SIZES = [10, 100, 1000, 10000]


def define(nodes):
    """Layers of five nodes: a matmul, a bias, an activation, a scale and a residual."""
    g = fe.Graph(io_data_type=fe.DataType.HALF)
    x = g.tensor([1, 64, 64])
    for _ in range(nodes // 5):
        y = g.add(g.matmul(x, g.tensor([1, 64, 64])), g.tensor([1, 1, 64]))
        x = g.add(g.mul(g.gelu(y), 0.5), x)
    x.set_output(True)
    return g


def prepare(nodes):
    g, target = define(nodes), Target(90, cudnn_version())
    g.validate()
    return g.key(), Lowering(primitives(g, target), target)


def cost(nodes):
    """The least CPU time that a node takes, freeing it included."""
    times, repeats = [], max(SIZES) // nodes
    for _ in range(5):
        gc.collect()
        start = time.process_time()
        for _ in range(repeats):
            prepare(nodes)
        times.append((time.process_time() - start) / (repeats * nodes))
    return min(times)


@pytest.mark.parametrize("nodes", SIZES)
def test_cost_of_a_node(measure, nodes):
    measure("define, validate, key and lower", f"{nodes} nodes", "a node", prepare, nodes, max(5, 2000 // nodes))


def test_it_is_linear():
    """The largest graphs outgrow the processor's caches, which costs up to half as much again."""
    costs = {nodes: cost(nodes) for nodes in SIZES}
    assert costs[10000] < 2 * costs[100], costs
