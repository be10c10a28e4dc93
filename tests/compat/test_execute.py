"""Running a graph. What takes `cudnn` runs against the peer too; the refusals are ours alone."""

import gc
import sys

import numpy as np
import pytest
import torch
from compat_support import (
    LIBRARIES,
    assert_product,
    handle_of,
    library,
    modes,
    new_graph,
    ours,
    product,
    product_arrays,
    workspace_for,
)
from support.torch_arrays import assert_matches, random

import cudnn_fe as fe

gpu = pytest.mark.gpu
UIDS = (1, 2, 3, 4)


@pytest.fixture(params=LIBRARIES)
def cudnn(request):
    return library(request.param)


@gpu
@pytest.mark.parametrize("form", ["tensors", "uids", "addresses", "ordered", "at index", "flat", "extras"])
def test_the_forms_of_a_call(cudnn, form):
    g, tensors = product(cudnn, on_gpu=True)
    workspace, handle = workspace_for(g), handle_of(cudnn)
    for arrays in [product_arrays() for _ in range(3)]:
        by_uid = dict(zip(UIDS, arrays, strict=True))
        if form == "ordered":
            g.execute(arrays[::-1], workspace, handle=handle, tensor_uids=UIDS[::-1])
        elif form == "at index":
            g.execute_plan_at_index(by_uid, workspace, 0, handle=handle)
        elif form == "addresses":
            g.execute({uid: x.data_ptr() for uid, x in by_uid.items()}, workspace.data_ptr(), handle=handle)
        else:
            changes = {"flat": {1: arrays[0].flatten(), 4: arrays[3][0]}, "extras": {None: None, 99: arrays[0]}}
            buffers = dict(zip(tensors, arrays, strict=True)) if form == "tensors" else by_uid | changes.get(form, {})
            g.execute(buffers, workspace, handle=handle)
        assert_product(*arrays)


@gpu
def test_a_call_follows_its_handles_stream(cudnn):
    g, _ = product(cudnn, on_gpu=True)
    handle, stream, arrays, workspace = cudnn.create_handle(), torch.cuda.Stream(), product_arrays(), workspace_for(g)
    cudnn.set_stream(handle, stream.cuda_stream)
    assert cudnn.get_stream(handle) == stream.cuda_stream
    late = random(1, 16, 64)
    g.execute(arrays, workspace, handle=handle, tensor_uids=UIDS)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(50_000_000)
        arrays[0].copy_(late)
    g.execute(arrays, workspace, handle=handle, tensor_uids=UIDS)
    torch.cuda.synchronize()
    assert_product(late, *arrays[1:])

    captured = torch.cuda.CUDAGraph()
    with torch.cuda.graph(captured, stream=stream):
        g.execute(arrays, workspace, handle=handle, tensor_uids=UIDS)
    arrays[0].normal_()
    captured.replay()
    assert_product(*arrays)
    cudnn.destroy_handle(handle)


@gpu
def test_a_call_replays_without_a_python_frame():
    g, _ = product(ours, on_gpu=True)
    buffers, frames = dict(zip(UIDS, product_arrays(), strict=True)), []
    g.execute(buffers, None)
    sys.setprofile(lambda frame, event, _: event == "call" and frames.append(frame.f_code.co_name))
    g.execute(buffers, None, handle=handle_of(ours))
    sys.setprofile(None)
    assert not frames and g._plan(None).path == "replay"
    assert_product(*buffers.values())


@gpu
@pytest.mark.parametrize("deviceless", [False, True])
def test_serializing(cudnn, deviceless):
    options = {"device_property": cudnn.create_device_properties(0)} if deviceless else {}
    g, loaded, arrays = product(cudnn, on_gpu=True, **options)[0], new_graph(cudnn, on_gpu=True), product_arrays()
    loaded.deserialize(handle_of(cudnn), g.serialize())
    loaded.execute(dict(zip(UIDS, arrays, strict=True)), workspace_for(loaded), handle=handle_of(cudnn))
    assert_product(*arrays)


@gpu
def test_a_graph_built_for_device_properties_runs_with_a_handle():
    g, _ = product(ours, on_gpu=True, device_property=ours.create_device_properties(0))
    g.execute(arrays := product_arrays(), None, handle_of(ours), tensor_uids=UIDS)
    assert_product(*arrays)


