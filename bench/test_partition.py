"""How the time to split a graph grows with its nodes."""

import pytest

import cudnn_fe as fe
from cudnn_fe._plans.job import Request
from cudnn_fe._plans.partition.arena import Arena
from cudnn_fe._plans.partition.compose import partition
from cudnn_fe._plans.partition.parts import Judge


@pytest.mark.parametrize("nodes", [200, 2000])
def test_splitting(measure, nodes):
    g = fe.Graph(io_data_type=fe.DataType.HALF, device=fe.DeviceProfile.named("h100"))
    x = g.tensor([32, 64])
    for _ in range(nodes // 4):
        x = g.add(g.gelu(g.add(g.matmul(x, g.tensor([64, 64])), g.tensor([64]))), x)
    x.set_output(True)

    def run(_):
        parts = partition(Judge(g._job(), Request()))
        Arena(parts, [256] * len(parts))

    measure("splitting", f"{nodes} nodes", "a node", run, calls=nodes, rounds=5)
