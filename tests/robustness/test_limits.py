"""Each limit of docs/limits.md is met, and past it the refusal is quick and takes little memory."""

import itertools
import json
import resource
import struct
import sys
import time

import pytest
from campaign import cap_memory
from support import HALF, INT32, SAMPLES, profile, python

import cudnn_fe as fe
from cudnn_fe._backend import limits
from cudnn_fe._compile import container

SAMPLE = (SAMPLES / "graph-v1.json").read_text()


def assert_refused_cheaply(error, message, function, *arguments):
    before, start = resource.getrlimit(resource.RLIMIT_AS), time.process_time()
    cap_memory(256 << 20)
    try:
        with pytest.raises(error, match=message):
            function(*arguments)
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)
    assert time.process_time() - start < 3


def prefix(size, header_size):
    return struct.pack("<8sIQQ", container.MAGIC, container.VERSION, size, header_size)


def test_rank_and_span():
    def validate(dim):
        g = fe.Graph(io_data_type=HALF)
        g.relu(g.tensor(dim)).set_output(True)
        g.validate()

    validate([2] * limits.RANK)
    assert_refused_cheaply(fe.InvalidGraphError, "rank 9", validate, [2] * (limits.RANK + 1))
    for dim in ([1 << 30, 1 << 28], [1 << 32] * 2, [1 << 62] * 8):
        assert_refused_cheaply(fe.InvalidGraphError, None, validate, dim)


@pytest.mark.parametrize("values", [[1] * 65, range(1, 1 << 60), itertools.count(1)], ids=["list", "range", "endless"])
def test_lists_of_integers(values):
    for setter in (fe.Tensor_attributes().set_dim, fe.Conv_fprop_attributes().set_padding):
        assert_refused_cheaply(fe.InvalidGraphError, "more than 64 values", setter, values)


def test_nodes():
    g = fe.Graph(io_data_type=HALF)
    x = g.tensor([1, 1, 8])
    for _ in range(limits.NODES):
        x = g.relu(x)
    assert_refused_cheaply(fe.InvalidGraphError, "at most 200000 nodes", g.relu, x)


def test_tensors_even_in_one_chain_of_offsets():
    """Freeing such a chain must not recurse."""
    g = fe.Graph()
    x = g.tensor([1])
    for _ in range(limits.TENSORS - 1):
        x = x.set_ragged_offset(g.tensor((1,), (1,), INT32)).get_ragged_offset()
    assert_refused_cheaply(fe.InvalidGraphError, "at most 1000000 tensors", g.tensor, [1])


@pytest.mark.parametrize("name, most", [("nodes", limits.NODES), ("tensors", limits.TENSORS)])
def test_counts_in_json(name, most):
    text = json.dumps(json.loads(SAMPLE) | {name: [{}] * (most + 1)})
    assert_refused_cheaply(fe.FileFormatError, f"{most + 1} {name}; the most is {most}", fe.Graph.from_json, text)


@pytest.mark.cudnn
def test_tables_that_a_build_computes():
    g = fe.Graph(io_data_type=HALF, device=profile())
    a, b, length = g.tensor([1, 8, 1 << 32]), g.tensor([1, 1 << 32, 8]), g.tensor([1, 1, 1], data_type=INT32)
    g.matmul(a, b, k_override=length).set_output(True)
    assert_refused_cheaply(fe.NotSupportedError, "at most 16777216 elements", g.build_operation_graph)


def test_arguments_of_a_function():
    assert_refused_cheaply(fe.BindingError, "at most 64 arguments", fe.jit(lambda g, *xs: xs), *[1.0] * 65)


@pytest.mark.parametrize("read", [fe.Graph.from_json, fe.DeviceProfile.from_json], ids=["graph", "profile"])
@pytest.mark.parametrize("opening", ["[", '{"a":', '["]\\"]",'])
def test_nesting_whatever_the_recursion_limit(read, opening):
    before = sys.getrecursionlimit()
    sys.setrecursionlimit(1 << 30)
    try:
        assert_refused_cheaply(fe.FileFormatError, "nested more than 32", read, opening * (1_000_000 // len(opening)))
    finally:
        sys.setrecursionlimit(before)


def test_brackets_in_a_name_are_no_nesting():
    name = '\\"[{' * 100 + "\\"
    assert fe.Graph.from_json(fe.Graph(name).to_json()).get_name() == name


@pytest.mark.parametrize(
    "read, text, most",
    [
        (fe.Graph.from_json, SAMPLE, limits.JSON_BYTES),
        (fe.DeviceProfile.from_json, profile().to_json(), limits.PROFILE_BYTES),
    ],
    ids=["graph", "profile"],
)
def test_the_size_of_json(read, text, most):
    assert read(text.ljust(most)).to_json() == read(text).to_json()
    assert_refused_cheaply(fe.FileFormatError, f"too large: the most is {most}", read, text.ljust(most + 1))


@pytest.mark.parametrize(
    "start, size, message",
    [
        (b"{", 1 << 36, "the graph is too large"),
        (prefix(1 << 41, 2), 1 << 41, "the plan file is too large"),
        (prefix(1 << 36, 1 << 30), 1 << 36, "header is too large"),
        (prefix(1 << 10, 2), 1 << 36, "damaged"),
    ],
    ids=["graph", "plan", "header", "length"],
)
def test_a_huge_file_is_not_read(tmp_path, start, size, message):
    def load(path):
        return fe.Graph.from_json(container.read(path))

    with open(path := tmp_path / "sparse", "wb") as file:
        file.write(start)
        file.truncate(size)
    try:
        assert_refused_cheaply(fe.FileFormatError, message, load, path)
        result = python(tmp_path, "-m", "cudnn_fe", "inspect", path)
        assert result.returncode == 1 and result.stderr.startswith("error: ") and message in result.stderr
    finally:
        path.unlink()
