"""The kinds of fault that users of such libraries report, each ruled out in the native API and the compatible one."""

import functools
import gc
import json
import os
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from support import channels_last, fetched, profile, python, resident_bytes, row_major
from support.torch_arrays import assert_matches, poisoned, random

import cudnn_fe as fe
from cudnn_fe import compat
from cudnn_fe._compile import compiled

pytestmark = pytest.mark.cudnn
gpu = pytest.mark.gpu
assert_near = functools.partial(assert_matches, tolerance=5e-3)


class Native:
    types = fe.DataType

    def graph(self, device=0, io="HALF", **options):
        return fe.Graph(io_data_type=self.types[io], device=device, **options)

    def build(self, g, *tensors, quickly=False):
        """A function of an array for each tensor, of which the last is the output."""
        tensors[-1].set_output(True)
        options = {"heuristics": [fe.HeurMode.FALLBACK]} if quickly else {}
        self.plan = g.compile(tensors[:-1], tensors[-1:], single_fusion=True, **options)
        return self.plan.execute

    def save(self, g):
        return self.plan.to_bytes()

    def load(self, data, device):
        return fe.Plan.from_bytes(data, device=device)


class Compatible:
    types = compat.data_type

    def graph(self, device=0, io="HALF"):
        types = getattr(self.types, io), self.types.FLOAT, self.types.FLOAT
        if isinstance(device, int):
            return compat.pygraph("g", *types, compat.create_handle())
        return compat.pygraph("g", *types, device_property=compat.create_device_properties(device.to_json()))

    def build(self, g, *tensors, quickly=False):
        tensors[-1].set_output(True)
        g.build([compat.heur_mode.A] * (not quickly) + [compat.heur_mode.FALLBACK])
        self.plan = g._plan(None)
        return functools.partial(self.execute, g, tensors)

    @functools.cached_property
    def handle(self):
        return compat.create_handle()

    def execute(self, g, tensors, *arrays):
        compat.set_stream(self.handle, torch.cuda.current_stream().cuda_stream)
        g.execute(dict(zip(tensors, arrays, strict=True)), None, self.handle)

    def save(self, g):
        return g.serialize(as_bytes=True)

    def load(self, data, device):
        self.graph(device).deserialize(data)


@pytest.fixture(params=[Native, Compatible], ids=["native", "compatible"])
def api(request):
    return request.param()


def declare(g, dim, stride=None, **options):
    return g.tensor(dim=list(dim), stride=list(stride or row_major(tuple(dim))), **options)


def like(g, **arrays):
    return [declare(g, x.shape, x.stride(), name=name) for name, x in arrays.items()]


def attend(g, *qkv, **options):
    o = g.sdpa(*qkv, generate_stats=False, **options)[0]
    return o.set_dim(qkv[0].get_dim()).set_stride(list(row_major(tuple(qkv[0].get_dim()))))


def attention(api, q, k, v, bias=None, **options):
    g = api.graph()
    tensors = like(g, q=q, k=k, v=v, **({} if bias is None else {"bias": bias}))
    return api.build(g, *tensors, attend(g, *tensors[:3], bias=None if bias is None else tensors[3], **options))


def assert_attends(run, q, k, v, *bias, scale=1.0):
    run(q, k, v, *bias, o := poisoned(*q.shape))
    scores = q.float() @ k.float().mT * scale + sum(bias)
    assert_near(o, scores.softmax(3).nan_to_num(0) @ v.float())


@pytest.fixture
def qkv():
    torch.manual_seed(0)
    return [random(2, 8, length, 128) for length in (64, 128, 128)]


def convolution(api, device=0, size=8, batch=1, layout=channels_last, quickly=False):
    g, dims = api.graph(device), [(batch, 64, size, 8), (64, 64, 3, 3), (batch, 64, size - 2, 6)]
    x, w = (declare(g, dim, layout(dim)) for dim in dims[:2])
    y = g.conv_fprop(x, w, padding=[0, 0], stride=[1, 1], dilation=[1, 1]).set_stride(list(layout(dims[2])))
    return g, api.build(g, x, w, y, quickly=quickly), dims


