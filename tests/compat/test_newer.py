"""The peer's newer operations and keywords. Our kernels run the operations, so they need no newer cuDNN."""

import numpy as np
import pytest
import torch
from compat_support import LIBRARIES, handle_of, library, modes, new_graph, ours, product, workspace_for
from interpreter import interpret, scheduled
from support import FLOAT, assert_close, profile
from support.torch_arrays import assert_matches, poisoned, random

import cudnn_fe as fe
from cudnn_fe.compat import _causal

pytestmark = pytest.mark.cudnn
STEPS = [slice(None), slice(1, 16, 2), slice(3, 30, 5)]


def largest_and_sum(cudnn, g, x):
    identities = [cudnn.custom_reduction_identity.from_bits(cudnn.data_type.HALF, bits) for bits in (0xFC00, 0)]

    def reducer(graph, left, right):
        return [graph.max(left[0], right[0]), graph.add(left[1], right[1])]

    return g.custom_reduction([x, x], reducer, "largest and sum", [2], identities)


def rope(method):
    def define(cudnn, g, x):
        heads = g.tensor([2, 4, 16, 32], [2048, 32, 128, 1])
        return [getattr(g, method)(heads, g.tensor([16, 1, 1, 16], [16, 16, 16, 1], cudnn.data_type.FLOAT), 0.5, 16)]

    return define


# name: (how to define it on x of (4, 16, 32), what NumPy makes of x)
CASES = {
    "transpose": (lambda cudnn, g, x: [g.transpose(x, [2, 0, 1])], lambda x: [x.transpose(2, 0, 1)]),
    "steps": (lambda cudnn, g, x: [g.slice(x, STEPS)], lambda x: [x[tuple(STEPS)]]),
    "logical": (
        lambda cudnn, g, x: [g.reshape(x, reshape_mode=cudnn.reshape_mode.LOGICAL).set_dim([8, 32, 8])],
        lambda x: [x.reshape(8, 32, 8)],
    ),
    "slice of a result": (
        lambda cudnn, g, x: [g.abs(g.slice(g.neg(x).set_dim(x.get_dim()), [slice(1, 3), slice(None), slice(None)]))],
        lambda x: [abs(x[1:3])],
    ),
    "custom": (largest_and_sum, lambda x: [x.max(2, keepdims=True), x.astype(float).sum(2, keepdims=True)]),
    "rope": (rope("rope"), None),
    "rope_backward": (rope("rope_backward"), None),
}


def defined(cudnn, name, **options):
    g = new_graph(cudnn, **options)
    x = g.tensor([4, 16, 32], [512, 1, 16])
    return g, x, [y.set_output(True) for y in CASES[name][0](cudnn, g, x)]


@pytest.mark.parametrize("name", CASES)
def test_inference_is_the_peers(name):
    inferred = []
    for cudnn in map(library, LIBRARIES):
        g, _, outputs = defined(cudnn, name)
        g.validate()
        inferred.append([(list(y.get_dim()), list(y.get_stride()), y.get_data_type().name) for y in outputs])
    assert inferred[0] == inferred[1]


@pytest.mark.parametrize("name", CASES)
def test_it_builds_and_comes_back(name):
    g, x, outputs = defined(ours, name)
    g.build(modes(ours))
    for stored in (repr(g), g.serialize()):
        loaded = new_graph(ours)
        loaded.deserialize(stored)
        loaded.build_operation_graph() if isinstance(stored, str) else None
        assert set(loaded.get_plan_name_at_index(0).split("+")) == {"kernel"}
    if meaning := CASES[name][1]:
        values = np.random.default_rng(0).standard_normal(x.dim).astype(np.float16)
        results = interpret(scheduled(g._core), {x._state.core: values})
        for y, expected in zip(outputs, meaning(values), strict=True):
            assert_close(results[y._state.core], expected, fe.DataType.HALF)


