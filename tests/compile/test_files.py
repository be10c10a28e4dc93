"""Plan files, pickles and the command line."""

import copy
import importlib
import pickle
import random
import tracemalloc

import numpy as np
import pytest
from support import HALF, SAMPLES, assert_close, nhwc, profile, python, random_inputs, run
from support.small import convolution, fusion

import cudnn_fe as fe
from cudnn_fe._compile import container

pytestmark = pytest.mark.cudnn
WEIGHT = np.random.default_rng(0).standard_normal((16, 3, 3, 16)).astype(np.float16).transpose(0, 3, 1, 2)


def assert_computes(plan, original):
    """The plan's own graph, and on a GPU the plan, give what the original graph does."""
    values = random_inputs(original.inputs)
    (expected,) = (fe.reference.evaluate(original.graph, values)[tensor] for tensor in original.outputs)
    values = dict(zip(plan.inputs, values.values(), strict=True))
    np.testing.assert_array_equal(fe.reference.evaluate(plan.graph, values)[plan.outputs[0]], expected)
    if plan.path is not None:
        assert_close(run(plan, values)[plan.outputs[0]], expected, HALF)


def round_trip(plan, how, device, path):
    if how == "bytes":
        return fe.Plan.from_bytes(plan.to_bytes(), device=device)
    if how == "pickle":
        return pickle.loads(pickle.dumps(plan))
    if how == "path":
        plan.save(path)
        return fe.Plan.load(path, device=device)
    with path.open("w+b") as file:
        plan.save(file)
        file.seek(0)
        return fe.Plan.load(file, device=device)


@pytest.mark.parametrize("how", ["bytes", "pickle", "path", "file"])
@pytest.mark.parametrize("kind", ["fusion", "constant"])
def test_a_plan_loads_whole_without_a_build(device, since, tmp_path, kind, how):
    g = fusion(device) if kind == "fusion" else convolution(device, weight=WEIGHT)
    plan = g.compile(inputs=g.tensors[1::-1] if kind == "fusion" else None)
    loaded = round_trip(plan, how, device, tmp_path / "a.plan")
    assert since() == (0, 0, 1) and repr(loaded) == repr(plan) and loaded.notes == plan.notes
    assert loaded.graph.strictly_equals(g) and loaded.to_bytes() == plan.to_bytes()
    assert_computes(loaded, plan)


@pytest.mark.gpu
def test_constants_on_the_gpu_are_saved_too():
    import cupy

    plan = convolution(0, weight=cupy.asarray(WEIGHT.transpose(0, 2, 3, 1)).transpose(0, 3, 1, 2)).compile()
    assert_computes(fe.Plan.from_bytes(plan.to_bytes()), plan)