@gpu
def test_a_plan_reused_for_other_strides(api, qkv):
    q, k, v = qkv
    views, run = torch.stack([k, v], 3).unbind(3), attention(api, q, k, v, attn_scale=0.1)
    for wrong in ((views[0], v), (k, views[1]), (k[:1].expand_as(k), v)):
        with pytest.raises(fe.BindingError, match="'[kv]'.*stride"):
            run(q, *wrong, poisoned(*q.shape))
    assert_attends(attention(api, q, *views, attn_scale=0.1), q, *views, scale=0.1)
    assert_attends(run, q, k, v, scale=0.1)


@gpu
def test_a_stale_constant(api, qkv):
    runs = {scale: attention(api, *qkv, attn_scale=scale) for scale in (128**-0.5, 3 * 128**-0.5)}
    for scale, run in runs.items():
        assert_attends(run, *qkv, scale=scale)


@gpu
@pytest.mark.parametrize("relu", [False, True])
def test_a_strided_output(api, relu):
    g, a, b, whole = api.graph(), random(1, 16, 64), random(1, 64, 32), random(1, 16, 64).fill_(7)
    tensors = like(g, a=a, b=b)
    c = g.relu(g.matmul(*tensors)) if relu else g.matmul(*tensors)
    api.build(g, *tensors, c.set_stride([1024, 64, 1]))(a, b, whole[..., :32])
    assert_near(whole[..., :32], (a.float() @ b.float()).clamp(0 if relu else -torch.inf))
    assert (whole[..., 32:] == 7).all()


@pytest.mark.parametrize(
    ("stride", "axes"),
    [([1024, 128, 1024, 1], "axes 0 and 2"), ([16384, 2048, 64, 1], "axes 2 and 3"), ([0, 2048, 128, 1], "axis 0")],
)
def test_an_output_that_overlaps_itself(api, stride, axes):
    g = api.graph(profile())
    tensors = [declare(g, (2, 8, 16, 128)) for _ in "qkv"]
    with pytest.raises(ValueError, match=f"overlaps itself on {axes}"):
        api.build(g, *tensors, attend(g, *tensors).set_stride(stride))


@gpu
def test_a_mask_of_another_type(api, qkv):
    bias, o = random(1, 1, 64, 128), poisoned(*qkv[0].shape)
    run = attention(api, *qkv, bias, attn_scale=0.1)
    for other in (bias.float(), bias.bool(), bias.bfloat16()):
        with pytest.raises(fe.BindingError, match="'bias'.*HALF"):
            run(*qkv, other, o)
    assert o.isnan().all()
    assert_attends(run, *qkv, bias, scale=0.1)


@pytest.mark.parametrize(
    ("name", "stride", "message"),
    [
        ("bias", (4096, 4096, 1, 64), "Bias, .*stride 1 on its last axis"),
        ("v", (16384, 4096, 1, 64), "V, .*stride 1 on its last axis"),
        ("q", (64 * 264, 64, 4 * 64 + 1, 1), "Q, .*multiples of 16 bytes"),
    ],
)
def test_an_unchecked_or_misaligned_stride(api, name, stride, message):
    g, dims = api.graph(profile()), dict.fromkeys("qkv", (2, 4, 64, 64)) | {"bias": (1, 1, 64, 64)}
    tensors = [declare(g, dim, stride if key == name else None) for key, dim in dims.items()]
    with pytest.raises(fe.NotSupportedError, match=message):
        api.build(g, *tensors, attend(g, *tensors[:3], bias=tensors[3]))


@gpu
def test_a_misaligned_array(api, qkv):
    run, arrays = attention(api, *qkv), [*qkv, poisoned(*qkv[0].shape)]
    for index, x in enumerate(arrays):
        shifted = x.new_zeros(x.numel() + 1)[1:].view(x.shape)
        with pytest.raises(fe.BindingError, match="is not a multiple of"):
            run(*arrays[:index], shifted, *arrays[index + 1 :])
    assert arrays[-1].isnan().all()