def test_the_stages_of_a_graph_that_is_compiled():
    g = new_graph(ours)
    g.matmul(g.transpose(g.tensor([2, 64, 16]), [0, 2, 1]), g.tensor([2, 64, 32])).set_output(True)
    g.validate(), g.build_operation_graph(), g.create_execution_plans(modes(ours)), g.check_support(), g.build_plans()
    assert g.get_execution_plan_count() == 1 and g.build_plan_at_index(0).get_workspace_size() >= 0
    assert [node.node_type.name for node in g.nodes] == ["TRANSPOSE", "MATMUL"]
    engine, _ = g.get_engine_and_knobs_at_index(0)
    g.deselect_engines([name := g.get_plan_name_at_index(0)]).build_plans()
    assert g.get_plan_name_at_index(0) != name
    for misuse in (lambda: g.build_plan_at_index(1), lambda: g.create_execution_plan(engine, {})):
        with pytest.raises(RuntimeError):
            misuse()
    g.deselect_engines(["eng"])
    for step in (g.check_support, g.get_workspace_size):
        with pytest.raises(ours.cudnnGraphNotSupportedError):
            step()


def test_out_dims():
    found = []
    for cudnn in map(library, LIBRARIES):
        g = cudnn.pygraph(io_data_type=cudnn.data_type.HALF)
        x, phase = g.tensor_like(template=torch.ones(2, 4, 8, 8)), cudnn.norm_forward_phase.TRAINING
        results = [g.reshape(x, out_dims=[2, 4, 64], compute_data_type=cudnn.data_type.FLOAT)]
        results += [g.conv_dgrad(x, x, padding=[0, 0], stride=[1, 1], dilation=[1, 1], out_dims={"DX": [2, 4, 15, 15]})]
        results += g.sdpa(x, x, x, generate_stats=True, out_dims={"Stats": [2, 4, 8, 1], "O": [2, 4, 8, 8]})
        results += g.rmsnorm(norm_forward_phase=phase, input=x, epsilon=x, out_dims={"inv_var": [7]})[1:]
        found.append([list(y.get_dim()) for y in results])
    assert found[0] == found[1]


def test_an_identity():
    for cudnn in map(library, LIBRARIES):
        kind, types = cudnn.custom_reduction_identity, cudnn.data_type
        made = [kind(types.FLOAT, -1.5), kind(types.INT32, -2), kind.from_bits(types.HALF, 0x3C), kind(types.UINT32, 7)]
        assert [x.raw_hex for x in made] == ["BFC00000", "FFFFFFFE", "003C", "00000007"]
        assert made[2].data_type == types.HALF


def test_enforce_precompiled():
    g, _ = product(ours)
    new_graph(ours).deserialize(g.serialize(include_kernels=True), enforce_precompiled=True, run_warmup=False)
    for arguments in ((repr(g), True), (None, repr(g), True)):
        with pytest.raises(RuntimeError, match="JSON holds no plan"):
            new_graph(ours).deserialize(*arguments)


@pytest.mark.parametrize(("is_channels_last", "activation"), [(False, 1), (True, 0)])
def test_the_plan_of_a_causal_convolution(is_channels_last, activation):
    plan = _causal.forward_plan(
        profile(), layer := _causal.Layer(is_channels_last, 2, 3, 9, 4, FLOAT.value, activation)
    )
    x, weight, bias = (torch.randn(tensor.dim) for tensor in plan.inputs)
    expected = torch.conv1d(x, weight[:, None], bias, padding=3, groups=3)[..., :9]
    results = interpret(scheduled(plan.graph), dict(zip(plan.inputs, (x, weight, bias), strict=True)))
    assert_close(results[plan.outputs[0]], expected * expected.sigmoid() if activation else expected, fe.DataType.FLOAT)
    image, taps = ((27, 1, 3), (1, 3)) if is_channels_last else ((27, 9, 1), (4, 1))
    assert [tensor.stride for tensor in plan.inputs + plan.outputs] == [image, taps, (1,), image]
    with pytest.raises(RuntimeError, match="no type 3"):
        _causal.forward_plan(profile(), layer._replace(data_type=3))


def causal_gradients(x, weight, bias, dy, activation):
    leaves = [array.detach().cpu().float().requires_grad_() for array in (x, weight, bias)]
    y = torch.conv1d(leaves[0], leaves[1][:, None], leaves[2], padding=3, groups=len(bias))[..., : x.shape[2]]
    return torch.autograd.grad(y * y.sigmoid() if activation else y, leaves, dy.cpu().float())


