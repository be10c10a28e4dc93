"""The stages and `compile`, on real cuDNN."""

import pytest
from support import FLOAT, HALF, has_gpu, nhwc, profile

import cudnn_fe as fe
from cudnn_fe._cudnn.lowering import Lowering
from cudnn_fe._graph.expansion import Target, primitives

pytestmark = pytest.mark.cudnn
A, FALLBACK, TENSOR_CORE = fe.HeurMode.A, fe.HeurMode.FALLBACK, fe.NumericalNote.TENSOR_CORE


def convolution(device=None, **options):
    g = fe.Graph(io_data_type=HALF, device=profile() if device is None else device, **options)
    x, w = nhwc(g, (8, 64, 28, 28), name="x"), nhwc(g, (64, 64, 3, 3), name="w", uid=1)
    return g, x, w, g.conv_fprop(x, w, padding=[1, 1]).set_output(True)


def listed(device=None, modes=(A, FALLBACK)):
    g = convolution(device)[0]
    g.build_operation_graph()
    g.create_execution_plans(modes)
    return g


def test_the_stages(device):
    g, x, w, y = convolution(device)
    g.validate()
    assert not x.has_uid()
    g.build_operation_graph()
    assert (x.get_uid(), w.get_uid(), y.get_uid()) == (2, 1, 3)
    g.create_execution_plans([A, FALLBACK])
    g.check_support()
    g.build_plans()
    names = [g.get_plan_name_at_index(index) for index in range(g.get_execution_plan_count())]
    assert len(set(names)) == len(names) > 5 and g.get_plan_name() == names[0] == g.compile().name
    assert g.get_workspace_size() == g.compile().workspace_size


@pytest.mark.parametrize(
    ("done", "step", "needed"),
    [
        (0, lambda g: g.create_execution_plans(), "build_operation_graph"),
        (0, lambda g: g.get_engine_count(), "build_operation_graph"),
        (1, lambda g: g.check_support(), "create_execution_plans"),
        (1, lambda g: g.build_plans(), "create_execution_plans"),
        (2, lambda g: g.get_workspace_size(), "build_plans"),
        (2, lambda g: g.execute({}), "build_plans"),
    ],
)
def test_stages_out_of_order(done, step, needed):
    g = convolution()[0]
    for stage in (g.build_operation_graph, g.create_execution_plans)[:done]:
        stage()
    with pytest.raises(fe.InvalidGraphError, match=f"call {needed} first"):
        step(g)


def test_heuristics_are_asked_for_no_more_than_is_needed():
    g = listed()
    g.build_plans()
    assert len(g._stages.candidates._configs) == 1 < g.get_execution_plan_count()


@pytest.mark.parametrize("mode", fe.HeurMode)
def test_each_heuristics_mode(device, mode):
    assert convolution(device)[0].compile(heuristics=[mode]).name == listed(device, [mode]).get_plan_name_at_index(0)


def test_building_all_chooses_the_best():
    g = listed(modes=[FALLBACK])
    g.build_plans(fe.BuildPlanPolicy.ALL)
    assert g.get_plan_name() == g.get_plan_name_at_index(0)
    sizes = [g.get_workspace_size_plan_at_index(index) for index in range(g.get_execution_plan_count())]
    assert len(sizes) > 1 and sizes[0] == g.get_workspace_size()  # one that is not built has no size
    with pytest.raises(fe.InvalidGraphError, match="there is no plan 999"):
        g.build_plan_at_index(999)


def test_filters(device):
    g = convolution(device)[0]
    best = g.compile()
    assert TENSOR_CORE in best.notes and TENSOR_CORE not in g.compile(deselect_notes=[TENSOR_CORE]).notes
    assert g.compile(deselect_engines=[f"eng{best.engine}"]).engine != best.engine
    assert g.compile(deselect_engines=[f"eng{best.engine // 10}"]).name == best.name
    assert g.compile(max_workspace=0).workspace_size == 0
    with pytest.raises(fe.NotSupportedError, match=f"{best.name}: it lacks the selected note FFT"):
        g.compile(select_notes=[fe.NumericalNote.FFT, fe.NumericalNote.WINOGRAD])


def test_the_shared_memory_filter():
    g = fe.Graph(io_data_type=HALF, device=profile())
    g.relu(g.matmul(g.tensor([1, 512, 512]), g.tensor([1, 512, 512]))).set_output(True)
    g.build()
    used = g._stages.candidates.config(0).shared_memory()
    assert g.compile(max_shared_memory=used).name == g.get_plan_name() != g.compile(max_shared_memory=used - 1).name
    g.deselect_shared_mem_greater_than(used - 1).build_plans()
    assert g.get_plan_name() == g.compile(max_shared_memory=used - 1).name
    assert TENSOR_CORE in g.get_numerical_notes_for_plan_at_index(0)


def test_staged_filters_keep_the_indices():
    g = listed()
    first, count = g.get_plan_name_at_index(0), g.get_execution_plan_count()
    g.deselect_engines([first]).deselect_workspace_greater_than(1 << 30).build_plans()
    assert g.get_plan_name() != first == g.get_plan_name_at_index(0) and g.get_execution_plan_count() == count
    g.select_numeric_notes([TENSOR_CORE]).deselect_numeric_notes([TENSOR_CORE])
    with pytest.raises(fe.NotSupportedError, match="every engine for this graph is filtered out"):
        g.check_support()