@gpu
def test_a_row_with_nothing_to_attend_to(api, qkv):
    """Sequences without keys are in tests/compile/test_empty_sequences.py."""
    bias = random(1, 1, 64, 128)
    bias[:, :, 5] = -torch.inf
    assert_attends(attention(api, *qkv, bias, attn_scale=0.1), *qkv, bias, scale=0.1)


@pytest.mark.parametrize("kind", ["INT32", "INT64"])
def test_offsets_past_32_bits(api, kind):
    g, dim = api.graph(profile()), (128, 64, 8192, 64)
    offsets = declare(g, (129, 1, 1, 1), data_type=getattr(api.types, kind))
    lengths, stride = declare(g, (128, 1, 1, 1), data_type=api.types.INT32), [8192 * 4096, 64, 4096, 1]
    tensors = [declare(g, dim, stride).set_ragged_offset(offsets) for _ in "qkv"]
    padding = {"padding_mask" if isinstance(api, Native) else "use_padding_mask": True}
    o = attend(g, *tensors, seq_len_q=lengths, seq_len_kv=lengths, **padding)
    arguments = offsets, lengths, *tensors, o.set_stride(stride).set_ragged_offset(offsets)
    if kind == "INT64":
        api.build(g, *arguments)
        assert [x.data_type for x in api.plan.inputs].count(fe.DataType.INT64) == 1
    else:
        with pytest.raises(fe.NotSupportedError, match="INT64"):
            api.build(g, *arguments)


def test_a_first_engine_that_fails_to_build(api, monkeypatch):
    convolution(api, profile())
    first, step_graph, failures = api.plan.name, compiled.StepGraph, [fe.BackendError("the compiler failed")]

    def failing_once(*arguments):
        if failures:
            raise failures.pop()
        return step_graph(*arguments)

    fe.cache.clear()
    monkeypatch.setattr(compiled, "StepGraph", failing_once)
    convolution(api, profile())
    assert not failures and api.plan.name != first


@pytest.mark.slow
@gpu
def test_a_stall_for_each_new_length(since):
    """tests/api/test_shapes.py has the native API at every length. The compatible one has shape overrides."""
    types, b = (compat.data_type.HALF, compat.data_type.FLOAT, compat.data_type.FLOAT), random(1, 32, 64).mT
    g = compat.pygraph("g", *types, compat.create_handle(), is_dynamic_shape_enabled=True)
    g.matmul(declare(g, (1, 512, 64), uid=1), declare(g, b.shape, b.stride(), uid=2)).set_output(True).set_uid(3)
    g.build([compat.heur_mode.A])
    for m in range(1, 513):
        arrays = random(1, m, 64), b, poisoned(1, m, 32)
        shapes = [1, 2, 3], [x.shape for x in arrays], [x.stride() for x in arrays]
        g.execute(dict(enumerate(arrays, 1)), None, None, *shapes)
        assert_near(arrays[2], arrays[0].float() @ b.float())
    assert since()[2] <= 12


@pytest.mark.slow
def test_growth(api, device):
    fe.cache.configure(max_plans=32)
    levels = []
    for sizes in (range(8, 408), range(408, 2008)):
        for size in sizes:
            convolution(api, device, size, quickly=True)
        gc.collect()
        levels.append(resident_bytes())
    assert levels[1] - levels[0] < 1600 * 2048 and fe._backend.device.bytes_allocated() < 1 << 30


@gpu
def test_eviction_under_a_captured_graph(api):
    (_, run, dims), captured = convolution(api, size=28, batch=8, layout=row_major), torch.cuda.CUDAGraph()
    (x, w, y), size = [random(*dim) for dim in dims], api.plan.workspace_size
    with torch.cuda.graph(captured):
        run(x, w, y)
    fe.cache.configure(max_plans=0)
    _, run, dims = convolution(api, size=28, batch=256, layout=row_major)
    assert api.plan.workspace_size > size > 0
    gc.collect()
    run(*[random(*dim) for dim in dims])
    y.fill_(torch.nan)
    captured.replay()
    assert_near(y, torch.conv2d(x.float(), w.float()))