@pytest.mark.parametrize(("is_channels_last", "activation"), [(False, 1), (True, 0)])
def test_the_plan_of_its_gradients(is_channels_last, activation):
    layer = _causal.Layer(is_channels_last, 2, 3, 9, 4, FLOAT.value, activation)
    plan = _causal.backward_plan(profile(), layer, FLOAT.value)
    x, weight, dy, *sums, bias = arrays = [torch.randn(tensor.dim) for tensor in plan.inputs[:5]] + [torch.randn(3)]
    results = interpret(scheduled(plan.graph), dict(zip(plan.inputs, arrays, strict=False)))
    for y, start, gradient in zip(
        plan.outputs, [0, *sums], causal_gradients(x, weight, bias, dy, activation), strict=True
    ):
        assert_close(results[y], start + gradient, FLOAT, 1e-5)
    assert [y.stride for y in plan.outputs] == [plan.inputs[index].stride for index in (0, 1, 4)]
    addresses = [index << 30 for index in range(1, len(plan.inputs) + 2)]
    with pytest.raises(fe.NotSupportedError, match="built for a device profile"):  # and so it may add in place
        plan.execute(*addresses, *addresses[3:5])
    with pytest.raises(RuntimeError, match="must have the type 0"):
        _causal.backward_plan(profile(), layer, fe.DataType.HALF.value)


def test_keywords_of_the_peers_own_kernels():
    g = new_graph(ours)
    x = g.tensor([1, 2, 16, 64])
    assert g.sdpa(x, x, x, generate_stats=False, kv_mask=None, attn_scale_prefolded=False)[1] is None
    with pytest.raises(ours.cudnnGraphNotSupportedError, match="kv_mask in sdpa is for .* own kernels"):
        g.sdpa(x, x, x, generate_stats=False, kv_mask=x)


def test_a_tensors_newer_keywords():
    for cudnn in map(library, LIBRARIES):
        x = cudnn.pygraph().tensor([1], [1])
        x.set_dim(dim=[2, 3]).set_stride(stride=[1, 2]).set_uid(uid=5).set_data_type(dtype=cudnn.data_type.INT8)
        assert (list(x.dim), list(x.stride), x.uid, x.data_type.name) == ([2, 3], [1, 2], 5, "INT8")


def test_a_compiled_graph_runs(device):
    g = new_graph(ours, on_gpu=device == 0)
    a, b = g.tensor([2, 64, 16]), g.tensor([2, 64, 32])
    rows = g.transpose(g.neg(a), [0, 2, 1])
    y = g.slice(g.matmul(rows, b), [slice(None), slice(None), slice(0, 32, 2)])
    y.set_output(True).set_stride([256, 16, 1]).set_data_type(ours.data_type.HALF)
    g.build(modes(ours))
    if device != 0:
        with pytest.raises(fe.NotSupportedError, match="built for a device profile"):
            g.execute({a: 1 << 20, b: 2 << 20, y: 3 << 20})
        return
    left, right, result = random(2, 64, 16), random(2, 64, 32), poisoned(2, 16, 16)
    g.execute({a: left, b: right, y: result}, workspace_for(g), handle_of(ours))
    assert_matches(result, (-left.float().mT @ right.float())[..., ::2])


@pytest.mark.gpu
def test_causal_conv1d_forward():
    x, weight, bias, y = random(2, 24, 37), random(24, 4), random(24), poisoned(2, 24, 37)
    addresses = [array.data_ptr() for array in (x, weight, bias, y)]
    stream = torch.cuda.current_stream().cuda_stream
    ours.causal_conv1d_forward(stream, *addresses, 2, 24, 37, 4, fe.DataType.HALF.value, 1)
    windows = torch.nn.functional.pad(x.float(), (3, 0)).unfold(2, 4, 1)
    assert_matches(y, torch.nn.functional.silu((windows * weight[:, None]).sum(3) + bias[:, None]))


@pytest.mark.gpu
def test_causal_conv1d_backward():
    x, weight, bias, dy, dx = random(2, 24, 37), random(24, 4), random(24), random(2, 24, 37), poisoned(2, 24, 37)
    sums = [torch.ones(dim, device="cuda") for dim in ((24, 4), 24)]
    addresses = [array.data_ptr() for array in (x, weight, bias, dy, dx, *sums)]
    stream = torch.cuda.current_stream().cuda_stream
    ours.causal_conv1d_backward(stream, *addresses, 2, 24, 37, 4, fe.DataType.HALF.value, FLOAT.value, 1)
    for actual, start, gradient in zip([dx, *sums], (0, 1, 1), causal_gradients(x, weight, bias, dy, 1), strict=True):
        assert_matches(actual, start + gradient.cuda())
