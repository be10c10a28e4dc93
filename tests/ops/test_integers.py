"""The reference on integers and booleans, against Python's own integers."""

import math

import numpy as np
import pytest

import cudnn_fe as fe

INT64, BOOL = fe.DataType.INT64, fe.DataType.BYTE_BOOLEAN
HIGH, LOW, ODD = 2**63 - 1, -(2**63), 2**60 + 1


def evaluate(method, *operands, source=np.int64, target=INT64):
    g = fe.Graph(compute_data_type=INT64)
    y = getattr(g, method)(*(g.constant(np.array(x, source)) for x in operands)).set_output(True).set_data_type(target)
    return fe.reference.evaluate(g)[y].tolist()


@pytest.mark.parametrize(
    ("method", "operands", "expected"),
    [
        ("add", ([ODD, HIGH], [2, 1]), [ODD + 2, LOW]),
        ("div", ([ODD, -7, 7, 5, -5, 0, LOW], [1, 2, -2, 0, 0, 0, -1]), [ODD, -3, -3, HIGH, LOW, 0, LOW]),
        ("mod", ([ODD, -7, 7, 5], [2, 2, -2, 0]), [1, -1, 1, 0]),
        ("pow", ([3, 2, 2, 1, -1, -1, 0], [39, 64, -1, -5, -3, -2, -1]), [3**39, 0, 0, 1, -1, 1, HIGH]),
        ("relu", ([ODD, -ODD],), [ODD, 0]),
        ("floor", ([ODD, -ODD],), [ODD, -ODD]),
    ],
)
def test_arithmetic_is_exact(method, operands, expected):
    assert evaluate(method, *operands) == expected


def test_a_cast_rounds_to_even_and_saturates():
    values = [0.5, 1.5, -2.5, math.nan, math.inf, -math.inf, 2.0**63, 2.0**62]
    assert evaluate("identity", values, source=np.float64) == [0, 2, -2, 0, HIGH, LOW, HIGH, 2**62]
    assert evaluate("identity", [300, -300], target=fe.DataType.INT8) == [127, -128]


def test_arrays_of_bool_are_byte_booleans():
    assert evaluate("logical_or", [0, 0, 1], [0, 1, 1], source=bool, target=BOOL) == [False, True, True]
