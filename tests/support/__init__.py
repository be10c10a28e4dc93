"""Runs a graph on whatever this machine has, and holds it to the NumPy reference."""

import functools
import json
import os
import re
import resource
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import cudnn_fe as fe
from cudnn_fe._backend.device import device_count
from cudnn_fe._backend.library import cudnn_cuda_major, locate
from cudnn_fe._compile.fusions import is_refusal
from cudnn_fe._compile.options import DEFAULT_HEURISTICS
from cudnn_fe._cudnn.candidates import EngineCandidates
from cudnn_fe._graph.builder import definition_of
from cudnn_fe._graph.layout import channels_last, row_major, span
from cudnn_fe._survey.fusions import column_major
from cudnn_fe.reference._evaluate import shape_of
from cudnn_fe.reference._types import is_integer, numpy_type, round_to

__all__ = ["channels_last", "column_major", "row_major"]

ROOT = Path(__file__).resolve().parents[2]
TESTS = ROOT / "tests"
SAMPLES = TESTS / "samples"
FLOAT, HALF, BFLOAT16, INT32 = fe.DataType.FLOAT, fe.DataType.HALF, fe.DataType.BFLOAT16, fe.DataType.INT32
POISON = 0xFF  # a NaN in every floating type
# Relative to an output's largest value. FLOAT products may use TF32, which has HALF's precision.
TOLERANCES = {"DOUBLE": 1e-12, "FLOAT": 2e-3, "HALF": 3e-3, "BFLOAT16": 1.6e-2, "FP8_E4M3": 0.13, "FP8_E5M2": 0.26}


@functools.cache
def has_gpu():
    try:
        return device_count() > 0
    except fe.BackendError:
        return False


def unavailable(reason):
    """A user's run skips what their machine cannot do. CI has to do it all."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@functools.cache
def profile(sm=90):
    """The H100's profile, or it with the capability and shared memory of another generation."""
    properties = json.loads(fe.DeviceProfile.named("h100").to_json())
    changes = {
        80: {"multiProcessorCount": 108, "maxSharedMemoryPerBlockOptin": 166912},
        100: {"multiProcessorCount": 148},
    }
    return fe.DeviceProfile.from_json(json.dumps(properties | changes.get(sm, {}) | {"deviceVer": sm * 10}))


def fetched(variable, name=""):
    """A folder that `make test` fills."""
    folder = os.path.join(os.environ.get(variable) or "/nonexistent", name)
    if not os.path.isdir(folder):
        unavailable(f"{variable} has no {name or 'folder'}; see make test")
    return folder


def newest_cudnn():
    """The settings with which a child loads the newest wheel."""
    folder, major = fetched("CUDNN_FE_TEST_NEW_CUDNN", "nvidia/cudnn/lib"), cudnn_cuda_major()
    helpers = [os.path.dirname(locate(f"{name}.so.{major}")[0]) for name in ("libnvrtc", "libcublasLt")]
    search = os.pathsep.join([folder, *helpers, os.environ.get("LD_LIBRARY_PATH", "")])  # for the peer
    return {"CUDNN_FE_LIBRARY": f"{folder}/libcudnn.so.9", "LD_LIBRARY_PATH": search}


def environment_with(path=(), **settings):
    """Ours, with more folders to import from. A child that uses these helpers needs TESTS."""
    folders = filter(None, [*map(str, path), os.environ.get("PYTHONPATH")])
    return os.environ | {"PYTHONPATH": os.pathsep.join(folders)} | settings


def start_python(folder, *arguments, **settings):
    """From another folder, since the sources would shadow the installed package."""
    command, pipe = [sys.executable, *map(str, arguments)], subprocess.PIPE
    return subprocess.Popen(command, cwd=folder, env=environment_with(**settings), stdout=pipe, stderr=pipe, text=True)


def python(folder, *arguments, **settings):
    with start_python(folder, *arguments, **settings) as process:
        try:
            output, errors = process.communicate()
        finally:
            process.kill()
    return subprocess.CompletedProcess(process.args, process.returncode, output, errors)


