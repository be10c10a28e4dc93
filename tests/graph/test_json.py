import contextlib
import json
from fractions import Fraction

import numpy as np
import pytest
from support import FLOAT, HALF, INT32, SAMPLES, profile, random_inputs, verify

import cudnn_fe as fe

SAMPLE = (SAMPLES / "graph-v1.json").read_text()


def sample():
    """The graph of the sample file, which every later version must still load."""
    g = fe.Graph("sample", HALF, sm_count=64)
    offsets = g.tensor([3, 1, 1], data_type=INT32, name="offsets")
    x, w = g.tensor([2, 16, 32], name="x", uid=7, ragged_offset=offsets), g.tensor([1, 32, 64], name="w", alignment=4)
    y = g.matmul(x, g.slice(w, slices=np.s_[:, :, 32:]), name="größe")
    y = g.relu(g.max(y, -float("inf")), relu_upper_clip=6)
    g.concatenate([y, y], axis=-1).set_name("y").set_output(True)
    image = g.tensor([1, 8, 4, 4], [128, 1, 32, 8], FLOAT, name="x")
    geometry = {"window": [2, 2], "stride": [Fraction(1, 2)] * 2, "pre_padding": [(1, 2)] * 2, "post_padding": [1, 1]}
    g.resample(image, resampling_mode=fe.ResampleMode.BILINEAR, **geometry)[0].set_output(True)
    return g


def linear(weight):
    g = fe.Graph(io_data_type=HALF)
    g.gelu(g.matmul(g.tensor([1, 16, 32], name="x"), g.constant(weight, "w"))).set_name("y").set_output(True)
    return g


def test_the_sample_file():
    loaded = fe.Graph.from_json(SAMPLE)
    assert loaded.to_json() == sample().to_json() == SAMPLE
    assert loaded.key() == sample().key()
    assert loaded.get_tensor("y").get_dim() == [2, 16, 64]


def test_it_is_strict_json_and_holds_nothing_inferred():
    g = sample()
    g.validate()
    assert json.loads(g.to_json(), parse_constant=pytest.fail) == json.loads(SAMPLE)


def test_tensors_of_one_name_stay_apart():
    g = fe.Graph.from_json(SAMPLE)
    assert [tensor.get_dim() for tensor in g.tensors if tensor.name == "x"] == [[2, 16, 32], [1, 8, 4, 4]]
    assert g.get_tensor(uid=7) is g.tensors[1]
    for name, message in (("x", "2 tensors of the graph have the name 'x'"), ("z", "no tensors")):
        with pytest.raises(fe.InvalidGraphError, match=message):
            g.get_tensor(name)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_files_as_editors_save_them(encoding, newline):
    def saved(text):
        return json.dumps(json.loads(text), indent=1, ensure_ascii=False).replace("\n", newline).encode(encoding)

    assert fe.Graph.from_json(saved(SAMPLE)).to_json() == SAMPLE
    assert fe.DeviceProfile.from_json(saved(profile().to_json())) == profile()


def test_text_that_kept_its_byte_order_mark():
    assert fe.Graph.from_json("\ufeff" + SAMPLE).to_json() == SAMPLE


def test_constants_are_inputs_unless_given_again(device):
    weight = np.random.default_rng(0).standard_normal((1, 32, 8)).astype(np.float16)
    original = linear(weight)
    original.validate()
    bare = fe.Graph.from_json(original.to_json(), device=device)
    assert [tensor.name for tensor in bare.compile().inputs] == ["x", "w"]
    g = fe.Graph.from_json(original.to_json(), constants={"w": weight}, device=device)
    assert [tensor.name for tensor in verify(g, [g.get_tensor("y")]).inputs] == ["x"]
    results = [fe.reference.evaluate(x, random_inputs(x.tensors[:1]))[x.get_tensor("y")] for x in (original, g)]
    np.testing.assert_array_equal(*results)


