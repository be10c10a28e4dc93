"""Defining and building. What takes `cudnn` runs against the peer too."""

import inspect
import json
import struct

import pytest
import torch
from compat_support import LIBRARIES, library, modes, new_graph, ours, product

import cudnn_fe as fe

pytestmark = pytest.mark.cudnn


@pytest.fixture(params=LIBRARIES)
def cudnn(request):
    return library(request.param)


def test_a_tensor(cudnn):
    x = cudnn.tensor()
    assert x.set_dim(torch.Size([2, 8])).set_stride((8, 1)).set_data_type(torch.bfloat16).set_uid(7).set_name("x") is x
    assert (x.get_dim(), x.get_stride(), x.get_uid(), x.get_name()) == ([2, 8], [8, 1], 7, "x")
    assert x.get_data_type() == cudnn.data_type.BFLOAT16 != int(cudnn.data_type.BFLOAT16) and cudnn.data_type.NOT_SET
    assert x.set_output(False).get_is_virtual() and x.get_alignment() == 16 and '"dim"' in repr(x)
    assert x.set_vector_count_and_dimension(4, 1).get_vector_count() == 4
    assert cudnn.datatypes._torch_to_cudnn_data_type(torch.complex64) is None


def test_tensor_like(cudnn):
    g = new_graph(cudnn)
    x = g.tensor_like(torch.ones(4, 2, dtype=torch.bool).T)
    assert (x.get_dim(), x.get_stride(), x.get_data_type().name) == ([2, 4], [1, 2], "BOOLEAN")
    assert x.get_is_pass_by_value()
    copy = g.tensor_like(x.set_uid(5).set_name("x"), name="copy")
    assert (copy.get_dim(), copy.get_name()) == ([2, 4], "copy") and copy.get_uid() != 5


def pointwise_methods():
    from cudnn_fe.compat._pointwise import Pointwise

    return [name for name in vars(Pointwise) if name[0] != "_"]


@pytest.mark.parametrize("method", pointwise_methods())
def test_a_pointwise_method_lowers_as_the_peers(method):
    """By keyword, so that an operand under a wrong name shows."""
    numbers = {"negative_slope": 0.25, "lower_clip": -1.0, "upper_clip": 6.0, "swish_beta": 1.5, "axis": 1}
    names = list(inspect.signature(getattr(ours.pygraph, method)).parameters)[1:]
    nodes = []
    for cudnn in map(library, LIBRARIES):
        g = new_graph(cudnn)
        operands = {
            x: g.tensor([2, 8, 8], [64, 8, 1], name=x)
            for x in names
            if x not in (*numbers, "name", "compute_data_type")
        }
        getattr(g, method)(**operands, **{x: numbers[x] for x in names if x in numbers}).set_output(True)
        g.validate()
        if cudnn is ours:
            (node,) = g.nodes
            options = {name: x for name, x in node.params.items() if isinstance(x, (int, float))}
            nodes.append((node.params["mode"].name, {port: x.name for port, x in node.inputs.items()}, options))
        else:
            (node,), tensors = (json.loads(repr(g))[part] for part in ("nodes", "tensors"))
            by_uid = {x["uid"]: x["name"] for x in (tensors.values() if isinstance(tensors, dict) else tensors)}
            given = {
                name: x for name, x in node.items() if x is not None and name.startswith(("relu", "swish", "axis"))
            }
            options = {
                name: x if name == "axis" else struct.unpack(">f", bytes.fromhex(x))[0] for name, x in given.items()
            }
            nodes.append((node["mode"], {port: by_uid.get(x, x) for port, x in node["inputs"].items()}, options))
    assert nodes[0] == nodes[1]


