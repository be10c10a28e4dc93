import pytest
from harness.bare import backend_call

import cudnn_fe as fe


@pytest.mark.cudnn
def test_the_floors_can_still_read_a_plan():
    """They depend on private members, and otherwise run only on a GPU."""
    g = fe.Graph(io_data_type=fe.DataType.HALF, device=fe.DeviceProfile.named("h100"))
    a, b = g.tensor([1, 16, 32]), g.tensor([1, 32, 8])
    c = g.mul(g.matmul(a, b), 0.5)
    descriptor, addresses = backend_call(g.compile([a, b], [c], single_fusion=True), {a: 256, b: 512, c: 768})
    *given, scalar = sorted(addresses.values())
    assert descriptor and given == [256, 512, 768] and scalar > 768
