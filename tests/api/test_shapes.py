"""The kernel cache, shape overrides and `jit`."""

import json

import numpy as np
import pytest
import torch
from support import HALF, assert_close, nhwc, profile, random_inputs, run, verify
from support.small import convolution, fusion
from support.torch_arrays import assert_matches, random

import cudnn_fe as fe
from cudnn_fe._cudnn.engines import serialize

pytestmark = pytest.mark.cudnn
COMPILED = [fe.BehaviorNote.RUNTIME_COMPILATION]


def test_a_kernel_cache_serves_other_shapes_and_can_be_saved(device):
    kernels = fe.KernelCache()
    with pytest.raises(fe.InvalidGraphError, match="is empty"):
        kernels.to_json()
    sizes = []
    for rows in (16, 24):
        fusion(device, rows, kernel_cache=kernels).compile(select_notes=COMPILED)
        sizes.append(len(kernels.to_json()))
    assert sizes[1] < 1.1 * sizes[0] and sizes[0] > 10_000  # one kernel, not two
    g = fusion(device, 32, kernel_cache=fe.KernelCache.from_json(kernels.to_json()))
    verify(g, [g.tensors[-1]], select_notes=COMPILED)
    with pytest.raises(fe.FileFormatError):
        fe.KernelCache.from_json("[]")


@pytest.mark.gpu
def test_a_kernel_cache_is_right_for_another_layout():
    kernels = fe.KernelCache()
    for stride in ([4096, 64, 1], [4096, 1, 64]):
        g = fusion(0, 64, kernel_cache=kernels)
        g.get_tensor("a").set_stride(stride)
        verify(g, [g.tensors[-1]], select_notes=COMPILED)


def plain(device, rows, **options):
    g = fe.Graph(io_data_type=HALF, device=device, **options)
    g.matmul(g.tensor([1, rows, 64]), g.tensor([1, 64, 32])).set_output(True)
    return g


@pytest.mark.parametrize("define", [plain, fusion])
@pytest.mark.releases(since=91800, before=92100)
def test_with_shapes(device, since, define):
    plan = define(device, 64, dynamic_shapes=True).compile(select_notes=COMPILED)
    plan = fe.Plan.from_bytes(plan.to_bytes(), device=device)
    for rows, stride in [(5, None), (33, (8192, 128, 1)), (300, None)]:
        other = plan.with_shapes({plan.inputs[0]: ((1, rows, 64), stride)})
        other = fe.Plan.from_bytes(other.to_bytes(), device=device) if rows == 33 else other
        assert other.outputs[0].dim == (1, rows, 32) and plan.outputs[0].dim == (1, 64, 32)
        assert bool(other._contents.compiled.step_graph.steps[0].overrides) == (define is plain)
        assert_right(other)
    assert since()[2] == (1 if define is plain else 2)  # a loaded plan has no kernel cache until it needs one


def assert_right(plan, scale=None):
    if plan.path is not None:
        values, (y,) = random_inputs(plan.inputs, {x: scale for x in plan.inputs if x.is_pass_by_value}), plan.outputs
        assert_close(run(plan, values)[y], fe.reference.evaluate(plan.graph, values)[y], HALF)


@pytest.mark.parametrize("define", [plain, fusion])
def test_shapes_that_the_kernel_cannot_serve_get_a_build(device, since, define):
    plan = define(device, 64, dynamic_shapes=True).compile(select_notes=COMPILED)
    assert_right(plan.with_shapes({plan.inputs[0]: ((1, 8, 64), (512, 1, 8))}))
    assert since()[2] == 2


def test_a_kernel_is_not_shared_between_options(device):
    function = fe.jit(
        lambda g, a, b: g.relu(g.matmul(a, b), relu_upper_clip=a.dim[1] / 8), varying={"a": 1}, device=device
    )
    plans = [function.plan(host(1, rows, 64), host(1, 64, 32)) for rows in (32, 20)]
    payloads = [json.loads(serialize(plan._contents.compiled.step_graph.steps[0].code))["engine"] for plan in plans]
    assert plans[1]._contents.compiled.kernels is not plans[0]._contents.compiled.kernels and payloads[0] != payloads[1]
    assert_right(plans[1])


def test_other_shapes_keep_the_filters():
    def compiled(**options):
        g = fe.Graph(io_data_type=HALF, device=profile(), dynamic_shapes=True)
        plan = g.compile(outputs=[g.conv_fprop(nhwc(g, (4, 16, 8, 8)), nhwc(g, (16, 16, 3, 3)))], **options)
        return plan.with_shapes({plan.inputs[0]: ((2, 16, 8, 8), None)})

    first = compiled().name
    assert compiled(deselect_engines=[first]).name != first


def test_wrong_shapes_are_refused():
    plan = fusion(rows=64, dynamic_shapes=True).compile()
    for shapes, message in [
        ({plan.inputs[0]: ((1, 8, 32), None)}, "A has size 32 on axis 2, but B has size 64"),
        ({plan.inputs[0]: ((8, 64), None)}, "has rank 3"),
        ({fe.Graph().tensor([1]): ((1,), None)}, "not a tensor of this plan's graph"),
    ]:
        with pytest.raises(fe.InvalidGraphError, match=message):
            plan.with_shapes(shapes)
    with pytest.raises(fe.NotSupportedError, match="not made with dynamic_shapes"):
        convolution().compile().with_shapes({})


def layer(g, x, w, bias):
    return g.relu(g.add(g.matmul(x, w), bias))


def attention(g, q, k, v):
    return g.sdpa(q, k, v, attn_scale=0.125, causal_mask_bottom_right=True)[0]


def host(*shape):
    return np.empty(shape, np.float16)