def other_operations(cudnn, g):
    types, image = cudnn.data_type, g.tensor([2, 32, 8, 8], [2048, 1, 256, 32])
    rows, channel = g.tensor([2, 128, 64], [8192, 64, 1]), g.tensor([1, 32, 1, 1], [32, 1, 32, 32], types.FLOAT)
    weight, epsilon = g.tensor([2, 1, 64], [64, 64, 1]), g.tensor([1, 1, 1], [1, 1, 1], types.FLOAT, False, True)
    statistics = [g.tensor([2, 128, 1], [128, 1, 1], types.FLOAT) for _ in range(2)]
    mode = cudnn._compiled_module.convolution_mode.CONVOLUTION
    return {
        "conv": lambda: g.conv_fprop(
            image, g.tensor([8, 32, 3, 3], [288, 1, 96, 32]), [1, 0], [2, 1], [2, 1], [1, 1], mode
        ),
        "reshape": lambda: g.reshape(rows).set_dim([2, 64, 128]),
        "slice": lambda: g.slice(rows, [slice(None), slice(-16, 1000), slice(8, 24)]),
        "concatenate": lambda: g.concatenate([image, image], axis=1),
        "reduction": lambda: g.reduction(rows, cudnn.reduction_mode.MAX).set_dim([2, 128, 1]),
        "genstats": lambda: g.genstats(image),
        "batchnorm_inference": lambda: g.batchnorm_inference(image, channel, channel, channel, channel),
        "adalayernorm": lambda: g.adalayernorm(cudnn.norm_forward_phase.TRAINING, rows, weight, None, epsilon),
        "adalayernorm_backward": lambda: g.adalayernorm_backward(g.tensor_like(rows), rows, weight, *statistics),
        "quantize": lambda: g.block_scale_quantize(rows, 32, axis=2),
        "dequantize": lambda: g.block_scale_dequantize(
            rows, g.tensor([2, 128, 2], [256, 2, 1], types.FP8_E8M0), [1, 32]
        ),
        "moe": lambda: g.moe_grouped_matmul(
            g.tensor([1, 64, 128], [8192, 128, 1]), rows, g.tensor([2, 1, 1], [1, 1, 1], types.INT32)
        ),
    }


@pytest.mark.parametrize("name", other_operations(ours, ours.pygraph()))
def test_an_operation_infers_as_the_peers(name):
    inferred = []
    for cudnn in map(library, LIBRARIES):
        g = new_graph(cudnn)
        results = other_operations(cudnn, g)[name]()
        results = [x.set_output(True) for x in (results if isinstance(results, list) else [results])]
        if name in ("slice", "dequantize"):  # which cannot be outputs
            results.append(g.relu(results[0].set_output(False).set_data_type(cudnn.data_type.HALF)).set_output(True))
        g.validate()
        inferred.append([(x.get_dim(), x.get_stride(), x.get_data_type().name) for x in results])
    assert inferred[0] == inferred[1]


def attention(cudnn, heads=4, size=64, **options):
    g = new_graph(cudnn)
    q, k, v = (g.tensor([2, h, 64, size], [h * 64 * size, size, h * size, 1]) for h in (4, heads, heads))
    o, _ = g.sdpa(q, k, v, **({"generate_stats": False} | options))
    o.set_output(True).set_dim(q.get_dim()).set_stride(q.get_stride())
    return g


@pytest.mark.parametrize(
    "options",
    [
        {"generate_stats": None},
        {"is_inference": True},
        {"generate_stats": 1},
        {"attn_scale": 1},
        {"use_causal_mask": True, "use_causal_mask_bottom_right": True},
        {"use_causal_mask": True, "diagonal_band_right_bound": 3},
        {"sliding_window_length": 4, "diagonal_band_left_bound": 3},
        {"dropout": (0.5,)},
    ],
)
def test_attention_arguments_that_conflict(cudnn, options):
    with pytest.raises(RuntimeError):
        attention(cudnn, **options)


@pytest.mark.parametrize("options", [{"heads": 3}, {"size": 20}, {"use_alibi_mask": True}])
def test_validation_is_where_attention_is_probed(cudnn, options):
    g = attention(cudnn, **options)
    with pytest.raises(cudnn.cudnnGraphNotSupportedError):
        g.validate()


@pytest.mark.releases(before=92100)
def test_a_score_modifier():
    def bounded(graph, scores):
        return graph.tanh(input=graph.relu(scores, upper_clip=8.0))

    graphs = [attention(cudnn, score_mod=bounded) for cudnn in map(library, LIBRARIES)]
    for g, cudnn in zip(graphs, map(library, LIBRARIES), strict=True):
        g.build(modes(cudnn))
    assert graphs[0].get_plan_name_at_index(0) == graphs[1].get_plan_name_at_index(0)
    assert graphs[0].key() != attention(ours, score_mod=lambda graph, scores: graph.tanh(scores)).key()


def test_the_newest_inference_and_introspection(cudnn):
    types = cudnn.data_type
    g = cudnn.pygraph("g", types.HALF, types.FLOAT, types.FLOAT, device_property=properties(cudnn), sm_version=90)
    q, k, v = (g.tensor([2, 4, 64, 64], [16384, 64, 256, 1], name=name) for name in "qkv")
    o, stats = (x.set_output(True) for x in g.sdpa(q, k, v, generate_stats=True, name="node"))
    gradients = g.sdpa_backward(q, k, v, g.tensor_like(q), g.tensor_like(q), g.tensor([2, 4, 64, 1], None, types.FLOAT))
    uids = [x.set_output(True).get_uid() for x in gradients]
    g.validate()
    assert list(o.get_stride()) == [16384, 4096, 64, 1] and stats.get_data_type() == types.FLOAT
    assert list(gradients[0].get_stride()) == [16384, 4096, 64, 1] and len(set(uids)) == 3
    assert [node.node_type.name for node in g.nodes] == ["SDPA", "SDPA_BWD"] and g.get_node("node").outputs["O"] is o
    assert g.tensors["q"] is q is g.find_tensor("q") and g.find_tensor(uids[1]) is gradients[1]
    assert g.inspect()["tensors"]["k"]["dim"] == (2, 4, 64, 64)


