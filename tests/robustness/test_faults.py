"""Misuse that once crashed, said too little or left something half done."""

import copy
import json
import pickle

import numpy as np
import pytest
import torch
from support import FLOAT, HALF, SAMPLES, nhwc, profile

import cudnn_fe as fe
import cudnn_fe.compat as cudnn
from cudnn_fe._compile import container

X = np.ones((1, 8, 8, 16), np.float16).transpose(0, 3, 1, 2)
W = np.ones((16, 3, 3, 16), np.float16).transpose(0, 3, 1, 2)


def convolution(weight):
    g = fe.Graph(io_data_type=HALF, device=profile())
    x = nhwc(g, X.shape)
    return g, x, g.conv_fprop(x, g.constant(weight))


def convolve(g, x, w):
    return g.conv_fprop(x, w)


@fe.jit(device=profile())
def decorated(g, x, w):
    return g.conv_fprop(x, w)


def heads(g, count, data_type=None):
    return [g.tensor([1, 2, 64, 64], data_type=data_type) for _ in range(count)]


def gradients(g):
    return g.sdpa_backward(*heads(g, 5), g.tensor([1, 2, 64, 1], data_type=FLOAT))[:3]


def finalize(g, channels):
    vectors = [nhwc(g, (1, channels, 1, 1), FLOAT) for _ in range(6)]
    return g.bn_finalize(*vectors[:4], 1e-5, 128, *vectors[4:], 0.1)


POOL = {"window": [2, 2], "stride": [2, 2], "resampling_mode": fe.ResampleMode.MAXPOOL}
CRASHES = {
    "conv and matmul": lambda g, x: [g.matmul(g.conv_fprop(x, g.constant(W)), g.tensor([1, 16, 6, 8]))],
    "resample and genstats": lambda g, x: [*g.resample(x, **POOL), *g.genstats(x)],
    "2**32 channels": lambda g, x: finalize(g, 1 << 32),
    "8-bit bias": lambda g, x: g.sdpa(*heads(g, 3), bias=heads(g, 1, fe.DataType.FP8_E4M3)[0]),
    "4-bit gradients": lambda g, x: [y.set_data_type(fe.DataType.INT4) for y in gradients(g)],
}


@pytest.mark.parametrize("left", [0, 8, (1 << 23) - 2])
@pytest.mark.parametrize("use", ["pickle", "deepcopy", "reference", pytest.param("compile", marks=pytest.mark.cudnn)])
def test_a_constant_whose_storage_has_shrunk(use, left):
    weight = torch.ones(1 << 22, dtype=torch.half)[-W.size :].view(16, 3, 3, 16).permute(0, 3, 1, 2)
    g, x, y = convolution(weight)
    y.set_output(True)
    uses = {"pickle": pickle.dumps, "deepcopy": copy.deepcopy, "compile": fe.Graph.compile}
    pickle.dumps(g)
    weight.untyped_storage().resize_(left)
    with pytest.raises(fe.BindingError, match="storage"):
        uses.get(use, lambda g: fe.reference.evaluate(g, {x: X}))(g)


@pytest.mark.cudnn
@pytest.mark.parametrize("method", ["compile", "compile_async"])
def test_a_compile_that_raises_leaves_the_graph_as_it_was(method):
    weight = W.copy("K")
    g, x, y = convolution(weight)
    z, before = g.relu(y), g.to_json()
    with pytest.raises(fe.InvalidGraphError, match="inputs lacks"):
        getattr(g, method)(inputs=[], outputs=[z])
    assert g.to_json() == before
    weight[...] = 2  # the failed attempt must not have kept its copy
    z.set_output(True)
    assert (fe.reference.evaluate(g, {x: X})[z] == 2 * 16 * 9).all()


def test_the_compatible_compile_does_so_too():
    properties = cudnn.create_device_properties(profile().to_json())
    g = cudnn.pygraph("g", *[cudnn.data_type.FLOAT] * 3, device_property=properties)
    y = g.relu(g.tensor([1, 8, 8], [64, 8, 1]))
    with pytest.raises(fe.InvalidGraphError, match="no option 'speed'"):
        g.compile(outputs=[y], speed=11)
    assert y.get_is_virtual()


@pytest.mark.cudnn
def test_a_jit_function_takes_keywords():
    assert decorated.plan(X, W) is decorated.plan(X, w=W) is decorated.plan(w=W, x=X)
    with pytest.raises(fe.BindingError, match="input 0 'x': the array is in host memory"):
        decorated(w=W, x=X)
    for arguments, keywords in [((X,), {"x": X}), ((), {"w": W}), ((X, W), {"b": W}), ((X,), {"self": W})]:
        for call in (decorated, decorated.plan):
            with pytest.raises(fe.BindingError, match="the function takes x, w"):
                call(*arguments, **keywords)


@pytest.mark.cudnn
def test_a_jit_function_is_pickled():
    assert pickle.loads(pickle.dumps(decorated)) is decorated
    made = fe.jit(convolve, varying={"x": 0}, device=profile(), io_data_type=HALF, max_workspace=1 << 20)
    for twin in (pickle.loads(pickle.dumps(made)), copy.deepcopy(made)):
        assert twin.__reduce__()[0].keywords == made.__reduce__()[0].keywords
        assert twin.plan(X, W).graph.strictly_equals(made.plan(X, W).graph)


@pytest.mark.cudnn
@pytest.mark.parametrize("define", CRASHES.values(), ids=CRASHES)
def test_what_cudnn_would_crash_on_is_refused(define):
    g = fe.Graph(io_data_type=HALF, device=profile())
    for result in filter(None, define(g, nhwc(g, X.shape))):
        result.set_output(True)
    with pytest.raises(fe.NotSupportedError, match="crash"):
        g.build()


def test_a_scalar_of_zero_must_fit_its_type_too():
    g = fe.Graph(io_data_type=HALF)
    g.add(g.tensor([1, 1, 8]), g.constant(0.0, data_type=fe.DataType.INT32)).set_output(True)
    with pytest.raises(fe.InvalidGraphError, match="INT32 cannot hold 0.0"):
        g.validate()


def test_the_reference_names_vectors_that_do_not_fit():
    g = fe.Graph(io_data_type=HALF)
    x = nhwc(g, X.shape)
    g.relu(x).set_output(True).set_vector_count_and_dimension(4, 1)
    with pytest.raises(fe.NotSupportedError, match="relu.*vectors"):
        fe.reference.evaluate(g, {x: X})


@pytest.mark.cudnn
def test_no_pointer_of_a_plan_file_is_outside_its_memory():
    g, _, y = convolution(W)
    header, blobs = container.unpack("plan", g.compile(outputs=[y]).to_bytes())

    def load(**changes):
        steps = [header["steps"][0] | changes]
        return fe.Plan.from_bytes(container.pack("plan", header | {"steps": steps}, blobs), device=profile())

    assert load(workspace_offset=1 << 20).workspace_size == header["workspace_size"] + (1 << 20)
    for offset in (-1, 1 << 20, 1 << 63):
        with pytest.raises(fe.FileFormatError, match="malformed"):
            load(sources=[[*source[:3], offset] for source in header["steps"][0]["sources"]])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_json_as_an_editor_saves_it(encoding):
    for kind, text in [(fe.Graph, (SAMPLES / "graph-v1.json").read_text()), (fe.DeviceProfile, profile().to_json())]:
        saved = json.dumps(json.loads(text), indent="\t", sort_keys=True).replace("\n", "\r\n").encode(encoding)
        assert kind.from_json(saved).to_json() == kind.from_json(text).to_json()