def test_engines_and_knobs(device):
    g = listed(device)
    engine, knobs = g.get_engine_and_knobs_at_index(1)
    ranges = {knob.type: knob for knob in g.get_knobs_for_engine(engine)}
    assert knobs and all(ranges[knob].min_value <= value <= ranges[knob].max_value for knob, value in knobs.items())
    plan = g.compile(engine=engine, knobs=knobs)
    assert (plan.engine, plan.knobs) == (engine, knobs)
    assert g.create_execution_plan(engine, knobs) == g.get_execution_plan_count() - 1
    with pytest.raises(fe.InvalidGraphError, match=f"there is no engine 999: the graph has {g.get_engine_count()}"):
        g.compile(engine=999)
    with pytest.raises(fe.NotSupportedError, match=f"engine {engine} cannot run this graph with these knobs"):
        g.compile(engine=engine, knobs=dict.fromkeys(knobs, 9999))


def test_sm_count_reaches_cudnn(device):
    limited, whole = convolution(device, sm_count=8)[0].compile(), convolution(device)[0].compile()
    assert b'"targetSMcount":8' in serialized(limited) and b'"targetSMcount":8' not in serialized(whole)


def serialized(plan):
    return plan.to_bytes()


@pytest.mark.parametrize("finish", [fe.Graph.compile, fe.Graph.build_operation_graph])
def test_a_built_graph_cannot_change(finish):
    g, x, _, y = convolution()
    finish(g)
    changes = [
        lambda: x.set_dim([1]),
        lambda: y.set_output(False),
        lambda: x.set_uid(9),
        lambda: g.relu(y),
        lambda: g.tensor([1]),
        lambda: g.set_io_data_type(FLOAT),
        lambda: g.set_sm_count(4),
    ]
    for change in changes:
        with pytest.raises(fe.InvalidGraphError, match="has been built"):
            change()
    assert x.get_dim() == [8, 64, 28, 28]


@pytest.mark.releases(since=91900, before=92000)
def test_a_failed_compile_gives_reasons_and_a_remedy_and_loses_nothing():
    g = fe.Graph(io_data_type=FLOAT, device=profile())
    x = g.tensor([2, 8, 4, 4])
    y = g.reduction(x, mode=fe.ReductionMode.MUL).set_dim([1, 8, 1, 1])
    with pytest.raises(fe.NotSupportedError, match=r"(?s)engine \d+: NOT_SUPPORTED.*Remedy: .*channels-last"):
        g.compile(outputs=[y], single_fusion=True)
    assert y.get_is_virtual() and not x.has_uid()
    x.set_stride([128, 1, 32, 8])


@pytest.mark.parametrize(
    ("sides", "message"),
    [
        (lambda x, w, y: {"inputs": [x]}, "inputs lacks Tensor\\('w'"),
        (lambda x, w, y: {"inputs": [x, w, x]}, "twice"),
        (lambda x, w, y: {"inputs": [x, w, y]}, "a constant, a result or unused"),
        (lambda x, w, y: {"outputs": [y, x]}, "not the result of any operation"),
        (lambda x, w, y: {"outputs": []}, "outputs lacks"),
        (lambda x, w, y: {"outputs": y}, "must be a list"),
        (lambda x, w, y: {"inputs": [x, fe.Graph().tensor([1])]}, "another graph"),
    ],
)
def test_the_arguments_of_compile(sides, message):
    g, *tensors = convolution()
    with pytest.raises(fe.InvalidGraphError, match=message):
        g.compile(**sides(*tensors))


def test_the_order_of_a_call():
    g, x, w, y = convolution()
    assert (g.compile().inputs, g.compile(inputs=[w, x]).inputs, g.compile().outputs) == ((x, w), (w, x), (y,))


def test_profiles():
    h100 = fe.DeviceProfile.named("H100")
    assert (h100.sm, h100.name) == (90, "NVIDIA H100 80GB HBM3") and fe.DeviceProfile.from_json(h100.to_json()) == h100
    assert b'"deviceVer":800' in serialized(convolution(profile(80))[0].compile())
    with pytest.raises(fe.NotSupportedError, match="no profile is named"):
        fe.DeviceProfile.named("../h100")
    with pytest.raises(fe.FileFormatError, match="'warpSize' of the device profile must be a positive integer"):
        fe.DeviceProfile.from_json(h100.to_json().replace('"warpSize": 32', '"warpSize": 0'))


def test_the_default_device_is_the_gpu_or_an_error_that_says_what_to_do():
    g = fe.Graph(io_data_type=HALF)
    g.relu(g.tensor([4, 8])).set_output(True)
    if has_gpu():
        assert g.compile().path == "replay"
    else:
        with pytest.raises(fe.BackendError, match='no usable GPU.*DeviceProfile.named\\("h100"\\)'):
            g.compile()


@pytest.mark.parametrize(
    ("name", "since"), [("FP8_E8M0", "9.7.0"), ("FP4_E2M1", "9.7.0"), ("INT4", "9.11.0"), ("FP8_E5M3", "9.26.0")]
)
def test_a_type_that_an_older_cudnn_would_crash_on(name, since):
    g, target = fe.Graph(io_data_type=fe.DataType[name]), Target(90, 90100)
    g.relu(g.tensor([1, 8, 8])).set_output(True)
    with pytest.raises(fe.NotSupportedError, match=f"{name} needs cuDNN {since}, but this is 9.1.0"):
        Lowering(primitives(g, target), target)
