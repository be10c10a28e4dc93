"""Array kinds, constants, streams, workspaces and threads."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from graphs import CASES, every_path
from support.torch_arrays import assert_matches, keep_busy, random

import cudnn_fe as fe

pytestmark = pytest.mark.gpu


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


class OnlyInterface:
    def __init__(self, array, **changes):
        self.array, self.__cuda_array_interface__ = array, array.__cuda_array_interface__ | changes


class WithoutTable(torch.Tensor):
    """As a tensor of PyTorch before 2.10."""

    __dlpack_c_exchange_api__ = None


def as_cupy(array):
    import cupy

    return cupy.from_dlpack(array)


KINDS = {
    "cupy": as_cupy,
    "dlpack": OnlyDLPack,
    "interface": OnlyInterface,
    "address": torch.Tensor.data_ptr,
    "old torch": lambda array: array.as_subclass(WithoutTable),
    "parameter": torch.nn.Parameter,
}


@pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
def test_array_kinds(kind):
    case = CASES["gelu"]
    for run in (case.plan.execute, lambda *arrays: case.plan.bind(*arrays).launch()):
        arrays, expected = case.call()
        run(*map(kind, arrays))
        assert_matches(arrays[-1], expected)


@pytest.mark.parametrize("name", ["gelu", "conv", "fill"])
def test_calling_allocates_in_the_library_of_the_inputs(name):
    import cupy

    case = CASES[name]
    arrays, expected = case.call()
    from_torch, from_cupy = case.plan(*arrays[:-1]), case.plan(*map(as_cupy, arrays[:-1]))
    assert isinstance(from_cupy, cupy.ndarray) and from_torch.stride() == case.plan.outputs[0].stride
    assert_matches(from_torch, expected)
    assert_matches(torch.from_dlpack(from_cupy), expected)
    with pytest.raises(fe.BindingError, match="give your own to execute"):
        case.plan(*map(OnlyDLPack, arrays[:-1]))


@pytest.mark.parametrize("library", ["torch", "cupy"])
def test_calling_on_a_given_stream(library):
    case, stream = CASES["gelu"], torch.cuda.Stream()
    arrays, expected = case.call()
    inputs = [as_cupy(x) if library == "cupy" else x for x in arrays[:-1]]
    torch.cuda.synchronize()
    result = case.plan(*inputs, stream=stream)
    stream.synchronize()
    assert_matches(torch.from_dlpack(result), expected)


@pytest.mark.parametrize("place", [lambda w: w, as_cupy, lambda w: w.cpu().numpy(), torch.Tensor.cpu])
def test_constants(place):
    x, w, b = random(1, 16, 64), random(1, 32, 64).mT, random(32)
    expected = torch.nn.functional.gelu(x.float() @ w.float() + b.float())
    g = fe.Graph(io_data_type=fe.DataType.HALF)
    source = g.tensor_like(x)
    y = g.gelu(g.add(g.matmul(source, g.constant(place(w))), g.constant(place(b))))
    plan = g.compile(inputs=[source], outputs=[y])
    del g, w, b, y, source
    gc.collect()
    _litter = [torch.zeros(size, device="cuda", dtype=torch.float16) for size in (32, 2048)]
    assert_matches(plan(x), expected)


def test_autograd_notices_that_a_saved_tensor_was_overwritten():
    case = CASES["add"]
    (x, y, out), _ = case.call()
    loss = (torch.ones_like(out, requires_grad=True) * out).sum()
    case.plan.execute(x, y, out)
    assert x._version == y._version == 0
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    with torch.inference_mode():  # its tensors have no counter
        arrays, expected = case.call()
        case.plan.execute(*arrays)
        assert_matches(arrays[-1], expected)


@pytest.mark.quick(3)
@pytest.mark.parametrize("as_second", [lambda x: x, lambda x: x.as_subclass(WithoutTable), torch.Tensor.data_ptr])
def test_each_output_that_is_a_tensor_gets_a_new_version(as_second):
    x, first, second, third = (torch.randn(33, device="cuda") for _ in range(4))
    g = fe.Graph(io_data_type="float32")
    source = g.tensor_like(x)
    plan, given = g.compile([source], [source + 1, source * 2, source - 3]), as_second(second)
    for _ in range(2):
        plan.execute(x, first, given, third)
    assert [y._version for y in (x, first, second, third)] == [0, 2, 0 if isinstance(given, int) else 2, 2]
    torch.testing.assert_close((first, second, third), (x + 1, x * 2, x - 3))


def test_a_bound_call_keeps_its_arrays_and_plan():
    case = CASES["gelu"]
    arrays, expected = case.call()
    call, output, first = case.compile().bind(*arrays), arrays[-1], weakref.ref(arrays[0])
    del arrays
    gc.collect()
    call.launch()
    assert_matches(output, expected)
    assert first() is not None
    del call
    assert first() is None


@every_path
@pytest.mark.parametrize("how", ["torch", "cupy", "object", "handle", "bound", "interface"])
def test_work_is_ordered_on_the_right_stream(how, path):
    import cupy

    case = CASES["gelu"]
    plan, (arrays, expected), stream = case.compile(path), case.call(), cupy.cuda.Stream(non_blocking=True)
    views, late, ours = list(map(as_cupy, arrays)), arrays[0].clone(), torch.cuda.ExternalStream(stream.ptr)
    plan.execute(*case.call()[0])
    arrays[0].zero_()
    torch.cuda.synchronize()
    with torch.cuda.stream(ours):
        call = plan.bind(*arrays)
        keep_busy(100)
        arrays[0].copy_(late)
        if how == "torch":
            plan.execute(*arrays)
    if how == "cupy":
        with stream:
            plan.execute(*views)
    elif how in ("object", "handle"):
        plan.execute(*arrays, stream=stream if how == "object" else stream.ptr)
    elif how == "bound":
        call.launch()
    elif how == "interface":
        plan.execute(OnlyInterface(arrays[0], stream=stream.ptr), *arrays[1:])
    torch.cuda.synchronize()
    assert_matches(arrays[-1], expected)


def test_the_callers_workspace_is_used_and_checked():
    case = CASES["workspace"]
    (arrays, expected), size = case.call(), case.plan.workspace_size
    workspace = torch.full((size + 256,), 0xFF, dtype=torch.uint8, device="cuda")
    for bad, message in [
        (workspace[: size - 1], f"needs {size} dense bytes, but the array has {size - 1}"),
        (workspace[1:], "not a multiple"),
        (workspace.cpu(), "host memory"),
    ]:
        with pytest.raises(fe.BindingError, match=message):
            case.plan.execute(*arrays, workspace=bad)
    assert arrays[-1].isnan().all()
    case.plan.execute(*arrays, workspace=workspace[:size])
    assert_matches(arrays[-1], expected)
    assert (workspace[:size] != 0xFF).any() and (workspace[size:] == 0xFF).all()


def test_plans_share_a_streams_workspace_which_may_grow():
    import cupy

    case, stream = CASES["workspace"], cupy.cuda.Stream()
    (arrays, expected), first, second = case.call(), case.compile(), case.compile()
    x, w = random(64, 64, 28, 28), arrays[1]
    g = fe.Graph(io_data_type=fe.DataType.HALF)
    larger = g.compile(outputs=[case.define(g, g.tensor_like(x), g.tensor_like(w))])
    assert larger.workspace_size > first.workspace_size

    call = first.bind(*arrays, stream=stream)
    before = fe._backend.device.bytes_allocated()
    second.execute(*arrays, stream=stream)
    assert fe._backend.device.bytes_allocated() == before
    assert_matches(larger(x, w, stream=stream), case.expect(x.float(), w.float()))
    arrays[-1].fill_(float("nan"))
    call.launch()
    assert_matches(arrays[-1], expected)


@every_path
@pytest.mark.parametrize("own_streams", [False, True])
def test_threads_need_no_setup(path, own_streams):
    case = CASES["workspace"]
    plan, calls = case.compile(path), [[case.call() for _ in range(5)] for _ in range(4)]
    streams = [torch.cuda.Stream().cuda_stream if own_streams else 0 for _ in calls]
    addresses = [[[x.data_ptr() for x in arrays] for arrays, _ in share] for share in calls]
    torch.cuda.synchronize()

    def work(share, stream):  # touches no CUDA but through the plan, so the thread has no context
        for _ in range(20):
            for call in share:
                plan.execute(*call, stream=stream)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, addresses, streams))
    torch.cuda.synchronize()
    for arrays, expected in (call for share in calls for call in share):
        assert_matches(arrays[-1], expected)


def test_threads_may_build():
    graphs = [CASES[name].graph() for name in ("gelu", "conv", "add")]
    with ThreadPoolExecutor(3) as pool:
        plans = list(pool.map(fe.Graph.compile, graphs))
    for name, plan in zip(("gelu", "conv", "add"), plans, strict=True):
        arrays, expected = CASES[name].call()
        assert_matches(plan(*arrays[:-1]), expected)


def test_the_staged_execute_takes_tensors_and_uids():
    x, w, _ = CASES["gelu"].inputs()
    g = fe.Graph(io_data_type=fe.DataType.HALF)
    a, b = g.tensor_like(x), g.tensor_like(w, uid=7)
    c = g.matmul(a, b).set_output(True)
    g.build()
    y = torch.full((1, 16, 128), float("nan"), dtype=torch.float16, device="cuda")
    g.execute({a: x, 7: w, c: y}, torch.empty(g.get_workspace_size(), dtype=torch.uint8, device="cuda"))
    assert_matches(y, x.float() @ w.float())


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda x: x.cpu(), "host memory"),
        (lambda x: x.bfloat16(), "holds bfloat16, but the tensor is HALF"),
        (lambda x: as_cupy(x.float()), "holds float32"),
        (lambda x: x[:, :8], "size 8 on axis 1, but the tensor has 16"),
        (lambda x: as_cupy(x.mT.contiguous().mT), "stride 1 on axis 1, but the tensor has 256"),
        (lambda x: x.new_empty(x.numel() + 1)[1:].view(x.shape), "not a multiple of the tensor's alignment, 16"),
        (lambda x: x.to("meta"), "input 0"),
        (lambda x: x.to_sparse(), "input 0"),
        (lambda x: OnlyInterface(x, data=(np.zeros(4096).ctypes.data, False)), "CUDA does not know its address"),
    ],
)
def test_real_arrays_are_checked_before_any_launch(spoil, message):
    case = CASES["gelu"]
    arrays, _ = case.call()
    with pytest.raises(fe.BindingError, match=message):
        case.plan.execute(spoil(arrays[0]), *arrays[1:])
    assert arrays[-1].isnan().all()


def test_this_gpus_profile_and_a_missing_gpu():
    profile = fe.DeviceProfile.from_device(0)
    assert profile.name == torch.cuda.get_device_name(0)
    assert divmod(profile.sm, 10) == torch.cuda.get_device_capability(0)
    g = fe.Graph(io_data_type=fe.DataType.HALF, device=torch.cuda.device_count())
    with pytest.raises(fe.BackendError, match=f"there is no GPU {torch.cuda.device_count()}"):
        g.compile(outputs=[g.relu(g.tensor([4, 8]))])
