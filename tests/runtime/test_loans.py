"""Arrays that are made on one stream and used on another."""

import weakref

import pytest
import torch
from graphs import CASES
from support.torch_arrays import assert_matches, keep_busy

pytestmark = pytest.mark.gpu
CASE = CASES["gelu"]


@pytest.mark.parametrize("library", ["torch", "cupy"])
def test_an_input_may_be_dropped_while_another_stream_is_busy(library):
    import cupy

    (arrays, expected), side = CASE.call(), torch.cuda.Stream()
    CASE.plan.execute(*CASE.call()[0], stream=side)
    x = arrays[0].clone() if library == "torch" else cupy.from_dlpack(arrays[0]).copy()
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        keep_busy(200)
    CASE.plan.execute(x, *arrays[1:], stream=side)
    alive = weakref.ref(x)
    del x
    CASE.plan.execute(*arrays[:-1], torch.empty_like(arrays[-1]))
    assert alive() is not None or side.query()
    torch.cuda.synchronize()
    assert_matches(arrays[-1], expected)
    CASE.plan.execute(*arrays)
    assert alive() is None


def test_the_stream_of_a_second_library_is_joined_before_and_after():
    import cupy

    (arrays, expected), stream = CASE.call(), cupy.cuda.Stream(non_blocking=True)
    theirs = torch.cuda.ExternalStream(stream.ptr)
    bias, output = map(cupy.from_dlpack, arrays[2:])
    late, copy = arrays[2].clone(), torch.zeros_like(arrays[3])
    CASE.plan.execute(*CASE.call()[0])
    arrays[2].zero_()
    torch.cuda.synchronize()
    with torch.cuda.stream(theirs):
        keep_busy(50)
        arrays[2].copy_(late)
    keep_busy(10)
    with stream:
        CASE.plan.execute(*arrays[:2], bias, output)
    with torch.cuda.stream(theirs):
        copy.copy_(arrays[3])
    torch.cuda.synchronize()
    assert_matches(copy, expected)
