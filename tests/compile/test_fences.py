"""cuDNN may read what it adds to a product before the kernel that writes it has ended."""

import numpy as np
import pytest
from support import assert_close, nhwc, profile, random_inputs, to_gpu, verify

import cudnn_fe as fe

FENCE = "starts only once"


def weights(g, *dim):
    return g.constant(np.random.default_rng(0).normal(0, dim[1] ** -0.5, dim).astype(np.float16))


def excited(g, x):
    """A chain of our kernels, all of which start at once."""
    gate = g.linear(g.relu(g.linear(x.mean((2, 3)).astype("float16"), weights(g, 16, 256))), weights(g, 256, 16))
    return (x * g.sigmoid(gate)[:, :, None, None]).astype("float16")


def shortcut(g, residual):
    return g.relu(g.conv_fprop(nhwc(g, [2, 64, 16, 16]), weights(g, 256, 64, 1, 1)) + residual).set_output(True)


def test_a_residual_from_the_kernel_before(device):
    g = fe.Graph(io_data_type="float16", device=device)
    plan = verify(g, [shortcut(g, excited(g, nhwc(g, [2, 256, 16, 16])))], tolerance=4e-3)
    assert plan.explain().count(FENCE) == (plan._contents.placed.where.sm >= 90)


@pytest.mark.cudnn
@pytest.mark.parametrize(("sm", "products", "count"), [(90, 1, 1), (90, 2, 0), (80, 1, 0)])
def test_one_of_cudnns_kernels_in_between_is_enough(sm, products, count):
    g = fe.Graph(io_data_type="float16", device=profile(sm))
    x = y = g.abs(g.tensor([64, 64])).astype("float16")
    for _ in range(products):
        y = g.linear(y.astype("float16"), weights(g, 64, 64))
    plan = g.compile(outputs=[y + x])
    assert plan.explain().count(FENCE) == count
    assert fe.Plan.from_bytes(plan.to_bytes(), device=profile(sm)).explain() == plan.explain()


@pytest.mark.gpu
@pytest.mark.parametrize("single_fusion", [False, True])
def test_a_residual_from_the_plan_before_in_a_capture(single_fusion):
    import cupy

    one, other = (fe.Graph(io_data_type="float16") for _ in range(2))
    excited(one, nhwc(one, [2, 256, 16, 16])).set_stride((65536, 1, 4096, 256)).set_output(True)
    residual, x, w = (nhwc(other, dim) for dim in ([2, 256, 16, 16], [2, 64, 16, 16], [256, 64, 1, 1]))
    y = other.relu(other.conv_fprop(x, w) + residual)
    first, second = one.compile(), other.compile([residual, x, w], [y], single_fusion=single_fusion)
    values = random_inputs([*first.inputs, x, w])
    image, *factors = (to_gpu(*pair) for pair in values.items())
    between, result = to_gpu(residual), to_gpu(y)
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        first.execute(image, between)
        second.execute(between, *factors, result)
        stream.end_capture().launch(stream)
        stream.synchronize()
    expected = fe.reference.evaluate(other, {residual: between.get(), x: values[x], w: values[w]})[y]
    assert_close(result.get(), expected, y.data_type)
