"""Products in pieces are still products, and wake no other thread."""

import numpy as np
import pytest
from support import output_of, start_python

from cudnn_fe.reference._products import product

SIZES = [(1, 1, 1), (1, 129, 4099), (4099, 129, 1), (23, 2241, 127), (23, 127, 2241), (2241, 23, 127), (311, 309, 301)]


@pytest.mark.parametrize(("rows", "depth", "columns"), SIZES)
def test_pieces_give_the_whole(rows, depth, columns):
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-9, 9, shape).astype(float) for shape in [(2, 1, rows, depth), (3, columns, depth)])
    np.testing.assert_array_equal(product(a, b.swapaxes(1, 2)), np.einsum("aimk,bnk->abmn", a, b), strict=True)


def test_either_factor_may_be_a_vector():
    matrix, vector = np.array([[1.0, 2], [3, 4]]), np.array([5.0, 6])
    assert [product(matrix, vector).tolist(), product(vector, matrix).tolist()] == [[17, 39], [23, 34]]


@pytest.mark.cudnn
def test_a_check_leaves_the_other_cores_idle(tmp_path):
    code = """
import time
import cudnn_fe as fe
from cudnn_fe._compile.check.verdict import Expectation
from cudnn_fe._compile.placing import place

g = fe.Graph(io_data_type="float16", device=fe.DeviceProfile.named("h100"))
g.sdpa(*(g.tensor([1, 8, 2048, 128]) for _ in "qkv"))[0].set_output(True)
g.validate()
time.sleep(0.5)  # the threads also spin when they start
before = time.process_time() - time.thread_time()
Expectation(place(g))
time.sleep(0.2)
print(time.process_time() - time.thread_time() - before)
"""
    assert float(output_of(start_python(tmp_path, "-c", code, OPENBLAS_NUM_THREADS="2"))) < 0.02