@gpu
def test_populating_and_updating_a_cuda_graph(cudnn):
    from cuda.bindings import runtime

    g, _ = product(cudnn, on_gpu=True)
    cuda_graph, executable, workspace = runtime.cudaGraphCreate(0)[1], None, workspace_for(g)
    for step in (g.populate_cuda_graph, g.update_cuda_graph, g.update_cuda_graph):
        arrays = product_arrays()
        addresses = {uid: x.data_ptr() for uid, x in zip(UIDS, arrays, strict=True)}
        step(handle_of(cudnn), addresses, workspace.data_ptr(), int(cuda_graph))
        assert arrays[3].isnan().all()
        executable = executable or runtime.cudaGraphInstantiate(cuda_graph, 0)[1]
        assert not runtime.cudaGraphExecUpdate(executable, cuda_graph)[0]
        assert not runtime.cudaGraphLaunch(executable, 0)[0]
        assert_product(*arrays)
    if cudnn is ours:
        with pytest.raises(RuntimeError, match="an empty CUDA graph"):
            g.populate_cuda_graph(handle_of(cudnn), addresses, workspace.data_ptr(), int(cuda_graph))
        with pytest.raises(RuntimeError, match="as populate_cuda_graph left it"):
            g.update_cuda_graph(handle_of(cudnn), addresses, workspace.data_ptr(), int(runtime.cudaGraphCreate(0)[1]))
        del g, step, _
        gc.collect()
        arrays[3].fill_(torch.nan)
        assert not runtime.cudaGraphLaunch(executable, 0)[0]
        assert_product(*arrays)


@gpu
@pytest.mark.parametrize(("name", "relu"), [("ours", False), ("peer", False), ("ours", True)])
@pytest.mark.parametrize("m", [24, 1])
def test_overriding_shapes(name, relu, m):
    """With an epilogue, the peer's call fails on Hopper."""
    cudnn = library(name)
    g = new_graph(cudnn, on_gpu=True, is_dynamic_shape_enabled=True)
    a, b = g.tensor([1, 64, 64], [4096, 64, 1], uid=1), g.tensor([1, 64, 32], [2048, 1, 64], uid=2)
    (g.relu(g.matmul(a, b)) if relu else g.matmul(a, b)).set_output(True).set_uid(3)
    g.build(modes(cudnn))
    a, b, _, y = product_arrays(64)
    shapes = {"override_shapes": [[1, m, 64], [1, 64, 32], [1, m, 32]], "override_uids": [1, 2, 3]}
    shapes["override_strides"] = [[m * 64, 64, 1], [2048, 1, 64], [m * 32, 32, 1]]
    g.execute_plan_at_index({1: a[:, :m], 2: b, 3: y[:, :m]}, workspace_for(g), 0, handle_of(cudnn), **shapes)
    assert_matches(y[:, :m], (a[:, :m].float() @ b.float()).clamp(0 if relu else -torch.inf))
    assert y[:, m:].isnan().all()


@gpu
def test_a_kernel_cache(cudnn):
    cache = cudnn.create_kernel_cache()
    for m in (16, 48):
        g, _ = product(cudnn, on_gpu=True, m=m, kernel_cache=cache)
        g.execute(arrays := product_arrays(m), workspace_for(g), handle=handle_of(cudnn), tensor_uids=UIDS)
        assert_product(*arrays)
        text, cache = cache.serialize(), cudnn.create_kernel_cache()
        cache.deserialize(text)


@gpu
def test_scalars_and_arrays_as_operands(cudnn):
    g, (a, b, _, y) = new_graph(cudnn, on_gpu=True), product_arrays()
    factor = g.tensor_scalar(0.5, cudnn.scalar_type.RUNTIME_PARAM)
    result = g.mul(g.matmul(a, b), factor).set_output(True)
    g.build(modes(cudnn))
    g.execute({result: y}, workspace_for(g), handle=handle_of(cudnn))
    assert_matches(y, a.float() @ b.float() * 0.5)
    if cudnn is ours:
        three = np.array([3], np.float32)
        for value in (3.0, three, three.ctypes.data, torch.tensor([3.0])):
            g.execute({result: y.zero_(), factor: value}, None)
            assert_matches(y, a.float() @ b.float() * 3)