@gpu
def test_a_build_during_a_capture(api, qkv):
    captured, o = torch.cuda.CUDAGraph(), poisoned(*qkv[0].shape)
    with torch.cuda.graph(captured):
        attention(api, *qkv, attn_scale=0.1)(*qkv, o)
    assert o.isnan().all()
    captured.replay()
    assert_near(o, torch.nn.functional.scaled_dot_product_attention(*[x.float() for x in qkv], scale=0.1))


def test_one_shape_on_two_gpus(api, since):
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda sm: convolution(type(api)(), profile(sm)), [80, 90, 80, 90]))
    assert since() == (2, 0, 2)


@gpu
def test_two_lambdas_as_score_modifiers(api, qkv):
    sharp = attention(api, *qkv, attn_scale=0.1, score_mod=lambda g, s: g.relu(s))
    flat = attention(api, *qkv, attn_scale=0.1, score_mod=lambda g, s: g.tanh(s))
    for run, function in ((sharp, torch.relu), (flat, torch.tanh)):
        run(*qkv, o := poisoned(*qkv[0].shape))
        assert_near(o, function(qkv[0].float() @ qkv[1].float().mT * 0.1).softmax(3) @ qkv[2].float())


def test_a_damaged_or_foreign_plan_file(api, folder, since):
    data = api.save(convolution(api, profile())[0])
    api.load(data, profile())
    middle = len(data) // 2
    for damaged in (data[:middle], data[:-1], data[:middle] + bytes([data[middle] ^ 1]) + data[middle + 1 :], b""):
        with pytest.raises(fe.FileFormatError):
            api.load(damaged, profile())
    with pytest.raises(fe.FileFormatError, match="sm90.*sm80"):
        api.load(data, profile(80))

    (entry,) = folder.iterdir()
    entry.write_bytes(entry.read_bytes()[:-1])
    fe.cache.clear()
    convolution(api, profile())
    assert since()[1:] == (0, 2)


@pytest.mark.releases(before=92900)
def test_mixed_libraries(tmp_path):
    """The wheel on the path is another release than the one that the process has loaded, which wrote no such plan."""
    other = os.path.join(fetched("CUDNN_FE_TEST_NEW_CUDNN", "nvidia/cudnn/lib"), "libcudnn.so.9")
    (tmp_path / "plan").write_bytes((api := Native()).save(convolution(api, profile())[0]))
    code = f"""
import ctypes, json
version = ctypes.CDLL({other!r}).cudnnGetVersion()
import cudnn_fe as fe
from cudnn_fe import __main__, compat
__main__.info(None)
try:
    fe.Plan.from_bytes(open("plan", "rb").read(), device=fe.DeviceProfile.named("h100"))
except fe.FileFormatError as error:
    print(json.dumps([version, compat.backend_version(), str(error)]))
"""
    result = python(tmp_path, "-c", code)
    assert f"{other} (already in the process)" in result.stdout, result.stderr
    loaded, reported, refusal = json.loads(result.stdout.splitlines()[-1])
    assert loaded == reported != compat.backend_version() and re.search("built with cuDNN .*, but this is", refusal)


def test_no_reason_given(api, device):
    g = api.graph(device, "FLOAT")
    x, w = declare(g, (256, 3, 224, 224)), declare(g, (32, 3, 5, 5))
    y = g.relu(g.conv_fprop(x, w, padding=[0, 0], stride=[1, 1], dilation=[1, 1]))
    with pytest.raises(fe.NotSupportedError, match="(?s)eng.*channels-last"):
        api.build(g, x, w, y)
    if isinstance(api, Native):
        assert g.compile([x, w], [y]).name
