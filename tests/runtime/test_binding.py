"""The checks of a call's arguments. They come before any launch, so a plan for a profile makes them too."""

import ctypes
import inspect
import weakref
from types import SimpleNamespace

import numpy as np
import pytest
from support import FLOAT, HALF, profile

import cudnn_fe as fe
from cudnn_fe._runtime.cupy_fields import has_known_fields

pytestmark = pytest.mark.cudnn
PASSED = pytest.raises(fe.NotSupportedError, match="built for a device profile")


class Claimed:
    """A host array whose DLPack description says that it is on a GPU."""

    def __init__(self, array, gpu=0):
        self.array, self.gpu = array, gpu

    def __dlpack_device__(self):
        return 2, self.gpu

    def __dlpack__(self, stream):
        capsule, pointer_of = self.array.__dlpack__(), ctypes.pythonapi.PyCapsule_GetPointer
        pointer_of.restype, pointer_of.argtypes = ctypes.c_void_p, [ctypes.py_object, ctypes.c_char_p]
        (ctypes.c_int * 2).from_address(pointer_of(capsule, b"dltensor") + 8)[:] = 2, self.gpu
        return capsule


def array(*shape, dtype=np.float16):
    return np.zeros(shape, dtype)


@pytest.fixture(scope="module")
def built():
    g = fe.Graph(io_data_type=HALF, device=profile())
    x, gain = g.tensor([1, 4, 8], name="x"), g.tensor([1], data_type=FLOAT, is_pass_by_value=True, name="gain")
    y = g.mul(x, gain).set_name("y")
    return g, g.compile(outputs=[y])


@pytest.fixture(params=["execute", "bind"])
def call(request, built):
    return getattr(built[1], request.param)


GOOD = Claimed(array(1, 4, 8))


@pytest.mark.parametrize("x", [GOOD, Claimed(array(3, 4, 8)[::3]), 0x7000_0000])
@pytest.mark.parametrize(
    "gain", [2.0, 2, np.float64(2), np.float16(2), array(dtype=np.float32), array(1, 1, dtype="f")]
)
def test_right_arguments_pass(call, x, gain):
    with PASSED:
        call(x, gain, GOOD)


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (array(1, 4, 8), "in host memory, but the plan needs it on GPU 0"),
        (Claimed(array(1, 4, 8), gpu=1), "on GPU 1, but the plan is for GPU 0"),
        (Claimed(array(1, 4, 8, dtype=np.float32)), "holds float32, but the tensor is HALF"),
        (Claimed(array(1, 4, 8, dtype=bool)), "holds bool"),
        (Claimed(array(4, 8)), r"shape \(4, 8\), but the tensor has dims \(1, 4, 8\)"),
        (Claimed(array(1, 4, 9)), "size 9 on axis 2, but the tensor has 8"),
        (Claimed(array(1, 4, 16)[..., :8]), "stride 16 on axis 1, but the tensor has 8"),
        (Claimed(array(33)[1:].reshape(1, 4, 8)), "not a multiple of the tensor's alignment, 16"),
        (Claimed(array(*[1] * 9)), "rank 9"),
        (None, "NoneType offers neither DLPack nor"),
        (1.5, "float offers neither"),
        (2, "2 is not an address"),
        (2**64, "is not an address"),
    ],
)
def test_a_wrong_array_is_named(call, x, message):
    with pytest.raises(fe.BindingError, match=f"input 0 'x': .*{message}"):
        call(x, 2.0, GOOD)
    with pytest.raises(fe.BindingError, match=f"output 0 'y': .*{message}"):
        call(GOOD, 2.0, x)


@pytest.mark.parametrize(
    ("gain", "message"),
    [
        ("2", "FLOAT cannot hold '2'"),
        (None, "cannot hold None"),
        (1e300, "cannot hold"),
        (array(1), "holds float16, but the tensor is FLOAT"),
        (array(2, dtype=np.float32), "one value"),
        (Claimed(array(1, dtype=np.float32)), "not on a GPU"),
    ],
)
def test_a_wrong_scalar_is_named(call, gain, message):
    with pytest.raises(fe.BindingError, match=f"input 1 'gain': .*{message}"):
        call(GOOD, gain, GOOD)


@pytest.mark.parametrize("stream", ["default", -1, 7, 1.0, GOOD])
def test_a_wrong_stream(call, stream):
    with pytest.raises(fe.BindingError, match="stream must be"):
        call(GOOD, 2.0, GOOD, stream=stream)


def test_pytorch_tensors_get_the_same_checks(call, built):
    import torch

    host, gain = torch.zeros(1, 4, 8, dtype=torch.float16), torch.ones(1)
    with pytest.raises(fe.BindingError, match="input 0 'x': the array is in host memory"):
        call(host, gain, GOOD)
    with PASSED:
        call(GOOD, gain, GOOD)
    for wrong, message in [(gain.double(), "holds float64"), (gain.repeat(2), "one value"), (gain.to("meta"), "")]:
        with pytest.raises(fe.BindingError, match=f"input 1 'gain': .*{message}"):
            call(GOOD, wrong, GOOD)
    assert str(inspect.signature(built[1].execute)) == "(*arrays, stream=None, workspace=None)"