def with_peak_memory(function):
    """Its result, and the most bytes that it had allocated at once. NumPy reports its arrays to tracemalloc."""
    tracemalloc.start()
    try:
        return function(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("layers", [1, 4])
@pytest.mark.parametrize("where", ["host", pytest.param("GPU", marks=pytest.mark.gpu)])
def test_saving_and_loading_take_little_more_memory_than_the_constants(device, tmp_path, where, layers):
    arrays, g = importlib.import_module("cupy") if where == "GPU" else np, fe.Graph(io_data_type=HALF, device=device)
    weights = [arrays.full((1024, 3, 3, 1024), layer, np.float16).transpose(0, 3, 1, 2) for layer in range(layers)]
    x, size = nhwc(g, (1, 1024, 4, 4)), sum(weight.nbytes for weight in weights)
    for index, weight in enumerate(weights):
        x = g.conv_fprop(x, g.constant(weight, f"w{index}"), padding=[1, 1]).set_data_type(HALF)
    plan, path = g.compile(outputs=[x]), tmp_path / "large.plan"
    _, saving = with_peak_memory(lambda: plan.save(path))
    loaded, loading = with_peak_memory(lambda: fe.Plan.load(path, device=device))
    assert path.stat().st_size > size and loaded.to_bytes() == path.read_bytes()
    assert saving <= 1.2 * size / layers and loading <= 1.2 * size


def test_a_host_constant_keeps_the_values_that_were_compiled():
    weight = WEIGHT.copy("K")
    plan = convolution(weight=weight).compile()
    weight[...] = 7
    assert_computes(fe.Plan.from_bytes(plan.to_bytes(), device=profile()), convolution(weight=WEIGHT).compile())


def test_a_graph_is_pickled_with_its_constants_and_device():
    g = convolution(weight=WEIGHT)
    for twin in (pickle.loads(pickle.dumps(g)), copy.deepcopy(g)):
        assert twin.strictly_equals(g)
        assert_computes(twin.compile(), convolution(weight=WEIGHT).compile())


def test_any_damage_is_caught_before_cudnn_sees_it():
    data, rng = fusion().compile().to_bytes(), random.Random(0)
    positions = [*range(40), *rng.sample(range(len(data)), 100), len(data) - 1]
    for at in positions:
        for damaged in (data[:at], data[:at] + bytes([data[at] ^ 1 << rng.randrange(8)]) + data[at + 1 :]):
            with pytest.raises(fe.FileFormatError, match="damaged|not a plan file|format version"):
                fe.Plan.from_bytes(damaged, device=profile())
    with pytest.raises(fe.FileFormatError, match="damaged"):
        fe.Plan.from_bytes(data + b"\n", device=profile())
    with pytest.raises(TypeError, match="from bytes, not str"):
        fe.Plan.from_bytes("model.plan")


def altered(plan, **changes):
    header, blobs = container.unpack("plan", plan.to_bytes())
    return container.pack("plan", header | changes, blobs)


def test_another_gpu_or_cudnn_is_named_and_can_be_rebuilt():
    plan = convolution(weight=WEIGHT).compile()
    for data, device, message in [
        (plan.to_bytes(), profile(80), r"built for NVIDIA H100 80GB HBM3 \(sm90, 132 SMs\), but this is .*sm80"),
        (altered(plan, cudnn=90801), profile(), "built with cuDNN 9.8.1, but this is 9"),
    ]:
        with pytest.raises(fe.FileFormatError, match=message):
            fe.Plan.from_bytes(data, device=device)
        assert_computes(fe.Plan.from_bytes(data, device=device, rebuild=True), plan)


@pytest.mark.parametrize("field", ["inputs", "steps", "constants", "graph", "workspace_size"])
@pytest.mark.parametrize("value", [None, [99], "x", [[0, 1]]], ids=repr)
def test_a_sound_envelope_around_nonsense(field, value):
    with pytest.raises(fe.FileFormatError):
        fe.Plan.from_bytes(altered(convolution(weight=WEIGHT).compile(), **{field: value}), device=profile())


def sample(device):
    g = fe.Graph("sample", HALF, device=device)
    weight = np.arange(2048, dtype=np.float16).reshape(1, 64, 32) / 2048
    g.relu(g.mul(g.matmul(g.tensor([1, 16, 64], name="x"), g.constant(weight, "w")), 0.5)).set_output(True)
    return g


def test_a_plan_file_of_version_1_still_opens(device, since):
    """It was compiled without a GPU, by cuDNN 9.19.0 for an H100. Anywhere else it must be rebuilt."""
    where = device if isinstance(device, fe.DeviceProfile) else fe.DeviceProfile.from_device(device)
    is_native = where.name == profile().name and fe._backend.library.cudnn_version() == 91900
    plan = fe.Plan.from_bytes((SAMPLES / "version1.plan").read_bytes(), device=device, rebuild=not is_native)
    assert since()[2] == (not is_native) and plan.inputs[0].name == "x"
    assert_computes(plan, sample(profile()).compile())


def folding_sample(device):
    g = fe.Graph("sample", HALF, device=device)
    weight = g.exp(g.constant(np.arange(2048, dtype=np.float16).reshape(64, 32) / -512, "w"))
    g.softmax(g.matmul(g.tensor([16, 64], name="x"), weight)).set_output(True)
    return g


def test_a_plan_file_of_version_2_still_opens(device, since):
    """It was compiled as that of version 1 was, for CUDA 12. It has kernels of ours, and folds a constant."""
    where = device if isinstance(device, fe.DeviceProfile) else fe.DeviceProfile.from_device(device)
    library = fe._backend.library
    is_native = (where.name, library.cudnn_version(), library.cudnn_cuda_major()) == (profile().name, 91900, 12)
    plan = fe.Plan.load(SAMPLES / "version2.plan", device=device, rebuild=not is_native)
    assert (since()[2] == 0) == is_native and plan.name.endswith("+kernel") and "once, to fold" in plan.explain()
    assert_computes(plan, folding_sample(profile()).compile())


def command(tmp_path, *arguments):
    return python(tmp_path, "-m", "cudnn_fe", *arguments)


def test_what_is_compiled_without_a_gpu_serves_with_no_builds(device, folder, tmp_path, monkeypatch, since):
    where = device if isinstance(device, fe.DeviceProfile) else fe.DeviceProfile.from_device(device)
    (tmp_path / "gpu.json").write_text(where.to_json())
    for name, g in {"a": fusion(), "b": convolution()}.items():
        (tmp_path / f"{name}.json").write_text(g.to_json())
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    result = command(tmp_path, "compile", "a.json", "b.json", "--gpu", "gpu.json")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    assert result.returncode == 0 and "#] 2/2" in result.stderr, result.stderr

    fe.cache.configure(never_build=True)
    for plan in (fusion(device).compile(), convolution(device, weight=WEIGHT).compile()):
        assert_computes(plan, plan)
    assert since() == (0, 2, 0)
    assert "matmul pointwise" in (listing := command(tmp_path, "cache").stdout) and "2 entries" in listing
    assert "removed 2 files" in command(tmp_path, "cache", "clear").stdout and list(folder.iterdir()) == []


def test_compiling_to_plan_files_and_inspecting(tmp_path):
    (tmp_path / "good.json").write_text(convolution().to_json())
    (tmp_path / "bad.json").write_text("{")
    result = command(tmp_path, "compile", "bad.json", "gone.json", "good.json", "--gpu", "h100", "-o", "plans")
    assert (
        result.returncode == 1 and "bad.json: the graph is not valid JSON" in result.stderr and "gone" in result.stderr
    )
    plan = fe.Plan.from_bytes((tmp_path / "plans/good.plan").read_bytes(), device=profile())
    described = command(tmp_path, "inspect", "plans/good.plan").stdout
    assert plan.name in described and "H100" in described and "conv_fprop" in described
    assert "[1, 16, 6, 6]" in command(tmp_path, "inspect", "good.json").stdout
    result = command(tmp_path, "compile", "good.json", "--gpu", "h100", "--cache", "good.json/below a file")
    assert result.returncode == 1 and "could not be stored" in result.stderr


def test_inspecting_a_plan_with_kernels_of_ours(tmp_path):
    result = command(tmp_path, "inspect", str(SAMPLES / "version2.plan"))
    assert result.returncode == 0 and ", kernel\n" in result.stdout