def properties(cudnn):
    return cudnn.create_device_properties(fe.DeviceProfile.named("h100").to_json())


@pytest.mark.releases(before=92000)
def test_the_stages(cudnn):
    g, _ = product(cudnn, build=False)
    g.validate(), g.build_operation_graph()
    assert g.get_execution_plan_count() == 0
    g.create_execution_plans(modes(cudnn))
    name, (engine, knobs) = g.get_plan_name_at_index(0), g.get_engine_and_knobs_at_index(0)
    offered = {knob.type: knob for knob in g.get_knobs_for_engine(engine)}
    assert knobs and all(offered[kind].min_value <= value <= offered[kind].max_value for kind, value in knobs.items())
    assert cudnn.behavior_note.RUNTIME_COMPILATION in g.get_behavior_notes_for_plan_at_index(0)
    for misuse in (g.get_workspace_size, lambda: g.build_plan_at_index(999), lambda: g.create_execution_plan(999, {})):
        with pytest.raises(RuntimeError):
            misuse()
    g.create_execution_plan(engine, {cudnn.knob_type(int(kind)): value for kind, value in knobs.items()})
    assert g.get_plan_name_at_index(g.get_execution_plan_count() - 1) == name
    g.check_support(), g.build_plans()
    assert g.get_workspace_size() == g.get_workspace_size_plan_at_index(0)
    assert g.query_tensor_attributes_of_uid(4).get_dim() == [1, 16, 32]
    with pytest.raises(RuntimeError):
        g.query_tensor_attributes_of_uid(99)


def test_filters(cudnn):
    g, _ = product(cudnn, build=False)
    g.deselect_engines(["eng"])
    with pytest.raises(cudnn.cudnnGraphNotSupportedError):
        g.build(modes(cudnn))
    g, _ = product(cudnn, build=False)
    g.build()
    g.create_execution_plans(modes(cudnn))
    g.select_numeric_notes([cudnn.numerical_note.FFT])
    with pytest.raises(cudnn.cudnnGraphNotSupportedError):
        g.check_support()


def test_exception_types(cudnn):
    g, tensors = product(cudnn, build=False)
    tensors[0].set_uid(2)
    with pytest.raises(RuntimeError):
        g.build(modes(cudnn))
    g = new_graph(cudnn)
    x = g.tensor([1, 8, 8, 8], [512, 1, 64, 8])
    with pytest.raises(ValueError):
        g.conv_fprop(x, x).set_output(True)
        g.validate()
    with pytest.raises(TypeError):
        g.matmul(x, other=x)
    with pytest.raises(TypeError):
        g.build_plans("all")


def test_a_pygraph_stays_one_fusion(cudnn):
    g = new_graph(cudnn)
    x = g.tensor([1, 8, 8, 8], [512, 1, 64, 8])
    for _ in range(2):
        x = g.conv_fprop(x, g.tensor([8, 8, 1, 1], [8, 1, 8, 8]), [0, 0], [1, 1], [1, 1]).set_data_type(
            cudnn.data_type.HALF
        )
    x.set_output(True)
    with pytest.raises(cudnn.cudnnGraphNotSupportedError):
        g.build(modes(cudnn))


def test_keys(cudnn):
    def key(**options):
        return product(cudnn, build=False, **options)[0].key()

    assert isinstance(key(), int) and key() == key() != key(m=32)
    assert key(is_dynamic_shape_enabled=True) == key(is_dynamic_shape_enabled=True, m=32)
    assert key(is_dynamic_shape_enabled=True) != key(is_dynamic_shape_enabled=True, io="BFLOAT16")


def test_graph_cache(cudnn):
    calls = []
    remembered = cudnn.graph_cache(key_fn=lambda x, other=0: x, maxsize=2)(lambda x, other=0: calls.append(x) or [x])
    assert remembered(1) is remembered(1, other=5)
    for x in (2, 1, 3, 2, 1):
        remembered(x)
    assert calls == [1, 2, 3, 1]