@gpu
def test_compile_leads_to_the_native_calls():
    g, tensors = product(ours, on_gpu=True, build=False)
    plan, arrays = g.compile(tensors[2::-1], tensors[3:], heuristics=[ours.heur_mode.A]), product_arrays()[:3]
    assert isinstance(plan, fe.Plan)
    assert_product(*arrays, plan(*arrays[::-1]))


@gpu
def test_the_wrapper(cudnn):
    a, b, bias, _ = product_arrays()
    types = {"io_data_type": torch.half, "compute_data_type": torch.float, "intermediate_data_type": torch.float}
    with cudnn.Graph(handle="auto", inputs=["mm::A", b, "bias.0::1"], outputs=["y"], **types) as g:
        g.relu(g.bias(g.matmul(A=a, B=b, name="mm"), bias)).set_output(True).set_name("y")
    a, b, bias, _ = product_arrays()
    assert_product(a, b, bias, g(a, b, bias))
    buffers = {"mm::A": a * 2, "mm::B": b, "bias.0::1": bias}
    assert g(buffers) is buffers
    assert_product(*buffers.values())
    with pytest.raises(ValueError):
        g(a, b)
    with pytest.raises(RuntimeError):
        g({"mm::A": a})


@gpu
def test_loose_bindings_of_attention(cudnn):
    """Slices of a server's tables, a cache shorter than declared, and bytes for a floating type."""
    g, integer = new_graph(cudnn, on_gpu=True), cudnn.data_type.INT32
    q = g.tensor([1, 2, 16, 64], [2048, 1024, 64, 1])
    k, v = (g.tensor([50, 2, 16, 64], [2048, 1024, 64, 1]) for _ in "kv")
    k_table, v_table = (g.tensor([1, 1, 8, 1], [8, 8, 1, 1], integer) for _ in "kv")
    s_q, s_kv = (g.tensor([1, 1, 1, 1], [1, 1, 1, 1], integer) for _ in "qk")
    tables = {
        "paged_attention_k_table": k_table,
        "paged_attention_v_table": v_table,
        "paged_attention_max_seq_len_kv": 128,
    }
    o, _ = g.sdpa(q, k, v, generate_stats=False, use_padding_mask=True, seq_len_q=s_q, seq_len_kv=s_kv, **tables)
    o.set_output(True)
    g.build(modes(cudnn))
    numbers = torch.tensor([0, *[1, 0] * 4, 16, 128], dtype=torch.int32, device="cuda")
    queries, pages, out = random(1, 2, 16, 64) / 8, random(2, 2, 16, 64), random(2, 16, 64).fill_(torch.nan)
    buffers = {q: queries, k: pages, v: pages, k_table: numbers[1:9], v_table: numbers[1:9], o: out}
    buffers |= {s_q: numbers[9:10], s_kv: numbers[10:]} | ({v: pages.view(torch.uint8)} if cudnn is ours else {})
    g.execute(buffers, workspace_for(g), handle=handle_of(cudnn))
    keys = torch.cat([pages[1], pages[0]] * 4, 1).float()
    assert_matches(out, (queries[0].float() @ keys.mT).softmax(-1) @ keys)


@pytest.mark.gpu
def test_a_sequence_without_keys_gives_zeros():
    g = new_graph(ours, on_gpu=True)
    q, k, v = (g.tensor([2, 2, 64, 64], [8192, 4096, 64, 1]) for _ in "qkv")
    s_q, s_kv = (g.tensor([2, 1, 1, 1], [1, 1, 1, 1], ours.data_type.INT32) for _ in "qk")
    o, _ = g.sdpa(q, k, v, generate_stats=False, use_padding_mask=True, seq_len_q=s_q, seq_len_kv=s_kv)
    o.set_output(True)
    g.build(modes(ours))
    x, out = random(2, 2, 64, 64) / 4, random(2, 2, 64, 64).fill_(torch.nan)
    queries, keys = torch.tensor([[64, 64], [64, 0]], dtype=torch.int32, device="cuda")
    g.execute({q: x, k: x, v: x, s_q: queries, s_kv: keys, o: out}, workspace_for(g))
    assert_matches(out[0], (x[0].float() @ x[0].float().mT).softmax(-1) @ x[0].float())
    assert (out[1] == 0).all()