def test_jit_finds_plans_by_shape_stride_and_type(since):
    function = fe.jit(device=profile())(lambda g, x, w: g.conv_fprop(x, w))
    x, w = host(1, 8, 6, 6), host(8, 8, 3, 3)
    plans = [function.plan(x, w), function.plan(host(1, 8, 7, 6), w), function.plan(x.transpose(0, 1, 3, 2), w)]
    plans.append(function.plan(x.astype(np.float32), w.astype(np.float32)))
    assert function.plan(x.copy(), w) is plans[0] and since() == (0, 0, 4)
    assert plans[-1].outputs[0].data_type is fe.DataType.FLOAT and plans[0].inputs[0].name == "x"
    for arguments, message in [((x,), "missing a required argument: 'w'"), ((x, "w"), "argument 1 cannot be used")]:
        with pytest.raises(fe.BindingError, match=message):
            function(*arguments)
    with pytest.raises(fe.InvalidGraphError, match="varying has 'y', but the parameters are x, w, bias"):
        fe.jit(layer, varying={"y": 1})


def test_a_varying_axis_takes_few_builds(since):
    function = fe.jit(layer, varying={"x": 1}, device=profile())
    for rows in (1, 2, 7, 16, 17, 31, 33, 64):
        assert function.plan(host(1, rows, 64), host(1, 64, 32), host(32)).outputs[0].dim == (1, rows, 32)
    assert since()[2] == 4  # 1, 16, 32 and 64


@pytest.mark.slow
def test_buckets_on_disk_serve_every_length(device, folder, since):
    def lengths(*sizes):
        function = fe.jit(attention, varying={"q": 2, "k": 2, "v": 2}, device=device)
        for size in sizes:
            assert_right(function.plan(*[host(1, 2, size, 64)] * 3))

    lengths(64)
    fe.cache.clear()
    fe.cache.configure(never_build=True)
    lengths(33, 50, 64)
    assert since()[1:] == (1, 1)


def test_other_operations_are_built_for_each_size(device, since):
    function = fe.jit(lambda g, x, w: g.conv_fprop(x, w), varying={"x": 0}, device=device)
    for batch in (3, 4, 9):
        assert_right(function.plan(*(host(size, 4, 4, 16).transpose(0, 3, 1, 2) for size in (batch, 8))))
    assert since()[2] == 3


@pytest.mark.parametrize("is_token_major", [False, True])
@pytest.mark.parametrize("queries", [(1, 1, 1), (20, 25, 32)])
def test_attention_with_batches_and_grouped_heads(device, since, is_token_major, queries):
    def function(g, q, k, v, scale):
        return g.sdpa(q, k, v, attn_scale=scale, causal_mask_bottom_right=True)[0]

    def array(heads, length):
        return host(3, length, heads, 64).transpose(0, 2, 1, 3) if is_token_major else host(3, heads, length, 64)

    function = fe.jit(function, varying={"q": 2, "k": 2, "v": 2}, device=device)
    for rows, keys in zip(queries, (70, 101, 128), strict=True):
        assert_right(function.plan(array(4, rows), array(2, keys), array(2, keys), 0.1), scale=0.1)
    assert since()[2] == 1


def test_a_kernel_cache_never_gives_attention_the_shapes_of_another(device):
    kernels, files = fe.KernelCache(), []
    for length in (130, 200):
        g = fe.Graph(io_data_type=HALF, device=device, kernel_cache=kernels)
        plan = verify(g, [attention(g, *(g.tensor([1, 2, length, 64]) for _ in "qkv"))])
        files.append(json.loads(serialize(plan._contents.compiled.step_graph.steps[0].code))["engine"]["payload"])
    assert files[0] != files[1]


@pytest.mark.slow
@pytest.mark.gpu
@pytest.mark.parametrize("is_fused", [False, True])
def test_matmul_at_every_number_of_rows(since, is_fused):
    function = fe.jit(layer if is_fused else lambda g, x, w: g.matmul(x, w), varying={"x": 1})
    w, bias = random(1, 256, 128).mT, random(256)
    for rows in range(1, 513):
        x = random(1, rows, 128)
        product = x.float() @ w.float()
        if is_fused:
            assert_matches(function(x, w, bias), (product + bias).relu())
        else:
            assert_matches(function(x, w), product)
    assert since()[2] == 7


@pytest.mark.slow
@pytest.mark.gpu
@pytest.mark.parametrize("is_decode", [False, True])
def test_attention_at_every_length(since, is_decode):
    function = fe.jit(attention, varying={"q": 2, "k": 2, "v": 2})
    cache = random(2, 1, 8, 2048, 128)
    for length in range(1, 2049):
        q = random(1, 8, 1 if is_decode else length, 128)
        k, v = cache[..., :length, :] if is_decode else random(2, 1, 8, length, 128)
        expected = torch.nn.functional.scaled_dot_product_attention(
            q.float(), k.float(), v.float(), scale=0.125, is_causal=not is_decode
        )
        assert_matches(function(q, k, v), expected)
    assert since()[2] <= 12


@pytest.mark.gpu
def test_jit_on_cupy_with_scalars_and_within_a_capture():
    import cupy

    function = fe.jit(lambda g, x, w, gain: (product := g.matmul(x, w), g.mul(product, gain)))
    x, w, graph = random(1, 16, 64), random(1, 64, 32), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        product, scaled = function(x, w, 2.0)
    graph.replay()
    assert_matches(product, x.float() @ w.float())
    assert_matches(scaled, x.float() @ w.float() * 2)
    assert_matches(torch.from_dlpack(function(cupy.from_dlpack(x), cupy.from_dlpack(w), 3.0)[1]), product.float() * 3)
    with pytest.raises(fe.BindingError, match="alignment"):
        function(random(1025)[1:].view(1, 16, 64), w, 2.0)