def test_jit(cudnn):
    define = cudnn.graph_cache(key_fn=lambda: 0)(lambda: product(cudnn, build=False))
    build = cudnn.jit(heur_modes=cudnn.heur_mode.A)(define)
    (g, uids), count = build(), build()[0].get_execution_plan_count()
    assert uids == [1, 2, 3, 4] and build.__wrapped__ is define and g.get_behavior_notes()
    assert build()[0].get_execution_plan_count() == count > 0


def test_json_and_plans_come_back():
    g = new_graph(ours)
    factor = g.tensor_scalar(0.5, ours.scalar_type.RUNTIME_PARAM).set_uid(9)
    g.mul(g.matmul(g.tensor([1, 16, 64], uid=1), g.tensor([1, 64, 32], uid=2)), factor).set_output(True).set_uid(3)
    g.build()
    data, text, loaded = g.serialize(), repr(g), new_graph(ours)
    loaded.deserialize(text)
    loaded.build(modes(ours))
    assert loaded.key() == g.key()
    loaded.deserialize(data)
    assert (
        loaded.get_plan_name_at_index(0) == g.get_plan_name_at_index(0)
        and bytes(loaded.serialize())[:10] == b'{"9": 0.5}'
    )
    assert loaded.query_tensor_attributes_of_uid(3).get_dim() == [1, 16, 32] and loaded.get_behavior_notes()
    for damaged in (data[:-9], data[3:], []):
        with pytest.raises(fe.FileFormatError):
            loaded.deserialize(damaged)


def test_the_peers_own_kernels_are_refused_by_name():
    with pytest.raises(ours.cudnnGraphNotSupportedError, match="own kernels"):
        product(ours, build=False)[0].build([ours.heur_mode.OPENSOURCE])


def test_the_wrapper_refuses_misuse():
    with pytest.raises(ValueError, match="must be a list"):
        ours.Graph(inputs="x")
    with ours.Graph(device_property=properties(ours), io_data_type=torch.half, compute_data_type=torch.float) as g:
        a, b = g.tensor([1, 16, 64]), g.tensor([1, 64, 32])
        g.matmul(a, b).set_output(True)
        with pytest.raises(ValueError, match="two nodes"):
            g.relu(a, name="matmul.0")
        for misuse in (lambda: g.build_plans, g.__enter__, g):
            with pytest.raises(RuntimeError):
                misuse()
    g.set_io_tuples(["matmul.0::0", b], ["matmul.0::C"])
    for inputs in ([a], [a, a, b], [a, "other"], [a, b, "matmul.0::C"]):
        with pytest.raises(ValueError):
            g.set_io_tuples(inputs, ["matmul.0::C"])
    with pytest.raises(RuntimeError, match="needs a handle"):
        g(a, b)


def test_the_wrapper_asks_for_arrays_that_were_operands_but_not_for_numbers():
    scale, types = torch.ones(1, 1, 1), dict.fromkeys(["intermediate_data_type", "compute_data_type"], torch.float)
    with ours.Graph(device_property=properties(ours), io_data_type=torch.half, **types) as g:
        a, b = g.tensor([1, 16, 64]), g.tensor([1, 64, 32])
        number = g.tensor_scalar(2.0, ours.scalar_type.RUNTIME_PARAM)
        y = g.mul(g.mul(g.matmul(a, b), scale), number).set_output(True)
    g.set_io_tuples([a, b, scale], [y])
    g.set_io_tuples([a, b, "mul.0::1", number], [y])
    with pytest.raises(ValueError, match="inputs lacks"):
        g.set_io_tuples([a, b], [y])


def test_only_the_tables_of_attention_may_be_slices():
    """Buffers are checked before a plan for a profile says that it cannot run."""
    g, integer = new_graph(ours), ours.data_type.INT32
    q, k, v = g.tensor([2, 2, 16, 64]), g.tensor([50, 2, 16, 64]), g.tensor([50, 2, 16, 64])
    tables = {f"paged_attention_{x}_table": g.tensor([2, 1, 8, 1], data_type=integer) for x in "kv"}
    tables |= {f"seq_len_{x}": g.tensor([2, 1, 1, 1], data_type=integer) for x in ("q", "kv")}
    o, _ = g.sdpa(q, k, v, generate_stats=False, use_padding_mask=True, paged_attention_max_seq_len_kv=128, **tables)
    o.set_output(True)
    g.build(modes(ours))
    buffers = dict.fromkeys([q, k, v], 1 << 20) | {o: 1 << 30} | dict.fromkeys(tables.values(), (1 << 20) + 4)
    with pytest.raises(fe.NotSupportedError, match="built for a device profile"):
        g.execute(buffers)
    with pytest.raises(fe.BindingError, match="not a multiple of 16"):
        g.execute(buffers | {k: (1 << 20) + 4})