def with_workspace():
    g = new_graph(ours, on_gpu=True)
    tensors = [g.tensor([1, 2, 64, 64], uid=uid) for uid in range(1, 6)]
    for uid, result in enumerate(g.sdpa_backward(*tensors, g.tensor([1, 2, 64, 1], None, torch.float, uid=6)), 7):
        result.set_output(True).set_uid(uid)
    g.build(modes(ours))
    return g, {uid: random(1, 2, 64, 64) for uid in range(1, 10)} | {6: random(1, 2, 64, 1, dtype=torch.float)}


@gpu
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: None, "no buffer is bound to its uid, 1"),
        (lambda x: x.cpu(), "host memory"),
        (lambda x: random(1025)[1:], "not a multiple of 16"),
        (lambda x: x[:, :15], "needs 2048 bytes, but the array has 1920"),
        (lambda x: x.bfloat16(), "holds bfloat16, but the tensor is HALF"),
        (lambda x: x.float(), "holds float32"),
        (lambda x: torch.ones(4096, dtype=torch.bool, device="cuda"), "holds bool"),
        (lambda x: "text", "cannot be used"),
    ],
)
def test_a_wrong_buffer_is_refused_before_the_launch(change, message):
    g, arrays = product(ours, on_gpu=True)[0], product_arrays()
    with pytest.raises(ValueError, match=message):
        g.execute([change(arrays[0]), *arrays[1:]], None, tensor_uids=UIDS)
    assert arrays[3].isnan().all()


@gpu
def test_pinned_memory_serves_a_device_tensor():
    g, arrays = product(ours, on_gpu=True)[0], product_arrays()
    g.execute([pinned := arrays[0].cpu().pin_memory(), *arrays[1:]], None, tensor_uids=UIDS)
    assert_product(pinned.cuda(), *arrays[1:])


@gpu
def test_a_workspace_aligned_to_16_bytes_serves():
    g, buffers = with_workspace()
    buffers[1] *= 0.1
    buffers[6].fill_(4)
    room = torch.empty(g.get_workspace_size() + 16, dtype=torch.uint8, device="cuda")
    g.execute(buffers, room)
    expected = {uid: buffers[uid].clone() for uid in (7, 8, 9)}
    g.execute(buffers | {uid: buffers[uid].fill_(torch.nan) for uid in expected}, room[16:])
    for uid, gradient in expected.items():
        assert_matches(buffers[uid], gradient)


@gpu
def test_a_wrong_workspace_or_handle_is_refused():
    (g, buffers), handle = with_workspace(), ours.create_handle()
    workspace = workspace_for(g)
    for wrong, message in ((workspace[:-16], "needs"), (workspace.cpu(), "host memory"), (0, "not an address")):
        with pytest.raises(ValueError, match=f"the workspace: .*{message}"):
            g.execute(buffers, wrong)
    ours.destroy_handle(handle)
    with pytest.raises(RuntimeError, match="is no handle"):
        g.execute(buffers, workspace, handle)


@pytest.mark.cudnn
def test_refusals_that_need_no_gpu():
    g = new_graph(ours)
    a, b = g.tensor([1, 16, 64], uid=1), g.tensor([1, 64, 32], uid=2)
    g.mul(g.matmul(a, b), g.tensor_like(np.ones((1, 1, 1), np.float32)).set_uid(3)).set_output(True).set_uid(4)
    g.build(modes(ours))
    right = {1: 4096, 2: 8192, 3: np.ones(1, np.float32), 4: 16384}
    for change, message in [
        ({1: 4098}, "not a multiple of 16"),
        ({1: 0}, "not an address"),
        ({1: -16}, "not an address"),
        ({1: np.ones((1, 16, 64), np.float16)}, "host memory"),
        ({2: None}, "its uid, 2"),
        ({3: 4096}, "no address in host memory"),
        ({3: np.ones(1)}, "holds float64"),
        ({3: np.ones(2, np.uint8)}, "needs 4 bytes"),
    ]:
        with pytest.raises(ValueError, match=message):
            g.execute(right | change, None)
    with pytest.raises(ValueError, match="4 buffers, but 3 tensor_uids"):
        g.execute([*right.values()], None, tensor_uids=[1, 2, 3])
    for buffers, options in (([4096], {}), (right, {"tensor_uids": UIDS}), ({1.5: 4096}, {})):
        with pytest.raises(TypeError):
            g.execute(buffers, None, **options)
    with pytest.raises(ours.cudnnGraphNotSupportedError, match="device profile"):
        g.execute(right, None)