def output_of(process):
    output, errors = process.communicate()
    assert process.returncode == 0, errors[-4000:]
    return output


def samples(page, language="python"):
    """The code in a page of the manual."""
    return re.findall(f"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def resident_bytes():
    with open("/proc/self/statm") as statm:
        return int(statm.read().split()[1]) * resource.getpagesize()


def nhwc(g, dim, data_type=None, **options):
    return g.tensor(dim, channels_last(tuple(dim)), data_type, **options)


def random_values(tensor, rng, low=None, high=None):
    """Values of the tensor's type: standard normal, or uniform in a range."""
    data_type, shape = tensor.get_data_type(), shape_of(tensor)
    if data_type is fe.DataType.BOOLEAN:
        return rng.random(shape) < 0.5
    if low is None and is_integer(data_type):
        low, high = -4, 4
    values = rng.standard_normal(shape) if low is None else rng.uniform(low, high, shape)
    repeated = tuple(slice(None) if step else slice(1) for step in tensor.stride)  # such elements share their memory
    return np.broadcast_to(round_to(values, data_type)[repeated], shape).copy()


def random_inputs(tensors, given=(), seed=0):
    """Values for each tensor. `given` has arrays, numbers or (low, high) ranges for some."""
    rng, given, values = np.random.default_rng(seed), dict(given), {}
    for tensor in tensors:
        wanted = given.get(tensor, (None, None))
        values[tensor] = random_values(tensor, rng, *wanted) if isinstance(wanted, tuple) else wanted
    return values


def _strided(memory, tensor):
    strides = [step * memory.itemsize for step in tensor.stride]
    return np.ndarray(tensor.dim, memory.dtype, memory.view(np.uint8), strides=strides)


def _bits(tensor):
    return {"BOOLEAN": 1, "INT4": 4, "FP4_E2M1": 4}.get(tensor.get_data_type().name)


def _is_fp8(tensor):
    """CuPy has no arrays of these types, so they are held as bytes and passed by address."""
    return tensor.get_data_type().name.startswith("FP8")


def _to_vectors(tensor, values):
    """The bytes of a row-major tensor of INT8 vectors on axis 1; of a filter, in the order that tensor cores read."""
    n, c, *rest = tensor.dim
    if tensor.get_reordering_type() is fe.TensorReordering.INT8x32:
        return values.reshape(n // 8, 4, 2, c, 8, 4, -1).transpose(3, 6, 0, 2, 4, 1, 5).ravel()
    return np.moveaxis(values.reshape(n, c, -1, *rest), 2, -1).ravel()


def to_gpu(tensor, values=None):
    """A CuPy array laid out as the tensor is. Whatever `values` does not cover is poisoned."""
    import cupy

    dtype = numpy_type(tensor.get_data_type())
    if tensor.get_vector_count() > 1:
        values = np.full(shape_of(tensor), POISON, np.uint8) if values is None else values
        return cupy.asarray(_to_vectors(tensor, values))
    memory = np.full(span(tensor.dim, tensor.stride) * dtype.itemsize, POISON, np.uint8).view(dtype)
    if values is not None:
        _strided(memory, tensor)[...] = values
    if bits := _bits(tensor):
        unpacked = np.unpackbits(memory.view(np.uint8)[:, None], axis=1, count=bits, bitorder="little")
        return cupy.asarray(np.packbits(unpacked.ravel(), bitorder="little"))
    data, dtype = cupy.asarray(memory.view(np.uint8)).data, np.dtype(np.uint8) if _is_fp8(tensor) else dtype
    return cupy.ndarray(tensor.dim, dtype, data, tuple(step * dtype.itemsize for step in tensor.stride))


def from_gpu(tensor, array):
    import cupy

    dtype, count = numpy_type(tensor.get_data_type()), span(tensor.dim, tensor.stride)
    if tensor.get_vector_count() > 1:
        return np.moveaxis(array.get().view(dtype).reshape(*tensor.dim, -1), -1, 2).reshape(shape_of(tensor))
    if bits := _bits(tensor):
        unpacked = np.unpackbits(array.get(), count=count * bits, bitorder="little").reshape(count, bits)
        memory = np.packbits(unpacked, axis=1, bitorder="little").ravel()
    else:
        memory = cupy.ndarray((count * dtype.itemsize,), np.uint8, array.data).get()
    return _strided(memory.view(dtype), tensor)


def assert_close(actual, expected, data_type, tolerance=None, what=""):
    actual, expected = np.asarray(actual).astype(np.float64), np.asarray(expected).astype(np.float64)
    tolerance = TOLERANCES.get(data_type.name, 0) if tolerance is None else tolerance
    finite = np.abs(expected[np.isfinite(expected)])
    assert finite.size, f"{what}: the expected values are all infinite or NaN"
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * finite.max(), err_msg=what)


def run(plan, values):
    """The plan's outputs on the host, computed into poisoned memory."""
    inputs = [values[tensor] if tensor.is_pass_by_value else to_gpu(tensor, values[tensor]) for tensor in plan.inputs]
    outputs = [to_gpu(tensor) for tensor in plan.outputs]
    pairs = zip(plan.inputs + plan.outputs, inputs + outputs, strict=True)
    plan.execute(*(array.data.ptr if _is_fp8(tensor) else array for tensor, array in pairs))
    return {tensor: from_gpu(tensor, array) for tensor, array in zip(plan.outputs, outputs, strict=True)}


def verify(g, outputs, given=(), tolerance=None, **options):
    """Compile the graph, which must be supported.

    For a profile, the plan must serialize and the reference must give finite values. On a GPU, two calls on
    different memory and values must match the reference: the first records, and the second patches.
    """
    plan = g.compile(outputs=outputs, **options)
    if plan.path is None:
        assert fe.Plan.from_bytes(plan.to_bytes(), device=plan._contents.placed.where).name == plan.name
        expected = fe.reference.evaluate(g, random_inputs(plan.inputs, given))
        assert all(np.isfinite(expected[tensor].astype(np.float64)).any() for tensor in outputs)
        return plan
    held = []
    for seed in (0, 1):
        values = random_inputs(plan.inputs, given, seed)
        expected = fe.reference.evaluate(g, values)
        for tensor, actual in run(plan, values).items():
            assert_close(actual, expected[tensor], tensor.get_data_type(), tolerance, f"{tensor!r} by {plan!r}")
        held += [to_gpu(x) for x in plan.inputs + plan.outputs if not x.is_pass_by_value]
    return plan


def verify_every_engine(g, outputs, given=(), tolerance=None):
    """`verify`, and on a GPU again with each engine that may run the graph as one fusion. Returns those that may."""
    verify(g, outputs, given, tolerance)
    try:
        first = verify(g, outputs, given, tolerance, single_fusion=True)
    except fe.Error as error:
        if not is_refusal(error):
            raise
        return set()
    planner = EngineCandidates(first._contents.placed)
    planner.add_heuristics(DEFAULT_HEURISTICS)
    knobs = {config.engine: config.knobs for config in reversed(list(planner.passing()))}
    for engine in knobs.keys() - {first.engine} if first.path else ():
        try:
            verify(g, outputs, given, tolerance, engine=engine, knobs=knobs[engine])
        except fe.NotSupportedError as error:  # heuristics offer some whose kernels do not compile
            assert "COMPILATION_FAILED" in str(error)
    return set(knobs)


def exact_graph():
    double = fe.DataType.DOUBLE
    return fe.Graph(io_data_type=double, intermediate_data_type=double, compute_data_type=double)


def assert_reference(g, inputs, expected, tolerance=1e-6):
    """Hold the reference to PyTorch's results, given an array for each declared tensor in turn."""
    results = fe.reference.evaluate(g, dict(zip(definition_of(g).declared, inputs, strict=True)))
    for tensor, value in expected.items():
        assert_close(results[tensor], value.detach().double().reshape(tensor.dim), FLOAT, tolerance, repr(tensor))


def assert_invalid(define, message):
    """`define` adds nodes to a HALF graph, which must be refused."""
    g = fe.Graph(io_data_type=HALF)
    with pytest.raises(fe.InvalidGraphError, match=message):
        define(g)
        g.validate()