@pytest.mark.parametrize(
    ("constants", "message"),
    [({"y": np.ones(2)}, "is a result"), ({9: np.ones(2)}, "no index"), ({1: "text"}, "is no array"), ([], "must map")],
)
def test_wrong_constants(constants, message):
    with pytest.raises(fe.InvalidGraphError, match=message):
        fe.Graph.from_json(linear(np.ones((1, 32, 8), np.float16)).to_json(), constants=constants)


def edited(path, value):
    document = part = json.loads(SAMPLE)
    for step in path[:-1]:
        part = part[step]
    part[path[-1]] = value
    return json.dumps(document)


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        (["version"], 2, "its format version is 2, but this cudnn_fe reads 1"),
        (["colour"], 1, "'colour' is unknown"),
        (["io_data_type"], "HALVE", "at io_data_type: 'HALVE' is no DataType"),
        (["nodes"], {}, "at nodes: it must be a list"),
        (["nodes", 1, "operation"], "MATMULL", r"at nodes\[1\]: the operation 'MATMULL' is unknown"),
        (["nodes", 1, "D"], 0, r"at nodes\[1\]: 'D' is unknown; the fields are operation, A, B"),
        (["nodes", 1, "A"], 99, r"at nodes\[1\].A: there is no tensor 99"),
        (["nodes", 1, "A"], -1, r"at nodes\[1\].A: there is no tensor -1"),
        (["nodes", 1, "A"], "x", r"at nodes\[1\].A: it must be an integer, not 'x'"),
        (["nodes", 1, "A"], 5, r"at nodes\[1\].A: tensor 5 is not written until nodes\[1\]: a cycle"),
        (["nodes", 1, "A"], 8, r"at nodes\[1\].A: tensor 8 is not written until nodes\[3\]: a cycle"),
        (["nodes", 1, "C"], 4, r"at nodes\[1\].C: tensor 4 is also written by nodes\[0\]"),
        (["nodes", 3, "relu_upper_clip"], True, r"at nodes\[3\].relu_upper_clip: it must be a number"),
        (["nodes", 5, "stride"], [[1, 0], 1], r"at nodes\[5\].stride: .* positive denominator"),
        (["tensors", 2, "is_virtual"], True, r"at nodes\[0\].X: tensor 2 is virtual, but no node produces it"),
        (["tensors", 2, "dim"], [1, 2.5], r"at tensors\[2\]: dim must be an integer"),
        (["tensors", 2, "dims"], [1], r"at tensors\[2\]: 'dims' is unknown"),
        (["tensors", 0, "ragged_offset"], 1, r"at tensors\[1\].ragged_offset: .* cannot be ragged itself"),
    ],
)
def test_errors_say_where(path, value, message):
    with pytest.raises(fe.FileFormatError, match=message):
        fe.Graph.from_json(edited(path, value))


@pytest.mark.parametrize(
    "text", ["", "[]", "null", SAMPLE[:-40], '{"version": 1, "version": 1}', b"\xff\x00", "[" * 10**5]
)
def test_what_is_no_graph(text):
    with pytest.raises(fe.FileFormatError):
        fe.Graph.from_json(text)


def paths(part, prefix=()):
    for step in part if isinstance(part, dict) else range(len(part)) if isinstance(part, list) else ():
        yield (*prefix, step)
        yield from paths(part[step], (*prefix, step))


@pytest.mark.parametrize(
    "value", [None, True, -1, 0, 2**62, 10**400, 0.5, "", "nan", "\ud800", [], [[]], [0], {}], ids=ascii
)
def test_any_value_anywhere_gives_a_graph_or_one_of_our_errors(value):
    refusals = 0
    for path in paths(json.loads(SAMPLE)):
        try:
            g = fe.Graph.from_json(edited(path, value))
        except fe.FileFormatError:
            refusals += 1
            continue
        assert fe.Graph.from_json(g.to_json()).strictly_equals(g) and repr(g) and g.to_dot(), path
        with contextlib.suppress(fe.InvalidGraphError):  # a graph that loads need not be valid
            g.key()
    assert refusals > 50
