"""Every build passes `_compile/gate.py`, whichever API asks for it."""

import re

import numpy as np
import pytest
from support import FLOAT, HALF, ROOT, nhwc, profile
from support.small import convolution

import cudnn_fe as fe
from cudnn_fe import compat
from cudnn_fe._cudnn.fusion import LoweredFusion


def two_convolutions():
    g = convolution()
    g.conv_fprop(g.tensors[-1], g.tensors[0]).set_output(True)
    return g


def staged(modes=(fe.HeurMode.A,)):
    g = convolution()
    g.build_operation_graph()
    g.create_execution_plans(modes)
    return g


def other_shapes():
    g = fe.Graph(io_data_type=HALF, device=profile(), dynamic_shapes=True)
    g.matmul(x := g.tensor([1, 16, 64]), g.tensor([1, 64, 32])).set_output(True)
    plan = g.compile()
    return lambda: plan.with_shapes({x: ((1, 4096, 64), (4096 * 64, 1, 4096))})


def rebuilt():
    data = convolution().compile().to_bytes()
    return lambda: fe.Plan.from_bytes(data, device=profile(80), rebuild=True)


def own_engine():
    plan, g = convolution().compile(), convolution()
    return lambda: g.compile(engine=plan.engine, knobs=plan.knobs)


def own_kernel():
    g = fe.Graph(io_data_type=HALF, device=profile())
    g.relu(g.tensor([3, 5])).set_output(True)
    return g.compile


def jitted(**options):
    function = fe.jit(lambda g, x, w: g.matmul(x, w), device=profile(), **options)
    return lambda: function.plan(np.empty((1, 20, 64), np.float16), np.empty((1, 64, 32), np.float16))


def in_compat():
    g = compat.pygraph(device_property=compat.create_device_properties(profile().to_json()))
    g.deserialize(convolution().to_json())
    g.create_execution_plans([compat.heur_mode.A])
    return g.build_plans


def with_argument(method, argument):
    return lambda: method(argument)


# Each does all that comes before a build, and returns the call that builds.
WAYS = {
    "compile": lambda: convolution().compile,
    "in parts": lambda: two_convolutions().compile,
    "single fusion": lambda: lambda: convolution().compile(single_fusion=True),
    "own engine": own_engine,
    "compile_async": lambda: lambda: convolution().compile_async().result(),
    "compile_all": lambda: lambda: fe.compile_all([convolution()])[0].result(),
    "autotune": pytest.param(lambda: lambda: convolution(0).compile(autotune=True), marks=pytest.mark.gpu),
    "build_plans": lambda: staged().build_plans,
    "every plan": lambda: with_argument(staged([fe.HeurMode.FALLBACK]).build_plans, fe.BuildPlanPolicy.ALL),
    "build_plan_at_index": lambda: with_argument(staged().build_plan_at_index, 0),
    "with_shapes": other_shapes,
    "rebuild": rebuilt,
    "jit": jitted,
    "jit with a varying axis": lambda: jitted(varying={"x": 1}),
    "compat": in_compat,
}


def files_with(pattern):
    package = ROOT / "cudnn_fe"
    sources = [path for path in package.rglob("*") if path.suffix in (".py", ".pyx")]
    return {str(path.relative_to(package)) for path in sources if re.search(pattern, path.read_text())}


def test_only_the_gate_leads_to_the_compiler():
    assert files_with(r"create\(c\.BACKEND_EXECUTION_PLAN_DESCRIPTOR") == {"_cudnn/engines.pyx"}
    assert files_with(r"(config|configure\(.*\))\.build\b") == {"_cudnn/fusion.py"}
    assert files_with(r"\.compile_step\b") == {"_compile/gate.py"}
    assert files_with(r"import compile_cubin") == {"_compile/kernels.py"}


@pytest.mark.cudnn
@pytest.mark.parametrize("prepare", WAYS.values(), ids=WAYS)
def test_a_fault_stops_every_build(prepare, monkeypatch):
    build = prepare()
    fe.cache.clear()
    monkeypatch.setattr(LoweredFusion, "objection", lambda fusion, config: "it would be wrong")
    with pytest.raises(fe.NotSupportedError, match="it would be wrong"):
        build()


@pytest.mark.cudnn
@pytest.mark.parametrize("prepare", [*WAYS.values(), own_kernel], ids=[*WAYS, "a kernel of ours"])
def test_every_build_can_be_forbidden_and_is_counted(prepare):
    build = prepare()
    fe.cache.clear()
    fe.cache.configure(never_build=True)
    with pytest.raises(fe.CacheMissError):
        build()
    fe.cache.configure(never_build=False)
    before = fe.cache.stats().builds
    build()
    assert fe.cache.stats().builds > before


@pytest.mark.parametrize("mode", ["ADD", "MAX"])
def test_a_long_reduction_repeats_exactly_or_has_a_note(device, mode):
    g = fe.Graph(io_data_type=FLOAT, device=device)
    x = nhwc(g, [16, 64, 32, 32])
    g.reduction(x, mode=fe.ReductionMode[mode]).set_dim([1, 1, 1, 1]).set_output(True)
    ours, cudnns = g.compile(), g.compile(single_fusion=True)
    assert fe.NumericalNote.NONDETERMINISTIC not in ours.notes
    assert (fe.NumericalNote.NONDETERMINISTIC in cudnns.notes) == (mode == "ADD")
    if ours.path is not None:
        import torch

        values = torch.randn(x.dim, device="cuda").contiguous(memory_format=torch.channels_last)
        assert len({ours(values).item() for _ in range(20)}) == 1