def claimed_by_cupy(shape, strides=None, dtype="f2", address=1 << 40, gpu=0):
    """CuPy asks the GPU nothing about memory that it does not own."""
    cupy = pytest.importorskip("cupy")
    memory = cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(address, 1 << 20, None, gpu), 0)
    return cupy.ndarray(shape, dtype, memory, strides)


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"gpu": 1}, "on GPU 1"),
        ({"dtype": "i2"}, "holds int16"),
        ({"shape": (4, 8)}, r"shape \(4, 8\)"),
        ({"shape": (1, 8, 4)}, "size 8 on axis 1"),
        ({"shape": (1,) * 9}, "rank 9"),
        ({"strides": (64, 2, 8)}, "stride 1 on axis 1"),
        ({"strides": (64, 17, 2)}, "no whole number"),
        ({"address": (1 << 40) + 4}, "not a multiple"),
    ],
)
def test_cupy_arrays_get_the_same_checks_once_their_type_is_known(call, wrong, message):
    x, y = claimed_by_cupy((1, 4, 8), (6, 16, 2)), claimed_by_cupy((1, 4, 8), address=1 << 41)
    for _ in range(2):
        with PASSED:
            call(x, 2.0, y)
        with pytest.raises(fe.BindingError, match=f"input 0 'x': .*{message}"):
            call(claimed_by_cupy(**{"shape": (1, 4, 8)} | wrong), 2.0, y)
        with pytest.raises(fe.BindingError, match=f"output 0 'y': .*{message}"):
            call(GOOD, 2.0, claimed_by_cupy(**{"shape": (1, 4, 8)} | wrong))
    y.shape = (1, 8, 4)
    with pytest.raises(fe.BindingError, match="size 8 on axis 1"):
        call(x, 2.0, y)


def test_cupys_fields_are_found_only_where_they_are_as_expected():
    cupy = pytest.importorskip("cupy")
    assert has_known_fields(cupy)

    def imitation(make):
        return SimpleNamespace(cuda=cupy.cuda, ndarray=make, __version__="99")

    assert not has_known_fields(imitation(lambda shape, dtype, *_: np.empty(shape, dtype)))
    assert not has_known_fields(imitation(lambda shape, dtype, memory, _: cupy.ndarray(shape, dtype, memory)))


def test_a_cupy_array_that_was_never_initialised_is_refused(call):
    x, y = claimed_by_cupy((1, 4, 8)), claimed_by_cupy((1, 4, 8), address=1 << 41)
    blank = type(x).__base__.__new__(type(x))
    for _ in range(2):
        with PASSED:
            call(x, 2.0, y)
        with pytest.raises(fe.BindingError, match="input 0 'x'"):
            call(blank, 2.0, y)


def test_a_proxy_of_a_cupy_array_is_read_through_its_attributes(call):
    x, y = claimed_by_cupy((1, 4, 8)), claimed_by_cupy((1, 4, 8), address=1 << 41)
    for _ in range(3):
        with PASSED:
            call(weakref.proxy(x), 2.0, y)


def test_a_row_major_cupy_array_does_not_pass_for_another_layout():
    g = fe.Graph(io_data_type=HALF, device=profile())
    plan = g.compile(outputs=[g.relu(g.tensor([4, 8], [1, 4])).set_stride([8, 1])])
    y = claimed_by_cupy((4, 8), address=1 << 41)
    for _ in range(2):
        with PASSED:
            plan.execute(claimed_by_cupy((4, 8), (2, 8)), y)
        with pytest.raises(fe.BindingError, match="stride 8 on axis 0"):
            plan.execute(claimed_by_cupy((4, 8)), y)


def test_a_negated_or_conjugate_view_is_refused(call):
    import torch

    number = torch.tensor([1 + 2j])
    with PASSED:
        call(GOOD, number.imag, GOOD)
    for view, message in [(number.conj().imag, "negated view"), (number.conj(), "holds complex64|conjugate")]:
        with pytest.raises(fe.BindingError, match=f"input 1 'gain': .*({message})"):
            call(GOOD, view, GOOD)


@pytest.mark.parametrize("offset", [0, 16, 1 << 20])
def test_a_view_of_freed_storage_is_refused(call, offset):
    import torch

    whole = torch.zeros(offset + 32, dtype=torch.half)
    view = whole[offset:].view(1, 4, 8)
    whole.untyped_storage().resize_(0)
    with pytest.raises(fe.BindingError, match=r"input 0 'x': .*(storage|not allocated|no memory)"):
        call(view, 2.0, GOOD)


def test_the_count(built, call):
    with pytest.raises(
        fe.BindingError, match=r"takes 3 arguments \(input 0 'x'; input 1 'gain'; output 0 'y'\), not 2"
    ):
        call(GOOD, 2.0)
    with pytest.raises(fe.BindingError, match="takes 2 arguments"):
        built[1](GOOD, 2.0, GOOD)


@pytest.mark.parametrize("is_recording", [False, True])
def test_a_gradient_that_would_be_lost_is_mentioned_once(built, caplog, is_recording):
    import torch

    plan = built[0].compile()
    for _ in range(2):
        with PASSED, torch.set_grad_enabled(is_recording):
            plan.execute(GOOD, torch.ones(1, requires_grad=True), GOOD)
    assert caplog.text.count("input 1 'gain' requires a gradient") == is_recording


def test_the_mapping_of_the_staged_execute(built):
    g, plan = built
    g.build()
    (x, gain), (y,) = plan.inputs, plan.outputs
    with PASSED:
        g.execute({x: GOOD, gain.get_uid(): 2.0, y: GOOD})
    for arrays, message in [
        ({x: GOOD, y: GOOD}, "no array for Tensor\\('gain'"),
        ({"x": GOOD}, "tensors or uids"),
        ({fe.Graph().tensor([1], uid=1): GOOD}, "another graph"),
        ([GOOD], "takes a mapping"),
    ]:
        with pytest.raises(fe.BindingError, match=message):
            g.execute(arrays)


def test_objects_that_no_graph_made_refuse_to_run():
    for use in (fe.Plan, lambda: fe.Plan.__new__(fe.Plan), fe.BoundCall().launch):
        with pytest.raises(fe.InvalidGraphError, match="comes from"):
            use()
